/* From reset to main() on a Cortex-M4, with no C library. */
#include "port.h"

#define AIRCR REGISTER(0xE000ED0Cu)
#define CPACR REGISTER(0xE000ED88u)
#define SYSTEM_RESET 0x05FA0004u

extern uint32_t stack_top[], data_source[], data_start[], data_end[], bss_start[], bss_end[];

void reset_handler(void) {
    const uint32_t *source = data_source;
    CPACR |= 15u << 20; /* turns the FPU on */
    __asm__ volatile("dsb\n isb");
    for (volatile uint32_t *word = data_start; word < data_end; word++) *word = *source++;
    for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    main();
}

/* A crashed core cannot run the safe state. A reset puts the pins back, and boots with no torque. */
static void crash_handler(void) {
    AIRCR = SYSTEM_RESET;
    for (;;) {
    }
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*exceptions[15])(void);
    void (*interrupts[3])(void);
} vectors = {
    stack_top,
    {reset_handler, crash_handler, crash_handler, crash_handler, crash_handler, crash_handler},
    {link_handler, crash_handler, doorbell_handler},
};

/* The compiler calls these two to copy and clear structs. */
void *memcpy(void *to, const void *from, size_t count) {
    for (size_t i = 0; i < count; i++) ((volatile uint8_t *)to)[i] = ((const uint8_t *)from)[i];
    return to;
}

void *memset(void *to, int value, size_t count) {
    for (size_t i = 0; i < count; i++) ((volatile uint8_t *)to)[i] = (uint8_t)value;
    return to;
}
