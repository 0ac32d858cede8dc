"""What acts in the joints along a trajectory: the motors, damping and dry friction."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from hil.stats import Values
from hil.sysid.inverse_dynamics.trajectory import Trajectory
from sim_train import actuator
from sim_train.physics.model import Model

_SMALLEST_NOISE = 1e-4  # rad or m


@dataclass(frozen=True)
class JointForces:
    """Means over each window, (windows, joints)."""

    motor: Values  # less the friction that its own load adds
    resistance: Values  # damping and friction, which the motor works against
    stuck: Values  # the friction of a joint at rest, which may then be anything up to this


def position_noise(model: Model) -> Values:
    """Each encoder's standard deviation, with its rounding."""
    joints = model.scene.robot.joints.values()
    return np.array([np.hypot(each.noise, each.resolution / 12**0.5) for each in joints]).clip(
        _SMALLEST_NOISE
    )


class Joints:
    """Calling it with physical values, by kind, gives the `JointForces`."""

    def __init__(self, model: Model, trajectory: Trajectory) -> None:
        self._model, self._trajectory = model, trajectory
        self._position = trajectory.position[..., model.actuated]
        self._velocity = trajectory.velocity[..., model.actuated]
        # MuJoCo's damping and friction oppose the velocity with which a step ends.
        leaving = np.roll(trajectory.velocity, -1, axis=1)
        smoothing = trajectory.grid.stride
        unsure = position_noise(model) / (smoothing * trajectory.grid.timestep)
        self._direction = np.tanh(gaussian_filter1d(leaving, smoothing, axis=1) / unsure)
        self._speed, self._mean_direction, self._still = (
            trajectory.mean_of_steps(each) for each in (leaving, self._direction, 1 - np.abs(self._direction))
        )
        self._commands: dict[tuple[float, ...], Values] = {}

    def __call__(self, named: Mapping[str, Values]) -> JointForces:
        model, trajectory, driven = self._model, self._trajectory, self._model.actuated
        motors = actuator.motors_of(model.scene.robot, named, np.array)
        command = self._command(motors, float(named["delay"][0]))
        asked = actuator.drive_torque(motors, command, self._position, self._velocity)
        torque = actuator.motor_torque(motors, asked, self._velocity)
        for column, share in enumerate(actuator.lag_share(named["motor_lag"], trajectory.grid.timestep)):
            if share < 1:
                torque[..., column] = lfilter([share], [1, share - 1], torque[..., column], axis=1)

        motor = np.zeros_like(self._speed)
        motor[:, driven] = trajectory.mean_of_steps(torque)
        resistance = named["damping"] * self._speed + named["friction"] * self._mean_direction
        stuck = np.maximum(named["friction"], model.mj.dof_frictionloss[model.dof_index]) * self._still
        if motors.load_friction.any():
            loaded, direction = actuator.load_friction(motors, torque), self._direction[..., driven]
            motor[:, driven] -= trajectory.mean_of_steps(loaded * direction)
            stuck[:, driven] += trajectory.mean_of_steps(loaded * (1 - np.abs(direction)))
        return JointForces(motor, resistance, stuck)

    def _command(self, motors: actuator.Motors, delay: float) -> Values:
        """After the delay and a servo's own limits. Most parameters change neither."""
        key = (delay, *motors.rate_limit.tolist(), *motors.acceleration_limit.tolist())
        if key not in self._commands:
            command, timestep = self._trajectory.commands(delay), self._trajectory.grid.timestep
            if actuator.has_inner_target(self._model.scene.robot):
                target, speed = command[:, 0], 0 * command[:, 0]
                for step in range(command.shape[1]):
                    target, speed = actuator.inner_target(motors, target, speed, command[:, step], timestep)
                    command[:, step] = target
            self._commands = dict(list(self._commands.items())[-3:]) | {key: command}
        return self._commands[key]
