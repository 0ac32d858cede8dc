/* The three functions to fill in. None may wait. To use C++ libraries, rename this file to board.cpp.
 * src/dg_config.h names the index of each joint and sensor. Until every reading is filled in, the
 * firmware refuses to arm. */
#include "src/dg_board.h"

void board_init(void) {
    /* Start the encoders, the IMU and the drives, with the motors off. Wire the drives so that they are
     * off while the chip is in reset too: that is where its watchdog leaves it.
     *
     * Then declare each guard that this board really has. The host names the others before it arms.
     *     dg_declare_guards(DG_HAS_EMERGENCY_STOP);    board_sense() reads a switch
     *     dg_declare_guards(DG_HAS_ENCODER_AGE);       board_sense() can tell that an encoder is silent
     *     dg_declare_guards(DG_HAS_CHIP_WATCHDOG);     you start one here, and feed it in board_drive().
     *                                                  The Arduino sketch does all that on most chips. */
}

void board_sense(dg_readings *readings) {
    /* For each joint:   position[JOINT_...] in rad or m, and velocity[JOINT_...]. Leave zeros and signs as
     *                   they come: `driftgate calibrate` finds them.
     *                   age_us[JOINT_...] = 0 whenever the encoder answers. It grows by itself in between.
     *                   With an encoder that cannot be seen to fail, set it every time.
     *                   temperature[JOINT_...], if the robot file limits it.
     * For each sensor:  values[SENSOR_... + 0], + 1 and so on. A quaternion is w, x, y, z.
     * For the robot:    emergency_stop, which starts as true. Wire that switch normally closed, so that a
     *                   broken wire stops the robot. With no switch, set it to false.
     *                   voltage, if the robot file limits it. */
    (void)readings;
}

void board_drive(const dg_output *outputs, bool powered) {
    /* Give each motor outputs[JOINT_...].torque, in N m or N. A drive that closes its own PD loop takes
     * outputs[JOINT_...].pd instead; set its own torque limit and timeout as well.
     * Turn the drives off while `powered` is false. */
    (void)outputs;
    (void)powered;
}
