#include "dg_safety.h"

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "-ffast-math and -ffinite-math-only remove the checks for NaN. Build without them."
#endif

static bool is_finite(float value) { return value >= -FLT_MAX && value <= FLT_MAX; }

static float clamp(float value, float low, float high) {
    return value < low ? low : value > high ? high : value;
}

static uint32_t add_saturating(uint32_t a, uint32_t b) { return b > UINT32_MAX - a ? UINT32_MAX : a + b; }

static void enter(dg_safety *safety, uint8_t mode) {
    safety->mode = mode;
    safety->in_mode_us = 0;
}

/* Replaces every stored command, so that nothing from an earlier run can cause a jump. */
static void stay_here(dg_safety *safety, const dg_readings *readings, uint8_t behaviour) {
    for (uint8_t i = 0; i < safety->robot->joint_count; i++) {
        const dg_joint *joint = &safety->robot->joints[i];
        dg_command *command = &safety->commands[i];
        const bool known = is_finite(readings->position[i]);
        command->target = known ? clamp(readings->position[i], joint->low, joint->high) : 0.0f;
        command->kp = known && behaviour == DG_HOLD ? joint->kp : 0.0f;
        command->kd = behaviour == DG_LIMP ? 0.0f : joint->kd;
        command->feedforward = 0.0f;
    }
}

void dg_safety_init(dg_safety *safety, const dg_robot *robot) {
    safety->robot = robot;
    safety->unfed_us = 0;
    safety->fault = DG_FAULT_NONE;
    safety->culprit = 0;
    enter(safety, DG_DISARMED);
}

void dg_safety_advance(dg_safety *safety, uint32_t elapsed_us) {
    safety->in_mode_us = add_saturating(safety->in_mode_us, elapsed_us);
    safety->unfed_us = add_saturating(safety->unfed_us, elapsed_us);
}

void dg_safety_arm(dg_safety *safety, const dg_readings *readings) {
    if (safety->mode != DG_DISARMED && safety->mode != DG_RESTING) return;
    stay_here(safety, readings, DG_HOLD);
    safety->unfed_us = 0;
    enter(safety, DG_ARMED);
}

void dg_safety_disarm(dg_safety *safety, const dg_readings *readings) {
    if (safety->mode != DG_ARMED && safety->mode != DG_FAULTED) return;
    if (safety->mode == DG_ARMED) stay_here(safety, readings, safety->robot->safe_state);
    safety->fault = DG_FAULT_NONE;
    safety->culprit = 0;
    enter(safety, safety->robot->safe_state == DG_LIMP ? DG_DISARMED : DG_RESTING);
}

bool dg_safety_command(dg_safety *safety, const dg_command *commands) {
    const dg_robot *robot = safety->robot;
    if (safety->mode != DG_ARMED) return false;
    for (uint8_t i = 0; i < robot->joint_count; i++) {
        const dg_command *command = &commands[i];
        if (!is_finite(command->target) || !is_finite(command->feedforward)) return false;
        if (!is_finite(command->kp) || !is_finite(command->kd)) return false;
        if (command->kp < 0.0f || command->kd < 0.0f) return false;
    }
    for (uint8_t i = 0; i < robot->joint_count; i++) {
        safety->commands[i] = commands[i];
        safety->commands[i].target = clamp(commands[i].target, robot->joints[i].low, robot->joints[i].high);
    }
    safety->unfed_us = 0;
    return true;
}

static uint8_t find_fault(const dg_safety *safety, const dg_readings *readings, uint8_t *culprit) {
    const dg_robot *robot = safety->robot;
    size_t next_value = 0;
    for (uint8_t i = 0; i < robot->joint_count; i++) {
        const dg_joint *joint = &robot->joints[i];
        const float position = readings->position[i], velocity = readings->velocity[i];
        *culprit = i;
        if (!is_finite(position) || !is_finite(velocity)) return DG_FAULT_ENCODER;
        if (position < joint->fault_low || position > joint->fault_high) return DG_FAULT_POSITION;
        if (velocity < -joint->velocity_limit || velocity > joint->velocity_limit) return DG_FAULT_VELOCITY;
    }
    for (uint8_t i = 0; i < robot->sensor_count; i++) {
        *culprit = i;
        for (uint8_t k = 0; k < robot->sensors[i].width; k++) {
            if (!is_finite(readings->values[next_value++])) return DG_FAULT_SENSOR;
        }
    }
    *culprit = 0;
    return safety->unfed_us > robot->watchdog_us ? DG_FAULT_WATCHDOG : DG_FAULT_NONE;
}

static float pd_torque(const dg_command *command, float position, float velocity, float limit) {
    const float torque =
        command->kp * (command->target - position) - command->kd * velocity + command->feedforward;
    /* A broken encoder, or an overflow, leaves no direction to push in. */
    return is_finite(torque) ? clamp(torque, -limit, limit) : 0.0f;
}

bool dg_safety_is_ramped(const dg_safety *safety) {
    return safety->mode == DG_ARMED && safety->in_mode_us >= safety->robot->ramp_us;
}

void dg_safety_torques(dg_safety *safety, const dg_readings *readings, float *torques) {
    const dg_robot *robot = safety->robot;
    float scale = 1.0f;
    if (safety->mode == DG_ARMED) {
        safety->fault = find_fault(safety, readings, &safety->culprit);
        if (safety->fault != DG_FAULT_NONE) {
            stay_here(safety, readings, robot->safe_state);
            enter(safety, DG_FAULTED);
        } else if (!dg_safety_is_ramped(safety)) {
            scale = (float)safety->in_mode_us / (float)robot->ramp_us;
        }
    }
    for (uint8_t i = 0; i < robot->joint_count; i++) {
        torques[i] = 0.0f;
        if (safety->mode == DG_DISARMED) continue;
        torques[i] = scale * pd_torque(&safety->commands[i], readings->position[i], readings->velocity[i],
                                       robot->joints[i].torque_limit);
    }
}
