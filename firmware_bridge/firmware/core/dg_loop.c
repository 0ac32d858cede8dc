/* The main loop that every board shares: bytes in, sense, tick, drive, bytes out. */
#include "dg_board.h"

#define CHUNK 64u

dg_device dg_this_device;
static dg_readings readings;
static dg_output outputs[DG_MAX_JOINTS];
static bool ready;

static size_t at_most_a_chunk(size_t count) { return count < CHUNK ? count : CHUNK; }

bool dg_setup(void) {
    const uint8_t not_a_number[4] = {0x00, 0x00, 0xC0, 0x7F};
    const float unknown = dg_get_f32(not_a_number);
    for (size_t i = 0; i < DG_MAX_JOINTS; i++) {
        readings.position[i] = readings.velocity[i] = readings.temperature[i] = unknown;
    }
    for (size_t i = 0; i < DG_MAX_SENSOR_VALUES; i++) readings.values[i] = unknown;
    readings.voltage = unknown;
    board_init();
    ready = dg_init(&dg_this_device, &dg_this_robot, board_boot_id(), board_micros());
    return ready;
}

void dg_loop(void) {
    dg_device *device = &dg_this_device;
    uint8_t bytes[CHUNK];
    size_t count;
    if (!ready) return;
    do {
        count = board_serial_read(bytes, at_most_a_chunk(DG_BUFFER_SIZE - device->inbox_size));
    } while (dg_receive(device, bytes, count));
    board_sense(&readings);
    dg_tick(device, board_micros(), &readings, outputs);
    board_drive(outputs, device->safety.powered);
    while ((count = dg_transmit(device, bytes, at_most_a_chunk(board_serial_room()))) > 0) {
        board_serial_write(bytes, count);
    }
}
