// The clock, the serial port and the chip's watchdog of an Arduino board. The robot's own part is board.c.
#define LINK Serial  // print nothing else on it
#define BAUD 1000000

#include "src/dg_arduino_serial.h"
#include "src/dg_arduino_watchdog.h"

uint32_t board_micros(void) { return micros(); }

// Use the chip's random numbers or a counter in EEPROM if it has them.
uint32_t board_boot_id(void) {
    uint32_t id = 0;
    for (int i = 0; i < 64; i++) id = id * 16777619u + (uint32_t)analogRead(A0) + micros();
    return id;
}

void setup() {
    dg_start_serial();
    dg_setup();
    if (dg_start_chip_watchdog()) dg_declare_guards(DG_HAS_CHIP_WATCHDOG);
}

void loop() {
    dg_loop();
    dg_feed_chip_watchdog();
}
