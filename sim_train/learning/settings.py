"""The `[train]` table of a task file."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from firmware_bridge.schema import NonNegative, Positive, Schema, Share

Count = Annotated[int, Field(ge=1)]
Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=1, max_length=8)]


class TrainSettings(Schema):
    steps: Count = 2_000_000  # control steps, summed over the robots
    robots: Annotated[int, Field(ge=1, le=1 << 17)] = 512  # simulated at once
    horizon: Annotated[int, Field(ge=8, le=4096)] = 32  # steps of each robot between updates
    epochs: Count = 5
    minibatches: Count = 8
    learning_rate: Positive = 2e-3  # falls linearly to a tenth
    discount: Annotated[float, Field(gt=0, le=0.999)] = 0.99
    gae_lambda: Share = 0.95
    clip_range: Positive = 0.2
    entropy_bonus: NonNegative = 0.002
    kl_limit: Positive = 0.03  # the actor stops for this rollout once it has moved this far
    max_gradient_norm: Positive = 1.0
    initial_std: Positive = 0.6
    actor: Layers = (64, 64)  # hidden units
    critic: Layers = (64, 64)
    monitor: Layers = (64, 64)
    median_filter: Literal["hampel", "median", "none"] = "hampel"  # on the one-step advantages
    value_loss: Literal["interval", "mse"] = "interval"
    symmetry: bool = True  # a left-right symmetric actor, where the task and the robot allow it
    vf_coef: Positive = 1.0  # the critic's share of the learning rate, at the start
    final_vf_coef: Positive = 0.3  # and at the end
    monitor_episodes: Annotated[int, Field(ge=4)] = 512  # to fit it; half as many again calibrate it
    evaluations: Count = 10  # in the course of training; the best one's checkpoint is kept

    @property
    def rollout_size(self) -> int:
        return self.robots * self.horizon

    @property
    def iterations(self) -> int:
        return max(1, round(self.steps / self.rollout_size))

    def rates(self, share: float) -> tuple[float, float]:
        """The learning rate and `vf_coef`, this far through training."""
        return self.learning_rate * (1 - 0.9 * share), self.vf_coef + share * (
            self.final_vf_coef - self.vf_coef
        )

    @model_validator(mode="after")
    def _minibatches_are_filled(self) -> "TrainSettings":
        if self.rollout_size < 2 * self.minibatches:
            raise ValueError(
                f"{self.minibatches} minibatches are too many for {self.rollout_size} steps. Use fewer."
            )
        return self
