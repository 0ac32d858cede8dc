// The clock and the serial port of any Arduino board. The robot's own part is board.c.
#include "src/dg_board.h"

#define LINK Serial  // print nothing else on it
#define BAUD 1000000

uint32_t board_micros(void) { return micros(); }

// Use the chip's random numbers or a counter in EEPROM if it has them.
uint32_t board_boot_id(void) {
    uint32_t id = 0;
    for (int i = 0; i < 64; i++) id = id * 16777619u + (uint32_t)analogRead(A0) + micros();
    return id;
}

size_t board_serial_read(uint8_t *bytes, size_t capacity) {
    size_t count = 0;
    while (count < capacity && LINK.available() > 0) bytes[count++] = (uint8_t)LINK.read();
    return count;
}

size_t board_serial_room(void) { return (size_t)LINK.availableForWrite(); }

void board_serial_write(const uint8_t *bytes, size_t count) { LINK.write(bytes, count); }

void setup() {
    LINK.begin(BAUD);
    dg_setup();
}

void loop() { dg_loop(); }
