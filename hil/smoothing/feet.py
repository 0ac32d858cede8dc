"""Round feet on a level floor. No contact is simulated: a foot near the floor may bear any force, one in the
air bears none, and one that bears a load should stay put."""

from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from hil.smoothing.body import Body, Passage
from hil.smoothing.least_squares import FREEDOM, Term
from hil.stats import Values
from sim_train.physics.model import floor_pairs

GIVE = "floor_give"  # m that a foot sinks under the robot's whole weight

_FORCE, _LOADED = 0.4, 0.08  # of the robot's weight: a force's doubt in one pass, and the least load
_AIR, _DOWN = 0.004, 0.003  # m of gap, above which a foot is in the air, and below which it can be planted
_FIRST_AIR, _FIRST_DOWN, _FIRST_BEARS = 0.02, 0.006, 0.01  # the same, from the lowest foot, as first read
_SURELY_AIR = 0.03  # m
_SINKING, _SLIP = 0.002, 0.03  # m and m/s, the standard deviations of a planted foot
_SETTLING = 0.05  # s, in which it may make up a gap
_GRIP = 0.5  # a foot that is pushed sideways by more than this share of its load may slide
_FIRST_TRUST, _PATIENCE = 0.05, (4, 3, 2, 1)  # the weight of the first pass, and the later ones' spreads


def round_feet(mj: mujoco.MjModel) -> list[int]:
    return [solid for _, solid in floor_pairs(mj) if mj.geom_type[solid] == mujoco.mjtGeom.mjGEOM_SPHERE]


def on_its_feet(mj: mujoco.MjModel, poses: Values) -> bool:
    """Whether nothing else touches the floor."""
    feet, data = round_feet(mj), mujoco.MjData(mj)
    others = [pair for pair in floor_pairs(mj) if pair[1] not in feet]
    for pose in poses if others else ():
        data.qpos = pose
        mujoco.mj_kinematics(mj, data)
        if any(mujoco.mj_geomDistance(mj, data, *pair, 1.0, None) < _AIR for pair in others):
            return False
    return True


@dataclass(frozen=True)
class Footing:
    """Slopes by each degree of freedom, (steps, feet, nv, 3)."""

    turn: Values
    centre: Values
    sole: Values
    gap: Values  # (steps, feet)


class Feet:
    """What is believed of them at each step of one path."""

    def __init__(self, body: Body, path: Values, substeps: int) -> None:
        """`drop` then brings the path's lowest foot to the floor."""
        mj, self._body, self._substeps = body.mj, body, substeps
        self._geoms, data = round_feet(mj), mujoco.MjData(mj)
        self._radius, heights = mj.geom_size[self._geoms, 0], np.zeros((len(path), len(self._geoms)))
        self._floor = mj.geom_pos[floor_pairs(mj)[0][0], 2]
        for row, pose in zip(heights, path, strict=True):
            data.qpos = pose
            mujoco.mj_kinematics(mj, data)
            row[:] = data.geom_xpos[self._geoms, 2] - self._radius - self._floor
        self.drop = uniform_filter1d(heights.min(1), substeps)
        gap = (heights - heights.min(1, keepdims=True))[1:-1]
        self._free, self.planted = gap < _FIRST_AIR, minimum_filter1d(gap < _FIRST_DOWN, 5, axis=0)
        self._load = (gap < _FIRST_BEARS) / (gap < _FIRST_BEARS).sum(1, keepdims=True)  # of the weight
        self._force, self._passes = self._load[..., None] * [0, 0, body.weight], 0

    def footing(self, passage: Passage) -> Footing:
        up = self._radius[:, None] * [0, 0, 1]
        soles = passage.geoms[:, self._geoms] - up
        moved = self._body.moved_by[self._body.mj.geom_bodyid[self._geoms], :, None]
        turn, travel = passage.axes[:, None, :, :3] * moved, passage.axes[:, None, :, 3:] * moved
        sole = travel + np.cross(turn, (soles - passage.centre[:, None])[:, :, None])
        return Footing(turn, sole + np.cross(turn, up[:, None]), sole, soles[..., 2] - self._floor)

    def support(self, footing: Footing) -> tuple[Values, Values, Values]:
        """The floor's force on each degree of freedom, its slope by the pose, and its covariance."""
        # A joint turns all that lies beyond it. The base's three turns are each beyond the others.
        swung = (np.cross(footing.centre, self._force[:, :, None]) @ footing.turn.mT).sum(1)
        beyond = np.tri(swung.shape[1], dtype=bool)
        beyond[3:6, 3:6] = True
        doubt = (footing.sole * self._doubt()[..., None]).swapaxes(1, 2).reshape(*swung.shape[:2], -1)
        force = np.matvec(footing.sole, self._force).sum(1)
        return force, np.where(beyond, swung, swung.mT), doubt @ doubt.mT

    def staying(self, passage: Passage, footing: Footing, values: Values, give: int) -> Term:
        """Each planted foot's slip along x and y, and its gap."""
        (steps, feet, nv, _), timestep = footing.sole.shape, self._body.timestep
        sole, velocity = footing.sole.mT, passage.velocity[1:, None, :, None]
        turning, moving = footing.turn * velocity, footing.centre * velocity
        outer, inner = np.cumsum(moving[:, :, ::-1], axis=2)[:, :, ::-1], np.cumsum(turning, axis=2) - turning
        outer[:, :, 3:6], inner[:, :, 3:6] = outer[:, :, 3:4], 0
        swing = (np.cross(footing.turn, outer) + np.cross(inner, footing.centre)).mT
        share = np.array([[1], [1], [_SETTLING * bool(self._passes)]])
        by_path, by_value = np.zeros((steps, feet, 3, 3, nv)), np.zeros((steps, feet, 3, len(values)))
        by_path[..., 1, :] = share * (swing - sole @ passage.carry[1:, None] / timestep)
        by_path[..., 2, :] = share * sole / timestep
        miss = (share * (sole @ velocity))[..., 0]
        by_path[:, :, 2, 1] += sole[:, :, 2]
        by_value[:, :, 2, give] = self._load
        miss[..., 2] += footing.gap + values[give] * self._load

        factor = self.planted[..., None] / np.array([_SLIP, _SLIP, _SINKING])
        rows = steps, 3 * feet
        term = Term(1, by_path.reshape(*rows, -1), by_value.reshape(*rows, -1), miss.reshape(rows))
        return term.times((factor * np.sqrt(self._trust(miss * factor))).reshape(steps, -1))

    def learn(self, footing: Footing, change: Values, unbalanced: Values) -> None:
        """From a change of the path, and the force that it leaves over, divided by its covariance."""
        force = self._force + self._doubt() ** 2 * np.matvec(footing.sole.mT, unbalanced[:, None])
        force = uniform_filter1d(force, self._substeps, axis=0)
        gap = footing.gap + np.vecdot(footing.sole[..., 2], change[1:-1, None])
        self._load, slack = force[..., 2] / self._body.weight, 2 if self._passes < 2 else 1
        loaded = self._load > _LOADED
        # A wrong zero can show a gap under a foot that plainly bears the robot.
        self._free = maximum_filter1d((gap < _AIR * slack) | (loaded & (gap < _SURELY_AIR)), 3, axis=0)
        self.planted = minimum_filter1d(loaded & (gap < _DOWN * slack), 3, axis=0)
        self._force = force * self._free[..., None]
        self._passes += 1

    def _doubt(self) -> Values:
        return _FORCE * self._body.weight * self._free[..., None]

    def _trust(self, misses: Values) -> Values:
        if not self._passes:
            return np.array(_FIRST_TRUST)
        squares = np.square(misses / _PATIENCE[min(self._passes, len(_PATIENCE)) - 1])
        squares[..., :2] = squares[..., :2].sum(-1, keepdims=True)
        weights = 1 / (1 + maximum_filter1d(squares, 3, axis=0) / FREEDOM)
        weights[..., :2] *= (
            np.linalg.norm(self._force[..., :2], axis=-1, keepdims=True) < _GRIP * self._force[..., 2:]
        )
        return weights
