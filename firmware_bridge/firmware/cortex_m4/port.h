/* The parts of Arm's MPS2 AN386 that this port uses. */
#ifndef PORT_H
#define PORT_H

#include "dg_board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

typedef volatile struct {
    uint32_t data, state, control, interrupt_clear, divider;
} uart;

#define LINK_UART ((uart *)0x40004000u)
#define LINK_INTERRUPT 0u
#define DOORBELL_UART ((uart *)0x40005000u)
#define DOORBELL_INTERRUPT 2u

enum { TX_FULL = 1, RX_FULL = 2, RX_INTERRUPT = 2 };

void uart_start(uart *port, uint32_t interrupt);
void uart_put(uart *port, uint8_t byte);
/* Every byte that has come from the host, modulo 2^32. */
uint32_t link_received(void);

void reset_handler(void);
void link_handler(void);
void doorbell_handler(void);
int main(void);

#endif
