// The chip's own watchdog, which resets it if the loop hangs. Include it once, from the sketch.
// dg_start_chip_watchdog() returns whether one now runs. On a chip that is not here, none does.
#ifndef DG_ARDUINO_WATCHDOG_H
#define DG_ARDUINO_WATCHDOG_H

#include <Arduino.h>

#define DG_HANG_MS 250

#if defined(ARDUINO_ARCH_AVR)
#include <avr/wdt.h>

// After it has reset the chip, it runs on at 15 ms, and would do so again before setup() was done.
__attribute__((naked, used, section(".init3"))) static void dg_stop_chip_watchdog() {
    MCUSR = 0;
    wdt_disable();
}

static bool dg_start_chip_watchdog() {
    wdt_enable(WDTO_250MS);
    return true;
}

// A Leonardo enters its bootloader by setting a shorter time and letting that run out.
static void dg_feed_chip_watchdog() {
    if ((_WD_CONTROL_REG & 7) == WDTO_250MS) wdt_reset();
}

#elif defined(__IMXRT1062__)  // Teensy 4. The shortest time of its WDOG1 is 0.5 s.
static bool dg_start_chip_watchdog() {
    CCM_CCGR3 |= CCM_CCGR3_WDOG1(CCM_CCGR_ON);
    WDOG1_WMCR = 0;  // stops its power-down counter
    // A 0 in SRS or WDA would reset the chip at once.
    WDOG1_WCR = WDOG_WCR_WT(0) | WDOG_WCR_WDE | WDOG_WCR_WDT | WDOG_WCR_SRE | WDOG_WCR_SRS | WDOG_WCR_WDA;
    return true;
}

static void dg_feed_chip_watchdog() {
    WDOG1_WSR = 0x5555;
    WDOG1_WSR = 0xAAAA;
}

#elif defined(ARDUINO_ARCH_ESP32)
#include <esp_idf_version.h>
#include <esp_task_wdt.h>

static bool dg_start_chip_watchdog() {
#if ESP_IDF_VERSION_MAJOR >= 5
    esp_task_wdt_config_t settings = {};
    settings.timeout_ms = DG_HANG_MS;
    settings.trigger_panic = true;
    const bool running = esp_task_wdt_reconfigure(&settings) == ESP_OK || esp_task_wdt_init(&settings) == ESP_OK;
#else
    const bool running = esp_task_wdt_init(1, true) == ESP_OK;  // in whole seconds
#endif
    return running && esp_task_wdt_add(NULL) == ESP_OK;
}

static void dg_feed_chip_watchdog() { esp_task_wdt_reset(); }

#elif defined(ARDUINO_ARCH_MBED)
#include <mbed.h>

static bool dg_start_chip_watchdog() { return mbed::Watchdog::get_instance().start(DG_HANG_MS); }

static void dg_feed_chip_watchdog() { mbed::Watchdog::get_instance().kick(); }

#elif defined(ARDUINO_ARCH_RP2040)
static bool dg_start_chip_watchdog() {
    rp2040.wdt_begin(DG_HANG_MS);
    return true;
}

static void dg_feed_chip_watchdog() { rp2040.wdt_reset(); }

#elif defined(ARDUINO_ARCH_STM32)
#include <IWatchdog.h>

static bool dg_start_chip_watchdog() {
    IWatchdog.begin(DG_HANG_MS * 1000ul);
    return IWatchdog.isEnabled();
}

static void dg_feed_chip_watchdog() { IWatchdog.reload(); }

#elif defined(ARDUINO_ARCH_RENESAS)
#include <WDT.h>

static bool dg_start_chip_watchdog() { return WDT.begin(DG_HANG_MS) != 0; }

static void dg_feed_chip_watchdog() { WDT.refresh(); }

#else
static bool dg_start_chip_watchdog() { return false; }

static void dg_feed_chip_watchdog() {}
#endif

#endif
