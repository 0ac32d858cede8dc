"""The forces that no sensor reads: the ground's, a joint's stops, and what accelerates a floating base.

None is simulated. Each is an unknown of its window, so the fit ignores the residual in the directions in
which it could act, and learns from the other directions. A hard, a soft and a slippery ground look alike.
"""

from collections.abc import Iterator
from itertools import product

import mujoco
import numpy as np
from numpy.typing import NDArray
from scipy import constants
from scipy.spatial.transform import Rotation

from hil.stats import MAD_TO_STD, OUTLIER, Values
from hil.sysid.inverse_dynamics.rigid_body import RigidBody
from hil.sysid.inverse_dynamics.trajectory import Trajectory
from sim_train.robots.geometry.hulls import mesh_vertices
from sim_train.world.ground import ground_pairs
from sim_train.world.model import Model

_NEAR_GROUND = 0.025  # of the robot's size: a body this near may touch, whatever the readings' errors
_MAY_BEAR = 0.1  # of its size: on level ground, a foot this near does touch if its joints show a load
_SINGULAR = 0.05  # of a leg's longest lever: a shorter one, as along a straight leg, shows no force
_NEAR_STOP = 0.02  # of a joint's range
# The prior standard deviations of the unknown forces, in units of the robot's weight.
_FORCE = 3.0  # of a contact
_FORCE_CHANGE = 1.0  # of its change over a window
_BASE_FORCE = 0.3  # that accelerates a floating base


class Contacts:
    """The directions in which unmeasured forces may act during each window.

    It is given the rigid bodies, and the (windows, joints) forces that the motors leave unbalanced.

    Attributes:
        directions: (windows, nv, unknowns): the generalised force of each unknown, at one standard deviation.
            The first unknowns are the ground's forces, three for each body that touches it.
    """

    def __init__(self, rigid: RigidBody, unbalanced: Values) -> None:
        self._rigid = rigid
        self._unbalanced = unbalanced
        mj = rigid.mj
        gravity = float(np.linalg.norm(mj.opt.gravity)) or constants.g
        self._weight = gravity * float(mj.body_mass[mj.body_weldid > 0].sum())
        self._size = _size(rigid)
        self._touching: list[tuple[int, Values, Values]] = []  # each body, with where and how long it touches
        forces = []
        others = [np.zeros((len(rigid.force), mj.nv, 0)), *self._stops()]
        for body, touches, point, span in self._near_the_ground():
            force, *rest = self._ground_directions(body, touches, point, span)
            forces.append(force)
            others += rest
            share = touches.sum(-1)[rigid.trajectory.valid]
            self._touching.append((body, rigid.at_centres(point), share))
        if rigid.model.floating:
            others.append(self._base_directions() * _BASE_FORCE * gravity)
        self.directions = np.concatenate([*forces, *others], axis=-1)

    def offset_jacobian(self, sizes: Values) -> Values:
        """Return the Jacobian of J(q)' f by the encoder offsets, (windows, nv, joints).

        Args:
            sizes: The estimated unknown forces f in standard deviations, (windows, unknowns).
        """
        rigid = self._rigid
        axes = rigid.at_centres(rigid.axes)
        hessian = np.zeros((len(axes), rigid.mj.nv, rigid.mj.nv))
        for index, (body, point, share) in enumerate(self._touching):
            force = sizes[:, 3 * index : 3 * index + 3] * share[:, None] * _FORCE * self._weight
            moved = axes * rigid.moved_by[body, :, None]
            travel = moved[..., 3:] + np.cross(moved[..., :3], point[:, None])
            hessian += moved[..., :3] @ np.cross(travel, force[:, None]).mT
        # Of two joints, the one nearer the root turns all that the other moves.
        hessian = np.triu(hessian) + np.triu(hessian, 1).mT
        return hessian[..., rigid.model.dof_index]

    def standing_feet(self) -> dict[int, Values]:
        """Return, by body, the vertical in each foot's own frame: (windows, 3), and NaN unless it stands."""
        feet = {}
        for body, _, share in self._touching:
            if self._is_foot(body):
                vertical = self._rigid.at_centres(self._rigid.rotations[:, :, body, 2])
                feet[body] = np.where(np.isclose(share, 1)[:, None], vertical, np.nan)
        return feet

    def _near_the_ground(self) -> Iterator[tuple[int, Values, Values, float]]:
        """Each body that may touch: when, where from its tree's centre, and how large its shapes are."""
        rigid, mj = self._rigid, self._rigid.mj
        pairs = ground_pairs(mj)
        if not pairs:
            return
        lowest = {}
        spans = {}
        for body in sorted({int(mj.geom_bodyid[solid]) for _, solid in pairs}):
            spheres = np.concatenate(
                [_bounding_spheres(mj, solid) for _, solid in pairs if mj.geom_bodyid[solid] == body]
            )
            points = rigid.origins[:, :, None, body] + spheres[:, :3] @ rigid.rotations[:, :, body].mT
            points[..., 2] -= spheres[:, 3]
            lowest[body] = np.take_along_axis(points, points[..., 2:].argmin(2, keepdims=True), 2)[:, :, 0]
            spans[body] = float(np.linalg.norm(np.ptp(spheres[:, :3], axis=0)))
        # Nothing reads a floating base's height, so its lowest body is taken to be on the ground.
        heights = [point[..., 2] for point in lowest.values()]
        ground = np.min(heights, axis=0) if rigid.model.floating else mj.geom_pos[pairs[0][0], 2]
        for body, point in lowest.items():
            arm = point - rigid.about[:, :, body]
            touches = self._touches(body, point[..., 2] - ground, arm)
            if touches.any():
                yield body, touches, arm, spans[body]

    def _touches(self, body: int, height: Values, point: Values) -> Values:
        """Return each sample's weight in each window, or 0 where the body is clear of the ground.

        A foot that stands can seem well above the lowest one, on soft ground or by an IMU's bias. So the load
        that the joints show counts too. On a terrain it counts at any height. On level ground it does not,
        since a standing foot that is far up is evidence of a wiring mistake.

        The result is (pieces, windows, samples).
        """
        trajectory = self._rigid.trajectory
        is_near = height < _NEAR_GROUND * self._size
        highest = np.inf if self._rigid.model.scene.terrain else _MAY_BEAR * self._size
        may_bear = height < highest
        is_loaded = np.zeros(trajectory.valid.shape, bool)
        if self._is_foot(body):
            is_loaded[trajectory.valid] = _stands_out(self._load(body, point))
        touches = np.where(is_loaded[..., None], may_bear[:, None], is_near[:, None])
        return trajectory.grid.sample_weights * (touches & trajectory.valid[..., None])

    def _is_foot(self, body: int) -> bool:
        """Tell a walking robot's foot from a shin, whose joints show the same load though it bears none."""
        model, mj = self._rigid.model, self._rigid.mj
        feet = [mj.site(foot).bodyid[0] for foot in model.scene.robot.feet]
        return model.floating and mj.body_weldid[body] in mj.body_weldid[feet]

    def _load(self, body: int, point: Values) -> Values:
        """Return the upward force on this point that best balances the joints in each window, in N."""
        rigid = self._rigid
        joints = rigid.model.dof_index
        axes = rigid.at_centres(rigid.axes)[:, joints] * rigid.moved_by[body, joints, None]
        travel = axes[..., 3:] + np.cross(axes[..., :3], rigid.at_centres(point)[:, None])
        return np.matvec(np.linalg.pinv(travel, rtol=_SINGULAR), self._unbalanced)[:, 2]

    def _ground_directions(self, body: int, touches: Values, point: Values, span: float) -> list[Values]:
        """A force, its change over the window and, unless the body touches at one point, a torque."""
        rigid = self._rigid
        trajectory = rigid.trajectory
        axes = rigid.axes * rigid.moved_by[body, :, None] * self._weight
        travel = axes[..., 3:] + np.cross(axes[..., :3], point[:, :, None])
        changing = touches * trajectory.grid.phase
        directions = [
            trajectory.mean_of_samples(travel, touches) * _FORCE,
            trajectory.mean_of_samples(travel, changing) * _FORCE_CHANGE,
        ]
        if span:
            directions.append(trajectory.mean_of_samples(axes[..., :3], touches) * _FORCE * span)
        return directions

    def _base_directions(self) -> Values:
        """The force that an acceleration of 1 m/s2 along each axis calls for."""
        rigid, mj = self._rigid, self._rigid.mj
        axes = rigid.at_centres(rigid.axes)
        rotations = rigid.at_centres(rigid.rotations)
        arms = rigid.at_centres(rigid.origins - rigid.about) + np.matvec(rotations, mj.body_ipos)
        carried = rigid.moved_by.T * mj.body_mass
        return axes[..., 3:] * carried.sum(1)[:, None] + np.cross(axes[..., :3], carried @ arms)

    def _stops(self) -> Iterator[Values]:
        """Yield the direction of the stop's torque, for each joint that comes near one."""
        model = self._rigid.model
        torque = _FORCE * self._weight * self._size
        for share, dof in zip(at_stops(model, self._rigid.trajectory).T, model.dof_index, strict=True):
            if share.any():
                yield share[:, None, None] * np.eye(model.mj.nv)[dof, :, None] * torque


def at_stops(model: Model, trajectory: Trajectory) -> Values:
    """Return the share of each window that a joint spends near a stop or past it, (windows, joints)."""
    low, high = model.mj.jnt_range[model.joint_ids].T
    is_near = np.abs(trajectory.position - (low + high) / 2) > (0.5 - _NEAR_STOP) * (high - low)
    return trajectory.mean_of_steps(is_near & model.mj.jnt_limited[model.joint_ids].astype(bool))


def _stands_out(loads: Values) -> NDArray[np.bool_]:
    """Tell which loads are more than error. The ground cannot pull, so the negative ones measure that."""
    pulls = -loads[loads < 0]
    error = MAD_TO_STD * np.median(pulls) if pulls.size else 0.0
    return loads > OUTLIER * error


def _size(rigid: RigidBody) -> float:
    """The diagonal of the box around its bodies, in m."""
    piece = rigid.trajectory.piece[0]
    centres = rigid.origins[piece, 0] + np.matvec(rigid.rotations[piece, 0], rigid.mj.body_ipos)
    return float(np.linalg.norm(np.ptp(np.r_[centres[1:], rigid.origins[piece, 0, 1:]], axis=0)))


def _bounding_spheres(mj: mujoco.MjModel, geom: int) -> Values:
    """Spheres (x, y, z, radius) in the body's frame, whose lowest is about the shape's lowest point."""
    kind, size = mj.geom_type[geom], mj.geom_size[geom]
    if kind == mujoco.mjtGeom.mjGEOM_SPHERE:
        centres, radius = np.zeros((1, 3)), size[0]
    elif kind in (mujoco.mjtGeom.mjGEOM_CAPSULE, mujoco.mjtGeom.mjGEOM_CYLINDER):
        centres, radius = np.outer([-1, 1], [0, 0, size[1]]), size[0]
    elif kind == mujoco.mjtGeom.mjGEOM_MESH:
        centres, radius = mesh_vertices(mj, mj.geom_dataid[geom]), 0.0
    else:
        centres, radius = np.array(list(product((-1, 1), repeat=3))) * size, 0.0
    centres = mj.geom_pos[geom] + Rotation.from_quat(mj.geom_quat[geom], scalar_first=True).apply(centres)
    return np.c_[centres, np.full(len(centres), radius)]
