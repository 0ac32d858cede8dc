"""What acts in the joints along a trajectory: the motors, damping and dry friction."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from hil.stats import SMALLEST_NOISE, Values
from hil.sysid.core.servo_targets import history_steps, targets_after_history
from hil.sysid.inverse_dynamics.trajectory import Trajectory
from sim_train.sim import actuator
from sim_train.world.model import Model

MOVED = 10.0  # times an encoder's noise: a joint whose positions spread less is at rest
_CACHED_TARGETS = 7  # earlier results of `Joints._follow` that are kept


@dataclass(frozen=True)
class JointForces:
    """The mean forces in the joints over each window, (windows, joints), in N m or N."""

    motor: Values  # less the friction that its own load adds
    resistance: Values  # damping and friction, which the motor works against
    stuck: Values  # the friction of a joint at rest, which may then be anything up to this


def position_noise(model: Model) -> Values:
    """Return each encoder's standard deviation, with that of its rounding, in rad or m."""
    joints = model.scene.robot.joints.values()
    noise = np.array([np.hypot(joint.noise, joint.resolution / 12**0.5) for joint in joints])
    return noise.clip(SMALLEST_NOISE)


class Joints:
    """The joints' forces along one trajectory, as a function of physical values by kind.

        resistance = damping velocity + friction tanh(velocity / its noise)

    The motors follow the simulator's own law, in `sim_train.sim.actuator`.
    """

    def __init__(self, model: Model, trajectory: Trajectory) -> None:
        self._model = model
        self._trajectory = trajectory
        self._position = _motor_major(trajectory.position[..., model.actuated])
        self._velocity = _motor_major(trajectory.velocity[..., model.actuated])
        # MuJoCo's damping and friction oppose the velocity with which a step ends.
        end_velocity = np.roll(trajectory.velocity, -1, axis=1)
        smoothing = trajectory.grid.stride
        velocity_noise = position_noise(model) / (smoothing * trajectory.grid.timestep)
        direction = np.tanh(gaussian_filter1d(end_velocity, smoothing, axis=1) / velocity_noise)
        self._speed = trajectory.mean_of_steps(end_velocity)
        self._mean_direction = trajectory.mean_of_steps(direction)
        self._share_at_rest = trajectory.mean_of_steps(1 - np.abs(direction))
        self._direction = _motor_major(direction[..., model.actuated])
        self._servo_commands = lru_cache(_CACHED_TARGETS)(partial(_commands_by_step, trajectory))
        self._targets: dict[tuple[float, ...], Values] = {}

    def __call__(self, by_kind: Mapping[str, Values]) -> JointForces:
        """Return the forces of a robot with these physical values."""
        model, trajectory = self._model, self._trajectory
        driven = model.actuated
        motors = actuator.motors_of(
            model.scene.robot, {kind: _single(values) for kind, values in by_kind.items()}, _single
        )
        command = self._command(motors, float(by_kind["delay"][0]))
        asked = actuator.drive_torque(motors, command, self._position, self._velocity)
        torque = actuator.motor_torque(motors, asked, self._velocity)
        for column, share in enumerate(actuator.lag_share(by_kind["motor_lag"], trajectory.grid.timestep)):
            if share < 1:
                torque[..., column] = lfilter([share], [1, share - 1], torque[..., column], axis=1)

        motor = np.zeros_like(self._speed)
        motor[:, driven] = trajectory.mean_of_steps(torque)
        resistance = by_kind["damping"] * self._speed + by_kind["friction"] * self._mean_direction
        stuck = (
            np.maximum(by_kind["friction"], model.mj.dof_frictionloss[model.dof_index]) * self._share_at_rest
        )
        if motors.load_friction.any():
            loaded = actuator.load_friction(motors, torque)
            direction = self._direction
            motor[:, driven] -= trajectory.mean_of_steps(loaded * direction)
            stuck[:, driven] += trajectory.mean_of_steps(loaded * (1 - np.abs(direction)))
        return JointForces(motor, resistance, stuck)

    def _command(self, motors: actuator.Motors, delay: float) -> Values:
        """Return the target at each step, after the delay and a servo's own limits.

        Between whole steps of delay it is interpolated. A servo's target is too rough a function of a
        fraction of a step to have a useful derivative.
        """
        if self._trajectory.delay is not None:  # the firmware timed it
            return self._target(motors, 0)
        steps, share = divmod(delay / self._trajectory.grid.timestep, 1)
        sooner = self._target(motors, steps)
        later = self._target(motors, steps + 1)
        return sooner + np.float32(share) * (later - sooner)

    def _target(self, motors: actuator.Motors, delay_steps: float) -> Values:
        """Cache `_follow`, since most parameters change nothing in it."""
        key = (delay_steps, *motors.rate_limit, *motors.acceleration_limit)
        if key not in self._targets:
            kept = list(self._targets.items())[-_CACHED_TARGETS:]
            self._targets = dict(kept) | {key: _motor_major(self._follow(motors, delay_steps))}
        return self._targets[key]

    def _follow(self, motors: actuator.Motors, delay_steps: float) -> Values:
        """Return the target at each step for a whole number of steps of delay, (pieces, steps, motors)."""
        timestep = self._trajectory.grid.timestep
        history = history_steps(self._model.scene.robot, timestep)
        if not history:
            return _single(self._trajectory.commands(delay_steps * timestep))
        commands, cadences = self._servo_commands(delay_steps * timestep, history)
        return np.stack(targets_after_history(motors, commands, cadences, timestep, history), axis=1)


def _commands_by_step(trajectory: Trajectory, delay: float, history: int) -> tuple[Values, Values]:
    """Return the commands in force, and their cadences, as (steps, pieces, motors)."""
    commands = trajectory.commands(delay, history)
    cadences = trajectory.cadences(delay, history)
    return _single(commands.swapaxes(0, 1)), _single(cadences.swapaxes(0, 1))


def _single(values: ArrayLike) -> Values:
    """Convert to single precision, which is plenty for a finite difference and takes half the time."""
    return np.ascontiguousarray(values, np.float32)


def _motor_major(values: Values) -> Values:
    """Keep each motor's (pieces, steps) together in memory, so that numpy's inner loops are long."""
    return np.moveaxis(_single(np.moveaxis(values, -1, 0)), 0, -1)
