"""The settings that change as training goes on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from firmware_bridge.formats.schema import Schema
from sim_train.agent.settings import TrainSettings

_SMOOTHING = 0.03  # of the whole training: the time constant of every average here
_PATIENCE = 0.1  # of the whole training: how long a plateau, or a small gradient, must last
_PROGRESS = 0.98  # a held-out error still falls if it gets under this share of its best
_SMALL_GRADIENT = 0.5  # of the largest so far
_FINAL_RATE = 0.1  # of the first learning rate, at the end of training
_FIRST_GUIDANCE = 3.0  # which outweighs the advantages, so that the actor begins by imitating
_GUIDANCE_HALVED = 0.02  # of `guide_steps`: imitation takes few steps, and a light pull then keeps the habit
_USUAL_EPISODE = 200  # steps, for which GAE's usual lambda of 0.95 suits


@dataclass(frozen=True)
class Hyperparameters:
    """The scheduled hyperparameters of one update. The log has each as `schedule/NAME`."""

    learning_rate: float
    vf_coef: float  # the critic's share of the learning rate; 0 freezes it
    clip_range: float
    gae_lambda: float
    interval: float  # 1 where the critic's bounds train, and 0 where only its value does
    guidance: float = 0.0  # the weight of the squared distance from the guide's action, in the actor's loss


class Trends(Schema):
    """All that a schedule remembers. A checkpoint keeps it. Times are shares of the whole training."""

    at: float = 0.0  # of the last update
    endings: float | None = None  # of episodes, in each step
    error: float | None = None  # the critic's, held out
    best_error: float | None = None
    best_error_at: float = 0.0
    plateau_at: float | None = None  # when that error stopped falling
    gradient: float | None = None  # the policy's
    largest_gradient: float = 0.0
    large_gradient_at: float = 0.0
    frozen: bool = False  # the critic


def lambda_for(episode_steps: float) -> float:
    """Choose `gae_lambda = "auto"`: 0.95 for episodes of 200 steps, and 0.03 more for ten times that."""
    gae_lambda = 0.95 + 0.03 * math.log10(episode_steps / _USUAL_EPISODE)
    return min(max(gae_lambda, 0.9), 0.995)


class Schedule:
    """Sets each update's hyperparameters, from how far training has come and from the log's trends."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self.trends = Trends()

    def resume(self, trends: Trends, share: float) -> None:
        """Take back the trends of a checkpoint.

        Args:
            trends: As they were stored.
            share: How far through training the last update is now. It has moved if training was made longer,
                and the stored times are scaled to match.
        """
        times = {name: at for name, at in trends if (name == "at" or name.endswith("_at")) and at}
        self.trends = trends.model_copy(update={name: at * share / trends.at for name, at in times.items()})

    def hyperparameters(self, share: float) -> Hyperparameters:
        """Give the hyperparameters for an update that is `share` of the way through training."""
        settings = self._settings
        trends = self.trends
        decay_from = 0.0 if settings.vf_schedule == "linear" else trends.plateau_at
        decayed = 0.0
        if decay_from is not None and share > decay_from:
            decayed = (share - decay_from) / (1 - decay_from)
        vf_coef = _lerp(settings.vf_coef, settings.final_vf_coef, decayed)
        gae_lambda = settings.gae_lambda if settings.has_critic else 1.0
        if gae_lambda == "auto":
            gae_lambda = lambda_for(1 / trends.endings if trends.endings else _USUAL_EPISODE)
        return Hyperparameters(
            learning_rate=self.learning_rate(share),
            vf_coef=0.0 if trends.frozen else vf_coef,
            clip_range=_lerp(settings.clip_range, settings.final_clip_range or settings.clip_range, share),
            gae_lambda=gae_lambda,
            interval=float(settings.value_loss in (None, "interval") and share >= settings.interval_from),
        )

    def learning_rate(self, share: float, finish_share: float = 0.0) -> float:
        """Give the rate at `share` of training, taken `finish_share` of the way on to its final value."""
        factor = _lerp(_lerp(1.0, _FINAL_RATE, share), _FINAL_RATE, finish_share)
        return self._settings.learning_rate * factor

    def guidance(self, steps: int) -> float:
        """Give the weight of the task's guide after `steps`. Most of its fade is spent near zero."""
        last = self._settings.guide_steps
        if steps >= last:
            return 0.0
        share = steps / last
        return _FIRST_GUIDANCE * (1 - share) / (1 + share / _GUIDANCE_HALVED)

    def observe(self, share: float, log: Mapping[str, Any]) -> None:
        """Update the trends with the `log` of the update that was made at `share`."""
        before = self.trends

        def smooth(average: float | None, value: float) -> float:
            weight = min(1.0, max(0.0, share - before.at) / _SMOOTHING)
            return value if average is None else _lerp(average, value, weight)

        now: dict[str, Any] = {
            "at": share,
            "endings": smooth(before.endings, log["rollout/endings_per_step"]),
            "gradient": smooth(before.gradient, log["gradient/policy"]),
        }
        now["largest_gradient"] = max(before.largest_gradient, now["gradient"])
        if now["gradient"] > _SMALL_GRADIENT * now["largest_gradient"]:
            now["large_gradient_at"] = share
        elif self._settings.freeze_critic and share - before.large_gradient_at >= _PATIENCE:
            now["frozen"] = True
        if self._settings.has_critic:
            error = smooth(before.error, log["critic/held_out_error"])
            now["error"] = error
            if before.best_error is None or error < _PROGRESS * before.best_error:
                now |= {"best_error": error, "best_error_at": share}
            elif before.plateau_at is None and share - before.best_error_at >= _PATIENCE:
                now["plateau_at"] = share
        self.trends = before.model_copy(update=now)


def _lerp(first: float, last: float, share: float) -> float:
    return first + share * (last - first)
