/* What a board supplies, and the two calls that it makes. None of its functions may wait. */
#ifndef DG_BOARD_H
#define DG_BOARD_H

#include "dg_device.h"

/* Call once. If it returns false, the robot does not fit dg_config.h, and dg_loop() does nothing. */
DG_EXTERN bool dg_setup(void);
/* Call as often as the motors take a new torque: 1 kHz or more, and never less than the robot's rate. */
DG_EXTERN void dg_loop(void);

/* Says which guards are real, as DG_HAS_ bits. Calls add up. The host names the others before it arms. */
DG_EXTERN void dg_declare_guards(uint8_t guards);

DG_EXTERN const dg_robot dg_this_robot;
DG_EXTERN dg_device dg_this_device;

/* Starts the sensors, and leaves the motors off. */
DG_EXTERN void board_init(void);
/* Updates the readings. What it leaves alone keeps its last value, except that an age grows.
 * Each starts at a value that refuses to arm: NaN, the greatest age, and a pressed emergency stop. */
DG_EXTERN void board_sense(dg_readings *readings);
/* One output for each joint. While `powered` is false they are all zero, and the drives may be off. */
DG_EXTERN void board_drive(const dg_output *outputs, bool powered);

DG_EXTERN uint32_t board_micros(void);
/* Differs from one boot to the next. It is called before board_init(). */
DG_EXTERN uint32_t board_boot_id(void);
/* Takes up to `capacity` bytes that have arrived. Returns how many. */
DG_EXTERN size_t board_serial_read(uint8_t *bytes, size_t capacity);
/* How many bytes board_serial_write() would take now. */
DG_EXTERN size_t board_serial_room(void);
DG_EXTERN void board_serial_write(const uint8_t *bytes, size_t count);

#endif
