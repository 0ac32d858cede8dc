"""Fitting the monitor to a deterministic policy's returns, and calibrating it on other episodes."""

import torch
from torch import Tensor, nn

from sim_train.graph import Signals
from sim_train.intervals import Intervals
from sim_train.learning.critic import Critic, interval_loss
from sim_train.learning.settings import TrainSettings
from sim_train.monitor import Monitor
from sim_train.networks import moments
from sim_train.seeds import stream
from sim_train.subject import Subject
from sim_train.threads import torch_threads
from sim_train.trace import Trace, run_episodes, settling_steps

_ROUNDS = 6  # the returns' tails are bootstrapped again before each
_BATCH = 1024
_LEARNING_RATE = 5e-3


class MonitorFit:
    """Runs the episodes once. Any number of critics with this monitor's inputs can then be fitted."""

    def __init__(self, monitor: Monitor, subject: Subject, settings: TrainSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed

        def watch(signals: Signals) -> dict[str, Tensor]:
            score = monitor.scorer(signals)
            return {"inputs": monitor.inputs(signals), "reward": score["reward"], "event": score["event"]}

        def collect(episodes: int, purpose: str) -> Trace:
            steps = max(subject.scene.episode_steps, 2 * settling_steps(settings.discount))
            env = subject.env(episodes, stream(seed, purpose), steps=steps)
            return run_episodes(env, subject.policy, subject.contract, watch)

        self._trace = collect(settings.monitor_episodes, "monitor")
        self._held_out = collect(settings.monitor_episodes // 2, "calibrate")
        self.inputs = self._trace.rows["inputs"][:-1][self._trace.live]

    @torch_threads()
    def fit(self, critic: Critic) -> None:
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
            returns = trace.returns(_values(critic, trace), discount)[trace.live]
            critic.rescale(*moments(returns[:, 1]), rate=1.0)
            for batch in torch.randint(len(inputs), (updates, _BATCH), generator=generator):
                optimiser.zero_grad()
                interval_loss((returns[batch] - critic(inputs[batch])) / critic.scale).mean().backward()
                nn.utils.clip_grad_norm_(critic.parameters(), 1.0, foreach=True)
                optimiser.step()
                schedule.step()
        self.calibrate(critic)

    def calibrate(self, critic: Critic) -> None:
        critic.stretch.mul_(self.held_out(critic).stretch_needed())

    @torch_threads()
    def held_out(self, critic: Critic) -> Intervals:
        return Intervals.of(self._held_out, _values(critic, self._held_out), self._settings.discount)


@torch.no_grad()
def _values(critic: Critic, trace: Trace) -> Tensor:
    return torch.stack([critic(row) for row in trace.rows["inputs"]])
