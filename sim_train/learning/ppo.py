"""One PPO update, from a rollout to new weights.

Every shape is fixed and no value is read back, so that a GPU can replay the whole update as one graph.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor, nn

from sim_train.learning.advantages import Experience, estimate
from sim_train.learning.critic import VALUE_LOSSES, Critic
from sim_train.learning.optimiser import Optimiser
from sim_train.learning.rollout import Rollout
from sim_train.learning.settings import TrainSettings
from sim_train.learning.team import ALONE, Team
from sim_train.networks import Mlp, moments
from sim_train.policy import log_probability
from sim_train.symmetry import Symmetry
from sim_train.threads import cores, torch_threads


def clipped_loss(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage)


class Ppo:
    def __init__(
        self,
        actor: Mlp,
        log_std: nn.Parameter,
        critic: Critic,
        settings: TrainSettings,
        generator: torch.Generator,
        *,
        symmetry: Symmetry | None = None,
        team: Team = ALONE,
    ) -> None:
        self.actor, self.log_std, self.critic, self.settings = actor, log_std, critic, settings
        self._generator, self._symmetry, self._team = generator, symmetry, team
        self._on_host = log_std.device.type == "cpu"
        mirror = symmetry.parameters if symmetry else None
        self.optimisers = {
            "actor": Optimiser([*actor.parameters(), log_std], settings.max_gradient_norm, team, mirror),
            "critic": Optimiser([*critic.parameters()], settings.max_gradient_norm, team),
        }

    def set_rates(self, learning_rate: float, vf_coef: float) -> None:
        """Before each update. Adam cancels a factor on a loss, so `vf_coef` acts on the step size."""
        self.optimisers["actor"].rate.fill_(learning_rate)
        self.optimisers["critic"].rate.fill_(learning_rate * vf_coef)

    def update(self, rollout: Rollout) -> dict[str, Tensor]:
        critic, settings, team = self.critic, self.settings, self._team
        with torch.no_grad():
            value = torch.stack([critic(row) for row in rollout.critic_inputs])
            experience = Experience(
                rollout.terms.sum(-1), rollout.event, value, rollout.live, rollout.terminated
            )
            advantage, returns = estimate(
                experience, settings.discount, settings.gae_lambda, settings.median_filter
            )
            steps = _live_steps(rollout.live)
            inputs, action, noise, advantage, returns = (
                each.flatten(0, 1).index_select(0, steps)
                for each in (rollout.critic_inputs, rollout.action, rollout.noise, advantage, returns)
            )
            features = inputs[:, : rollout.features.shape[-1]]
            critic.rescale(*moments(returns[:, 1], team.mean), rate=0.1)
            log = {
                "critic/held_out_error": (advantage / critic.scale).square().mean(),
                "critic/width": (value[..., 2] - value[..., 0]).mean(),
            }
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            at_rollout = log_probability(noise, self.log_std)

        shuffles = torch.rand(settings.epochs, len(steps), generator=self._generator).argsort()
        batches = [batch for shuffle in shuffles for batch in shuffle.tensor_split(settings.minibatches)]
        train_actor = partial(self._train_actor, batches, features, action, at_rollout, advantage)
        train_critic = partial(self._train_critic, batches, inputs, returns)
        if self._on_host and team.size == 1 and cores() > 1:
            # The networks share nothing, and run faster side by side than each split across the cores.
            with torch_threads(cores() // 2), ThreadPoolExecutor(1) as pool:
                beside = pool.submit(train_critic)
                log |= train_actor() | beside.result()
        else:
            log |= train_actor() | train_critic()

        # Only now: before the epochs it would change the policy that the rollout's probabilities came from.
        seen = torch.cat([features, self._symmetry.features(features)]) if self._symmetry else features
        self.actor.normaliser.update(seen, team.mean)
        critic.network.normaliser.update(inputs, team.mean)
        return log

    def _train_actor(
        self, batches: list[Tensor], features: Tensor, action: Tensor, at_rollout: Tensor, advantage: Tensor
    ) -> dict[str, Tensor]:
        optimiser, log_std, settings = self.optimisers["actor"], self.log_std, self.settings
        normalised, rows = self.actor.normaliser(features), []
        for batch in batches:
            mean = self.actor.after_normaliser(normalised.index_select(0, batch))
            log_ratio = log_probability((action[batch] - mean) / log_std.exp(), log_std) - at_rollout[batch]
            loss = clipped_loss(log_ratio, advantage[batch], settings.clip_range).mean()
            entropy = (log_std + 0.5 * math.log(math.tau * math.e)).sum()
            moved = log_ratio.detach()
            kl = self._team.mean((moved.expm1() - moved).mean())
            optimiser.rate.mul_(kl <= settings.kl_limit)
            norm = optimiser.step(loss - settings.entropy_bonus * entropy)
            rows.append(torch.stack([loss, norm, entropy, kl, moved.abs().max()]).detach())
            if self._on_host and kl > settings.kl_limit:
                break
        losses, norms, entropies, kls, gaps = torch.stack(rows).T
        return {
            "loss/policy": losses.mean(),
            "gradient/policy": norms.mean(),
            "policy/entropy": entropies[-1],
            "policy/kl": kls[-1],
            "policy/parity_gap": gaps[0],  # in log-probability, before the first step
        }

    def _train_critic(self, batches: list[Tensor], inputs: Tensor, returns: Tensor) -> dict[str, Tensor]:
        critic, value_loss, rows = self.critic, VALUE_LOSSES[self.settings.value_loss], []
        normalised, targets = critic.network.normaliser(inputs), (returns - critic.shift) / critic.scale
        for batch in batches:
            loss = value_loss(targets[batch] - critic.standardised(normalised.index_select(0, batch))).mean()
            rows.append(torch.stack([loss.detach(), self.optimisers["critic"].step(loss)]))
        loss, norm = torch.stack(rows).mean(0)
        return {"loss/value": loss, "gradient/value": norm}


def _live_steps(live: Tensor) -> Tensor:
    """Flat indices of the live steps, with a few repeated in the places of the others."""
    live_first = (~live).flatten().byte().argsort(stable=True)
    return live_first[torch.arange(len(live_first)) % live.sum().clamp(min=1)]
