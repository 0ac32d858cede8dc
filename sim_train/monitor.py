"""The monitor: an interval critic of the deployed policy, on what the robot itself can measure."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from deploy.contract import Contract, MonitorContract
from sim_train.graph import Signals
from sim_train.learning.critic import COVERAGE, Critic, interval_loss
from sim_train.learning.settings import TrainSettings
from sim_train.networks import moments
from sim_train.pruning.units import cut
from sim_train.scorer import Scorer
from sim_train.seeds import seeded, stream
from sim_train.subject import Subject
from sim_train.threads import torch_threads
from sim_train.trace import Trace, run_episodes, settling_steps

_ROUNDS = 6  # the returns' tails are bootstrapped again before each
_BATCH = 1024
_LEARNING_RATE = 5e-3


class Monitor(nn.Module):
    def __init__(self, scorer: Scorer, contract: Contract, hidden: Sequence[int], seed: int) -> None:
        super().__init__()
        self.scorer = scorer
        layout = contract.observation
        self.widths = scorer.widths | {"features": layout.history * sum(term.width for term in layout.terms)}
        self._critic_inputs = [
            "features",
            *(name for name in contract.robot.sensors if name not in contract.sensors),
        ]
        with seeded(stream(seed, "monitor weights")):
            self.critic = Critic(sum(self.widths[name] for name in self._critic_inputs), hidden)

    def forward(self, signals: Signals) -> dict[str, Tensor]:
        score = self.scorer(signals)
        kept = {name: score[name] for name in ("reward", "event", "terminated", "metrics")}
        return kept | {"value": self.critic(self.inputs(signals))}

    def inputs(self, signals: Signals) -> Tensor:
        return torch.cat([signals[name] for name in self._critic_inputs], dim=1)

    def contract(self, settings: TrainSettings) -> MonitorContract:
        return MonitorContract(
            discount=settings.discount,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            median_filter=settings.median_filter,
            coverage=COVERAGE,
            reward_terms=self.scorer.reward_terms,
            left_out=tuple(self.scorer.left_out),
            metrics=self.scorer.metrics,
        )


@torch_threads()
def fit_monitor(
    monitor: Monitor,
    subject: Subject,
    settings: TrainSettings,
    seed: int,
    cut_to: Sequence[int] | None = None,
) -> None:
    """Fit the critic to the deterministic policy's returns, then calibrate it on other episodes.

    `cut_to` first prunes an already fitted monitor to these widths.
    """
    critic, discount, episodes = monitor.critic, settings.discount, settings.monitor_episodes
    trace = _collect(monitor, subject, episodes, discount, stream(seed, "monitor"))
    live = trace.live
    inputs = trace.rows["inputs"][:-1][live]
    fresh = not critic.network.normaliser.count
    if fresh:
        critic.network.normaliser.update(inputs)
    if cut_to:
        cut(critic.network, cut_to, inputs[:: max(1, len(inputs) // 20_000)])
    critic.stretch.fill_(1.0)

    updates = episodes  # in each round
    generator = torch.Generator().manual_seed(stream(seed, "monitor batches"))
    optimiser = torch.optim.Adam(critic.parameters(), _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _ROUNDS * updates)
    if fresh:  # a steady reward is the first guess at the tails
        critic.shift.copy_(trace.rows["reward"][1:][live].mean() / (1 - discount))
    for _ in range(_ROUNDS):
        returns = trace.returns(_values(critic, trace), discount)[live]
        critic.rescale(*moments(returns[:, 1]), rate=1.0)
        for batch in torch.randint(len(inputs), (updates, _BATCH), generator=generator):
            optimiser.zero_grad()
            interval_loss((returns[batch] - critic(inputs[batch])) / critic.scale).mean().backward()
            nn.utils.clip_grad_norm_(critic.parameters(), 1.0, foreach=True)
            optimiser.step()
            schedule.step()

    _calibrate(
        critic, _collect(monitor, subject, episodes // 2, discount, stream(seed, "calibrate")), discount
    )


def _calibrate(critic: Critic, held_out: Trace, discount: float) -> None:
    """Split conformal: stretch the interval until it holds the nominal share of held-out returns."""
    value, settled = _values(critic, held_out), held_out.settled(discount)
    realised = held_out.returns(value, discount)[..., 1][settled]
    low, centre, high = value[:-1][settled].T
    reach = torch.where(realised < centre, centre - low, high - centre).clamp(min=1e-6)
    needed = (realised - centre).abs() / reach
    critic.stretch.copy_(needed.kthvalue(max(1, round(COVERAGE * len(needed)))).values)


def _collect(monitor: Monitor, subject: Subject, episodes: int, discount: float, seed: int) -> Trace:
    def watch(signals: Signals) -> dict[str, Tensor]:
        score = monitor.scorer(signals)
        return {"inputs": monitor.inputs(signals), "reward": score["reward"], "event": score["event"]}

    steps = max(subject.scene.episode_steps, 2 * settling_steps(discount))
    return run_episodes(subject.env(episodes, seed, steps=steps), subject.policy, subject.contract, watch)


@torch.no_grad()
def _values(critic: Critic, trace: Trace) -> Tensor:
    return torch.stack([critic(row) for row in trace.rows["inputs"]])
