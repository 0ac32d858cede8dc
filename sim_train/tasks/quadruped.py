"""Walk at a commanded velocity, in step with a gait clock. The IMU's x axis is forward, and its z is up."""

import math

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from firmware_bridge.errors import InputError
from firmware_bridge.formats.schema import NonNegative, Positive
from sim_train.robots.load import RobotModel
from sim_train.robots.rotations import gravity_direction
from sim_train.tasks import (
    Metric,
    Observed,
    Probe,
    Pushes,
    Result,
    Reward,
    Scene,
    Step,
    Task,
    TaskSettings,
    Term,
)
from sim_train.tasks.task import MAX_IDLE_SUCCESS, closeness
from sim_train.world.model import standing_pose

_FALL_ANGLE = 1.0  # rad from upright
_LOWEST_HEIGHT = 0.4  # of the standing height; a robot that is lower has collapsed
_CENTRE_LINE = 1e-3  # m; a foot this near the centre counts as in front, or on the left


class QuadrupedSettings(TaskSettings):
    """The settings for walking on level ground. `VelocitySettings` adds the rest."""

    forward: NonNegative = 1.0  # m/s, the largest command either way
    sideways: NonNegative = 0.5  # m/s
    turning: NonNegative = 1.0  # rad/s
    max_speed_error: Positive = 0.2  # m/s, the mean over a successful episode
    max_turn_error: Positive = 0.3  # rad/s
    speed_width: Positive = 0.5  # m/s of error, at which its reward falls to 1/e
    turn_width: Positive = 0.5  # rad/s, likewise
    gait: Positive = 2.5  # Hz
    step_height: Positive = 0.06  # m
    push: NonNegative = 0.5  # m/s
    timestep: Positive = 0.01  # s, in MuJoCo; rigs and simulated populations take 5 ms or less
    action_scale: Positive = 0.4  # rad


class Quadruped(Task[QuadrupedSettings]):
    """Track a commanded velocity on two or more legs. The goals are `forward`, `sideways` and `turning`."""

    Settings = QuadrupedSettings
    recipe = {
        "steps": 6_000_000,
        "stop_early": True,
        "coarse_share": 0.15,
        "robots": 512,
        "horizon": 24,
        "epochs": 3,
        "minibatches": 12,
        "learning_rate": 2e-3,
        "discount": 0.96,
        "gae_lambda": 0.8,
        "initial_std": 0.35,
        "entropy_bonus": 0.004,
        "kl_limit": 0.1,
        "actor": (128, 128),
        "critic": (128, 128),
        "monitor": (128, 64),
        "monitor_episodes": 384,
    }
    servo_recipe = {  # slow motors need more noise to move, and a longer view of what an action did
        "learning_rate": 1.5e-3,
        "discount": 0.97,
        "gae_lambda": 0.95,
        "initial_std": 0.5,
        "entropy_bonus": 0.002,
        "kl_limit": 0.05,
    }
    gpu_recipe = {"robots": 4096, "steps": 30_000_000, "minibatches": 16}
    mirrored_goal = (1, -1, -1)

    def __init__(self, robot: RobotModel, settings: QuadrupedSettings) -> None:
        super().__init__(robot, settings)
        spec = robot.spec
        self.clock = settings.gait
        if len(spec.feet) < 2:
            raise InputError(
                f'{spec.name} needs its feet. Add their sites at the top of the robot file: feet = ["a", "b"]'
            )
        self._orientation = self.sensor("orientation")
        self._gyro = self.sensor("gyro")
        # The base's velocity takes the name of a sensor, or else of an estimator, or else is only a probe.
        velocity_sensors = [name for name, sensor in spec.sensors.items() if sensor.kind == "velocity"]
        self._velocity = next(iter([*velocity_sensors, *spec.estimators]), "base_velocity")
        _, standing = standing_pose(spec, robot.mjcf)
        imu = standing.site(spec.sensors[self._gyro].site)
        feet = np.array([standing.site(foot).xpos for foot in spec.feet])
        self._standing_height = float(imu.xpos[2])
        self._lift = settings.step_height
        self._foot_rest = torch.tensor(feet[:, 2].tolist())
        # Diagonal feet swing together, and a biped's in turn.
        from_centre = (feet - feet.mean(0)) @ imu.xmat.reshape(3, 3)
        front, left = (from_centre[:, :2] >= -_CENTRE_LINE).T
        swings_second = ~left if len(feet) == 2 else front ^ left
        self._foot_leads: list[float] = (swings_second / 2).tolist()  # shares of a cycle
        self._foot_phase = torch.tensor(self._foot_leads)

    @override
    def check_success(self) -> None:
        settings = self.settings
        limits = (settings.forward, settings.sideways, settings.turning)
        commands = torch.cartesian_prod(*(torch.linspace(0, limit, 32) for limit in limits))
        slow = commands[:, :2].norm(dim=1) <= settings.max_speed_error
        straight = commands[:, 2] <= settings.max_turn_error
        share = float((slow & straight).float().mean())  # of the commands that standing still satisfies
        speed_is_free = bool(slow.all()) and bool(settings.forward or settings.sideways)
        if any(limits) and (speed_is_free or share > MAX_IDLE_SUCCESS):
            raise InputError(
                f"A robot that stands still meets max_speed_error = {settings.max_speed_error:g} m/s for "
                f"{float(slow.float().mean()):.0%} of the commands, and succeeds in {share:.0%}. "
                "Under [settings], lower max_speed_error and max_turn_error to a third of forward and "
                "turning, or less. `driftgate new task velocity` scales them all to the robot."
            )

    @override
    def scene(self) -> Scene:
        spec = self.robot.spec
        settings = self.settings
        imu = spec.sensors[self._gyro].site
        probes = {
            self._velocity: Probe(kind="velocity", site=imu),
            "base_height": Probe(kind="height", site=imu),
        }
        probes |= {f"height of {foot}": Probe(kind="height", site=foot) for foot in spec.feet}
        limits = {"forward": settings.forward, "sideways": settings.sideways, "turning": settings.turning}
        return Scene(
            robot=spec,
            mjcf=self.robot.mjcf,
            episode=settings.episode,
            timestep=settings.timestep,
            start=self.near_home(0.04),
            goals={name: (-limit, limit) for name, limit in limits.items()},
            pushes=Pushes(interval=3.0, base=settings.push),
            probes={name: probe for name, probe in probes.items() if name not in spec.sensors},
        )

    @override
    def observations(self) -> dict[str, Observed]:
        return {
            "gyro": Observed(lambda step: step[self._gyro]),
            "gravity": Observed(self.gravity),
            "command": Observed(lambda step: step.goal),
            "joint_pos": Observed(lambda step: step["joint_pos"] - self.home),
            "joint_vel": Observed(lambda step: step["joint_vel"]),
            "last_action": Observed(lambda step: step.action),
            "clock_sin": Observed(lambda step: (math.tau * step.phase).sin()),
            "clock_cos": Observed(lambda step: (math.tau * step.phase).cos()),
        }

    @override
    def rewards(self) -> dict[str, Reward]:
        speed_width = self.settings.speed_width
        turn_width = self.settings.turn_width
        return {
            "speed": Reward(2.0, lambda step: closeness(step.once(self.speed_error), speed_width)),
            "exact_speed": Reward(
                0.5, lambda step: closeness(step.once(self.speed_error), 0.4 * speed_width)
            ),
            "turn": Reward(0.75, lambda step: closeness(step.once(self.turn_error), turn_width)),
            "gait": Reward(1.0, self.gait),
            "bounce": Reward(-0.5, lambda step: step[self._velocity][:, 2].square()),
            "wobble": Reward(-0.03, lambda step: step[self._gyro][:, :2].square().sum(1)),
            "tilt": Reward(-5.0, lambda step: step.once(self.gravity)[:, :2].square().sum(1)),
            "pose": Reward(-0.1, lambda step: (step["joint_pos"] - self.home).square().sum(1)),
            "roughness": Reward(-0.01, Step.roughness),
        }

    @override
    def results(self) -> dict[str, Result]:
        return {
            "speed_error": Result(
                lambda step: step.once(self.speed_error),
                Metric(unit="m/s", at_most=self.settings.max_speed_error),
                spiky=True,  # odometry jumps as the feet change over
            ),
            "turn_error": Result(
                lambda step: step.once(self.turn_error),
                Metric(unit="rad/s", at_most=self.settings.max_turn_error),
            ),
            "tilt": Result(
                lambda step: step.once(self.gravity)[:, :2].norm(dim=1), Metric(unit="rad", reduce="max")
            ),
        }

    @override
    def failures(self) -> dict[str, Term]:
        return {
            "fell": lambda step: step.once(self.gravity)[:, 2] > -math.cos(_FALL_ANGLE),
            "collapsed": lambda step: step["base_height"][:, 0] < _LOWEST_HEIGHT * self._standing_height,
        }

    def gravity(self, step: Step) -> Tensor:
        """Give the (robots, 3) unit vector that points down, in the IMU's frame."""
        return gravity_direction(step[self._orientation])

    def speed_error(self, step: Step) -> Tensor:
        """Give the size of the error in the base's horizontal velocity, in m/s."""
        return (step[self._velocity][:, :2] - step.goal[:, :2]).norm(dim=1)

    def turn_error(self, step: Step) -> Tensor:
        """Give the size of the error in the yaw rate, in rad/s."""
        return (step[self._gyro][:, 2] - step.goal[:, 2]).abs()

    def gait(self, step: Step) -> Tensor:
        """Give 1 when each foot follows half a sine in the air, then stays down for half a cycle."""
        error = self.foot_heights(step) / self._lift - step.once(self.swing)
        return torch.exp(-error.square() / 0.25).mean(1)

    def swing(self, step: Step) -> Tensor:
        """Give the (robots, feet) share of its full lift at which the clock wants each foot."""
        return (math.tau * (step.phase.unsqueeze(1) + self._foot_phase)).sin().clamp(min=0)

    def foot_heights(self, step: Step) -> Tensor:
        """Give the (robots, feet) heights above where the feet stand, in m."""
        heights = [step[f"height of {foot}"] for foot in self.robot.spec.feet]
        return torch.cat(heights, dim=1) - self._foot_rest
