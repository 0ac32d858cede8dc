# make             the core and board.c as a library, to link into your own program. Set CC, AR and CFLAGS.
# make cortex-m4   the worked port, which QEMU's mps2-an386 machine runs.
WARNINGS = -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wdouble-promotion -Wvla
CFLAGS ?= -std=c99 -O2
M4 = -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16
CORE = $(wildcard src/*.c)
HEADERS = $(wildcard src/*.h)

librobot.a: $(CORE:.c=.o) board.o
	$(AR) rcs $@ $^

%.o: %.c $(HEADERS)
	$(CC) $(CFLAGS) $(WARNINGS) -c $< -o $@

.PHONY: cortex-m4
cortex-m4: cortex-m4.elf

cortex-m4.elf: $(CORE) $(HEADERS) $(wildcard cortex_m4/*)
	arm-none-eabi-gcc $(M4) -std=c99 -O2 -ffp-contract=off -ffreestanding -nostdlib $(WARNINGS) $(EXTRA) \
	    -Isrc -T cortex_m4/link.ld $(CORE) cortex_m4/*.c -o $@
