/* One control period of one simulated robot: the link's delay, the motor law, and MuJoCo's steps.
 *
 * MuJoCo's batch calls control_step() once for each robot, on its own threads, so the physics steps of a
 * period never return to Python. It computes what Drive.advance() and Plant.step() compute with the law of
 * actuator.py, and a test holds the two together.
 */

#include <math.h>
#include <stdint.h>

#include <mujoco/mujoco.h>

#define UNLIMITED 1e12f

/* As `Motors` in actuator.py, in the same order. Each is (robots, motors). */
typedef struct {
    const float *kp, *kd, *command_gain, *per_feedforward_limit, *limit, *stall, *droop, *back_emf;
    const float *dead_zone, *strength, *load_friction, *rate_limit, *acceleration_limit;
} motor_law;

/* As `_Arguments` in compiled_step.py, in the same order. */
typedef struct {
    int64_t robots, joints, motors, substeps, depth, peaks;
    int64_t has_inner_target, has_servos, friction_as_torque;
    const int64_t *qpos_index, *dof_index; /* (joints) */
    const int64_t *actuated;               /* (motors): each one's joint */
    const int64_t *peak_address;           /* (peaks): where each one's force starts in sensordata */
    const int64_t *age;                    /* (substeps, robots): the row of `sent` that is in force */
    const float *command;                  /* (robots, motors) */
    const float *ramp;                     /* (substeps, robots): the output's share */
    const float *zero, *load, *lag_share;  /* (robots, motors) */
    const float *dry_friction;             /* (robots, joints) */
    float *sent;                           /* (depth, robots, motors): commands, newest first */
    float *target, *target_speed, *torque; /* (robots, motors) */
    float *position, *velocity;            /* (robots, joints) */
    float *peak;                           /* (peaks, robots) */
    mjtNum *sensordata;                    /* (robots, the model's nsensordata) */
    motor_law law;
} arguments;

static float clip(float value, float low, float high) {
    if (value < low) {
        value = low;
    }
    return value > high ? high : value; /* a NaN stays one, so that a blow-up shows */
}

static void send_command(const arguments *batch, int64_t robot) {
    const int64_t row = batch->robots * batch->motors;
    for (int64_t at = robot * batch->motors; at < (robot + 1) * batch->motors; at++) {
        for (int64_t age = batch->depth - 1; age > 0; age--) {
            batch->sent[age * row + at] = batch->sent[(age - 1) * row + at];
        }
        batch->sent[at] = batch->command[at];
    }
}

/* actuator.inner_target(). `arrived` points at the command in `sent`, so the earlier ones lie behind it. */
static float inner_target(const arguments *batch, int64_t at, const float *arrived, float timestep) {
    const int64_t row = batch->robots * batch->motors;
    const int is_repeated = arrived[0] == arrived[row];
    const int is_streamed = !is_repeated && arrived[row] != arrived[2 * row];
    const float away = arrived[0] - batch->target[at];
    const float braking = batch->law.acceleration_limit[at] + (is_repeated ? UNLIMITED : 0.0f);
    const float fastest = clip(sqrtf(2 * braking * fabsf(away)), 0, batch->law.rate_limit[at]);
    const float change = (batch->law.acceleration_limit[at] + (is_streamed ? 0.0f : UNLIMITED)) * timestep;
    const float wanted = clip(away / timestep, -fastest, fastest);
    const float before = batch->target_speed[at];
    batch->target_speed[at] = clip(wanted, before - change, before + change);
    batch->target[at] += batch->target_speed[at] * timestep;
    return batch->target[at];
}

/* actuator.drive_torque() */
static float drive_torque(const motor_law *law, int64_t at, float command, float position, float velocity) {
    const float at_rest = command * law->command_gain[at];
    const float excess = clip(fabsf(at_rest) * law->per_feedforward_limit[at], 1, INFINITY);
    const float asked = (at_rest - law->kp[at] * position - law->kd[at] * velocity) / excess;
    return clip(asked, -law->limit[at], law->limit[at]);
}

/* actuator.motor_torque() */
static float motor_torque(const motor_law *law, int64_t at, float asked, float velocity) {
    const float lost = velocity * law->droop[at];
    const float least = clip(-law->stall[at] - lost, -INFINITY, 0);
    const float most = clip(law->stall[at] - lost, 0, INFINITY);
    float torque = clip(asked, least, most);
    torque -= clip(torque, -law->dead_zone[at], law->dead_zone[at]);
    return (torque - velocity * law->back_emf[at]) * law->strength[at];
}

static void apply_motors(const arguments *batch, const mjModel *m, mjData *d, int64_t robot, int64_t substep) {
    const int64_t row = batch->robots * batch->motors;
    const float *arrived = batch->sent + batch->age[substep * batch->robots + robot] * row;
    const float ramp = batch->ramp[substep * batch->robots + robot];
    for (int64_t motor = 0; motor < batch->motors; motor++) {
        const int64_t at = robot * batch->motors + motor;
        const int64_t joint = batch->actuated[motor];
        const int64_t dof = batch->dof_index[joint];
        const float position = (float)d->qpos[batch->qpos_index[joint]] + batch->zero[at];
        const float velocity = (float)d->qvel[dof];
        float target = arrived[at];
        if (batch->has_inner_target) {
            target = inner_target(batch, at, arrived + at, (float)m->opt.timestep);
        }
        const float asked = drive_torque(&batch->law, at, target, position, velocity) * ramp + batch->load[at];
        const float torque = motor_torque(&batch->law, at, asked, velocity);
        batch->torque[at] += batch->lag_share[at] * (torque - batch->torque[at]);
        d->qfrc_applied[dof] = batch->torque[at];
        if (batch->has_servos) { /* this thread's copy of the model, which the batch fills for each robot */
            const float loaded = batch->law.load_friction[at] * fabsf(batch->torque[at]);
            m->dof_frictionloss[dof] = batch->dry_friction[robot * batch->joints + joint] + loaded;
        }
    }
}

/* In place of MuJoCo's constraint: the torque that would stop each joint in one step, up to its friction. */
static void apply_friction(const mjModel *m, mjData *d) {
    for (int dof = 0; dof < m->nv; dof++) {
        const mjtNum friction = m->dof_frictionloss[dof];
        if (friction > 0) {
            const mjtNum stopping = d->qvel[dof] / (m->dof_invweight0[dof] * m->opt.timestep);
            d->qfrc_applied[dof] -= mju_clip(stopping, -friction, friction);
        }
    }
}

static void keep_peaks(const arguments *batch, const mjData *d, int64_t robot) {
    for (int64_t probe = 0; probe < batch->peaks; probe++) {
        float *peak = batch->peak + probe * batch->robots + robot;
        *peak = clip((float)mju_norm3(d->sensordata + batch->peak_address[probe]), *peak, INFINITY);
    }
}

/* Positions and velocities need only kinematics. Forces and accelerations stay those of the last step. */
static void read_sensors(const arguments *batch, const mjModel *m, mjData *d, int64_t robot) {
    for (int64_t joint = 0; joint < batch->joints; joint++) {
        batch->position[robot * batch->joints + joint] = (float)d->qpos[batch->qpos_index[joint]];
        batch->velocity[robot * batch->joints + joint] = (float)d->qvel[batch->dof_index[joint]];
    }
    if (batch->sensordata) {
        mj_kinematics(m, d);
        mj_comPos(m, d);
        mj_comVel(m, d);
        mj_sensorPos(m, d);
        mj_sensorVel(m, d);
        mju_copy(batch->sensordata + robot * m->nsensordata, d->sensordata, (int)m->nsensordata);
    }
}

void control_step(const mjModel *m, mjData *d, int robot, void *argument) {
    const arguments *batch = argument;
    send_command(batch, robot);
    for (int64_t substep = 0; substep < batch->substeps; substep++) {
        mju_zero(d->qfrc_applied, (int)m->nv);
        apply_motors(batch, m, d, robot, substep);
        if (batch->friction_as_torque) {
            apply_friction(m, d);
        }
        mj_step(m, d);
        keep_peaks(batch, d, robot);
    }
    read_sensors(batch, m, d, robot);
}
