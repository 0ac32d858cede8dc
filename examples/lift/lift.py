"""Grasp a block that a camera sees, and hold it in the air."""

import torch

from driftgate import (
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
)


class LiftSettings(TaskSettings):
    height: float = 0.1  # m, that the block's centre must reach
    episode: float = 3.0
    action_scale: float = 0.05  # m


def ramp(value, none_at, full_at):
    return ((value - none_at) / (full_at - none_at)).clamp(0, 1)


class Lift(Task[LiftSettings]):
    Settings = LiftSettings
    recipe = {
        "steps": 1_000_000,
        "guide_steps": 600_000,
        "robots": 256,
        "horizon": 16,
        "discount": 0.97,
        "gae_lambda": 0.9,
        "initial_std": 0.15,
        "monitor_episodes": 128,
    }

    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        self._tool = self.tool()

    def scene(self):
        block = LooseObject(
            size=(0.018, 0.018, 0.018),
            scale=(0.85, 1.15),
            mass=(0.03, 0.12),
            friction=(0.6, 1.0),
            x=(-0.06, 0.06),
            y=(-0.06, 0.06),
            yaw=(-0.3, 0.3),
        )
        camera = Sensor(kind="pose", site="block", rate=30, delay=0.04, dropout=0.05, noise=0.001)
        return Scene(
            robot=self.robot.spec.with_sensors(block=camera),
            mjcf=self.robot.mjcf,
            episode=self.settings.episode,
            start=self.near_home(0.002),
            objects={"block": block},
            probes={side: Probe(kind="contact", site=f"{side}_finger") for side in ("left", "right")},
        )

    def observations(self):
        return {
            "joint_pos": Observed(lambda step: step["joint_pos"] - self.home),
            "joint_vel": Observed(lambda step: step["joint_vel"]),
            "last_action": Observed(lambda step: step.action),
            "to_block": Observed(lambda step: (self.to_block(step) / 0.05).tanh()),
        }

    def rewards(self):
        return {
            "near": Reward(1.0, self.nearness),
            "grasp": Reward(1.0, lambda step: step["left"][:, 0] * step["right"][:, 0] * self.nearness(step)),
            "lift": Reward(5.0, lambda step: self.raised(step) * self.nearness(step)),
            "effort": Reward(-0.001, lambda step: step.torque.square().sum(1)),
            "roughness": Reward(-0.05, Step.roughness),
        }

    def results(self):
        held = Metric(unit="m", reduce="min", last=1.0, at_least=self.settings.height)
        return {"block_height": Result(lambda step: step["block"][:, 2], held)}

    def guide(self):
        return self.pick_up

    def pick_up(self, step):
        """Move over the block with open fingers, go down, close them, and rise once they hold it."""
        to_block = self.to_block(step)
        x, y, _, grip = step["joint_pos"].unbind(1)
        is_over = ramp(to_block[:, :2].norm(dim=1), 0.025, 0.01)
        is_around = is_over * ramp(to_block[:, 2].abs(), 0.025, 0.012)
        is_held = is_around * ramp(grip, 0.03, 0.024)
        height = 0.06 * (1 - is_over) + 1.4 * self.settings.height * is_held
        opening = 0.04 * (1 - is_around)
        return torch.stack([x + to_block[:, 0], y + to_block[:, 1], height, opening], dim=1)

    def to_block(self, step):
        return step["block"][:, :3] - self._tool.position(step["joint_pos"]).flatten(1)

    def nearness(self, step):
        return 1 - torch.tanh(self.to_block(step).norm(dim=1) / 0.06)

    def raised(self, step):
        return (step["block"][:, 2] / (1.3 * self.settings.height)).clamp(max=1)
