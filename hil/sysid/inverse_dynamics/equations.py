"""Inverse dynamics: the force that each window leaves unbalanced, and its Jacobian by the parameters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hil.stats import LARGEST_EXPONENT, Values
from hil.sysid.core.parameters import ParameterSet, is_factor
from hil.sysid.inverse_dynamics.contact_forces import Contacts
from hil.sysid.inverse_dynamics.joint_forces import JointForces, Joints
from hil.sysid.inverse_dynamics.rigid_body import RIGID_KINDS, RigidBody
from hil.sysid.inverse_dynamics.trajectory import Trajectory
from sim_train.world.randomization import QUANTITIES

_STEP = 0.01  # of a finite difference, in units of `ParameterSet.scale`


@dataclass(frozen=True)
class Residual:
    """The generalised force that the equations of motion leave unbalanced, in N m or N.

    Arrays start (windows, equations). The joints' equations come last, after a floating base's six.
    """

    force: Values
    stuck: Values  # the most that static friction could add to `force`, where a joint is at rest
    unknown: Values  # (windows, equations, unknowns): the directions of the forces that no sensor reads


class Equations:
    """The equations of motion along one trajectory, as a function of the parameters.

    Call `residual` first. The other methods refer to the values that it was last given.
    """

    def __init__(self, parameters: ParameterSet, trajectory: Trajectory) -> None:
        model = parameters.model
        self.parameters = parameters
        self.trajectory = trajectory
        self.first_joint = 6 * model.floating  # the index of its equation
        self._joints = Joints(model, trajectory)
        self._dofs = np.r_[np.arange(self.first_joint), model.dof_index]
        self._is_rigid = np.array([parameter.kind in RIGID_KINDS for parameter in parameters.entries])
        self._is_factor = np.array([is_factor(parameter.kind) for parameter in parameters.entries])
        self._evaluated_at: Values | None = None  # the values at which the rigid bodies were last evaluated
        self._rigid_jacobian: Values | None = None  # there

    def residual(self, values: Values) -> Residual:
        """Return the residual at these values of the parameters.

        The rigid bodies' forces are extrapolated from nearby values where they can be, which is far quicker.
        """
        by_kind = self.parameters.by_kind(values)
        self._values = values
        self._forces = self._joints(by_kind)
        in_joints = self._padded(self._forces.resistance - self._forces.motor)
        if self._distance_from_last(values) > 1:
            self._rigid = RigidBody(self.parameters.model, self.trajectory, by_kind)
            unbalanced = self._by_equation(self._rigid.force) + in_joints
            self._contacts = Contacts(self._rigid, unbalanced[:, self.first_joint :])
            self._evaluated_at = values
            self._rigid_jacobian = None
        force = self._by_equation(self._rigid.force) + in_joints
        if self._rigid_jacobian is not None:
            force = force + self._rigid_jacobian @ self._change_from_last(values)
        return Residual(force, self._padded(self._forces.stuck), self._by_equation(self._contacts.directions))

    def jacobian(self, unknown_forces: Values, weights: Values) -> tuple[Values, Values]:
        """Return the Jacobians of the residual, and of the size of each equation's terms.

        A robot that weighed nothing and had no motors would leave no residual, so a fit must minimise the
        residual divided by that size, where size^2 = sum(weights (inertial^2 + motor^2 + resistance^2)).

        Args:
            unknown_forces: The estimated contact forces in standard deviations, (windows, unknowns).
            weights: How much each window counts towards the size, (windows, equations).

        Returns:
            The residual's Jacobian, (windows, equations, parameters), and that of log(size),
            (equations, parameters).
        """
        if self._rigid_jacobian is None:
            self._linearise_bodies(unknown_forces)
        assert self._rigid_jacobian is not None
        chain_rule = np.where(self._is_factor, np.exp(self._values), 1.0)
        jacobian = self._rigid_jacobian * chain_rule
        inertia = self._inertia + self._inertia_jacobian @ self._change_from_last(self._values)
        accelerations = (weights * np.square(self._rigid.acceleration[:, self._dofs])).sum(0)
        squared_size = inertia**2 * accelerations + self._inner_product(weights, self._forces, self._forces)
        size_jacobian = (inertia * accelerations)[:, None] * self._inertia_jacobian * chain_rule

        for kind, indices in self.parameters.indices.items():
            if kind in RIGID_KINDS or (kind == "delay" and self.trajectory.delay is not None):
                continue
            steps = _STEP * self.parameters.scale[indices]
            force_change, size_change = self._finite_difference(indices, steps, weights)
            if QUANTITIES[kind].per == "robot":
                jacobian[..., indices[0]] = force_change / steps
                size_jacobian[:, indices[0]] = size_change / steps
            else:  # a joint's own parameter changes no other joint's force, so one evaluation serves them all
                rows = self._rows(kind)
                jacobian[:, rows, indices] = force_change[:, rows] / steps
                size_jacobian[rows, indices] = size_change[rows] / steps
        return jacobian, size_jacobian / squared_size.clip(min=1e-30)[:, None]

    def term_squares(self) -> Values:
        """Return the sum of each joint's squared inertial, motor and resisting forces, (windows, joints)."""
        model = self.parameters.model
        inertial = self._rigid.acceleration[:, model.dof_index] * model.mj.dof_M0[model.dof_index]
        return inertial**2 + self._forces.motor**2 + self._forces.resistance**2

    def standing_feet(self) -> dict[int, Values]:
        """Return how each foot lies while it stands, as `Contacts.standing_feet` does."""
        return self._contacts.standing_feet()

    def log_mass_jacobian(self) -> Values:
        """Return the Jacobian of log(whole mass), which sets the size of the unknown forces."""
        parameters = self.parameters
        by_kind = parameters.by_kind(self._values)
        masses = parameters.model.mj.body_mass[1:] * by_kind["mass"]
        jacobian = np.zeros(len(parameters))
        jacobian[parameters.indices["mass"]] = masses[parameters.columns["mass"]]
        jacobian[parameters.indices.get("payload", [])] = 1
        return jacobian / (jacobian[parameters.indices["mass"]].sum() + by_kind["payload"][0])

    def _finite_difference(self, indices: list[int], steps: Values, weights: Values) -> tuple[Values, Values]:
        """Return the changes of the residual and of size^2 / 2, when these parameters take these steps."""
        stepped = self._values.copy()
        stepped[indices] += steps
        before = self._forces
        after = self._joints(self.parameters.by_kind(stepped))
        change = JointForces(after.motor - before.motor, after.resistance - before.resistance, after.stuck)
        return self._padded(change.resistance - change.motor), self._inner_product(weights, before, change)

    def _distance_from_last(self, values: Values) -> float:
        """Return how far the bodies are from their last linearisation, in units of `ParameterSet.scale`."""
        if self._evaluated_at is None or self._rigid_jacobian is None:
            return np.inf
        return (np.abs(values - self._evaluated_at) / self.parameters.scale)[self._is_rigid].max()

    def _change_from_last(self, values: Values) -> Values:
        assert self._evaluated_at is not None
        return self._linear(values) - self._linear(self._evaluated_at)

    def _linear(self, values: Values) -> Values:
        """Undo the logarithms: the bodies' forces are linear in the masses themselves."""
        return np.where(self._is_factor, np.exp(values.clip(max=LARGEST_EXPONENT)), values)

    def _linearise_bodies(self, unknown_forces: Values) -> None:
        parameters, rigid = self.parameters, self._rigid
        force_jacobians = rigid.body_jacobians()
        force_jacobians["encoder_offset"] = rigid.offset_jacobian() + self._contacts.offset_jacobian(
            unknown_forces
        )
        inertia, inertia_jacobians = rigid.inertia_jacobians()
        self._inertia = inertia[self._dofs]
        self._rigid_jacobian = np.zeros((len(rigid.force), len(self._dofs), len(parameters)))
        self._inertia_jacobian = np.zeros((len(self._dofs), len(parameters)))
        for kind in force_jacobians.keys() & parameters.indices.keys():
            indices = parameters.indices[kind]
            columns = parameters.columns[kind]
            self._rigid_jacobian[..., indices] = self._by_equation(force_jacobians[kind])[..., columns]
            if kind in inertia_jacobians:
                self._inertia_jacobian[:, indices] = inertia_jacobians[kind][self._dofs][:, columns]

    def _by_equation(self, forces: Values) -> Values:
        """Turn (windows, nv, ...) into (windows, equations, ...). A joint bears its followers' forces."""
        picked = forces[:, self._dofs]
        couplings = self.parameters.model.couplings
        if couplings:
            borne = np.einsum("jf,wf...->wj...", couplings.ratios, forces[:, couplings.dof_index])
            picked[:, self.first_joint :] += borne
        return picked

    def _rows(self, kind: str) -> NDArray[np.intp]:
        """Return the equation that each parameter of this kind acts in."""
        columns = np.array(self.parameters.columns[kind])
        joints = self.parameters.model.actuated[columns] if QUANTITIES[kind].per == "motor" else columns
        return self.first_joint + joints

    def _padded(self, by_joint: Values) -> Values:
        """Put zeros in front, for the equations of a floating base."""
        return np.concatenate([np.zeros((len(by_joint), self.first_joint)), by_joint], axis=1)

    def _inner_product(self, weights: Values, first: JointForces, second: JointForces) -> Values:
        """Return the weighted sum over windows of the forces' products, by equation."""
        return (
            weights * self._padded(first.motor * second.motor + first.resistance * second.resistance)
        ).sum(0)
