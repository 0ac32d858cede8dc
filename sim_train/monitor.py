"""The monitor: an interval critic of the deployed policy, on what the robot itself can measure."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from deploy.contract import Contract, MonitorContract
from sim_train.graph import Signals
from sim_train.learning.critic import COVERAGE, Critic
from sim_train.learning.schedule import lambda_for
from sim_train.learning.settings import TrainSettings
from sim_train.scorer import Scorer
from sim_train.seeds import seeded, stream


class Monitor(nn.Module):
    def __init__(self, scorer: Scorer, contract: Contract, hidden: Sequence[int], seed: int) -> None:
        super().__init__()
        self.scorer, self._contract = scorer, contract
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

    def copy(self) -> "Monitor":
        twin = Monitor(self.scorer, self._contract, self.critic.network.hidden, seed=0)
        twin.load_state_dict(self.state_dict())
        return twin

    def inputs(self, signals: Signals) -> Tensor:
        return torch.cat([signals[name] for name in self._critic_inputs], dim=1)

    def contract(self, settings: TrainSettings, episode_steps: int) -> MonitorContract:
        return MonitorContract(
            discount=settings.discount,
            gae_lambda=lambda_for(episode_steps) if settings.gae_lambda == "auto" else settings.gae_lambda,
            clip_range=settings.clip_range,
            median_filter=settings.median_filter,
            median_on=settings.median_on,
            coverage=COVERAGE,
            reward_terms=self.scorer.reward_terms,
            left_out=tuple(self.scorer.left_out),
            metrics=self.scorer.metrics,
        )
