/* The sensors, the motors and the clock of an emulated board, which has none of its own.
 *
 * They are a block of memory that the simulator shares, much like a peripheral's registers. A byte on the
 * second UART asks for one pass of the loop, and a byte back says that it is done. On a chip, this file
 * gives way to board.c and a timer. */
#include "port.h"

typedef struct {
    uint32_t boot_id, now_us, link_sent; /* from the simulator */
    uint32_t mode, fault, culprit;       /* to it */
    dg_output outputs[DG_MAX_JOINTS];
    dg_readings readings;
} shared_block;

#define SHARED ((shared_block *)0x21000000u)

static volatile bool rung;

void doorbell_handler(void) {
    DOORBELL_UART->interrupt_clear = RX_INTERRUPT;
    while (DOORBELL_UART->state & RX_FULL) rung = DOORBELL_UART->data != 0;
}

void board_init(void) {
    uart_start(LINK_UART, LINK_INTERRUPT);
    uart_start(DOORBELL_UART, DOORBELL_INTERRUPT);
}

uint32_t board_boot_id(void) { return SHARED->boot_id; }

uint32_t board_micros(void) { return SHARED->now_us; }

void board_sense(dg_readings *readings) { *readings = SHARED->readings; }

void board_drive(const dg_output *outputs, bool powered) {
    (void)powered;
    for (size_t i = 0; i < dg_this_robot.joint_count; i++) SHARED->outputs[i] = outputs[i];
}

/* Interrupts are masked around the test, or one just before the sleep would be slept through. */
static void wait_for_the_simulator(void) {
    for (bool due = false; !due;) {
        __asm__ volatile("cpsid i" ::: "memory");
        due = rung && link_received() == SHARED->link_sent;
        if (!due) __asm__ volatile("wfi");
        __asm__ volatile("cpsie i\n isb" ::: "memory");
    }
    rung = false;
}

int main(void) {
    dg_setup();
    for (;;) {
        SHARED->mode = dg_this_device.safety.mode;
        SHARED->fault = dg_this_device.safety.fault.cause;
        SHARED->culprit = dg_this_device.safety.fault.culprit;
        __asm__ volatile("dmb" ::: "memory");
        uart_put(DOORBELL_UART, 1);
        wait_for_the_simulator();
        dg_loop();
    }
}
