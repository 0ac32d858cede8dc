/* The link to the host: an interrupt fills a ring, and the loop empties it. */
#include "port.h"

#define NVIC_ENABLE REGISTER(0xE000E100u)
#define CLOCK_HZ 25000000u
#define BAUD 1000000u
#define TX_RX_AND_RX_INTERRUPT 0xBu
#define RING_SIZE 1024u /* a power of two */

static volatile uint8_t ring[RING_SIZE];
static volatile uint32_t received, taken;

void uart_start(uart *port, uint32_t interrupt) {
    port->divider = CLOCK_HZ / BAUD;
    port->control = TX_RX_AND_RX_INTERRUPT;
    (void)port->data; /* QEMU delivers nothing until this register has been read */
    NVIC_ENABLE = 1u << interrupt;
}

void uart_put(uart *port, uint8_t byte) {
    while (port->state & TX_FULL) {
    }
    port->data = byte;
}

void link_handler(void) {
    LINK_UART->interrupt_clear = RX_INTERRUPT;
    while (LINK_UART->state & RX_FULL) {
        const uint8_t byte = (uint8_t)LINK_UART->data;
        if (received - taken == RING_SIZE) continue; /* the frame's CRC will fail */
        ring[received % RING_SIZE] = byte;
        received++;
    }
}

uint32_t link_received(void) { return received; }

size_t board_serial_read(uint8_t *bytes, size_t capacity) {
    size_t count = 0;
    while (count < capacity && taken != received) {
        bytes[count++] = ring[taken % RING_SIZE];
        taken++;
    }
    return count;
}

/* An emulated UART sends at once. On a chip, fill a ring or a DMA buffer here and give its free space. */
size_t board_serial_room(void) { return DG_BUFFER_SIZE; }

void board_serial_write(const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) uart_put(LINK_UART, bytes[i]);
}
