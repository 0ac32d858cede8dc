"""The `Quadruped` task for any walking robot: with uneven ground, a biped's posture, and standing still."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from typing_extensions import override

from firmware_bridge.formats.schema import Positive, Share
from sim_train.robots.geometry.legs import leg_bodies
from sim_train.robots.load import RobotModel
from sim_train.robots.rotations import gravity_direction
from sim_train.tasks import Metric, Observed, Probe, Result, Reward, Scene, Step, Term, Terrain
from sim_train.tasks.guides import takes_positions
from sim_train.tasks.guides.stride import LIFT_OFF, StrideGuide
from sim_train.tasks.limits import near_limits
from sim_train.tasks.quadruped import Quadruped, QuadrupedSettings
from sim_train.tasks.task import closeness
from sim_train.world.model import standing_pose

_REST = 0.05  # of the largest command: a robot that can stand does so for a smaller one
_CRITIC_SCAN = (7, 5)  # points, half a tread apart
_EDGE_CLEARANCE = 0.75  # of the height of an edge in the ground, by which the feet lift further
_SAGITTAL = 0.7  # the least sideways part of the axis of a joint that swings its leg forward
_HEIGHT_WIDTH = 0.15  # of the standing height, at which the reward for keeping it falls to 1/e
_TILT_ON_SLOPES = 0.4  # a factor on that penalty, since the body must lean with the ground


class VelocitySettings(QuadrupedSettings):
    """The `[settings]` of the `quadruped` and `velocity` tasks."""

    terrain: Literal["flat", "slopes", "bumps", "rough", "steps", "stairs"] = "flat"
    slope: Annotated[float, Field(gt=0, le=1)] = 0.26  # rad
    bump_height: Positive = 0.06  # m
    stair_height: Positive = 0.1  # m, and of the highest step
    tread: Positive = 0.3  # m
    terrain_seed: Annotated[int, Field(ge=0)] = 0
    curriculum: bool = True
    tracking: Literal["instant", "mean"] = "instant"  # the velocity that the bounds on the errors apply to
    command_interval: Positive | None = None  # s, the mean between two changes of the command in training
    stand_share: Share = 0.0  # of training's commands, which are zero. Above 0, the robot then stands still
    posture: bool = False  # adds the rewards that a biped needs
    leg_collisions: bool = False


class Velocity(Quadruped):
    """Track a commanded velocity. With the default settings, this is `Quadruped` with a guide."""

    Settings = VelocitySettings
    settings: VelocitySettings
    guided_recipe = {"guide_steps": 500_000, "coarse_share": 0.06}
    guided_gpu_recipe = {"guide_steps": 4_000_000}
    # Balancing and climbing take longer to learn, need a longer view, and go wrong in a coarse simulation.
    hard_recipe = {
        "steps": 16_000_000,
        "coarse_share": 0.0,
        "learning_rate": 1.5e-3,
        "discount": 0.97,
        "gae_lambda": 0.93,
        "kl_limit": 0.06,
        "entropy_bonus": 0.002,
        "initial_std": 0.35,
        "evaluations": 12,
        "guide_steps": 1_500_000,
    }
    biped_recipe = {"push_rate": 3.0}  # it falls only when it is pushed, so it practises that more
    hard_gpu_recipe = {
        "steps": 200_000_000,
        "guide_steps": 20_000_000,
        "actor": (512, 256, 128),
        "critic": (512, 256, 128),
    }

    @override
    @classmethod
    def recipe_for(cls, robot: RobotModel, settings: Any, *, gpu: bool) -> dict[str, Any]:
        usual = super().recipe_for(robot, settings, gpu=gpu)
        if settings.terrain == "flat" and not settings.posture:
            guided = cls.guided_recipe | (cls.guided_gpu_recipe if gpu else {})
            return usual | guided if takes_positions(robot) else usual
        for_its_motors = {key: value for key, value in usual.items() if value != cls.recipe.get(key)}
        recipe = usual | cls.hard_recipe | for_its_motors | (cls.hard_gpu_recipe if gpu else {})
        if settings.posture:
            recipe |= cls.biped_recipe
        return recipe if takes_positions(robot) else recipe | {"guide_steps": 0}

    def __init__(self, robot: RobotModel, settings: VelocitySettings) -> None:
        super().__init__(robot, settings)
        spec = robot.spec
        limits = torch.tensor([settings.forward, settings.sideways, settings.turning])
        self._per_limit = 1 / limits.clamp(min=1e-6)
        edges = {
            "flat": 0.0,
            "slopes": 0.0,
            "bumps": settings.bump_height / 2,
            "rough": settings.bump_height / 2,
        }
        self._lift = settings.step_height + _EDGE_CLEARANCE * edges.get(
            settings.terrain, settings.stair_height
        )

        model, standing = standing_pose(spec, robot.mjcf)
        in_legs = {body for leg in leg_bodies(model, spec.feet) for body in leg}
        sideways = standing.site(spec.sensors[self._gyro].site).xmat[1::3]
        is_leg = torch.tensor([model.joint(name).bodyid[0] in in_legs for name in spec.joints])
        swings = torch.tensor(
            [abs(standing.joint(name).xaxis @ sideways) > _SAGITTAL for name in spec.joints]
        )
        self._weight = float(model.body_mass[1:].sum() * -model.opt.gravity[2])  # N
        self._upper_body = (~is_leg).float()
        self._hips = (is_leg & ~swings).float()
        self._sole_down = [-torch.tensor(standing.site(foot).xmat[6:].tolist()) for foot in spec.feet]

    @override
    def scene(self) -> Scene:
        flat = super().scene()
        settings = self.settings
        probes = dict(flat.probes)
        if settings.terrain != "flat":
            imu = flat.probes["base_height"].site
            probes["ground"] = Probe(
                kind="height_scan", site=imu, grid=_CRITIC_SCAN, spacing=settings.tread / 2
            )
        for foot in self.robot.spec.feet if settings.posture else ():
            for kind in ("force", "slip", "orientation"):
                probes[f"{kind} of {foot}"] = Probe(kind=kind, site=foot)
        changes = {
            "probes": probes,
            "terrain": self._terrain(),
            "goal_interval": settings.command_interval,
            "rest_share": settings.stand_share,
            "leg_collisions": settings.leg_collisions,
            "memory": {"lasting_error": 3} if settings.tracking == "mean" else {},
        }
        return flat.model_copy(update=changes)

    @override
    def observations(self) -> dict[str, Observed]:
        terms = super().observations()
        if self.settings.stand_share:
            for name in ("clock_sin", "clock_cos"):
                terms[name] = Observed(self._while_walking(terms[name].term))
        for name, sensor in self.robot.spec.sensors.items():
            if sensor.use == "policy" and sensor.kind in ("contact", "height_scan"):
                terms[f"sensor {name}"] = Observed(_reading(name))
        return terms

    @override
    def rewards(self) -> dict[str, Reward]:
        terms = super().rewards()
        if self.settings.terrain != "flat":
            terms["tilt"] = Reward(_TILT_ON_SLOPES * terms["tilt"].weight, terms["tilt"].term)
        if self.settings.tracking == "mean":
            terms["speed"] = Reward(4.0, terms["speed"].term)
            terms["steady_speed"] = Reward(5.0, self.steady_speed)
            terms["steady_turn"] = Reward(2.0, self.steady_turn)
        if self.settings.stand_share:
            terms["fidget"] = Reward(-0.05, self.fidget)
        if self.settings.posture:
            terms |= {
                "unload": Reward(1.0, self.unload),
                "height": Reward(0.5, self.height),
                "slip": Reward(-0.5, lambda step: self._of_feet(step, "slip").sum(1)),
                "flat_feet": Reward(-1.0, self.foot_tilt),
                "limits": Reward(-5.0, near_limits(self.robot.spec)),
                "hips": Reward(-1.0, lambda step: step.once(self.strays) @ self._hips),
                "upper_body": Reward(-2.0, lambda step: step.once(self.strays) @ self._upper_body),
            }
        return terms

    @override
    def results(self) -> dict[str, Result]:
        results = super().results()
        if self.settings.tracking == "instant":
            return results

        def within(bound: float, unit: str) -> Metric:
            return Metric(unit=unit, at_least=-bound, at_most=bound)

        speed = within(self.settings.max_speed_error, "m/s")
        turn = within(self.settings.max_turn_error, "rad/s")
        return {
            "forward_error": Result(lambda step: step[self._velocity][:, 0] - step.goal[:, 0], speed, True),
            "sideways_error": Result(lambda step: step[self._velocity][:, 1] - step.goal[:, 1], speed, True),
            "turning_error": Result(lambda step: step[self._gyro][:, 2] - step.goal[:, 2], turn),
            "speed_error": Result(results["speed_error"].term, Metric(unit="m/s"), spiky=True),
            "tilt": results["tilt"],
        }

    @override
    def remember(self) -> dict[str, Term]:
        if self.settings.tracking == "instant":
            return {}
        return {"lasting_error": lambda step: step.once(self.lasting_error)}

    @override
    def guide(self) -> Term | None:
        spec = self.robot.spec
        if not takes_positions(self.robot):
            return None
        imu = spec.sensors[self._gyro].site
        stride = StrideGuide(
            self.robot, imu, self._foot_leads, self.clock, self._lift, level_soles=self.settings.posture
        )

        def commands(step: Step) -> Tensor:
            walks = self.is_walking(step) if self.settings.stand_share else torch.ones_like(step.phase)
            return stride.commands(step.phase, step.goal, step[self._velocity], self.gravity(step), walks)

        return commands

    @override
    def swing(self, step: Step) -> Tensor:
        swing = super().swing(step)
        return swing * step.once(self.is_walking).unsqueeze(1) if self.settings.stand_share else swing

    @override
    def gait(self, step: Step) -> Tensor:
        if not self.settings.posture:
            return super().gait(step)
        # Linear, so that the first millimetre of lift pays as much as the last.
        error = self.foot_heights(step) / self._lift - step.once(self.swing)
        return (1 - error.abs().sum(1)).clamp(min=0)

    def lasting_error(self, step: Step) -> Tensor:
        """Give the (robots, 3) errors from the command, smoothed over half a cycle to take out the sway."""
        velocity = torch.cat([step[self._velocity][:, :2], step[self._gyro][:, 2:]], dim=1)
        weight = min(1.0, 2 * self.clock * self.robot.spec.period)
        return (1 - weight) * step["lasting_error"] + weight * (velocity - step.goal)

    def steady_speed(self, step: Step) -> Tensor:
        """Give 1 for no lasting error in speed, and a half at the bound of success."""
        error = step.once(self.lasting_error)[:, :2].norm(dim=1)
        return 1 / (1 + (error / self.settings.max_speed_error).square())

    def steady_turn(self, step: Step) -> Tensor:
        """Give the same for the yaw rate."""
        return 1 / (1 + (step.once(self.lasting_error)[:, 2] / self.settings.max_turn_error).square())

    def is_walking(self, step: Step) -> Tensor:
        """Give 0 where the command is so near zero that the robot should stand, and else 1."""
        return ((step.goal * self._per_limit).norm(dim=1) > _REST).float()

    def fidget(self, step: Step) -> Tensor:
        """Give the sum of the joints' speeds, in rad/s, while the robot should stand."""
        return step["joint_vel"].abs().sum(1) * (1 - step.once(self.is_walking))

    def unload(self, step: Step) -> Tensor:
        """Give 1 when the feet that the clock has in the air bear nothing, and 0 when they bear the robot.

        A biped must shift its weight before it can lift a foot, and `gait` pays nothing for that.
        """
        loads = torch.stack([step[f"force of {foot}"].norm(dim=1) for foot in self.robot.spec.feet], dim=1)
        is_up = (step.once(self.swing) / LIFT_OFF).clamp(max=1)
        return (1 - (loads * is_up).sum(1) / self._weight).clamp(min=0)

    def height(self, step: Step) -> Tensor:
        """Give 1 when the body is as high as it stands at home."""
        return closeness(step["base_height"][:, 0] / self._standing_height - 1, _HEIGHT_WIDTH)

    def foot_tilt(self, step: Step) -> Tensor:
        """Give the sum of the squared angles, in rad, by which the soles are out of level."""
        tilts = []
        for foot, down in zip(self.robot.spec.feet, self._sole_down, strict=True):
            tilts.append((gravity_direction(step[f"orientation of {foot}"]) - down).square().sum(1))
        return torch.stack(tilts).sum(0)

    def strays(self, step: Step) -> Tensor:
        """Give each joint's (robots, joints) squared distance from home."""
        return (step["joint_pos"] - self.home).square()

    def _of_feet(self, step: Step, kind: str) -> Tensor:
        return torch.cat([step[f"{kind} of {foot}"] for foot in self.robot.spec.feet], dim=1)

    def _while_walking(self, term: Term) -> Term:
        return lambda step: term(step) * step.once(self.is_walking)

    def _terrain(self) -> Terrain | None:
        settings = self.settings
        if settings.terrain == "flat":
            return None
        if settings.terrain in ("steps", "stairs"):
            shape: dict[str, Any] = {"kind": settings.terrain, "height": settings.stair_height}
        else:
            height = 0.0 if settings.terrain == "slopes" else settings.bump_height
            shape = {
                "kind": "rough",
                "height": height,
                "slope": settings.slope * (settings.terrain != "bumps"),
            }
        return Terrain(
            **shape,
            tread=settings.tread,
            reach=max(math.hypot(settings.forward, settings.sideways) * settings.episode, settings.tread),
            seed=settings.terrain_seed,
            curriculum=settings.curriculum,
        )


def _reading(sensor: str) -> Term:
    return lambda step: step[sensor]
