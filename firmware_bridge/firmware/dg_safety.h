/* The safety state machine and the PD loop. It knows nothing of bytes. */
#ifndef DG_SAFETY_H
#define DG_SAFETY_H

#include "dg_robot.h"

enum {
    DG_DISARMED, /* no torque */
    DG_ARMED,    /* following commands */
    DG_RESTING,  /* disarmed by the host, in a safe state that damps or holds */
    DG_FAULTED   /* in the safe state until the host disarms */
};

enum {
    DG_FAULT_NONE,
    DG_FAULT_WATCHDOG,
    DG_FAULT_POSITION,
    DG_FAULT_VELOCITY,
    DG_FAULT_ENCODER,
    DG_FAULT_SENSOR
};

typedef struct {
    float target;      /* rad */
    float kp;          /* N m/rad */
    float kd;          /* N m s/rad */
    float feedforward; /* N m */
} dg_command;

typedef struct {
    const dg_robot *robot;
    dg_command commands[DG_MAX_JOINTS];
    uint32_t in_mode_us; /* both timers stop at their largest value, and never wrap */
    uint32_t unfed_us;
    uint8_t mode;
    uint8_t fault;
    uint8_t culprit; /* the index of the joint or sensor at fault */
} dg_safety;

void dg_safety_init(dg_safety *safety, const dg_robot *robot);
void dg_safety_advance(dg_safety *safety, uint32_t elapsed_us);
/* Does nothing unless disarmed or resting. */
void dg_safety_arm(dg_safety *safety, const dg_readings *readings);
/* Also clears a latched fault. */
void dg_safety_disarm(dg_safety *safety, const dg_readings *readings);
/* Takes one command for each joint and feeds the watchdog, or takes none and returns false. */
bool dg_safety_command(dg_safety *safety, const dg_command *commands);
/* Checks the limits and the watchdog, then gives one torque for each joint. */
void dg_safety_torques(dg_safety *safety, const dg_readings *readings, float *torques);
bool dg_safety_is_ramped(const dg_safety *safety);

#endif
