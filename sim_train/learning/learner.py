"""An agent, its robots and its optimisers, on one device: one iteration at a time."""

from collections.abc import Mapping

import torch
from torch import Tensor

from firmware_bridge.errors import CheckFailed
from sim_train.agent import Agent
from sim_train.device import Device
from sim_train.learning.blow_up import check_rollout
from sim_train.learning.ppo import Ppo
from sim_train.learning.rollout import Collector
from sim_train.learning.team import ALONE, Team
from sim_train.symmetry import Symmetry

_LOG_PROBABILITY_ROUNDING = 1e-2


class Learner:
    """`agent` stays on the CPU, for evaluating and saving, and is up to date after every iteration."""

    def __init__(
        self,
        agent: Agent,
        seed: int,
        *,
        symmetry: Symmetry | None = None,
        device: Device | None = None,
        team: Team = ALONE,
    ) -> None:
        self.agent, self._device, settings = agent, device or Device(), agent.setup.train
        with self._device.scope():
            self._working = working = agent.copy() if self._device.is_cuda else agent
            self.env = working.training_env(seed, self._device.physics)
            self._collector = Collector(self.env, working.policy, settings.horizon)
            generator, policy = self.env.plant.generator, working.policy
            symmetry = symmetry and symmetry.to(self._device.torch)
            self._ppo = Ppo(
                policy.network,
                policy.log_std,
                working.critic,
                settings,
                generator,
                symmetry=symmetry,
                team=team,
            )
        self.collect = self._device.replayed(self._collector.collect, generator)
        self.update = self._device.replayed(self._update, generator) if team.size == 1 else self._update

    def iterate(self, learning_rate: float, vf_coef: float) -> dict[str, float]:
        with self._device.scope():
            check_rollout(self.collect(), self._working, self.env)
            if check := getattr(self.env.plant.physics, "check", None):
                check()
            self._ppo.set_rates(learning_rate, vf_coef)
            tensors = self.update()
            values = dict(zip(tensors, torch.stack(list(tensors.values())).tolist(), strict=True))
            if not (gap := values["policy/parity_gap"]) < _LOG_PROBABILITY_ROUNDING:
                raise CheckFailed(
                    f"Log-probabilities at rollout and before the update differ by {gap:.3g}, so PPO would "
                    "learn from another policy than the one that acted. If the exploration noise has "
                    "collapsed, raise train.entropy_bonus."
                )
            if self._working is not self.agent:
                self.agent.load_state_dict(self._working.state_dict())
        return values | {"schedule/learning_rate": learning_rate, "schedule/vf_coef": vf_coef}

    def state(self) -> dict[str, Tensor]:
        """The agent's weights, and each optimiser's moments as OPTIMISER/NAME."""
        tensors = dict(self.agent.state_dict())
        with self._device.scope():
            for owner, optimiser in self._ppo.optimisers.items():
                tensors |= {f"{owner}/{name}": each.cpu() for name, each in optimiser.moments().items()}
        return tensors

    def restore_optimisers(self, tensors: Mapping[str, Tensor]) -> None:
        with self._device.scope():
            for owner, optimiser in self._ppo.optimisers.items():
                own = {name: each for name, each in tensors.items() if name.startswith(f"{owner}/")}
                optimiser.restore({name.removeprefix(f"{owner}/"): each for name, each in own.items()})

    def _update(self) -> dict[str, Tensor]:
        rollout = self._collector.rollout
        steps = rollout.live.sum().clamp(min=1)
        terms = torch.where(rollout.live[..., None], rollout.terms, 0.0).sum((0, 1)) / steps
        log = {
            f"reward/{name}": each for name, each in zip(self.agent.scorer.reward_terms, terms, strict=True)
        }
        log |= {
            "rollout/reward": terms.sum(),
            "rollout/terminations_per_step": rollout.terminated.sum() / steps,
        }
        return log | self._ppo.update(rollout)
