"""A URDF or an MJCF, read into a mesh-free model and what it says of its motors, sensors and pose."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import tostring

import mujoco
import numpy as np

from firmware_bridge.errors import InputError, unknown
from sim_train.import_robot.bodies import lock, merge_fixed_links, settle_base, weigh_moving_links
from sim_train.import_robot.contacts import draw_bare_links, settle_contacts, settle_solver
from sim_train.import_robot.meshes import settle_meshes
from sim_train.import_robot.mjcf import mend_mjcf
from sim_train.import_robot.report import Report
from sim_train.import_robot.urdf import Ratings, mend_urdf
from sim_train.import_robot.xml_file import read_xml
from sim_train.robot_file import self_contained

_SENSORS = {mujoco.mjtSensor.mjSENS_GYRO: "gyro", mujoco.mjtSensor.mjSENS_VELOCIMETER: "velocity"}


@dataclass(frozen=True)
class Drive:
    """An MJCF's actuator, at its joint. Zero means that it does not say."""

    kp: float
    kd: float
    limit: float


@dataclass(frozen=True)
class Source:
    name: str
    spec: mujoco.MjSpec  # mesh-free, with no actuators or sensors
    is_urdf: bool
    ratings: Ratings
    drives: dict[str, Drive]
    sensed: dict[str, str]  # the site of its first gyro and velocity sensor
    pose: dict[str, float]  # of its keyframe


def read_source(path: Path, floating: bool, locked: Collection[str], report: Report) -> Source:
    root = read_xml(path)
    if root.tag not in ("robot", "mujoco"):
        raise InputError(f"{path} starts with <{root.tag}>. Give a URDF (<robot>) or an MJCF (<mujoco>).")
    is_urdf, ratings = root.tag == "robot", Ratings()
    if is_urdf:
        ratings = mend_urdf(root, locked, report)
    else:
        mend_mjcf(root, locked, report)
    joints = [each.get("name", "") for each in root.iter("joint")]
    for name in locked:
        if name not in joints:
            report.refuse("--lock: " + unknown("joint", name, filter(None, joints)))
    report.note_each("locked", "These joints are held at zero", locked)
    report.stop_if_refused()
    try:
        spec = mujoco.MjSpec.from_string(tostring(root, "unicode"))
        return _settle(
            spec,
            root.get("name") or root.get("model") or path.stem,
            is_urdf,
            ratings,
            floating,
            locked,
            report,
        )
    except ValueError as error:
        raise InputError(f"MuJoCo cannot build {path}: {' '.join(str(error).split())}") from None


def _settle(
    spec: mujoco.MjSpec,
    name: str,
    is_urdf: bool,
    ratings: Ratings,
    floating: bool,
    locked: Collection[str],
    report: Report,
) -> Source:
    pose = _keyframe(spec)
    sensed = {_SENSORS[each.type]: each.objname for each in reversed(spec.sensors) if each.type in _SENSORS}
    for element in (*spec.keys, *spec.sensors):
        spec.delete(element)
    settle_meshes(spec, report)
    lock(spec, locked)
    settle_base(spec, floating, report)
    report.stop_if_refused()
    weigh_moving_links(spec, report)
    settle_solver(spec, report)
    spec.compiler.fusestatic = False
    model = spec.compile()
    drives = _drives(model, report)
    spec = mujoco.MjSpec.from_string(self_contained(spec, model))
    if is_urdf:
        spec = merge_fixed_links(spec, report)
    settle_contacts(spec, report)
    draw_bare_links(spec)
    return Source(name, spec, is_urdf, ratings, drives, sensed, pose)


def _keyframe(spec: mujoco.MjSpec) -> dict[str, float]:
    """The one called home, or else the first."""
    keys = sorted((each for each in spec.keys if len(each.qpos)), key=lambda each: each.name != "home")
    widths = {mujoco.mjtJoint.mjJNT_FREE: 7, mujoco.mjtJoint.mjJNT_BALL: 4}
    starts = np.cumsum([0, *(widths.get(each.type, 1) for each in spec.joints)])
    if not keys or len(keys[0].qpos) != starts[-1]:
        return {}
    return {each.name: float(keys[0].qpos[int(at)]) for each, at in zip(spec.joints, starts, strict=False)}


def _drives(model: mujoco.MjModel, report: Report) -> dict[str, Drive]:
    drives = {}
    for actuator in map(model.actuator, range(model.nu)):
        if actuator.trntype != mujoco.mjtTrn.mjTRN_JOINT:
            report.note(
                "other_actuator", f"The actuator {actuator.name!r} does not act on a joint, and is left out."
            )
            continue
        gear, gain = abs(actuator.gear[0]), actuator.gainprm[0]
        kp, kd = -actuator.biasprm[1:3] * gear**2 * (actuator.biastype != mujoco.mjtBias.mjBIAS_NONE)
        limits = [np.abs(actuator.forcerange).max() * gear] if actuator.forcelimited else []
        limits += (
            [np.abs(actuator.ctrlrange).max() * gain * gear]
            if actuator.ctrllimited and not (kp or kd)
            else []
        )
        drives[model.joint(actuator.trnid[0]).name] = Drive(
            max(0.0, kp), max(0.0, kd), min(limits, default=0.0)
        )
    return drives
