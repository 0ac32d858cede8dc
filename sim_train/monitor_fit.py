"""Fitting the monitor to a deterministic policy's returns and crashes, and calibrating it on others."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sim_train.crashes import LEAD_S, Crashes, crashed
from sim_train.env import Env
from sim_train.graph import Signals
from sim_train.intervals import Intervals
from sim_train.learning.critic import interval_loss
from sim_train.learning.settings import TrainSettings
from sim_train.monitor import Monitor, MonitorCritic, guard_ticks
from sim_train.networks import moments
from sim_train.seeds import stream
from sim_train.stress import Stress
from sim_train.subject import Subject
from sim_train.threads import torch_threads
from sim_train.trace import Trace, run_episodes, settling_steps

DOOMED_S = 0.5  # before a crash, the readings that the monitor learns to recognise
FALSE_TRIPS = 0.008  # of healthy episodes: calibrated on 300, it then passes 2% once in 50 fits
_ROUNDS = 6  # the returns' tails are bootstrapped again before each
_BATCH = (832, 64, 128)  # healthy readings, the most alarming of them, and doomed ones
_WEIGHTS = (1.0, 0.2, 0.1)  # of the same, in the loss on the log-odds
_ALARMING_SHARE = 0.02
_LEARNING_RATE = 5e-3
_BOTTOM = 3.0  # standard deviations under the worst of the healthy returns
_TRIP_ODDS = 0.5  # past `calm`, where the floor is to be met


class MonitorFit:
    """Runs the episodes once. Any number of critics with this monitor's inputs can then be fitted."""

    def __init__(self, monitor: Monitor, subject: Subject, settings: TrainSettings, seed: int) -> None:
        self._settings, self._seed, self._rate = settings, seed, subject.contract.robot.rate

        def watch(signals: Signals) -> dict[str, Tensor]:
            score = monitor.scorer(signals)
            kept = {"inputs": monitor.inputs(signals), "crashed": crashed(signals, subject.scoring.metrics)}
            return kept | {"reward": score["reward"], "event": score["event"]}

        def collect(env: Env) -> Trace:
            return run_episodes(env, subject.policy, subject.contract, watch)

        count = settings.monitor_episodes
        steps = max(subject.scene.episode_steps, 2 * settling_steps(settings.discount))
        self._trace = trace = collect(subject.env(count, stream(seed, "monitor"), steps=steps))
        self._held_out = collect(subject.env(count * 3 // 4, stream(seed, "calibrate"), steps=steps))
        stress = Stress(subject, count + count // 4, stream(seed, "stress"))
        self._stressed = stressed = collect(stress)
        self._stress_held_out = torch.arange(stress.count) >= count

        self.inputs = trace.rows["inputs"][:-1][trace.live]
        self._safe = (_ticks_to_crash(trace) > DOOMED_S * self._rate)[trace.live]
        left = _ticks_to_crash(stressed)
        begun = torch.arange(len(left))[:, None] > stress.onset
        doomed = (left > 0) & (left <= DOOMED_S * self._rate) & begun & ~self._stress_held_out
        self._doomed = stressed.rows["inputs"][:-1][doomed].nan_to_num()

    @torch_threads()
    def fit(self, critic: MonitorCritic) -> None:
        trace, inputs, discount = self._trace, self.inputs, self._settings.discount
        if not critic.network.normaliser.count:
            critic.network.normaliser.update(inputs)
            # A steady reward is the first guess at the tails.
            critic.shift.copy_(trace.rows["reward"][1:][trace.live].mean() / (1 - discount))
        critic.stretch.fill_(1.0)

        updates = self._settings.monitor_episodes  # in each round
        generator = torch.Generator().manual_seed(stream(self._seed, "monitor batches"))
        optimiser = torch.optim.Adam(critic.parameters(), _LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _ROUNDS * updates)
        for _ in range(_ROUNDS):
            parts = _over(trace, lambda row: torch.cat(critic.parts(row), dim=1))
            returns = trace.returns(parts[..., :3], discount)[trace.live]
            critic.rescale(*moments(returns[:, 1]), rate=1.0)
            odds = parts[:-1, :, 3][trace.live][self._safe]
            alarming = inputs[self._safe][odds.topk(math.ceil(_ALARMING_SHARE * len(odds))).indices]
            for _ in range(updates):
                optimiser.zero_grad()
                self._loss(critic, returns, alarming, generator).backward()
                nn.utils.clip_grad_norm_(critic.parameters(), 1.0, foreach=True)
                optimiser.step()
                schedule.step()
        critic.bottom.copy_(returns[:, 1].min() - _BOTTOM * critic.scale)
        critic.calm.fill_(0.0)
        self.calibrate(critic)

    @torch_threads()
    def calibrate(self, critic: MonitorCritic) -> None:
        """The interval's width and the guard's floor."""
        if critic.calm < MonitorCritic.NEVER:
            odds = -self._floor(-_over(self._held_out, lambda row: critic.parts(row)[1])[..., 0])
            critic.calm.fill_(max(0.0, odds - _TRIP_ODDS) if math.isfinite(odds) else MonitorCritic.NEVER)
        critic.stretch.mul_(self.held_out(critic).stretch_needed())
        critic.floor.fill_(self._floor(_over(self._held_out, critic)[..., 0]))

        crashes, low = Crashes.of(self._stressed), _over(self._stressed, critic)[..., 0]
        levels = crashes.tripping_levels(low, guard_ticks(self._rate), math.ceil(LEAD_S * self._rate))
        warned = (levels < critic.floor)[crashes.happened & self._stress_held_out]
        critic.warned.fill_(warned.float().mean() if len(warned) else -1.0)

    @torch_threads()
    def held_out(self, critic: MonitorCritic) -> Intervals:
        return Intervals.of(self._held_out, _over(self._held_out, critic), self._settings.discount)

    def _floor(self, signal: Tensor) -> float:
        """Split conformal, over the held-out episodes that did not crash. With none, nothing is under it."""
        crashes = Crashes.of(self._held_out)
        levels = crashes.tripping_levels(signal, guard_ticks(self._rate))[~crashes.happened]
        rank = max(1, round(FALSE_TRIPS * len(crashes.at)))
        return float(levels.kthvalue(rank).values) if len(levels) >= rank else -math.inf

    def _loss(
        self, critic: MonitorCritic, returns: Tensor, alarming: Tensor, generator: torch.Generator
    ) -> Tensor:
        """The interval learns from healthy episodes alone. The log-odds tell them from doomed readings."""
        pools = (self.inputs, alarming, self._doomed)
        picks = [
            torch.randint(max(1, len(pool)), (size if len(pool) else 0,), generator=generator)
            for pool, size in zip(pools, _BATCH, strict=True)
        ]
        interval, odds = critic.parts(
            torch.cat([pool[rows] for pool, rows in zip(pools, picks, strict=True)])
        )
        healthy, alarms, doomed = odds[:, 0].split([len(rows) for rows in picks])
        loss = interval_loss((returns[picks[0]] - interval[: len(healthy)]) / critic.scale).mean()
        for wrong, weight in zip((healthy[self._safe[picks[0]]], alarms, -doomed), _WEIGHTS, strict=True):
            loss = loss + weight * nn.functional.softplus(wrong).sum() / max(1, len(wrong))
        return loss


def _ticks_to_crash(trace: Trace) -> Tensor:
    return Crashes.of(trace).at - torch.arange(len(trace.live))[:, None]


@torch.no_grad()
def _over(trace: Trace, network: Callable[[Tensor], Tensor]) -> Tensor:
    return torch.stack([network(row) for row in trace.rows["inputs"]])
