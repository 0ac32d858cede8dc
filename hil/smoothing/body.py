"""The rigid bodies: what forces a path calls for, and their slopes by the path and by each mass.

A path is `qpos` at each physics step, and one step more at either end. MuJoCo's Euler integrator makes
its differences the velocities, exactly.
"""

import copy
from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from hil.fitting.unknowns import LIGHTEST
from hil.stats import Values
from sim_train.physics.model import Model

_SLOPES_EVERY = 4  # physics steps. They only steer the search, and cost more than all the rest
_NUDGE = 1e-6
_INERTIA = [0, 3, 4, 3, 1, 5, 4, 5, 2]  # where `cinert` keeps its 3 by 3 matrix


@dataclass(frozen=True)
class Passage:
    """A path's physics steps. Spatial vectors are MuJoCo's: the turn first, and about `centre`."""

    velocity: Values  # (steps + 1, nv), into each step and out of the last
    carry: Values  # (steps + 1, nv, nv), which turns a change of one pose into the next one's frame
    force: Values  # (steps, nv), with no damping, friction or contact
    inertia: Values  # (steps, nv, nv)
    by_position: Values  # (steps, nv, nv), of `force`
    by_velocity: Values
    axes: Values  # (steps, nv, 6)
    axis_rates: Values
    inertias: Values  # (steps, bodies, 10)
    centre: Values  # (steps, 3)
    geoms: Values  # (steps, geoms, 3)


class Body:
    def __init__(self, model: Model) -> None:
        self.model, self.mj = model, copy.copy(model.mj)
        mj, off = self.mj, mujoco.mjtDisableBit
        mj.opt.disableflags |= int(off.mjDSBL_CONSTRAINT) | int(off.mjDSBL_SENSOR)
        mj.dof_damping[:] = 0
        self.timestep, self._data = float(mj.opt.timestep), mujoco.MjData(mj)
        self._g = float(np.linalg.norm(mj.opt.gravity))
        self.weight = float(mj.body_mass.sum()) * self._g
        self.moved_by = np.zeros((mj.nbody, mj.nv))
        for body in range(1, mj.nbody):
            self.moved_by[body] = self.moved_by[mj.body_parentid[body]] + (mj.dof_bodyid == body)
        self._factors = np.ones(mj.nbody)

    def weigh(self, factors: Values, payload: float, slope: Values, armature: Values) -> None:
        """`armature` is added to the joints' own."""
        nominal, loaded = self.model.mj, self.model.loaded_body
        self._factors = np.r_[1, factors]
        self._factors[loaded] = max(self._factors[loaded] + payload / nominal.body_mass[loaded], LIGHTEST)
        self.mj.opt.gravity = nominal.opt.gravity + self._g * np.r_[slope, 0]
        self.mj.body_mass[:] = nominal.body_mass * self._factors
        self.mj.body_inertia[:] = nominal.body_inertia * self._factors[:, None]
        self.mj.dof_armature[self.model.dof_index] = nominal.dof_armature[self.model.dof_index] + armature
        mujoco.mj_setConst(self.mj, self._data)

    def moved(self, path: Values, change: Values) -> Values:
        if not self.model.floating:
            return path + change
        turned = (attitude(path) * Rotation.from_rotvec(change[:, 3:6])).as_quat(scalar_first=True)
        return np.c_[path[:, :3] + change[:, :3], turned, path[:, 7:] + change[:, 6:]]

    def along(self, path: Values) -> Passage:
        mj, data, steps, nv = self.mj, self._data, len(path) - 2, self.mj.nv
        change, carry = np.diff(path, axis=0), np.tile(np.eye(nv), (steps + 1, 1, 1))
        if self.model.floating:
            turn = attitude(path[:-1]).inv() * attitude(path[1:])
            change = np.c_[change[:, :3], turn.as_rotvec(), change[:, 7:]]
            carry[:, 3:6, 3:6] = turn.inv().as_matrix()
        velocity = change / self.timestep
        acceleration = np.diff(velocity, axis=0) / self.timestep
        read = (data.qfrc_inverse, data.cdof, data.cdof_dot, data.cinert, data.subtree_com[1], data.geom_xpos)
        kept, inertia = [np.zeros((steps, *each.shape)) for each in read], np.zeros((steps, nv, nv))
        slopes = np.zeros((2, -(-steps // _SLOPES_EVERY), nv, nv))
        for step in range(steps):
            data.qpos, data.qvel, data.qacc = path[step + 1], velocity[step], acceleration[step]
            mujoco.mj_inverse(mj, data)
            mujoco.mj_fullM(mj, data, inertia[step])
            for rows, each in zip(kept, read, strict=True):
                rows[step] = each
            if step % _SLOPES_EVERY == _SLOPES_EVERY // 2 or step == steps - 1:
                mujoco.mjd_inverseFD(mj, data, _NUDGE, False, *slopes[:, step // _SLOPES_EVERY], *[None] * 5)
        by_position, by_velocity = slopes.mT.repeat(_SLOPES_EVERY, axis=1)[:, :steps]
        return Passage(velocity, carry, kept[0], inertia, by_position, by_velocity, *kept[1:])

    def by_mass(self, passage: Passage, acceleration: Values) -> Values:
        """(steps, nv, bodies): the force that each body calls for, at its nominal mass."""
        velocity = passage.velocity[:-1, :, None]
        speed = self.moved_by @ (passage.axes * velocity)
        rate = self.moved_by @ (passage.axes * acceleration[..., None] + passage.axis_rates * velocity)
        rate[..., 3:] -= self.mj.opt.gravity
        momentum, wrench = _times_inertia(passage.inertias, speed), _times_inertia(passage.inertias, rate)
        turn, travel = speed[..., :3], speed[..., 3:]
        wrench[..., :3] += np.cross(turn, momentum[..., :3]) + np.cross(travel, momentum[..., 3:])
        wrench[..., 3:] += np.cross(turn, momentum[..., 3:])
        return passage.axes @ wrench.mT * self.moved_by.T / self._factors

    def by_slope(self, passage: Passage) -> Values:
        """(steps, nv, 2)."""
        # The first moment and the mass beyond each joint.
        carried = self.moved_by.T @ passage.inertias[..., 6:]
        turn, travel = passage.axes[..., :3], passage.axes[..., 3:]
        return -self._g * (np.cross(turn, carried[..., :3]) + carried[..., 3:] * travel)[..., :2]


def attitude(path: Values) -> Rotation:
    """Of a floating base."""
    return Rotation.from_quat(path[:, 3:7], scalar_first=True)


def _times_inertia(inertias: Values, motion: Values) -> Values:
    matrix, moment = inertias[..., _INERTIA].reshape(*inertias.shape[:-1], 3, 3), inertias[..., 6:9]
    turn, travel = motion[..., :3], motion[..., 3:]
    angular = np.matvec(matrix, turn) + np.cross(moment, travel)
    return np.concatenate([angular, inertias[..., 9:] * travel - np.cross(moment, turn)], axis=-1)
