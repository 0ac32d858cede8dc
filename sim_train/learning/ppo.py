"""One PPO update, from a rollout to new weights."""

import math

import torch
from torch import Tensor

from firmware_bridge.errors import CheckFailed
from sim_train.learning.advantages import Experience, estimate
from sim_train.learning.critic import VALUE_LOSSES, Critic
from sim_train.learning.rollout import Rollout
from sim_train.learning.settings import TrainSettings
from sim_train.policy import Policy, log_probability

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
        policy, critic, settings = self.policy, self.critic, self.settings
        # Adam cancels a constant factor on a loss, so the critic's weight acts on its step size.
        self.actor_optimiser.param_groups[0]["lr"] = learning_rate
        self.critic_optimiser.param_groups[0]["lr"] = learning_rate * vf_coef

        with torch.no_grad():
            value = critic(rollout.critic_inputs.flatten(0, 1)).unflatten(0, rollout.critic_inputs.shape[:2])
            experience = Experience(
                rollout.terms.sum(-1), rollout.event, value, rollout.live, rollout.terminated
            )
            advantage, returns = estimate(
                experience, settings.discount, settings.gae_lambda, settings.median_filter
            )
            live = rollout.live
            inputs, action, advantage, returns = (
                rollout.critic_inputs[:-1][live],
                rollout.action[live],
                advantage[live],
                returns[live],
            )
            if len(inputs) < 2 * settings.minibatches:
                return {}
            features = inputs[:, : policy.observe.width]
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            old_log_probability = log_probability(rollout.noise[live], policy.log_std)
            self._check_parity(features[:256], action[:256], old_log_probability[:256])
            critic.rescale(returns[:, 1], rate=0.1)
            held_out_error = (returns[:, 1] - value[:-1][live][:, 1]).square().mean() / critic.scale.square()

        actor_log, critic_log, kl = [], [], 0.0
        for _ in range(settings.epochs):
            for batch in torch.randperm(len(inputs), generator=self._generator).tensor_split(
                settings.minibatches
            ):
                if kl < settings.kl_limit:
                    log_ratio = (
                        self._log_probability(features[batch], action[batch]) - old_log_probability[batch]
                    )
                    policy_loss = clipped_loss(log_ratio, advantage[batch], settings.clip_range).mean()
                    entropy = (policy.log_std + 0.5 * math.log(math.tau * math.e)).sum()
                    norm = self._descend(self.actor_optimiser, policy_loss - settings.entropy_bonus * entropy)
                    kl = (log_ratio.expm1() - log_ratio).mean().item()
                    actor_log.append((policy_loss.item(), entropy.item(), norm))
                error = (returns[batch] - critic(inputs[batch])) / critic.scale
                value_loss = VALUE_LOSSES[settings.value_loss](error).mean()
                critic_log.append((value_loss.item(), self._descend(self.critic_optimiser, value_loss)))

        # Only now: before the epochs it would change the policy that the rollout's probabilities came from.
        policy.network.normaliser.update(features)
        critic.network.normaliser.update(inputs)

        names = ("loss/policy", "policy/entropy", "gradient/policy", "loss/value", "gradient/value")
        means = torch.tensor(actor_log).mean(0).tolist() + torch.tensor(critic_log).mean(0).tolist()
        return dict(zip(names, means, strict=True)) | {
            "policy/kl": kl,
            "critic/held_out_error": held_out_error.item(),
            "critic/width": (value[..., 2] - value[..., 0]).mean().item(),
        }

    def _log_probability(self, features: Tensor, action: Tensor) -> Tensor:
        log_std = self.policy.log_std
        return log_probability((action - self.policy.network(features)) / log_std.exp(), log_std)

    def _descend(self, optimiser: torch.optim.Optimizer, loss: Tensor) -> float:
        optimiser.zero_grad()
        loss.backward()
        parameters = optimiser.param_groups[0]["params"]
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.settings.max_gradient_norm, foreach=True)
        optimiser.step()
        return norm.item()

    def _check_parity(self, features: Tensor, action: Tensor, at_rollout: Tensor) -> None:
        gap = (self._log_probability(features, action) - at_rollout).abs().max().item()
        if not gap < _LOG_PROBABILITY_ROUNDING:
            raise CheckFailed(
                f"Log-probabilities at rollout and before the update differ by {gap:.3g}, so PPO would learn "
                "from another policy than the one that acted. Look for a non-finite observation term."
            )
