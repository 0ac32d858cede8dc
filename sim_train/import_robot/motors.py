"""The robot file's joints and actuators: from the model where it says, and otherwise guessed aloud."""

import math
from collections import defaultdict
from typing import Any

import mujoco
import numpy as np

from firmware_bridge.toml_text import rounded
from sim_train.import_robot.report import Report
from sim_train.import_robot.source import Drive, Source
from sim_train.physics.model import free_inertias
from sim_train.scene import MAX_RIG_TIMESTEP

Table = dict[str, dict[str, Any]]

_FULL_TORQUE_AT = 0.5  # rad of error; a tenth of that in m
_DAMPING_RATIO = 0.7
_ARMATURE_PER_TORQUE, _MOST_ARMATURE = 0.002, 0.01  # of a geared motor
_FRICTION_SHARE = 0.005
_OVERSPEED = 1.25  # over the rated speed, before the firmware stops the robot
_NOISE = {"noise": 0.001, "velocity_noise": 0.05}  # rad and rad/s; a tenth of that in m
_GUESSES = {
    "torque_limit": (
        "The torque limit is guessed from the robot's weight for",
        "Take it from the motors' data, and delete torque_limit_guessed. Until then no real motor is driven.",
    ),
    "actuators": ("The model names no motors, so these joints each got one", "Remove those that have none."),
    "gains": ("These are position-controlled, with guessed gains", "Set those that your drives use."),
    "torque_mode": ("These are torque-controlled", 'For a PD loop, set mode = "position", kp and kd.'),
    "passive": ("These joints have an encoder and no motor", "Move any without an encoder to left_alone."),
    "armature": ("A geared motor's inertia is guessed for", "`driftgate hil identify` fits it."),
    "friction": ("Dry friction is guessed for", "`driftgate hil identify` fits it."),
    "speeds": ("The rated speed is taken as the speed with no load for", ""),
    "home": (
        "Zero is at or outside the range's end, so home is the middle of the range for",
        "Set the pose that it starts in.",
    ),
}


def joints_and_actuators(source: Source, model: mujoco.MjModel, report: Report) -> tuple[Table, Table]:
    moving = [each for each in map(model.joint, range(model.njnt)) if each.type != mujoco.mjtJoint.mjJNT_FREE]
    guessed: defaultdict[str, list[str]] = defaultdict(list)
    joints = {each.name: _joint(each, model, source, guessed) for each in moving}
    efforts = {each.name: float(model.jnt_actfrcrange[each.id, 1]) for each in moving}
    driven = set(source.drives) or source.ratings.driven & set(joints)
    if (
        not driven
    ):  # an unlimited joint with no effort, beside joints with one, is a free pendulum or a caster
        driven = {
            name for name in joints if efforts[name] or "range" in joints[name] or not any(efforts.values())
        }
        guessed["actuators"] = [name for name in joints if name in driven]
    guessed["passive"] = [name for name in joints if name not in driven]

    motors: Table = {}
    floating = len(moving) < model.njnt
    for joint in (each for each in moving if each.name in driven):
        name, drive = joint.name, source.drives.get(joint.name)
        limit = min(filter(None, (drive.limit if drive else 0.0, efforts[name])), default=0.0)
        guessed["torque_limit"] += [name] * (not limit)
        limit = rounded(limit) or rounded(_ample_torque(model, joint, floating), 2)
        # A legged robot's plain motors stand for drives whose PD loop the model leaves out.
        by_position = (drive and drive.kp) or ("range" in joints[name] and (floating or not drive))
        motors[name] = {"mode": "position" if by_position else "torque", "torque_limit": limit}
        motors[name]["torque_limit_guessed"] = name in guessed["torque_limit"]
        guessed["torque_mode"] += [name] * (not by_position)
        if speed := source.ratings.speeds.get(name):
            motors[name]["no_load_speed"] = speed
            guessed["speeds"].append(name)
        if by_position and _turns(joint) and not joint.armature:
            model.dof_armature[joint.dofadr] = joints[name]["armature"] = rounded(
                min(_ARMATURE_PER_TORQUE * limit, _MOST_ARMATURE), 2
            )
            guessed["armature"].append(name)
        if source.is_urdf and not joint.frictionloss:
            joints[name]["friction"] = rounded(_FRICTION_SHARE * limit, 2)
            guessed["friction"].append(name)
    _add_gains(model, joints, motors, source.drives, guessed)
    for kind, (what, fix) in _GUESSES.items():
        report.note_each(kind, what, guessed[kind], fix)
    return joints, motors


def _turns(joint: Any) -> bool:
    return bool(joint.type == mujoco.mjtJoint.mjJNT_HINGE)


def _joint(
    joint: Any, model: mujoco.MjModel, source: Source, guessed: dict[str, list[str]]
) -> dict[str, Any]:
    values: dict[str, Any] = {"home": rounded(source.pose.get(joint.name, 0.0), 6)}
    if model.jnt_limited[joint.id]:
        values["range"] = low, high = [rounded(each, 6) for each in joint.range]
        if not (low <= values["home"] <= high if joint.name in source.pose else low < values["home"] < high):
            values["home"] = rounded((low + high) / 2, 3)
            guessed["home"].append(joint.name)
    if speed := source.ratings.speeds.get(joint.name):
        values["velocity_limit"] = rounded(_OVERSPEED * speed)
    return values | {name: rounded(each * (1 if _turns(joint) else 0.1)) for name, each in _NOISE.items()}


def _ample_torque(model: mujoco.MjModel, joint: Any, floating: bool) -> float:
    """To stand on one bent leg, or to hold three times the rest of the limb straight out."""
    if floating:
        return (
            9.81 * model.body_mass.sum() * model.stat.extent / 4
            if _turns(joint)
            else 20 * model.body_mass.sum()
        )
    mass = model.body_subtreemass[joint.bodyid[0]]
    return 3 * 9.81 * (math.sqrt(mass * joint.M0[0]) if _turns(joint) else mass)


def _add_gains(
    model: mujoco.MjModel,
    joints: Table,
    motors: Table,
    drives: dict[str, Drive],
    guessed: dict[str, list[str]],
) -> None:
    """Guessed ones are as stiff as the torque allows, and soft enough for a loop at 200 Hz."""
    home = model.qpos0.copy()
    for name, joint in joints.items():
        home[model.joint(name).qposadr] = joint["home"]
    mujoco.mj_setConst(model, mujoco.MjData(model))
    lightest = free_inertias(model, home)
    for name, motor in motors.items():
        joint, drive = model.joint(name), drives.get(name)
        if drive and (drive.kp or motor["mode"] == "torque"):
            motor |= {"kp": rounded(drive.kp), "kd": rounded(drive.kd)}
        elif motor["mode"] == "position":
            inertia, error = lightest[joint.dofadr[0]], _FULL_TORQUE_AT * (1 if _turns(joint) else 0.1)
            kp = min(motor["torque_limit"] / error, inertia * (0.4 / MAX_RIG_TIMESTEP) ** 2)
            kd = min(2 * _DAMPING_RATIO * np.sqrt(kp * joint.M0[0]), 0.6 * inertia / MAX_RIG_TIMESTEP)
            motor |= {"kp": rounded(kp, 2), "kd": rounded(kd, 2)}
            guessed["gains"].append(name)
