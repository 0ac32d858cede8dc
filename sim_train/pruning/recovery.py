"""Making one smaller agent from a trained one: cut, distil, then fine-tune."""

import math
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from sim_train.agent import Agent
from sim_train.evaluate import evaluate
from sim_train.learning.learner import Learner
from sim_train.learning.rollout import Collector
from sim_train.networks import Mlp
from sim_train.pruning.units import cut, distil
from sim_train.seeds import stream
from sim_train.subject import Subject

VALUE_LOSS_SLACK = 1.2
EASED_VF_COEF = 0.7
_SAMPLES = 100_000
_MAX_ROBOTS, _MAX_STEPS = 512, 5_000_000
_CUT_SAMPLES = 20_000
_DISTIL_UPDATES = 1500
_FINE_TUNE_SHARE = 0.1  # of the original's training steps; twice that while the critic has not recovered
_RATE_SHARE = 0.15  # of the original's learning rate
_MEASURED_OVER = 4  # rollouts
_TUNING_EPISODES = 128


@dataclass(frozen=True)
class Recovered:
    agent: Agent
    value_loss_ratio: float  # over the original's
    action_error: float  # RMS, in the network's units


def widths(network: Mlp, keep: float) -> list[int]:
    return [max(2, math.ceil(keep * width)) for width in network.hidden]


class Recovery:
    def __init__(self, original: Agent, seed: int) -> None:
        # A GPU's thousands of robots would leave each too few steps to get anywhere in its episode.
        settings = original.setup.train
        steps = min(settings.steps, _MAX_STEPS)
        original = original.copy([f"robots={min(settings.robots, _MAX_ROBOTS)}", f"steps={steps}"])
        self._original, self._seed = original, seed
        self._generator = torch.Generator().manual_seed(stream(seed, "distil"))
        self._visited = self._visit(original, "original")
        # The yardstick is the original under the same fine-tuning, on the same kind of rollouts.
        learner = Learner(original.copy(), stream(seed, "fine-tune"))
        losses = [self._iterate(learner, EASED_VF_COEF) for _ in range(3 * _MEASURED_OVER)]
        self._value_loss = fmean(losses[-2 * _MEASURED_OVER :])

    @property
    def features(self) -> Tensor:
        """States that the original visits."""
        return self._visited[:, : self._original.policy.observe.width]

    def shrink(self, keep: float, critic_keep: float) -> Recovered:
        original, agent = self._original, self._original.copy()
        actor, critic = agent.policy.network, agent.critic.network
        cut(actor, widths(actor, keep), self.features[:_CUT_SAMPLES])
        cut(critic, widths(critic, critic_keep), self._visited[:_CUT_SAMPLES])
        self._distil(actor, original.policy.network, self.features)
        # The student strays where the teacher never went, so it is also taught there.
        both = torch.cat([self._visited, self._visit(agent, "student")])
        self._distil(actor, original.policy.network, both[:, : agent.policy.observe.width])
        self._distil(critic, original.critic.network, both)

        distilled = agent.copy()
        ratio = self._fine_tune(agent)
        distilled.critic = agent.critic
        agent = max((agent, distilled), key=self._tuning_score)
        with torch.no_grad():
            ours, theirs = (
                each.policy.act(each.policy.network(self.features))[1] for each in (agent, original)
            )
        return Recovered(agent, ratio, (ours - theirs).square().mean().sqrt().item())

    def _fine_tune(self, agent: Agent) -> float:
        """A pruned critic gets its full weight until its loss is back near what it was, and then less."""
        learner = Learner(agent, stream(self._seed, "fine-tune"))
        planned = max(3 * _MEASURED_OVER, round(_FINE_TUNE_SHARE * agent.setup.train.iterations))
        losses: list[float] = []
        ratio = math.inf
        while len(losses) < (planned if ratio <= VALUE_LOSS_SLACK else 2 * planned):
            losses.append(self._iterate(learner, EASED_VF_COEF if ratio <= VALUE_LOSS_SLACK else 1.0))
            if len(losses) >= 2 * _MEASURED_OVER:
                ratio = fmean(losses[-2 * _MEASURED_OVER :]) / self._value_loss
        return ratio

    def _iterate(self, learner: Learner, vf_coef: float) -> float:
        values = learner.iterate(_RATE_SHARE * learner.agent.setup.train.learning_rate, vf_coef)
        return values["loss/value"]

    def _tuning_score(self, agent: Agent) -> tuple[float, float]:
        result = evaluate(Subject.of_agent(agent), _TUNING_EPISODES, stream(self._seed, "tune"))
        return result.success_rate, result.mean_return

    def _distil(self, student: Mlp, teacher: Mlp, inputs: Tensor) -> None:
        with torch.no_grad():
            targets = teacher(inputs)
        distil(student, inputs, targets, _DISTIL_UPDATES, self._generator)

    def _visit(self, agent: Agent, purpose: str) -> Tensor:
        """The critic's inputs, which begin with the features, on exploring rollouts, shuffled."""
        settings = agent.setup.train
        horizon = max(settings.horizon, math.ceil(min(_SAMPLES, settings.steps) / settings.robots))
        rollout = Collector(agent.training_env(stream(self._seed, purpose)), agent.policy, horizon).collect()
        inputs = rollout.critic_inputs[:-1][rollout.live]
        return inputs[torch.randperm(len(inputs), generator=self._generator)]
