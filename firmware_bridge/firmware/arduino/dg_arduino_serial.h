// The serial port of an Arduino board. Include it once, from the sketch, after defining LINK and BAUD.
//
// The loop reads the port once a pass, and a whole command arrives at once, so the port must buffer one.
// Where a core can grow its buffer, this does. Where it cannot and the buffer is short, the build fails.
#ifndef DG_ARDUINO_SERIAL_H
#define DG_ARDUINO_SERIAL_H

#include <Arduino.h>

#include "dg_board.h"

#define DG_QUOTED(text) #text
#define DG_TEXT(number) DG_QUOTED(number)

// The UARTs whose buffer is fixed when the core is built. A USB port makes the host wait instead.
#if defined(ARDUINO_ARCH_AVR) || defined(ARDUINO_ARCH_MEGAAVR) || defined(ARDUINO_ARCH_STM32)
constexpr bool dg_holds_a_command(const HardwareSerial *) { return SERIAL_RX_BUFFER_SIZE > DG_COMMAND_BYTES; }
#define DG_BUFFER_ADVICE                                                                                   \
    "Build with -DSERIAL_RX_BUFFER_SIZE=" DG_TEXT(DG_RECEIVE_BUFFER_BYTES) ", as README.md shows."
#else
#if defined(ARDUINO_ARCH_SAMD)
constexpr bool dg_holds_a_command(const Uart *) { return SERIAL_BUFFER_SIZE > DG_COMMAND_BYTES; }
#elif defined(ARDUINO_ARCH_RENESAS)
constexpr bool dg_holds_a_command(const UART *) { return SERIAL_BUFFER_SIZE > DG_COMMAND_BYTES; }
#endif
#define DG_BUFFER_ADVICE "Set LINK to the native USB port."
#endif
constexpr bool dg_holds_a_command(const void *) { return true; }

static_assert(dg_holds_a_command(static_cast<decltype(&LINK)>(nullptr)),
              "The serial port's receive buffer is too small for this robot's commands, of "
              DG_TEXT(DG_COMMAND_BYTES) " bytes. " DG_BUFFER_ADVICE);

// Each core has its own call to grow the buffer. The compiler takes the one that the port has.
template <class Port>  // ESP32
auto dg_grow_buffer(Port &port, int) -> decltype(port.setRxBufferSize(0), void()) {
    port.setRxBufferSize(2 * DG_RECEIVE_BUFFER_BYTES);
}

template <class Port>  // RP2040 and RP2350
auto dg_grow_buffer(Port &port, int) -> decltype(port.setFIFOSize(0), void()) {
    port.setFIFOSize(2 * DG_RECEIVE_BUFFER_BYTES);
}

template <class Port>  // Teensy
auto dg_grow_buffer(Port &port, int) -> decltype(port.addMemoryForRead(nullptr, 0), void()) {
    alignas(4) static uint8_t memory[2 * DG_RECEIVE_BUFFER_BYTES];
    port.addMemoryForRead(memory, sizeof memory);
}

template <class Port>
void dg_grow_buffer(Port &, long) {}

// A port that only inherits Print's availableForWrite() always says 0, and its write() waits for the line.
// The Renesas and mbed UARTs are such. They get half a millisecond of the line in each pass of the loop.
constexpr bool dg_is_inherited(int (Print::*)()) { return true; }

template <class Method>
constexpr bool dg_is_inherited(Method) { return false; }

template <class Port>
constexpr bool dg_reports_room(const Port *) { return !dg_is_inherited(&Port::availableForWrite); }

constexpr size_t DG_BYTES_PER_PASS = DG_LARGER((BAUD) / 10 / 2000, 8);
static size_t dg_written_this_pass;

#if defined(ARDUINO_ARCH_MBED) && defined(SERIAL_CDC)
// Mbed's USB write() waits for ever once the host has closed the port, as the host leaves DTR raised.
// So one packet waits here until the port takes it.
#define DG_MBED_USB
#include "USB/PluggableUSBSerial.h"

static uint8_t dg_packet[64];
static uint32_t dg_packet_size;

static bool dg_link_is_usb() { return static_cast<void *>(&LINK) == &SerialUSB; }

static size_t dg_usb_room() {
    uint32_t sent = 0;
    if (dg_packet_size) _SerialUSB.send_nb(dg_packet, dg_packet_size, &sent);
    dg_packet_size -= sent;
    memmove(dg_packet, dg_packet + sent, dg_packet_size);
    return dg_packet_size ? 0 : sizeof dg_packet;
}
#endif

static void dg_start_serial() {
    dg_grow_buffer(LINK, 0);
    LINK.begin(BAUD);
}

size_t board_serial_read(uint8_t *bytes, size_t capacity) {
    size_t count = 0;
    dg_written_this_pass = 0;  // each pass starts by reading
    while (count < capacity && LINK.available() > 0) bytes[count++] = (uint8_t)LINK.read();
    return count;
}

size_t board_serial_room(void) {
#ifdef DG_MBED_USB
    if (dg_link_is_usb()) return dg_usb_room();
#endif
    if (dg_reports_room(&LINK)) return (size_t)LINK.availableForWrite();
    return DG_BYTES_PER_PASS - dg_written_this_pass;
}

void board_serial_write(const uint8_t *bytes, size_t count) {
#ifdef DG_MBED_USB
    if (dg_link_is_usb()) {
        memcpy(dg_packet, bytes, count);
        dg_packet_size = count;
        return;
    }
#endif
    LINK.write(bytes, count);
    dg_written_this_pass += count;
}

#endif
