"""The robot that an estimate describes, with its randomisation centred on it."""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from firmware_bridge.schema import parse
from firmware_bridge.spec import RobotSpec
from firmware_bridge.toml_text import rounded
from hil.diagnosis.cause import CONFIDENCE
from hil.stats import Values
from hil.sysid.identify.quantities import Quantity
from hil.sysid.identify.replay import centres
from hil.sysid.identify.solve import Estimate
from sim_train.robot_file import Robot

_FACTORS = {"motor_strength": "strength", "kp": "kp_factor", "kd": "kd_factor"}
_RECENTRED = (*_FACTORS, "mass", "friction", "damping")  # the fit moves into the robot, and these about 1
_MOVED = ("delay", "motor_lag", "contact_friction")
_WIDEST = 0.5  # that the fit's own doubt may make a factor's range, either way


def fitted_robot(robot: Robot, quantities: Sequence[Quantity], estimate: Estimate) -> Robot:
    kinds = np.array([each.unknown.kind for each in quantities])
    named = {kind: estimate.values[kinds == kind] for kind in kinds.tolist()}
    spec = robot.spec.model_dump()
    for kind in ("friction", "damping", "armature"):
        for joint, value in zip(spec["joints"].values(), named[kind], strict=True):
            joint[kind] = rounded(value)
    for index, name in enumerate(robot.spec.actuated):
        motor = spec["actuators"][name]
        motor |= {field: rounded(motor[field] * named[kind][index]) for kind, field in _FACTORS.items()}
        motor["backlash"] = rounded(named["backlash"][index]) if motor["mode"] == "position" else 0.0

    # Each with the others known: those that trade off would cancel, and independent draws do not.
    doubts = CONFIDENCE * estimate.widths / estimate.precision.diagonal() ** 0.5
    shown = np.array([not each.held for each in quantities]) & (estimate.precision.diagonal() > 2)
    ranges = spec["uncertainty"]
    for kind in (*_RECENTRED, *(each for each in _MOVED if each in named)):
        (low, high), own = ranges[kind], shown & (kinds == kind)
        if kind in _MOVED:
            centre = float(named[kind][0])
            reach = min(
                max((high - low) / 2, *doubts[own], 0), centre * (1 if kind != "contact_friction" else 0.8)
            )
        else:
            share = np.median(doubts[own] / estimate.values[own].clip(min=1e-12)) if own.any() else 0.0
            centre, reach = 1.0, max((high - low) / (high + low or 1), min(float(share), _WIDEST))
        ranges[kind] = rounded(centre - reach), rounded(centre + reach)
    return Robot(parse(RobotSpec, spec, "The fitted robot"), _fitted_model(robot.mjcf, named))


def _fitted_model(mjcf: str, named: Mapping[str, Values]) -> str:
    spec = mujoco.MjSpec.from_string(mjcf)
    model = spec.compile()
    for body, mass, inertia, centre in zip(
        spec.bodies[1:], named["mass"], named["inertia"], centres(model.body_ipos[1:], named), strict=True
    ):
        body.mass, body.inertia, body.ipos = body.mass * mass, body.inertia * mass * inertia, centre
    spec.compile()
    return spec.to_xml()
