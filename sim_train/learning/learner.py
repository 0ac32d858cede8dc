"""An agent, its robots and its optimisers: one iteration at a time, and their state for a checkpoint."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sim_train.agent import Agent
from sim_train.learning.ppo import Ppo
from sim_train.learning.rollout import Collector, Rollout
from sim_train.threads import torch_threads


class Learner:
    def __init__(self, agent: Agent, seed: int) -> None:
        self.agent, settings = agent, agent.setup.train
        env = agent.training_env(seed)
        self._collector = Collector(env, agent.policy, settings.horizon)
        self._ppo = Ppo(agent.policy, agent.critic, settings, env.plant.generator)
        self._optimisers = {"actor": self._ppo.actor_optimiser, "critic": self._ppo.critic_optimiser}

    @torch_threads()
    def iterate(self, learning_rate: float, vf_coef: float) -> dict[str, float]:
        rollout = self._collector.collect()
        losses = self._ppo.update(rollout, learning_rate, vf_coef)
        return (
            self._describe(rollout)
            | losses
            | {"schedule/learning_rate": learning_rate, "schedule/vf_coef": vf_coef}
        )

    def state(self) -> dict[str, Tensor]:
        """The agent's weights, and each optimiser's moments as OPTIMISER/PARAMETER/NAME."""
        tensors = dict(self.agent.state_dict())
        for owner, optimiser in self._optimisers.items():
            for index, moments in optimiser.state_dict()["state"].items():
                tensors |= {f"{owner}/{index}/{name}": value for name, value in moments.items()}
        return tensors

    def restore_optimisers(self, tensors: Mapping[str, Tensor]) -> None:
        for owner, optimiser in self._optimisers.items():
            state: dict[int, dict[str, Tensor]] = {}
            for key, value in tensors.items():
                if key.startswith(f"{owner}/"):
                    _, index, name = key.split("/")
                    state.setdefault(int(index), {})[name] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _describe(self, rollout: Rollout) -> dict[str, float]:
        steps = rollout.live.sum().clamp(min=1)
        terms = torch.where(rollout.live[..., None], rollout.terms, 0.0).sum((0, 1)) / steps
        named = zip(self.agent.scorer.reward_terms, terms.tolist(), strict=True)
        return {f"reward/{name}": value for name, value in named} | {
            "rollout/reward": terms.sum().item(),
            "rollout/terminations_per_step": (rollout.terminated.sum() / steps).item(),
        }
