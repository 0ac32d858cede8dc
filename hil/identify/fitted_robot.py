"""The robot that a fit describes, with its domain randomisation centred on it."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from firmware_bridge.formats.schema import parse
from firmware_bridge.formats.toml_writer import rounded
from firmware_bridge.robot.spec import RobotSpec
from hil.identify.summary import DETERMINED, Summary
from hil.stats import Z_90, Values
from hil.sysid.core.parameters import COM_SHIFTS, ParameterSet, is_factor
from sim_train.robots.load import RobotModel

# For each fitted factor, the motor's key that absorbs it. The factor is then randomised about 1.
_KEY_OF_FACTOR = {
    "motor_strength": "strength",
    "kp": "kp_factor",
    "kd": "kd_factor",
    "motor_speed": "no_load_speed",
}
_KEY_OF_LIMIT = {"rate_limit": "rate_limit", "acceleration_limit": "acceleration_limit"}  # not randomised
_RANDOMISED_BY_FACTOR = (*_KEY_OF_FACTOR, "mass", "friction", "damping")
_WIDEST_FACTOR = 0.5  # the fit's own error may widen a factor's range to at most 1 plus or minus this


def fitted_robot(robot: RobotModel, parameters: ParameterSet, summary: Summary) -> RobotModel:
    """Return a copy of `robot` with the fit's values in its robot file and in its MJCF model."""
    fitted = parameters.by_kind(summary.values)
    spec = robot.spec.model_dump()
    for kind in ("friction", "damping", "armature"):
        for joint, value in zip(spec["joints"].values(), fitted[kind], strict=True):
            joint[kind] = rounded(value)
    for index, name in enumerate(robot.spec.actuated):
        motor = spec["actuators"][name]
        for kind, key in (_KEY_OF_FACTOR | _KEY_OF_LIMIT).items():
            if motor[key]:
                motor[key] = rounded(motor[key] * fitted[kind][index])
        motor["backlash"] = rounded(fitted["backlash"][index]) if motor["mode"] == "position" else 0.0
        motor["load_friction"] = rounded(fitted["load_friction"][index]) if motor["kind"] == "servo" else 0.0
    _centre_ranges(spec["uncertainty"], parameters, summary)
    spec["model_error"] = {}
    return RobotModel(parse(RobotSpec, spec, "The fitted robot"), _fitted_model(robot.mjcf, fitted))


def _centre_ranges(ranges: dict[str, Any], parameters: ParameterSet, summary: Summary) -> None:
    """Centre the domain randomisation on the fit, in place: as wide as before, or as the fit's error."""
    fitted = parameters.by_kind(summary.values)
    # Each parameter's error is taken with all the others known. Errors that trade off cancel in the fit,
    # but they would not in training, which samples each parameter independently.
    errors = Z_90 * summary.prior_std * summary.conditional_ratio
    identified = summary.conditional_ratio < DETERMINED  # a less certain one does not widen its range
    for kind in (*_RANDOMISED_BY_FACTOR, "delay", "motor_lag"):
        low, high = ranges[kind]
        indices = [index for index in parameters.indices.get(kind, ()) if identified[index]]
        if kind in _RANDOMISED_BY_FACTOR:
            sizes = 1.0 if is_factor(kind) else summary.values[indices].clip(min=1e-12)
            relative_error = float(np.median(errors[indices] / sizes)) if indices else 0.0
            old_half_width = (high - low) / (high + low or 1)
            centre = 1.0
            half_width = max(old_half_width, min(relative_error, _WIDEST_FACTOR))
        else:
            centre = float(fitted[kind].mean())
            half_width = max((high - low) / 2, *errors[indices], 0)
            half_width = min(half_width, centre)  # a time is never negative
        ranges[kind] = rounded(centre - half_width), rounded(centre + half_width)


def _fitted_model(mjcf: str, fitted: Mapping[str, Values]) -> str:
    """The model with each body's fitted mass, inertia and centre of mass."""
    spec = mujoco.MjSpec.from_string(mjcf)
    shifts = np.stack([fitted[kind] for kind in COM_SHIFTS], axis=1)
    centres = spec.compile().body_ipos[1:] * fitted["centre"][:, None] + shifts
    for body, mass_factor, inertia_factor, centre in zip(
        spec.bodies[1:], fitted["mass"], fitted["inertia"], centres, strict=True
    ):
        body.mass = body.mass * mass_factor
        body.inertia = body.inertia * mass_factor * inertia_factor
        body.ipos = centre
    spec.compile()
    return spec.to_xml()
