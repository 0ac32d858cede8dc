"""One PPO update, from a rollout to new weights."""

import math
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import torch
from torch import Tensor

from firmware_bridge.errors import CheckFailed
from sim_train.learning.advantages import Experience, estimate
from sim_train.learning.critic import VALUE_LOSSES, Critic
from sim_train.learning.rollout import Rollout
from sim_train.learning.settings import TrainSettings
from sim_train.policy import Policy, log_probability
from sim_train.threads import cores, torch_threads

_LOG_PROBABILITY_ROUNDING = 1e-2


def clipped_loss(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage)


class Ppo:
    def __init__(
        self, policy: Policy, critic: Critic, settings: TrainSettings, generator: torch.Generator
    ) -> None:
        self.policy, self.critic, self.settings, self._generator = policy, critic, settings, generator
        self.actor_optimiser = torch.optim.Adam(policy.parameters(), eps=1e-5, fused=True)
        self.critic_optimiser = torch.optim.Adam(critic.parameters(), eps=1e-5, fused=True)

    def update(self, rollout: Rollout, learning_rate: float, vf_coef: float) -> dict[str, float]:
        policy, critic, settings, live = self.policy, self.critic, self.settings, rollout.live
        if live.sum() < 2 * settings.minibatches:
            return {}
        # Adam cancels a constant factor on a loss, so the critic's weight acts on its step size.
        self.actor_optimiser.param_groups[0]["lr"] = learning_rate
        self.critic_optimiser.param_groups[0]["lr"] = learning_rate * vf_coef

        with torch.no_grad():
            value = torch.stack([critic(row) for row in rollout.critic_inputs])
            experience = Experience(rollout.terms.sum(-1), rollout.event, value, live, rollout.terminated)
            advantage, returns = estimate(
                experience, settings.discount, settings.gae_lambda, settings.median_filter
            )
            inputs, advantage, returns = rollout.critic_inputs[:-1][live], advantage[live], returns[live]
            features = inputs[:, : policy.observe.width]
            critic.rescale(returns[:, 1], rate=0.1)
            held_out_error = (advantage / critic.scale).square().mean()
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            log_probabilities = log_probability(rollout.noise[live], policy.log_std)

        shuffles = [torch.randperm(len(inputs), generator=self._generator) for _ in range(settings.epochs)]
        batches = [batch for shuffle in shuffles for batch in shuffle.tensor_split(settings.minibatches)]
        # The two networks share nothing, and run faster side by side than split across the cores in turn.
        with torch_threads(max(1, cores() // 2)), ThreadPoolExecutor(min(2, cores())) as pool:
            actor = pool.submit(
                self._train_actor, batches, features, rollout.action[live], log_probabilities, advantage
            )
            log = pool.submit(self._train_critic, batches, inputs, returns).result() | actor.result()

        # Only now: before the epochs it would change the policy that the rollout's probabilities came from.
        policy.network.normaliser.update(features)
        critic.network.normaliser.update(inputs)
        width = (value[..., 2] - value[..., 0]).mean()
        return log | {"critic/held_out_error": held_out_error.item(), "critic/width": width.item()}

    def _train_actor(
        self, batches: list[Tensor], features: Tensor, action: Tensor, at_rollout: Tensor, advantage: Tensor
    ) -> dict[str, float]:
        network, log_std, settings = self.policy.network, self.policy.log_std, self.settings
        normalised, losses, norms = network.normaliser(features), [], []
        for batch in batches:
            mean = network.after_normaliser(normalised.index_select(0, batch))
            log_ratio = log_probability((action[batch] - mean) / log_std.exp(), log_std) - at_rollout[batch]
            if not losses:
                _require_parity(log_ratio)
            kl = (log_ratio.expm1() - log_ratio).mean().item()
            if kl > settings.kl_limit:
                break
            loss = clipped_loss(log_ratio, advantage[batch], settings.clip_range).mean()
            entropy = (log_std + 0.5 * math.log(math.tau * math.e)).sum()
            norms.append(self._descend(self.actor_optimiser, loss - settings.entropy_bonus * entropy))
            losses.append(loss.item())
        return {
            "loss/policy": fmean(losses),
            "gradient/policy": fmean(norms),
            "policy/entropy": entropy.item(),
            "policy/kl": kl,
            "policy/updates": len(losses),
        }

    def _train_critic(self, batches: list[Tensor], inputs: Tensor, returns: Tensor) -> dict[str, float]:
        critic, value_loss, losses, norms = self.critic, VALUE_LOSSES[self.settings.value_loss], [], []
        normalised, targets = critic.network.normaliser(inputs), (returns - critic.shift) / critic.scale
        for batch in batches:
            loss = value_loss(targets[batch] - critic.standardised(normalised.index_select(0, batch))).mean()
            norms.append(self._descend(self.critic_optimiser, loss))
            losses.append(loss.item())
        return {"loss/value": fmean(losses), "gradient/value": fmean(norms)}

    def _descend(self, optimiser: torch.optim.Optimizer, loss: Tensor) -> float:
        optimiser.zero_grad()
        loss.backward()
        parameters = optimiser.param_groups[0]["params"]
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.settings.max_gradient_norm, foreach=True)
        optimiser.step()
        return norm.item()


def _require_parity(log_ratio: Tensor) -> None:
    if not (gap := log_ratio.abs().max().item()) < _LOG_PROBABILITY_ROUNDING:
        raise CheckFailed(
            f"Log-probabilities at rollout and before the update differ by {gap:.3g}, so PPO would learn "
            "from another policy than the one that acted. Look for a non-finite observation term."
        )
