"""The `[train]` table of a task file."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from deploy.bundle.contract import FilterKind, FilterPlace
from firmware_bridge.formats.schema import NonNegative, Positive, Schema, Share

MAX_ROBOTS = 1 << 17  # simulated at once
SHORTEST_HORIZON = 8  # steps

Count = Annotated[int, Field(ge=1)]
Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=1, max_length=8)]

_CRITIC_KEYS = (
    "value_loss",
    "interval_from",
    "adapter_rank",
    "critic_dropout",
    "target_critic",
    "vf_coef",
    "final_vf_coef",
    "vf_schedule",
    "freeze_critic",
)


class TrainSettings(Schema):
    """The settings of training: its length, the actor, the critic and the monitor.

    A setting that another one makes meaningless is refused, unless it is at its default.
    """

    steps: Count = 2_000_000  # control steps, summed over the robots
    stop_early: bool = False  # once the results stop improving, so that `steps` is only the most
    coarse_share: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of `steps`, simulated roughly at the start
    robots: Annotated[int, Field(ge=1, le=MAX_ROBOTS)] = 512  # simulated at once
    horizon: Annotated[int, Field(ge=SHORTEST_HORIZON, le=4096)] = 32  # steps between a robot's updates
    push_rate: Positive = 1.0  # how many times as often as in an evaluation the robots are pushed
    epochs: Count = 5
    minibatches: Count = 8
    learning_rate: Positive = 2e-3  # falls linearly to a tenth
    discount: Annotated[float, Field(gt=0, le=0.999)] = 0.99
    max_gradient_norm: Positive = 1.0
    evaluations: Count = 5  # in the course of training; the best one's checkpoint is kept

    algorithm: Literal["ppo", "a2c", "reinforce"] = "ppo"
    actor: Layers = (64, 64)  # hidden units
    memory: Annotated[int, Field(ge=0, le=1024)] = 0  # units of a recurrent layer before those; 0 for none
    teacher_share: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of `steps`, for a privileged teacher to learn
    guide_steps: Annotated[int, Field(ge=0)] = 0  # over which the pull towards the task's guide fades
    symmetry: bool = True  # a left-right symmetric actor, where the task and the robot allow it
    initial_std: Positive = 0.6
    gae_lambda: Share | Literal["auto"] = 0.95  # "auto" follows the episodes' mean length
    clip_range: Positive = 0.2
    final_clip_range: Positive | None = None
    entropy_bonus: NonNegative = 0.002
    kl_limit: Positive = 0.03  # the actor stops for this rollout once it has moved this far
    median_filter: FilterKind = "hampel"
    median_on: FilterPlace = "residuals"

    critic: Layers = (64, 64)
    value_loss: Literal["interval", "mse", "huber"] | None = None  # interval, wherever there is a critic
    interval_from: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the share of training spent on MSE first
    adapter_rank: Annotated[int, Field(ge=0, le=256)] = 0  # above 0, the critic shares the actor's layers
    critic_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    target_critic: Literal["none", "average", "copy"] = "none"
    vf_coef: Positive = 1.0  # the critic's share of the learning rate, at the start
    final_vf_coef: Positive = 0.3  # and at the end
    vf_schedule: Literal["linear", "plateau"] = "linear"
    freeze_critic: bool = False  # once the policy's gradient has stayed small

    monitor: Layers = (64, 64)
    monitor_episodes: Annotated[int, Field(ge=4)] = 512  # to fit it; 3/4 as many again calibrate it

    @property
    def rollout_size(self) -> int:
        """The control steps in one rollout, summed over the robots."""
        return self.robots * self.horizon

    @property
    def iterations(self) -> int:
        """The number of rollouts, each followed by an update, in the whole training."""
        return max(1, round(self.steps / self.rollout_size))

    @property
    def imitation_until(self) -> float:
        """The share of `steps` up to which the actor imitates its teacher: half of what is left."""
        return (1 + self.teacher_share) / 2 if self.teacher_share else 0.0

    @property
    def has_critic(self) -> bool:
        """Whether the algorithm learns a value function."""
        return self.algorithm != "reinforce"

    @model_validator(mode="after")
    def _agree_with_each_other(self) -> "TrainSettings":
        if self.rollout_size < 2 * self.minibatches:
            raise ValueError(
                f"{self.minibatches} minibatches are too many for {self.rollout_size} steps. Use fewer."
            )
        if not self.has_critic:
            for key in _CRITIC_KEYS:
                self._refuse(key, "algorithm", "REINFORCE has no critic")
            if self.gae_lambda == "auto":
                self._refuse("gae_lambda", "algorithm", "REINFORCE sums whole returns")
        if self.algorithm != "ppo":
            for key in ("clip_range", "final_clip_range"):
                self._refuse(key, "algorithm", "only PPO clips")
        if self.value_loss in ("mse", "huber"):
            self._refuse("interval_from", "value_loss", "that loss never becomes an interval")
        if self.memory and self.robots < self.minibatches:
            raise ValueError(
                "a recurrent actor's minibatches are of whole robots. Use fewer, or more robots."
            )
        if self.memory or self.teacher_share:
            other = "memory" if self.memory else "teacher_share"
            self._refuse("adapter_rank", other, "the critic cannot share such an actor's layers")
        if self.median_filter == "none":
            self._refuse("median_on", "median_filter", "there is no filter to place")
        return self

    def _refuse(self, key: str, other: str, reason: str) -> None:
        """Unless `key` is at its default."""
        value = getattr(self, key)
        if value != TrainSettings.model_fields[key].default:
            raise ValueError(
                f"{key}={value} contradicts {other}={getattr(self, other)}: {reason}. Remove one of them."
            )
