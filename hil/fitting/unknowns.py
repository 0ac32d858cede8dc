"""The quantities that a replay can fit, with the range that training gave each."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from hil.fitting.states import base_imu
from hil.stats import Values
from sim_train.physics.model import Model, floor_pairs

TILT, CONTACT_TIME = "imu_tilt", "contact_time"
# What a model may lack, and only the smoother fits.
SLOPE = "slope"  # rad by which gravity leans along x or y
SPRING, ARMATURE = "spring", "added_armature"  # N m/rad towards a joint's home, and kg m2
STRETCH = "encoder_stretch"  # the share by which an encoder overstates the travel from home
LACKS = SLOPE, SPRING, ARMATURE, STRETCH
LIGHTEST = 0.01  # the share of its body's mass that a negative payload leaves
_FORCES, _ARMATURE_ERROR = ("motor_strength", "friction", "damping", "mass", "payload"), 0.1
_CONTACT_TIMES = 0.01, 0.025  # s, from a hard floor to MuJoCo's default and a little more


@dataclass(frozen=True)
class Unknown:
    kind: str  # a field of `Uncertainty`, or one of those above
    part: str | None  # a joint, a body or an axis
    low: float
    high: float
    error: float  # a standard deviation, for what one simulator gets wrong about another robot
    least: float = 0.0  # below this it means nothing, or has no slope
    most: float = np.inf


class Unknowns:
    """One vector. Friction is in N m, and the rest are in the units of `Uncertainty`."""

    def __init__(self, model: Model, listed: Sequence[Unknown] = ()) -> None:
        """By default, those in which the robots of training differ, and what their model may lack."""
        self.all = list(listed) or trained_ranges(model) + _lacks(model)
        self.low, self.high, self.error, self.least, self.most = np.array(
            [(each.low, each.high, each.error, each.least, each.most) for each in self.all]
        ).T
        self.nominal: Values = (self.low + self.high) / 2
        self.reach: Values = (self.high - self.low) / 2
        self.scale: Values = np.hypot(self.reach, self.error)
        self.places: dict[str, list[int]] = {}
        for index, each in enumerate(self.all):
            self.places.setdefault(each.kind, []).append(index)
        # A payload is its body's mass by another name. Only equal steps give the two equal slopes.
        self.steps, body = self.scale.copy(), model.loaded_body
        self.steps[self.places.get("payload", [])] = (
            self.scale[self.places["mass"][body - 1]] * model.mj.body_mass[body]
        )

    def with_errors(self, errors: Values) -> "Unknowns":
        """For another method's fit. The scales stay, so that the two fits can be compared."""
        other = copy.copy(self)
        other.error = errors
        return other

    def scale_error(self, values: Values) -> Values:
        """Motion shows only ratios of forces. The model's armatures would fix their size, were they exact."""
        return _ARMATURE_ERROR * values / self.scale * [each.kind in _FORCES for each in self.all]

    def named(self, values: Values) -> dict[str, Values]:
        return {kind: values[places] for kind, places in self.places.items()}


def sliding_joints(model: Model) -> frozenset[str]:
    kinds = zip(model.scene.robot.joints, model.mj.jnt_type[model.joint_ids], strict=True)
    return frozenset(name for name, kind in kinds if kind == mujoco.mjtJoint.mjJNT_SLIDE)


def trained_ranges(model: Model) -> list[Unknown]:
    mj, robot = model.mj, model.scene.robot
    ranges, step, listed = robot.uncertainty, float(mj.opt.timestep), []
    touches = bool(floor_pairs(mj))  # then the floor's give passes for a wrong zero, or a heavy foot
    zero_error, mass_error = (0.015, 0.01 * mj.body_mass.sum()) if touches else (5e-4, 0.0)  # rad, kg
    torque_error = 1.5e-3 if touches else 5e-4  # of a motor's limit; a foot's slip passes for friction
    for name, dof in zip(robot.actuated, model.dof_index[model.actuated], strict=True):
        # MuJoCo integrates damping implicitly, which adds this share to the joint's inertia.
        # A real joint lacks half of that, and an explicit integrator all of it.
        implicit = step * mj.dof_damping[dof] / mj.dof_M0[dof]
        listed += [
            Unknown("motor_strength", name, *ranges.motor_strength, max(0.015, 0.75 * implicit)),
            Unknown("motor_lag", name, *ranges.motor_lag, step / 10, step / 4),
        ]
    for (name, joint), dof in zip(robot.joints.items(), model.dof_index, strict=True):
        dry, motor = mj.dof_frictionloss[dof], robot.actuators.get(name)
        error = 0.1 * dry + (torque_error * motor.torque_limit if motor else 1e-3 * mj.dof_M0[dof])
        listed += [
            Unknown("friction", name, ranges.friction[0] * dry, ranges.friction[1] * dry, error),
            Unknown("encoder_offset", name, *ranges.encoder_offset, max(joint.noise, zero_error), -np.inf),
        ]
        if viscous := mj.dof_damping[dof]:
            # A drive's own damping and dry friction can each be far larger, and neither is ever exact.
            stray = max(0.02 * (motor.kd if motor else 0), 0.3 * dry / (joint.velocity_limit or np.inf))
            error = max(0.3, stray / viscous)
            listed.append(Unknown("damping", name, *ranges.damping, error))
    for body in map(mj.body, range(1, mj.nbody)):
        error = min(max(0.02, mass_error / (body.mass.item() or 1)), 1.0)
        listed.append(Unknown("mass", body.name or f"body {body.id}", *ranges.mass, error, 0.05))
    lightest = -0.8 * mj.body_mass[model.loaded_body] * ranges.mass[0]
    # No sensor reads a floating base's velocity, and its mass comes out up to 8% of the whole too light.
    load_error = (0.03 if touches and model.floating else 0.003) * mj.body_mass.sum()
    listed.append(Unknown("payload", None, *ranges.payload, load_error, lightest))
    if touches:
        listed += [
            Unknown("contact_friction", None, *ranges.contact_friction, 0.2, 0.02),
            Unknown(CONTACT_TIME, None, *_CONTACT_TIMES, 0.002, 2 * step),
        ]
    if imu := base_imu(model):
        bias = robot.sensors[imu[0]].bias
        listed += [Unknown(TILT, axis, -bias, bias, 0.003, -np.inf) for axis in "xyz"]
    return listed


def _lacks(model: Model) -> list[Unknown]:
    listed = [Unknown(SLOPE, axis, 0, 0, 0.02, -np.inf) for axis in "xy"]
    robot = model.scene.robot
    for name, dof in zip(robot.joints, model.dof_index, strict=True):
        inertia, motor = model.mj.dof_M0[dof], robot.actuators.get(name)
        listed += [
            Unknown(SPRING, name, 0, 0, 0.02 * motor.torque_limit if motor else 0.2 * inertia, -np.inf),
            Unknown(ARMATURE, name, 0, 0, 0.08 * inertia, -0.5 * model.mj.dof_armature[dof]),
            Unknown(STRETCH, name, 0, 0, 0.02, -0.9),
        ]
    return listed
