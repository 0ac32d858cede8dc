"""`import robot`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco

from deploy.finding import Finding
from firmware_bridge.schema import parse
from firmware_bridge.spec import MAX_NAME_BYTES, RobotSpec
from sim_train.import_robot.motors import Table, joints_and_actuators
from sim_train.import_robot.places import places
from sim_train.import_robot.report import Report
from sim_train.import_robot.source import read_source
from sim_train.import_robot.trial import try_both_engines
from sim_train.robot_file import Robot
from sim_train.robot_text import refuse_existing_robot, write_robot

_LARGEST_GYRATION = 2.0  # over the size of the whole model


@dataclass(frozen=True)
class ImportedRobot:
    robot: Robot
    masses: dict[str, float]  # kg, in each physics engine
    findings: list[Finding]


def import_robot(
    file: Path, out: Path, *, floating: bool = False, lock: Collection[str] = (), overwrite: bool = False
) -> ImportedRobot:
    """Writes the robot file `out`, and its mesh-free model beside it."""
    refuse_existing_robot(out, overwrite, [file])
    report = Report(file)
    source = read_source(file, floating, lock, report)
    model = source.spec.compile()
    _check_inertias(model, report)
    joints, motors = joints_and_actuators(source, model, report)
    values = {"name": _plain(source.name), "model": "", "joints": joints, "actuators": motors}
    values |= places(source, joints, motors, report) | {"uncertainty": _uncertainty(model, joints, motors)}
    report.note(
        "defaults",
        "The rate, the safe state, the sensors' noise and the uncertainty are typical values.",
        "Correct them for your robot.",
    )
    source.spec.compile()
    robot = Robot(parse(RobotSpec, values, f"The robot of {file}"), source.spec.to_xml())
    masses = try_both_engines(robot, report)
    heading = [f"Imported from {file.name}, with a mass of {masses['mujoco']:.4g} kg. Units are SI."]
    write_robot(robot, out, heading, _notes(report))
    return ImportedRobot(robot, masses, report.findings)


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("_")[:MAX_NAME_BYTES] or "robot"


def _check_inertias(model: mujoco.MjModel, report: Report) -> None:
    bodies = (each for each in map(model.body, range(1, model.nbody)) if each.weldid[0])
    huge = (
        each.name
        for each in bodies
        if each.inertia.max() > each.mass[0] * (_LARGEST_GYRATION * model.stat.extent) ** 2
    )
    report.note_each(
        "large_inertia",
        "These have the inertia of a body larger than the robot, and keep it",
        huge,
        "It may be a placeholder.",
    )


def _uncertainty(model: mujoco.MjModel, joints: Table, motors: Table) -> dict[str, Any]:
    """Only ranges that act on something."""
    rubs = model.dof_frictionloss.any() or any("friction" in each for each in joints.values())
    ranges = {
        "mass": ((0.9, 1.1), True),
        "friction": ((0.5, 1.5), rubs),
        "damping": ((0.5, 1.5), model.dof_damping.any()),
        "contact_friction": ((0.7, 1.3), model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE),
        "kp": ((0.9, 1.1), any(each.get("kp") for each in motors.values())),
        "kd": ((0.9, 1.1), any(each.get("kd") for each in motors.values())),
        "motor_strength": ((0.9, 1.1), True),
        "motor_lag": ((0.0, 0.004), True),
        "delay": ((0.0, 0.01), True),
        "encoder_offset": ((-0.005, 0.005), True),
        "sensor_noise": ((0.6, 1.4), True),
    }
    return {name: bounds for name, (bounds, acts) in ranges.items() if acts}


def _notes(report: Report) -> dict[str, str]:
    return {
        "rate": "Hz, of the policy. This is a guess.",
        "ramp": report.said("ramp"),
        "safe_state": "What the motors do after a fault: limp, damp or hold. This is a guess.",
        "feet": report.said("feet"),
        "tool": report.said("tool"),
        "joints": "The noise is a guess. "
        + report.said("home", "zero_limits", "passive", "armature", "friction"),
        "actuators": report.said("actuators", "torque_limit", "gains", "torque_mode", "speeds"),
        "sensors": "The noise and bias are guesses. " + report.said("imu", "velocity_sensor"),
        "uncertainty": (
            "Typical ranges, from which each simulated robot is drawn. `driftgate hil identify` centres them."
        ),
    }
