"""One update, from a rollout to new weights: PPO, or with other parts A2C or REINFORCE.

Every shape is fixed and no value is read back, so that a GPU can replay the whole update as one graph.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sim_train.agent.critic import Critic
from sim_train.agent.memory import Memory
from sim_train.agent.networks import Mlp
from sim_train.agent.policy import log_probability
from sim_train.agent.settings import TrainSettings
from sim_train.agent.symmetry import Symmetry
from sim_train.agent.teacher import Teacher
from sim_train.learning.advantages import Experience, estimate_advantages
from sim_train.learning.backprop import training_pass
from sim_train.learning.distributed import ALONE, ProcessGroup
from sim_train.learning.histogram import histogram
from sim_train.learning.objectives import OBJECTIVES
from sim_train.learning.optimiser import Optimiser
from sim_train.learning.rollout import Rollout, pick_steps
from sim_train.learning.schedule import Hyperparameters
from sim_train.learning.value_baselines import AverageReturn, LearnedValue, ValueBaseline
from sim_train.threads import cores, torch_threads

_GAUSSIAN_ENTROPY = 0.5 * math.log(math.tau * math.e)  # of one dimension with a standard deviation of 1
_KL_PER_GUIDANCE = 10.0  # imitation needs no trust region, which would only hold the actor back


class _Lessons(NamedTuple):
    """What the actor learns from, as rows."""

    steps: Tensor  # each row's flat index in the rollout
    advantage: Tensor
    batches: list[Tensor]  # of rows
    mean_action: Callable[[Tensor], Tensor]  # of a batch, with the present weights


class Ppo:
    """Updates an actor and its critic in place, from rollouts.

    Args:
        actor: Gives the mean action.
        log_std: The log of each action's exploration noise.
        critic: Unused by REINFORCE.
        settings: The algorithm and its settings.
        generator: Shuffles the minibatches.
        memory: A recurrent actor's, which is then trained too, by backpropagation through each rollout.
        symmetry: The actor's, which the updates then keep.
        group: The processes whose gradients are averaged.
    """

    def __init__(
        self,
        actor: Mlp,
        log_std: nn.Parameter,
        critic: Critic,
        settings: TrainSettings,
        generator: torch.Generator,
        *,
        memory: Memory | None = None,
        symmetry: Symmetry | None = None,
        group: ProcessGroup = ALONE,
    ) -> None:
        self.actor = actor
        self.log_std = log_std
        self.settings = settings
        self._generator = generator
        self._memory = memory
        self._symmetry = symmetry
        self._group = group
        mirror = symmetry.parameters if symmetry else None
        parameters = [*actor.parameters(), *(memory.parameters() if memory else ()), log_std]
        self.optimiser = Optimiser(parameters, settings.max_gradient_norm, group, mirror)
        self._forward = training_pass(actor)
        self.value_baseline: ValueBaseline
        if settings.has_critic:
            self.value_baseline = LearnedValue(critic, settings, generator, group)
        else:
            self.value_baseline = AverageReturn(settings.discount)
        self._objective = OBJECTIVES[settings.algorithm]
        actor_epochs = settings.epochs if settings.algorithm == "ppo" else 1
        self._actor_steps = settings.minibatches * actor_epochs
        # Networks that share nothing run faster side by side than each split across the cores.
        self._side_by_side = log_std.is_cpu and group.size == 1 and cores() > 1 and not settings.adapter_rank
        # These are tensors, so that a CUDA graph sees them change.
        self._clip_range = torch.zeros(())
        self._gae_lambda = torch.zeros(())
        self._guidance = torch.zeros(())

    def set_hyperparameters(self, hyperparameters: Hyperparameters) -> None:
        """Set the scheduled hyperparameters. Call it before each update."""
        self.optimiser.rate.fill_(hyperparameters.learning_rate)
        self._clip_range.fill_(hyperparameters.clip_range)
        self._gae_lambda.fill_(hyperparameters.gae_lambda)
        self._guidance.fill_(hyperparameters.guidance)
        self.value_baseline.set_hyperparameters(hyperparameters)

    def state(self) -> dict[str, Tensor]:
        """Give the live tensors that a checkpoint keeps, beside the agent's weights."""
        actor_state = {f"actor/{name}": moment for name, moment in self.optimiser.moments.items()}
        return actor_state | self.value_baseline.state()

    def update(self, rollout: Rollout, teacher: Teacher | None = None) -> dict[str, Tensor]:
        """Learn from one rollout, and give the figures to log. With a `teacher`, the actor imitates that."""
        settings = self.settings
        with torch.no_grad():
            # Keep the steps at which the policy was in control, as flat rows.
            steps = _live_steps(rollout.live)
            critic_inputs = pick_steps(rollout.critic_inputs, steps)
            features = critic_inputs[:, : rollout.features.shape[-1]]

            # Estimate the advantages, and normalise them.
            advantage = self.value_baseline.advantages(rollout, partial(self._estimate, rollout), steps)
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            if rollout.obeyed is not None:
                advantage = advantage * pick_steps(rollout.obeyed, steps)

        # Shuffle the steps into minibatches, afresh for each epoch.
        batches: list[Tensor] = []
        for order in torch.rand(settings.epochs, len(steps), generator=self._generator).argsort():
            batches += order.tensor_split(settings.minibatches)

        # Fit the actor and the critic.
        if self._memory:
            lessons = self._sequences(rollout, self._memory, steps, advantage)
        else:
            normalised = self.actor.normaliser(features)
            lessons = _Lessons(
                steps, advantage, batches, lambda rows: self._forward(normalised.index_select(0, rows))
            )
        fit_actor = partial(self._fit_actor, rollout, lessons, teacher)
        fit_critic = partial(self.value_baseline.fit, batches, critic_inputs)
        if self._side_by_side:
            with torch_threads(cores() // 2), ThreadPoolExecutor(1) as pool:
                critic_job = pool.submit(fit_critic)
                log = fit_actor() | critic_job.result()
        else:
            log = fit_actor() | fit_critic()

        # Update the normalisers last. Any earlier, they would change the policy that the rollout came from.
        if self._symmetry:
            features = torch.cat([features, self._symmetry.features(features)])
        self.actor.normaliser.update(features, self._group.mean)
        if self._memory:
            self._memory.normaliser.update(features[:, : -self._memory.units], self._group.mean)
        return log | {"policy/advantages": histogram(advantage)}

    def _estimate(self, rollout: Rollout, value: Tensor) -> tuple[Tensor, Tensor]:
        settings = self.settings
        experience = Experience(rollout.terms.sum(-1), rollout.event, value, rollout.live, rollout.terminated)
        return estimate_advantages(
            experience, settings.discount, self._gae_lambda, settings.median_filter, settings.median_on
        )

    def _fit_actor(self, rollout: Rollout, lessons: _Lessons, teacher: Teacher | None) -> dict[str, Tensor]:
        with torch.no_grad():
            action = pick_steps(rollout.action, lessons.steps)
            old_log_probability = log_probability(pick_steps(rollout.noise, lessons.steps), self.log_std)
            is_live = pick_steps(rollout.live, lessons.steps)
            if teacher:
                taught = teacher(pick_steps(rollout.critic_inputs, lessons.steps))
            guided = None if rollout.guided is None else pick_steps(rollout.guided, lessons.steps)
        kl_limit = self.settings.kl_limit * (1 + _KL_PER_GUIDANCE * self._guidance)
        statistics = []
        for batch in lessons.batches[: self._actor_steps]:
            mean = lessons.mean_action(batch)
            noise = (action[batch] - mean) / self.log_std.exp()
            log_ratio = log_probability(noise, self.log_std) - old_log_probability[batch]
            loss = self._objective(log_ratio, lessons.advantage[batch], self._clip_range).mean()
            entropy = (self.log_std + _GAUSSIAN_ENTROPY).sum()
            bonus = self.settings.entropy_bonus * entropy
            log_ratio = log_ratio.detach()
            kl = self._group.mean((log_ratio.expm1() - log_ratio).mean())

            if guided is not None:
                loss = loss + self._guidance * _imitation_loss(mean, guided[batch], is_live[batch])
            if teacher:  # DAgger: what the teacher would do, in the states that the actor came to
                loss = _imitation_loss(mean, taught[batch], is_live[batch])
                bonus = 0 * bonus
                kl = torch.zeros_like(kl)

            # Stop early once the policy has moved too far. A GPU cannot branch, so the rate becomes zero.
            self.optimiser.rate.mul_(kl <= kl_limit)
            gradient_norm = self.optimiser.step(loss - bonus)
            statistics.append(torch.stack([loss, gradient_norm, entropy, kl, log_ratio.abs().max()]).detach())
            if self.optimiser.has_stopped():
                break

        losses, gradient_norms, entropies, kls, largest_log_ratios = torch.stack(statistics).T
        return {
            "loss/policy": losses.mean(),
            "gradient/policy": gradient_norms.mean(),
            "policy/entropy": entropies[-1],
            "policy/std": self.log_std.detach().mean().exp(),
            "policy/kl": kls[-1],
            "policy/parity_gap": largest_log_ratios[0],  # before the first step, when it should be zero
        }

    def _sequences(self, rollout: Rollout, memory: Memory, live_steps: Tensor, advantage: Tensor) -> _Lessons:
        """Give minibatches of whole robots, each with all its steps. Those not live have no advantage."""
        horizon, robots = rollout.live.shape
        steps = torch.arange(horizon * robots)
        batches = []
        for order in torch.rand(self.settings.epochs, robots, generator=self._generator).argsort():
            for group in order.tensor_split(self.settings.minibatches):
                batches.append(steps.view(horizon, robots).index_select(1, group).flatten())

        def mean_action(rows: Tensor) -> Tensor:
            assert rollout.memory is not None
            group = rows[: len(rows) // horizon]
            features = memory.unroll(
                rollout.features[:-1, group], rollout.memory[group], rollout.live[:, group]
            )
            return self.actor(features.flatten(0, 1))

        return _Lessons(
            steps, torch.zeros(len(steps)).index_put((live_steps,), advantage), batches, mean_action
        )


def _imitation_loss(action: Tensor, wanted: Tensor, is_live: Tensor) -> Tensor:
    return ((action - wanted).square().sum(1) * is_live).mean()


def _live_steps(live: Tensor) -> Tensor:
    """Flat indices of the live steps. A few repeat in the others' places, so that the count is fixed."""
    live_first = (~live).flatten().byte().argsort(stable=True)
    return live_first[torch.arange(len(live_first)) % live.sum().clamp(min=1)]
