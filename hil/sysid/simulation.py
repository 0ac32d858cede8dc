"""Simulated robots with given parameters, and open-loop replays of recorded commands on them."""

import math
from collections.abc import Mapping

import mujoco
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from hil.data.windows import Windows, cadences_of, command_memory, interpolate, mean_commands
from hil.stats import Values
from hil.sysid.core.base_orientation import BaseImu, base_imu
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.core.servo_targets import history_steps, targets_after_history
from hil.sysid.inverse_dynamics.rigid_body import Bodies
from sim_train.physics.mujoco_batch import MujocoBatch
from sim_train.sim import actuator
from sim_train.sim.drive import Drive
from sim_train.sim.plant import Plant
from sim_train.threads import torch_threads
from sim_train.world.ground import ground_pairs
from sim_train.world.model import Model, free_inertias
from sim_train.world.randomization import Parameters

_SET_BY_THE_BODIES = ("friction", "damping", "mass", "payload")
_STANCE_HEIGHT = 0.002  # m; a shape this much higher than another is 1/e as likely to bear the robot
_FARTHEST_GAP = 1e3  # m, up to which MuJoCo measures a shape's distance from the ground


class _ExactBodies(MujocoBatch):
    """Physics whose bodies and joints come from fitted values, even those that training never varies."""

    def __init__(self, model: Model, robots: list[dict[str, Values]], softness: Values, count: int) -> None:
        super().__init__(model, count)
        expand = self.batch.expand
        links = slice(1, model.mj.nbody)
        dofs = model.dof_index
        driven = dofs[model.actuated]
        link_inertia = (free_inertias(model.mj, model.home) - model.mj.dof_armature)[driven]
        for index, by_kind in enumerate(robots):
            row = slice(index, None, len(robots))
            bodies = Bodies.of(model, by_kind)
            expand("body_mass")[row, links] = bodies.mass
            expand("body_ipos")[row, links] = bodies.centre
            expand("body_inertia")[row, links] = bodies.inertia
            # Add the armature that keeps a stiff drive stable, as `Model` does for a robot file.
            motors = actuator.motors_of(model.scene.robot, by_kind, np.array)
            least_armature = model.min_stable_inertia(motors.kp, motors.kd + motors.back_emf) - link_inertia
            by_kind["armature"][model.actuated] = np.maximum(
                by_kind["armature"][model.actuated], least_armature
            )
            expand("dof_armature")[row, dofs] = by_kind["armature"]
            expand("dof_damping")[row, dofs] = by_kind["damping"]
            expand("geom_solref")[row, :, 0] *= softness[index]
        self.batch.set_const()

    def configure(self, chosen: Tensor, parameters: Parameters) -> None:
        """Set only the frictions and the objects, since the robot's bodies are set already."""
        self.set_friction(parameters.dry_friction())
        self._configure_surroundings(np.arange(len(chosen)), parameters)
        if self._model.scene.objects:
            self.batch.set_const()


def set_parameters(
    plant: Plant, parameters: ParameterSet, values: Values, softness: Values | None = None
) -> None:
    """Fill a plant with copies of some robots, one whole set after another.

    Args:
        plant: Its count is a multiple of the number of robots.
        parameters: Says what the values mean.
        values: (robots, parameters), in internal units.
        softness: For each robot, a factor on the time constant of its contacts.
    """
    robots = [parameters.by_kind(row) for row in values]

    def column(kind: str) -> Tensor:
        return torch.tensor(np.array([by_kind[kind] for by_kind in robots])).repeat(
            plant.count // len(robots), 1
        )

    for kind, held in plant.parameters.items():
        if kind in robots[0] and kind not in _SET_BY_THE_BODIES:
            held.copy_(column(kind))
    plant.parameters["friction"].zero_()
    plant.parameters.added_friction.copy_(column("friction"))
    softness = np.ones(len(robots)) if softness is None else softness
    plant.physics = _ExactBodies(plant.model, robots, softness, plant.count)
    plant.configure(plant.everyone)


@torch_threads()
@torch.no_grad()
def replay(plant: Plant, windows: Windows, delay: Values) -> dict[str, Values]:
    """Restart robots from each window's readings, and play that window's commands in open loop.

    Args:
        plant: Holds one set of robots for each window.
        windows: The recorded readings and commands.
        delay: How late the commands arrive, in s, for each robot of the plant.

    Returns:
        By sensor, what a perfect one would have read from the first reading on,
        (windows times robots, ticks + 1, width).
    """
    assert isinstance(plant.physics, MujocoBatch)
    model, timestep = plant.model, plant.timestep
    robots = plant.count // len(windows)
    lead = math.ceil((-windows.time[:, 0].min() - command_memory(model.scene.robot)) / timestep)
    position, velocity = _motion_before_start(windows, np.arange(-lead, 1) * timestep)
    position, velocity = position.repeat(robots, 0), velocity.repeat(robots, 0)
    window_of_robot = np.arange(len(windows)).repeat(robots)
    commands = _targets(plant, windows, window_of_robot, delay, lead)
    windows = windows.select(window_of_robot.tolist())

    offset = plant.parameters["encoder_offset"].numpy()
    start = {name: windows.start(name) for name in windows.sensors}
    start |= {"joint_pos": position[:, -1] - offset, "joint_vel": velocity[:, -1]}
    plant.physics.restart(*state_from_readings(model, start))
    plant.read_joints()
    drive = Drive(plant)
    drive.reset(plant.everyone)
    _settle_motor_lag(plant, commands[:lead], position, velocity)

    if model.sensors:
        plant.physics.batch.forward()
    rows = [plant.truth()]
    for command in commands[lead:]:
        plant.step(drive.torque(command))
        rows.append(plant.truth())
    steps = np.arange(len(rows), dtype=float)[None]
    readings = {}
    for name in model.scene.robot.sensor_widths:
        series = torch.stack([row[name] for row in rows], dim=1).double().numpy()
        readings[name] = interpolate(steps, series, windows.time[:, windows.lead :] / timestep)
    return readings


def replay_positions(parameters: ParameterSet, robots: Values, windows: Windows) -> Values:
    """Replay every window on every robot, and return what the encoders would have read.

    Args:
        parameters: Says what the values mean.
        robots: (robots, parameters), in internal units. A delay that the firmware timed replaces theirs.
        windows: The recorded readings and commands.

    Returns:
        (robots, windows, ticks + 1, joints), in rad or m.
    """
    plant = Plant(parameters.model.scene.robot_alone(), count=len(windows) * len(robots))
    set_parameters(plant, parameters, robots)
    fitted = np.tile(robots[:, parameters.indices["delay"][0]], len(windows))
    timed = windows.delay.repeat(len(robots))
    position = replay(plant, windows, np.where(np.isnan(timed), fitted, timed))["joint_pos"]
    position += plant.parameters["encoder_offset"].numpy()[:, None]
    return position.reshape(len(windows), len(robots), *position.shape[1:]).swapaxes(0, 1)


def _motion_before_start(windows: Windows, times: Values) -> tuple[Values, Values]:
    """Return the joints' positions and velocities at these times up to 0, (windows, times, joints)."""
    splines = windows.position_splines
    position = np.array([spline(times.clip(min=spline.x[0])) for spline in splines])
    velocity = np.array([spline(times.clip(min=spline.x[0]), 1) for spline in splines])
    if not windows.derived_velocity:
        velocity[:, -1] = windows.start("joint_vel")
    return position, velocity


def _settle_motor_lag(plant: Plant, commands: Tensor, position: Values, velocity: Values) -> None:
    """Bring the lagging torque to its value at the start, from the motion that was measured before it."""
    positions = _by_step(position[..., plant.model.actuated])
    velocities = _by_step(velocity[..., plant.model.actuated])
    for command, angle, speed in zip(commands, positions, velocities, strict=False):
        asked = actuator.drive_torque(plant.motors, command, angle, speed)
        plant.torque.lerp_(actuator.motor_torque(plant.motors, asked, speed), plant.lag_share)


def _targets(
    plant: Plant, windows: Windows, window_of_robot: NDArray[np.intp], delay: Values, lead: int
) -> Tensor:
    """Return what each robot's PD loops follow at each physics step, from `lead` steps before 0."""
    # Most robots that replay a window have the same delay, so each such pair is resampled only once.
    pairs = np.c_[window_of_robot, delay]
    _, firsts, pair_of_robot = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    windows = windows.select(window_of_robot[firsts].tolist())
    times = windows.time / plant.timestep  # from here on, in physics steps
    history = history_steps(plant.scene.robot, plant.timestep)
    edges = np.arange(-lead - history, math.ceil(times[:, -1].max()) + 1)
    edges = edges - delay[firsts, None] / plant.timestep

    commands = _by_step(mean_commands(times, windows.command, edges))[:, pair_of_robot]
    if not history:
        return commands
    cadences = _by_step(mean_commands(times, cadences_of(windows.command), edges)).round()[:, pair_of_robot]
    return torch.stack(targets_after_history(plant.motors, commands, cadences, plant.timestep, history))


def state_from_readings(model: Model, sensors: Mapping[str, Values]) -> tuple[Values, Values]:
    """Return MuJoCo's qpos and qvel for each row of the readings. A floating base with no IMU stays level."""
    count = len(sensors["joint_pos"])
    qpos = np.tile(model.home, (count, 1))
    qvel = np.zeros((count, model.mj.nv))
    qpos[:, model.qpos_index] = sensors["joint_pos"]
    qvel[:, model.dof_index] = sensors["joint_vel"]
    if model.couplings:
        model.couplings.follow(qpos, qvel)
    if base_imu(model):
        imu = BaseImu(model)
        qpos[:, 3:7] = imu.attitude(sensors[imu.orientation]).as_quat(scalar_first=True)
        qvel[:, 3:6] = imu.angular_velocity(sensors[imu.gyro])
    if model.floating:
        _stand(model.mj, qpos, qvel)
    return qpos, qvel


def _stand(mj: mujoco.MjModel, poses: Values, velocities: Values) -> None:
    """Set each floating base's height and velocity, so that its lowest shapes rest on the ground."""
    pairs = ground_pairs(mj)
    if not pairs:
        return
    data = mujoco.MjData(mj)
    ends = np.zeros(6)  # of the shortest line from the ground to a shape
    jacobian = np.zeros((3, mj.nv))
    for qpos, qvel in zip(poses, velocities, strict=True):
        data.qpos = qpos
        mujoco.mj_kinematics(mj, data)
        mujoco.mj_comPos(mj, data)
        gaps, slips = [], []
        for ground, solid in pairs:
            gaps.append(mujoco.mj_geomDistance(mj, data, ground, solid, _FARTHEST_GAP, ends))
            mujoco.mj_jac(mj, data, jacobian, None, ends[3:], mj.geom_bodyid[solid])
            slips.append(jacobian @ qvel)
        qpos[2] -= min(gaps)
        qvel[:3] = -softmax(-np.divide(gaps, _STANCE_HEIGHT)) @ slips


def _by_step(series: Values) -> Tensor:
    """Turn (windows, steps, width) into a tensor of (steps, windows, width)."""
    return torch.tensor(series.swapaxes(0, 1), dtype=torch.float32).contiguous()
