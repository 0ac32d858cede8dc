"""The robot file's places: its IMU and feet, or its tool point. Sites are added where the model has none."""

import re
from typing import Any

import mujoco
import numpy as np

from sim_train.import_robot.motors import Table
from sim_train.import_robot.report import Report
from sim_train.import_robot.source import Source
from sim_train.physics.model import floor_pairs

_TOOL = re.compile(r"tool|tcp|tip|effector|(^|_)ee(_|$)|grasp|pinch|attach|gripper.?frame", re.IGNORECASE)
_LOW_SHARE = 0.25  # of the base's height, under which the end of a limb is a foot
_AT_THE_FOOT = 0.06  # m
_ONE_TICK = 0.02  # s


def places(source: Source, joints: Table, motors: Table, report: Report) -> dict[str, Any]:
    """The robot file's keys for them."""
    model = source.spec.compile()
    data = mujoco.MjData(model)
    for name, joint in joints.items():
        data.joint(name).qpos = joint["home"]
    mujoco.mj_kinematics(model, data)
    if model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE:
        holds = any(each["mode"] == "position" for each in motors.values())
        return {"tool": _tool(source.spec, model, report), "safe_state": "hold" if holds else "limp"}
    imu = _imu(source, model, data, report)
    sensors = {
        "orientation": {"kind": "orientation", "site": imu, "noise": 0.005, "bias": 0.01},
        "gyro": {"kind": "gyro", "site": imu, "noise": 0.02, "bias": 0.01},
    }
    feet = _feet(source.spec, model, data, joints, report)
    values: dict[str, Any] = {"sensors": sensors, "feet": feet, "safe_state": "damp"}
    if site := source.sensed.get("velocity"):
        sensors["base_velocity"] = {"kind": "velocity", "site": site, "noise": 0.03}
        fix = "Unless the robot really measures it, replace it with a leg_odometry estimator."
        report.note(
            "velocity_sensor", f"The model's velocimeter at {site!r} became the sensor base_velocity.", fix
        )
    elif feet:
        values["estimators"] = {
            "base_velocity": {"kind": "leg_odometry", "orientation": "orientation", "gyro": "gyro"}
        }
    if len(feet) < 3:
        values["ramp"] = _ONE_TICK
        report.note(
            "ramp",
            "It cannot stand by itself, so its gains come on at once.",
            "Support it until the policy runs.",
        )
    return values


def _add_site(spec: mujoco.MjSpec, body: int, name: str, position: np.ndarray) -> str:
    while spec.site(name):
        name += "_"
    return spec.bodies[body].add_site(name=name, pos=position).name


def _imu(source: Source, model: mujoco.MjModel, data: mujoco.MjData, report: Report) -> str:
    """Tasks take its x for forward and its z for up, so it gets the base's axes."""
    on_base = [
        each.name for each in map(model.site, range(model.nsite)) if model.body_weldid[each.bodyid[0]] == 1
    ]
    named = [name for name in on_base if name == source.sensed.get("gyro")] or [
        name for name in on_base if "imu" in name.lower()
    ]
    base, fix = data.xmat[1].reshape(3, 3), "`driftgate calibrate` finds how the real one is turned."
    if named and np.allclose(data.site(named[0]).xmat, base.ravel(), atol=1e-3):
        report.note("imu", f"The IMU is taken to be at the site {named[0]!r}.", fix)
        return named[0]
    position = (data.site(named[0]).xpos - data.xpos[1]) @ base if named else np.zeros(3)
    where = f"at {named[0]!r}" if named else "at the base's origin"
    report.note("imu", f"The IMU is taken to be {where}, with the base's axes.", fix)
    return _add_site(source.spec, 1, "base_imu", position)


def _feet(
    spec: mujoco.MjSpec, model: mujoco.MjModel, data: mujoco.MjData, joints: Table, report: Report
) -> list[str]:
    lowest: dict[int, tuple[float, int]] = {}
    for _, geom in floor_pairs(model):
        body = int(model.body_weldid[model.geom_bodyid[geom]])
        lowest[body] = min(lowest.get(body, (np.inf, 0)), (float(data.geom_xpos[geom, 2]), geom))
    ends = [
        body
        for body in lowest
        if body > 1
        and not any(
            model.body_weldid[model.body_parentid[each]] == body != model.body_weldid[each]
            for each in range(model.nbody)
        )
    ]
    ground, feet = min((lowest[each][0] for each in ends), default=0.0), []
    for body in ends:
        height, geom = lowest[body]
        is_wheel = "range" not in joints[model.joint(model.body_jntadr[body]).name]
        if is_wheel or height - ground > _LOW_SHARE * (data.xpos[1, 2] - ground):
            continue
        own = (
            each for each in map(model.site, range(model.nsite)) if model.body_weldid[each.bodyid[0]] == body
        )
        near = [
            each.name for each in own if each.name and abs(data.site_xpos[each.id, 2] - height) < _AT_THE_FOOT
        ]
        holder = int(model.geom_bodyid[geom])
        feet.append(
            near[0]
            if near
            else _add_site(spec, holder, f"{model.body(body).name}_foot", model.geom_pos[geom])
        )
    report.note_each("feet", "The feet are taken to be", feet)
    return feet


def _tool(spec: mujoco.MjSpec, model: mujoco.MjModel, report: Report) -> str:
    def depth(body: int) -> int:
        return 0 if body == 0 else int(model.body_jntnum[body]) + depth(model.body_parentid[body])

    sites = [each for each in map(model.site, range(model.nsite)) if each.name and depth(each.bodyid[0])]
    last = max(range(model.nbody), key=depth)
    fitting = [each for each in sites if _TOOL.search(each.name)]
    if fitting:
        name = max(fitting, key=lambda each: depth(each.bodyid[0])).name
        report.note("tool", f"The tool point is taken to be the site {name!r}.")
        return name
    report.note(
        "tool",
        f"The tool point is guessed, at the far end of {model.body(last).name!r}.",
        "Move its site in the new model.",
    )
    return _add_site(spec, last, "tool", 2 * model.body_ipos[last])
