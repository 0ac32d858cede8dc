"""What acts in the joints along a path: the drives' loops and motors, damping, and dry friction."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf

from hil.fitting.unknowns import SPRING, STRETCH, Unknowns
from hil.smoothing.readings import encoded
from hil.stats import Values
from sim_train.physics.model import Model

_CREEP = 0.3  # of a velocity's noise: slower than this, the direction of friction is in doubt
_STUCK = 2.0  # the variance of friction then, over its square
_UNMODELLED = 0.02  # rad/s2 or m/s2, in any joint
_RIPPLE, _SATURATED = 1e-3, 0.1  # of a motor's limit
_NEAR_STOP, _ON_STOP = 0.01, 1e3  # rad or m from the end of a range, and the acceleration in doubt there
_LAG_NUDGE = 1e-4  # s


@dataclass(frozen=True)
class Resistance:
    """The joints' own forces with their sign reversed, (steps, nv). A slope is by the same joint's motion."""

    force: Values
    by_position: Values
    by_velocity: Values
    by_value: Values  # (steps, nv, unknowns)
    variance: Values


class Joints:
    def __init__(self, model: Model, unknowns: Unknowns, noise: Mapping[str, Values]) -> None:
        self._model, self._unknowns, self._noise = model, unknowns, noise
        robot = model.scene.robot
        motors = [robot.actuators[name] for name in robot.actuated]
        self._kp = np.array([each.kp * each.kp_factor for each in motors])
        self._kd = np.array([each.kd * each.kd_factor for each in motors])
        self._gain = np.where([each.mode == "position" for each in motors], self._kp, 1)
        self._limit = np.array([each.torque_limit for each in motors])
        self._droop = self._limit / [each.no_load_speed or np.inf for each in motors]
        self._strength = np.array([each.strength for each in motors])
        self._dead_zone = self._kp * [each.backlash / 2 for each in motors]
        limited = model.mj.jnt_limited[model.joint_ids, None]
        self._stops = np.where(limited, model.mj.jnt_range[model.joint_ids], [-np.inf, np.inf]).T

    def along(
        self, values: Values, command: Values, before: tuple[Values, Values], path: Values, velocity: Values
    ) -> Resistance:
        """`command` starts some steps early, and `before` is the joints' readings in those."""
        model, mj, noise = self._model, self._model.mj, self._noise
        named, places = self._unknowns.named(values), self._unknowns.places
        dofs, driven, steps = model.dof_index, model.actuated, len(path) - 2
        position, motors = path[1:-1, model.qpos_index], dofs[driven]
        force, by_position, by_velocity, variance = np.zeros((4, steps, mj.nv))
        by_value = np.zeros((steps, mj.nv, len(values)))

        away, speed, stretch = (
            position - model.home[model.qpos_index],
            velocity[:-1, dofs],
            1 + named[STRETCH],
        )
        read = np.r_[before[0], encoded(model, named, position)], np.r_[before[1], stretch * speed]
        asked, saturated = self._asked(command, *(each[:, driven] for each in read))
        torque, slower = (self._lagged(asked, named["motor_lag"] + more)[-steps:] for more in (0, _LAG_NUDGE))
        strength = named["motor_strength"]
        gain = strength * self._strength * (~saturated & (asked != 0))[-steps:]
        force[:, motors] = -strength * torque
        by_position[:, motors] = gain * self._kp * stretch[driven]
        by_velocity[:, motors] = gain * self._kd * stretch[driven]
        by_value[:, motors, places["motor_strength"]] = -torque
        by_value[:, motors, places["motor_lag"]] = strength * (torque - slower) / _LAG_NUDGE
        by_value[:, motors, np.take(places["encoder_offset"], driven)] = gain * self._kp
        by_value[:, motors, np.take(places[STRETCH], driven)] = gain * (
            self._kp * away[:, driven] + self._kd * speed[:, driven]
        )
        # A drive's loop runs on readings of its own, with their noise.
        variance[:, motors] = (
            np.square(self._kp * noise["joint_pos"][driven])
            + np.square(self._kd * noise["joint_vel"][driven])
            + np.square(self._limit) * (_RIPPLE**2 + _SATURATED**2 * saturated[-steps:])
        )

        force[:, dofs] += named[SPRING] * away
        by_position[:, dofs] += named[SPRING]
        by_value[:, dofs, places[SPRING]] = away

        damped = dofs[mj.dof_damping[dofs] > 0]
        viscous = mj.dof_damping[damped] * velocity[:-1, damped]
        force[:, damped] += named.get("damping", 1) * viscous
        by_velocity[:, damped] += named.get("damping", 1) * mj.dof_damping[damped]
        by_value[:, damped, places.get("damping", [])] = viscous

        way = erf(velocity[1:, dofs] / (_CREEP * noise["joint_vel"] * 2**0.5))
        force[:, dofs] += named["friction"] * way
        by_value[:, dofs, places["friction"]] = way
        stopped = (position < self._stops[0] + _NEAR_STOP) | (position > self._stops[1] - _NEAR_STOP)
        variance[:, dofs] += _STUCK * named["friction"] ** 2 * (1 - way**2)
        variance[:, dofs] += np.square(np.where(stopped, _ON_STOP, _UNMODELLED) * mj.dof_M0[dofs])
        return Resistance(force, by_position, by_velocity, by_value, variance)

    def _asked(self, command: Values, position: Values, velocity: Values) -> tuple[Values, NDArray[np.bool_]]:
        """As `Drive` and `Plant` have it, and whether a limit held it back."""
        wanted, limit = command * self._gain - self._kp * position - self._kd * velocity, self._limit
        back = velocity * self._droop
        torque = wanted.clip((-limit - back).clip(-limit, 0), (limit - back).clip(0, limit))
        return (torque - torque.clip(-self._dead_zone, self._dead_zone)) * self._strength, torque != wanted

    def _lagged(self, torque: Values, lag: Values) -> Values:
        follow, given = -np.expm1(-self._model.mj.opt.timestep / lag), torque.copy()
        for step in range(1, len(torque)):
            given[step] = given[step - 1] + follow * (torque[step] - given[step - 1])
        return given
