/* What a board tells the core about its robot. SI units; on a sliding joint read m and N. */
#ifndef DG_ROBOT_H
#define DG_ROBOT_H

#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These size every buffer, so all files must be compiled with the same values. */
#ifndef DG_MAX_JOINTS
#define DG_MAX_JOINTS 12
#endif
#ifndef DG_MAX_SENSOR_VALUES
#define DG_MAX_SENSOR_VALUES 16
#endif

#define DG_MAX_NAME 63 /* bytes of UTF-8 */
#define DG_NO_LIMIT FLT_MAX

enum { DG_LIMP, DG_DAMP, DG_HOLD };
enum { DG_ORIENTATION, DG_GYRO, DG_ACCELEROMETER, DG_FORCE, DG_POSITION, DG_VELOCITY };

typedef struct {
    const char *name;
    float low, high;             /* rad; targets are clamped to these */
    float fault_low, fault_high; /* rad; a reading outside these is a fault */
    float velocity_limit;        /* rad/s; a faster reading is a fault */
    float torque_limit;          /* N m; 0 on a joint with no motor */
    float kp, kd;                /* used until the first command, and by the safe state */
} dg_joint;

typedef struct {
    const char *name;
    uint8_t kind;
    uint8_t width;
} dg_sensor;

typedef struct {
    const char *name;
    const char *board;
    const dg_joint *joints;
    const dg_sensor *sensors;
    uint32_t period_us;
    uint32_t watchdog_us;
    uint32_t ramp_us;
    uint8_t joint_count;
    uint8_t sensor_count;
    uint8_t safe_state;
} dg_robot;

typedef struct {
    const float *position; /* rad, one for each joint */
    const float *velocity; /* rad/s, one for each joint */
    const float *values;   /* the other sensors, end to end in their declared order */
} dg_readings;

static inline bool dg_is_actuated(const dg_joint *joint) { return joint->torque_limit > 0.0f; }

#endif
