/* The three functions to fill in. None may wait. To use C++ libraries, rename this file to board.cpp.
 * src/dg_config.h names the index of each joint and sensor. Until every reading is filled in, the
 * firmware refuses to arm. */
#include "src/dg_board.h"

void board_init(void) {
    /* Start the encoders, the IMU and the drives, with the motors off.
     * Start the chip's own watchdog too: it is the only guard against this program hanging. */
}

void board_sense(dg_readings *readings) {
    /* For each joint:   position[JOINT_...] in rad or m, and velocity[JOINT_...]. Leave zeros and signs as
     *                   they come: `driftgate calibrate` finds them.
     *                   age_us[JOINT_...], if the encoder is on a bus and may stop answering.
     *                   temperature[JOINT_...], if the robot file limits it.
     * For each sensor:  values[SENSOR_... + 0], + 1 and so on. A quaternion is w, x, y, z.
     * For the robot:    voltage, if the robot file limits it, and emergency_stop. Wire that switch
     *                   normally closed, so that a broken wire stops the robot. */
    (void)readings;
}

void board_drive(const dg_output *outputs, bool powered) {
    /* Give each motor outputs[JOINT_...].torque, in N m or N. A drive that closes its own PD loop takes
     * outputs[JOINT_...].pd instead; set its own torque limit and timeout as well.
     * Turn the drives off while `powered` is false, and feed the chip's watchdog. */
    (void)outputs;
    (void)powered;
}
