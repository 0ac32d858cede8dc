"""Fitting a starter task's settings to a robot, by dynamic similarity with the robot that it was tuned on.

Under one gravity, a robot k times as large moves alike if its times and speeds are sqrt(k) times as large:
the two then have the same Froude number. Slow motors lower the speeds further.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from firmware_bridge.formats.toml_writer import rounded
from sim_train.robots.kinematics import joints_above
from sim_train.robots.load import RobotModel
from sim_train.tasks.balance import BalanceSettings, wheels_of
from sim_train.tasks.push import PushSettings
from sim_train.tasks.quadruped import QuadrupedSettings
from sim_train.tasks.reach import ReachSettings
from sim_train.tasks.velocity import VelocitySettings
from sim_train.world.model import standing_pose

# The robots that each task's defaults were tuned on:
_QUADRUPED_LEG = 0.306  # m, from hip to foot of the built-in quadruped
_UPKIE_HEIGHT = 0.312  # m, of Upkie's centre of mass
_UPKIE_WHEEL = 0.05  # m, the radius of its wheels
_DESK_ARM_SPAN = 0.716  # m, across the workspace of the tutorial's arm
_SO101_SPAN = 0.8  # m, across the workspace of the SO-101

_BIPED_PACE = 0.7  # of a quadruped's speed and cadence: it balances on one foot, and its legs are heavier
_KNEE_TRAVEL = 2.0  # rad that a bent knee turns, for each leg's length that it lifts its foot
_LOOSEST_BOUND = 0.4  # of the largest command: standing still then succeeds for about a tenth of the commands
_MEAN_BOUND = 0.25  # of the largest command, on the error of an episode's mean velocity
_QUICK_STEPS = 1.25  # a factor on a biped's cadence: it learns sooner if it is on one foot for less long
_CLIMBING_PACE = 0.7  # of the speed and cadence on level ground, for steps and stairs
_BLIND_HISTORY = 3  # ticks, from which a robot feels the ground, its own speed and a late link
_COMMAND_INTERVAL = 5.0  # s
_STAND_SHARE = 0.1


@dataclass(frozen=True)
class ScaledSettings:
    """What a starter task changes for its robot."""

    settings: dict[str, Any]
    weight_factors: dict[str, float] = field(default_factory=dict)  # on the reward terms that have units


@dataclass(frozen=True)
class _Legs:
    """The measures of a robot's legs, as it stands at home."""

    length: float  # m, the mean from hip to foot
    stance_radius: float  # m, the mean from the middle of the feet to each
    foot_speed: float  # m/s, the median of what the legs' joints can give a foot


def scale_velocity(robot: RobotModel, top_command: float = 0.0) -> ScaledSettings:
    """Scale the task `velocity` by the length of the legs, their number, and the speed of their motors.

    Args:
        robot: A robot with feet.
        top_command: The largest forward command in m/s, where a policy's training has already settled that.
    """
    default = QuadrupedSettings()
    legs = _measure_legs(robot)
    size = legs.length / _QUADRUPED_LEG
    time_scale = math.sqrt(size)
    pace = _BIPED_PACE if len(robot.spec.feet) == 2 else 1.0
    gait = default.gait * pace / time_scale

    # A swinging foot peaks at pi/2 times the robot's speed, and a loaded motor has half of its own.
    speed_scale = min(pace * time_scale, legs.foot_speed / math.pi / default.forward)
    # To turn on the spot, the feet step sideways.
    top_turn_rate = speed_scale * default.sideways / max(legs.stance_radius, 1e-3)
    turn_scale = min(1 / time_scale, top_turn_rate / default.turning)
    forward = default.forward * speed_scale

    # The body sways and twists within each stride by its size, however slowly it is asked to walk.
    speed_error = min(default.max_speed_error * time_scale, _LOOSEST_BOUND * (top_command or forward))
    turn_error = min(
        default.max_turn_error / time_scale / pace, _LOOSEST_BOUND * default.turning * turn_scale
    )
    settings = {
        "forward": forward,
        "sideways": default.sideways * speed_scale,
        "turning": default.turning * turn_scale,
        "max_speed_error": speed_error,
        "max_turn_error": turn_error,
        "speed_width": default.speed_width * speed_error / default.max_speed_error,
        "turn_width": default.turn_width * turn_error / default.max_turn_error,
        "gait": gait,
        "step_height": min(default.step_height * size, legs.foot_speed / (_KNEE_TRAVEL * math.tau * gait)),
        "push": default.push * speed_scale,
        "timestep": default.timestep * min(rounded(time_scale, 1), 1),  # a trifle less would add a step
    }
    return ScaledSettings(_two_digits(settings), {"bounce": 1 / size, "wobble": size})


def scale_walking(robot: RobotModel, terrain: str, forward: float = 0.0) -> ScaledSettings:
    """Scale `velocity` for training: as `scale_velocity`, with its ground, and with what a biped needs.

    Args:
        robot: A robot with feet.
        terrain: The setting of that name.
        forward: The largest command in m/s, if the user has chosen it. Sideways commands and the bound on
            the error then follow it.
    """
    default = VelocitySettings()
    level = scale_velocity(robot)
    size = _measure_legs(robot).length / _QUADRUPED_LEG
    settings = dict(level.settings)
    settings |= {name: getattr(default, name) * size for name in ("bump_height", "stair_height", "tread")}
    is_biped = len(robot.spec.feet) == 2
    climbs = terrain in ("steps", "stairs")
    if climbs:
        for name in ("forward", "sideways", "turning", "gait", "push"):
            settings[name] *= _CLIMBING_PACE
    if forward:
        factor = forward / settings["forward"]
        settings["forward"] = forward
        settings["sideways"] *= factor
        settings["max_speed_error"] = min(settings["max_speed_error"], _LOOSEST_BOUND * forward)
    choices: dict[str, Any] = {"terrain": terrain}
    if is_biped or terrain != "flat":
        # The body's speed then varies in each stride, by as much as a slow command.
        settings["max_speed_error"] = _MEAN_BOUND * settings["forward"]
        settings["max_turn_error"] = _MEAN_BOUND * settings["turning"]
        choices |= {"tracking": "mean", "history": _BLIND_HISTORY}
    if is_biped:
        settings["gait"] *= _QUICK_STEPS
        settings["step_height"] /= _QUICK_STEPS**2
        choices |= {"posture": True, "leg_collisions": True}
        choices |= {"command_interval": _COMMAND_INTERVAL, "stand_share": _STAND_SHARE}
    return ScaledSettings(_two_digits(settings) | choices, level.weight_factors)


def scale_push(span: float) -> ScaledSettings:
    """Scale the task `push` by `span`, the width of the tool's workspace in m. The cube keeps its density."""
    default = PushSettings()
    size = span / _SO101_SPAN
    lengths = {name: getattr(default, name) * size for name in ("tolerance", "cube", "camera_noise")}
    settings = _two_digits(lengths | {"episode": default.episode * math.sqrt(max(size, 1))})
    return ScaledSettings(
        settings | {"cube_mass": [rounded(mass * size**3, 2) for mass in default.cube_mass]}
    )


def scale_balance(robot: RobotModel) -> ScaledSettings:
    """Scale the task `balance` by the height of the centre of mass, and the wheels' radius and top speed."""
    default = BalanceSettings()
    wheels = wheels_of(robot.spec)
    model, data = standing_pose(robot.spec, robot.mjcf)
    height = np.average(data.xipos[1:, 2], weights=model.body_mass[1:])
    time_scale = math.sqrt(height / _UPKIE_HEIGHT)
    radius = min(float(data.joint(wheel).xanchor[2]) for wheel in wheels)
    rim_speed = min(_top_speed(robot, model, model.joint(wheel).id) for wheel in wheels) * radius
    settings = {
        # The wheels must outrun a push, to get back under the robot.
        "push": min(default.push * time_scale, rim_speed / 4),
        "wheel_speed_width": default.wheel_speed_width * time_scale * _UPKIE_WHEEL / max(radius, 1e-3),
        "spin_width": default.spin_width / time_scale,
    }
    return ScaledSettings(_two_digits(settings))


def scale_reach(span: float) -> ScaledSettings:
    """Scale the task `reach` by `span`, the width of the tool's workspace in m."""
    default = ReachSettings()
    size = span / _DESK_ARM_SPAN
    time_scale = math.sqrt(max(size, 1))  # a small arm is no quicker: its servos set its speed
    settings = {
        "tolerance": default.tolerance * size,
        "distance_width": default.distance_width * size,
        "hold": default.hold * time_scale,
        "episode": default.episode * time_scale,
    }
    return ScaledSettings(_two_digits(settings), {"speed": time_scale**2})


def _two_digits(settings: dict[str, float]) -> dict[str, float]:
    return {name: rounded(value, 2) for name, value in settings.items()}


def _measure_legs(robot: RobotModel) -> _Legs:
    model, data = standing_pose(robot.spec, robot.mjcf)
    chains = [joints_above(model, foot) for foot in robot.spec.feet]
    shared = set.intersection(*map(set, chains))  # the base's own joint, or a spine
    legs = []  # the joints of each, from the foot up to the hip
    for chain in chains:
        own_joints = [joint for joint in chain if joint not in shared]
        legs.append(own_joints or chain)

    feet = np.array([data.site(foot).xpos for foot in robot.spec.feet])
    hips = data.xanchor[[leg[-1] for leg in legs]]
    length = float(np.linalg.norm(feet - hips, axis=1).mean())
    stance_radius = float(np.linalg.norm(feet[:, :2] - feet[:, :2].mean(0), axis=1).mean())
    foot_speeds = []
    for leg in legs:
        for joint in leg:
            lever = length if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE else 1.0
            foot_speeds.append(lever * _top_speed(robot, model, joint))
    return _Legs(length, stance_radius, float(np.median(foot_speeds)))


def _top_speed(robot: RobotModel, model: mujoco.MjModel, joint: int) -> float:
    """The rad/s at which its motor's torque is all spent on back-EMF, damping and friction, or its limit."""
    name = model.joint(joint).name
    motor = robot.spec.actuators.get(name)
    if motor is None:
        return math.inf
    dof = model.jnt_dofadr[joint]
    drag = model.dof_damping[dof] + motor.torque_limit / (motor.no_load_speed or math.inf)  # N m s/rad
    torque = max(motor.torque_limit - model.dof_frictionloss[dof], 0.1 * motor.torque_limit)
    terminal_speed = torque / drag if drag else None
    limits = (terminal_speed, motor.rate_limit, robot.spec.joints[name].velocity_limit)
    return min((float(limit) for limit in limits if limit), default=math.inf)
