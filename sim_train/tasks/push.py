"""Push a cube across a table, to a random target. A camera tells the robot where the cube is."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from typing_extensions import override

from firmware_bridge.formats.schema import NonNegative, Positive, PositiveRange
from sim_train.robots.load import RobotModel
from sim_train.robots.rotations import heading
from sim_train.tasks import (
    LooseObject,
    Metric,
    Observed,
    Probe,
    Result,
    Reward,
    Scene,
    Sensor,
    Step,
    Task,
    TaskSettings,
    Term,
)
from sim_train.tasks.guides import takes_positions
from sim_train.tasks.guides.tool import ToolGuide
from sim_train.tasks.limits import near_limits
from sim_train.world.model import Model

CUBE = "cube"  # the name of the object, and of the camera's sensor
STANDOFF = 1.0  # the cube's widths from its centre, to where the tool waits behind it
_TOP_SPEED = 4.0  # the cube's widths in a second, past which pushing it faster earns nothing


class PushSettings(TaskSettings):
    """The `[settings]` of the `push` task. The table is the model's ground, or else at a height of 0."""

    centre: tuple[float, float] = (0.25, 0.0)  # m, of the cube's starts and of the targets
    spread: tuple[NonNegative, NonNegative] = (0.05, 0.1)  # m, to each side
    tolerance: Positive = 0.03  # m
    cube: Annotated[float, Field(ge=0.005, le=1)] = 0.04  # m, its width
    cube_scale: PositiveRange = (0.85, 1.15)
    cube_mass: PositiveRange = (0.02, 0.08)  # kg
    cube_friction: PositiveRange = (0.3, 0.8)
    camera_rate: Annotated[float, Field(ge=1, le=2000)] = 30.0  # Hz
    camera_delay: Annotated[float, Field(ge=0, le=1)] = 0.06  # s
    camera_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    camera_noise: NonNegative = 0.002  # m, and its largest constant error is the same
    hold: Positive = 1.0  # s at the end of the episode, over which the distance counts
    episode: Positive = 8.0  # s
    action_scale: Positive = 0.5  # rad


class Push(Task[PushSettings]):
    """Move a cube to a target with the tool. The goals are the target's `x` and `y`."""

    Settings = PushSettings
    recipe = {
        "steps": 8_000_000,
        "stop_early": True,
        "evaluations": 8,
        "guide_steps": 2_000_000,
        "horizon": 32,
        "epochs": 3,
        "minibatches": 12,
        "learning_rate": 1.5e-3,
        "discount": 0.98,
        "gae_lambda": 0.9,
        "initial_std": 0.25,
        "entropy_bonus": 0.002,
        "kl_limit": 0.05,
        "actor": (128, 128),
        "critic": (128, 128),
        "monitor_episodes": 256,
    }
    gpu_recipe = {"robots": 4096, "steps": 100_000_000, "guide_steps": 25_000_000}

    @override
    @classmethod
    def recipe_for(cls, robot: RobotModel, settings: Any, *, gpu: bool) -> dict[str, Any]:
        recipe = super().recipe_for(robot, settings, gpu=gpu)
        return recipe if takes_positions(robot) else recipe | {"guide_steps": 0}

    def __init__(self, robot: RobotModel, settings: PushSettings) -> None:
        super().__init__(robot, settings)
        self._tool = self.tool()

    @override
    def scene(self) -> Scene:
        settings = self.settings
        x, y = ((mid - half, mid + half) for mid, half in zip(settings.centre, settings.spread, strict=True))
        cube = LooseObject(
            size=(settings.cube / 2,) * 3,
            scale=settings.cube_scale,
            mass=settings.cube_mass,
            friction=settings.cube_friction,
            x=x,
            y=y,
        )
        camera = Sensor(
            kind="pose",
            site=CUBE,
            rate=settings.camera_rate,
            delay=settings.camera_delay,
            dropout=settings.camera_dropout,
            noise=settings.camera_noise,
            bias=settings.camera_noise,
            angle_noise=settings.camera_noise / settings.cube,
        )
        return Scene(
            robot=self.robot.spec.with_sensors(**{CUBE: camera}),
            mjcf=self.robot.mjcf,
            episode=settings.episode,
            start=self.near_home(0.03),
            goals={"x": x, "y": y},
            objects={CUBE: cube},
            probes={"cube_position": Probe(kind="position", site=CUBE)},
            memory={"last_distance": 1},
        )

    @override
    def observations(self) -> dict[str, Observed]:
        return {
            "joint_pos": Observed(lambda step: step["joint_pos"] - self.home),
            "joint_vel": Observed(lambda step: step["joint_vel"]),
            "last_action": Observed(lambda step: step.action),
            "cube": Observed(lambda step: step[CUBE][:, :2]),
            "cube_faces": Observed(self.faces),
            "to_cube": Observed(lambda step: self._squashed(step.once(self.to_cube))),
            "to_target": Observed(lambda step: self._squashed(step.once(self.to_target))),
            "to_standoff": Observed(lambda step: self._squashed(step.once(self.to_standoff))),
        }

    @override
    def rewards(self) -> dict[str, Reward]:
        width = self.settings.cube
        return {
            "behind": Reward(1.0, self.behind),
            "near": Reward(2.0, lambda step: 1 - (step.once(self.distance) / (3 * width)).tanh()),
            "on_target": Reward(2.0, self.on_target),
            "progress": Reward(3.0, self.progress),
            "speed": Reward(-0.01, lambda step: step["joint_vel"].square().sum(1)),
            "limits": Reward(-1.0, near_limits(self.robot.spec)),
            "roughness": Reward(-0.05, Step.roughness),
        }

    @override
    def results(self) -> dict[str, Result]:
        final = Metric(unit="m", last=self.settings.hold, at_most=self.settings.tolerance)
        return {"final_distance": Result(lambda step: step.once(self.distance), final)}

    @override
    def remember(self) -> dict[str, Term]:
        return {"last_distance": lambda step: step.once(self.distance)}

    @override
    def guide(self) -> Term | None:
        if not takes_positions(self.robot):
            return None
        width = self.settings.cube
        table = Model(self.scene().robot_alone()).ground.plane_height
        arm = ToolGuide(self.robot, self._tool, (*self.settings.centre, table + width), hand=width)
        return lambda step: arm.commands(step, self.next_move)

    def next_move(self, step: Step) -> Tensor:
        """Give the guide's (robots, 3) move in m: up, over to behind the cube, down, and then through it."""
        width = self.settings.cube
        to_cube = step.once(self.to_cube) / width  # lengths are in the cube's widths from here on
        distance = step.once(self.distance).unsqueeze(1) / width
        direction = step.once(self.to_target) / (width * distance).clamp(min=1e-3)
        behind = (to_cube[:, :2] * direction).sum(1, keepdim=True)
        aside = (to_cube[:, :2] - behind * direction).norm(dim=1, keepdim=True)
        height = -to_cube[:, 2:]

        is_lined_up = _ramp(behind, 0.2, 0.5) * _ramp(aside - behind / 2, 0.5, 0.1) * _ramp(behind, 3.0, 2.0)
        pushes = is_lined_up * _ramp(height, 0.7, 0.3)
        gap = torch.lerp(torch.full_like(distance, 1.4), 0.75 - distance.clamp(max=0.8), pushes)
        is_free = torch.maximum(is_lined_up, _ramp(height, 0.5, 1.0))
        across = (to_cube[:, :2] - gap * direction) * is_free
        upward = 1.5 * (1 - is_lined_up) - height
        move = torch.cat([across, upward], dim=1)
        move = move / (move.norm(dim=1, keepdim=True) / 1.5).clamp(min=1)
        return width * move

    def to_cube(self, step: Step) -> Tensor:
        """Give the (robots, 3) vector from the tool to the cube's centre, in m."""
        return step[CUBE][:, :3] - self._tool.position(step["joint_pos"]).flatten(1)

    def to_target(self, step: Step) -> Tensor:
        """Give the (robots, 2) vector from the cube to the target, in m."""
        return step.goal - step[CUBE][:, :2]

    def distance(self, step: Step) -> Tensor:
        """Give the cube's distance from the target, in m."""
        return step.once(self.to_target).norm(dim=1)

    def to_standoff(self, step: Step) -> Tensor:
        """Give the (robots, 3) vector from the tool to where it should push from, in m."""
        direction = step.once(self.to_target) / step.once(self.distance).unsqueeze(1).clamp(min=1e-3)
        behind = torch.nn.functional.pad(-STANDOFF * self.settings.cube * direction, (0, 1))
        return step.once(self.to_cube) + behind

    def faces(self, step: Step) -> Tensor:
        """Give the cosine and the sine of four times the cube's yaw, which are the same for every face."""
        cos, sin = heading(step[CUBE][:, 3:]).split(1, dim=1)
        for _ in range(2):
            cos, sin = cos * cos - sin * sin, 2 * cos * sin
        return torch.cat([cos, sin], dim=1)

    def on_target(self, step: Step) -> Tensor:
        """Give 1 with the cube on the target, fading to 0 over about the tolerance."""
        return torch.exp(-(step.once(self.distance) / self.settings.tolerance).square())

    def behind(self, step: Step) -> Tensor:
        """Give 1 when the tool is ready to push, or the cube is so near the target that it need not."""
        gap = step.once(self.to_standoff).norm(dim=1) / self.settings.cube
        is_ready = 1 - ((gap / 4).tanh() + gap.tanh()) / 2
        return torch.maximum(is_ready, step.once(self.on_target))

    def progress(self, step: Step) -> Tensor:
        """Give the cube's speed towards the target, from -1 to 1."""
        last = step["last_distance"][:, 0]
        speed = (last - step.once(self.distance)) * self.robot.spec.rate * (last > 0)
        return (speed / (_TOP_SPEED * self.settings.cube)).clamp(-1, 1)

    def _squashed(self, vector: Tensor) -> Tensor:
        """Within 1, so that it resolves most finely at the scale of the cube."""
        return (vector / (2 * self.settings.cube)).tanh()


def _ramp(value: Tensor, none_at: float, full_at: float) -> Tensor:
    return ((value - none_at) / (full_at - none_at)).clamp(0, 1)
