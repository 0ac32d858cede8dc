"""Making a smaller agent from a trained one: cut, distil, and fine-tune if that was not enough."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from sim_train.agent.agent import Agent
from sim_train.agent.critic import interval_loss
from sim_train.agent.networks import Mlp
from sim_train.agent.simulated_policy import SimulatedPolicy
from sim_train.evaluation.evaluate import Evaluation, run_evaluation
from sim_train.learning.advantages import Experience, estimate_advantages
from sim_train.learning.learner import Learner
from sim_train.learning.rollout import Collector, Rollout
from sim_train.learning.schedule import lambda_for
from sim_train.progress import Advance, unreported
from sim_train.pruning.units import SizeCap, cut, distil
from sim_train.seeds import stream
from sim_train.threads import torch_threads

VALUE_LOSS_SLACK = 1.2  # a critic has recovered once its loss is within this factor of the original's
EASED_VF_COEF = 0.7  # the critic's share of the learning rate from then on
_SAMPLES = 50_000  # states to distil on, from the original and as many from the student
_VISITING_ROBOTS = 256
_MAX_ROBOTS = 512  # a GPU's thousands would leave each too few steps to get anywhere in its episode
_MAX_STEPS = 5_000_000  # of the original's training, as far as they set the length of fine-tuning
_PUSH_RATE = 8  # times the task's: a student falls where it saw too few recoveries
_DISTIL_UPDATES = 2000  # for the actor in the end
_BRIEF_SHARE = 0.3  # of those, for its first lesson and for the critic
_TEACHER_BATCH = 4096  # states at once
_FINE_TUNE_SHARE = 0.1  # of the original's training steps; twice that while the critic has not recovered
_RATE_SHARE = 0.15  # of the original's learning rate
_MEASURED_OVER = 192  # steps of each robot, for a value loss
_TUNING_EPISODES = 128


@dataclass(frozen=True)
class RecoveredAgent:
    """A smaller agent after distillation or fine-tuning, and how far it is from the original."""

    agent: Agent
    value_loss_ratio: float | None  # over the original's; None with no critic
    action_error: float  # RMS, in the network's units


class Recovery:
    """Makes smaller versions of one trained agent, and wins back what the cuts lost.

    Every episode in here may be tuned on. Accepting a result takes other seeds.
    """

    def __init__(self, original: Agent, seed: int) -> None:
        settings = original.config.train
        robots = min(settings.robots, _MAX_ROBOTS)
        steps = min(settings.steps, _MAX_STEPS)
        self._original = original.copy([f"robots={robots}", f"steps={steps}"])
        self._settings = self._original.config.train
        self._seed = seed
        self._loss_window = math.ceil(_MEASURED_OVER / settings.horizon)  # rollouts
        self._actor_inputs = slice(original.policy.observe.width)  # the first columns of the critic's
        self._generator = torch.Generator().manual_seed(stream(seed, "distil"))
        self._teacher_states = _states(self._explore(self._original, "original"))
        self._distilled: dict[SizeCap, Agent] = {}
        self._student_rollouts: dict[SizeCap, Rollout] = {}

    def distilled(self, cap: SizeCap) -> Agent:
        """Return an agent whose actor is cut to `cap` and distilled. Its critic is whole. This is cached."""
        if cap not in self._distilled:
            agent = self._original.copy()
            student = agent.policy.network
            teacher = self._original.policy.network
            cut(student, cap, self._teacher_states[:, self._actor_inputs])
            self._distil(student, teacher, self._teacher_states[:, self._actor_inputs], _BRIEF_SHARE)
            # The student strays where the teacher never went, so it is also taught there (DAgger).
            self._student_rollouts[cap] = self._explore(agent, "student")
            self._distil(student, teacher, self._all_states(cap)[:, self._actor_inputs])
            self._distilled[cap] = agent
        return self._distilled[cap]

    def without_tuning(self, cap: SizeCap, critic_width: int) -> RecoveredAgent:
        """Cut and distil the actor and the critic.

        Args:
            cap: The most that the actor keeps.
            critic_width: The most units that each of the critic's layers keeps.
        """
        agent = self._with_critic_cut(cap, critic_width)
        value_loss_ratio = None
        if self._settings.has_critic:
            rollout = self._student_rollouts[cap]
            original_loss = max(self._value_loss(self._original, rollout), 1e-12)
            value_loss_ratio = self._value_loss(agent, rollout) / original_loss
        return RecoveredAgent(agent, value_loss_ratio, self._action_error(agent))

    def fine_tuned(self, cap: SizeCap, critic_width: int, advance: Advance = unreported) -> RecoveredAgent:
        """Do as `without_tuning`, and then fine-tune both networks by reinforcement learning.

        The actor from before fine-tuning is kept if it does better.
        """
        distilled = self._with_critic_cut(cap, critic_width)
        tuned = distilled.copy()
        value_loss_ratio = self._fine_tune(tuned, advance)
        distilled.critic = tuned.critic
        best = max((tuned, distilled), key=lambda agent: self.tuning_results(agent).rank)
        return RecoveredAgent(best, value_loss_ratio, self._action_error(best))

    def tuning_results(self, agent: Agent) -> Evaluation:
        """Evaluate an agent on the tuning episodes, which are the same for every candidate."""
        return run_evaluation(SimulatedPolicy.of_agent(agent), _TUNING_EPISODES, stream(self._seed, "tune"))

    def _with_critic_cut(self, cap: SizeCap, critic_width: int) -> Agent:
        agent = self.distilled(cap).copy()
        teacher = self._original.critic.network
        if self._settings.has_critic and critic_width < max(teacher.hidden):
            states = self._all_states(cap)
            cut(agent.critic.network, SizeCap(critic_width), states)
            self._distil(agent.critic.network, teacher, states, _BRIEF_SHARE)
        return agent

    @torch_threads()
    @torch.no_grad()
    def _value_loss(self, agent: Agent, rollout: Rollout) -> float:
        """The interval loss of the agent's critic against its own lambda-returns, as in training."""
        settings = self._settings
        value = torch.stack([agent.critic(inputs) for inputs in rollout.critic_inputs])
        experience = Experience(rollout.terms.sum(-1), rollout.event, value, rollout.live, rollout.terminated)
        gae_lambda = settings.gae_lambda
        if gae_lambda == "auto":
            gae_lambda = lambda_for(agent.scene.episode_steps)
        _, targets = estimate_advantages(
            experience, settings.discount, gae_lambda, settings.median_filter, settings.median_on
        )
        errors = (targets - value[:-1])[rollout.live]
        return interval_loss(errors / agent.critic.scale).mean().item()

    def _action_error(self, agent: Agent) -> float:
        errors = self._clipped_actions(agent) - self._clipped_actions(self._original)
        return errors.square().mean().sqrt().item()

    @torch.no_grad()
    def _clipped_actions(self, agent: Agent) -> Tensor:
        """In the states that the original visited."""
        actions = agent.policy.network(self._teacher_states[:, self._actor_inputs])
        _, clipped = agent.policy.act(actions)
        return clipped

    @cached_property
    def _original_value_loss(self) -> float:
        """Under the same fine-tuning, on the same kind of rollouts."""
        learner = Learner(self._original.copy(), stream(self._seed, "fine-tune"))
        losses = [self._iterate(learner, EASED_VF_COEF) for _ in range(3 * self._loss_window // 2)]
        return fmean(losses[-self._loss_window :])

    def _fine_tune(self, agent: Agent, advance: Advance) -> float | None:
        """Train `agent` in place. Returns its value loss over the original's, or None with no critic.

        A pruned critic gets its full weight until its loss is back near what it was, and then less.
        """
        learner = Learner(agent, stream(self._seed, "fine-tune"))
        planned = max(3 * self._loss_window // 2, round(_FINE_TUNE_SHARE * self._settings.iterations))
        if not self._settings.has_critic:
            for iteration in range(planned):
                advance(iteration / planned)
                self._iterate(learner, 1.0)
            return None
        losses: list[float] = []
        ratio = math.inf
        for iteration in range(2 * planned):
            has_recovered = ratio <= VALUE_LOSS_SLACK
            if has_recovered and iteration >= planned:
                break
            advance(min(1.0, iteration / planned))
            losses.append(self._iterate(learner, EASED_VF_COEF if has_recovered else 1.0))
            if len(losses) >= self._loss_window:
                ratio = fmean(losses[-self._loss_window :]) / self._original_value_loss
        return ratio

    def _iterate(self, learner: Learner, vf_coef: float) -> float:
        """One rollout and update. Returns the value loss, or NaN with no critic."""
        rate = _RATE_SHARE * self._settings.learning_rate
        logged = learner.iterate(1.0, learning_rate=rate, vf_coef=vf_coef)
        if not self._settings.has_critic:
            return math.nan
        # In units of reward: against its own returns' spread, a worse policy's critic would look better.
        return logged["loss/value"] * logged["critic/scale"] ** 2

    def _distil(self, student: Mlp, teacher: Mlp, inputs: Tensor, share: float = 1.0) -> None:
        with torch.no_grad():
            targets = torch.cat([teacher(batch) for batch in inputs.split(_TEACHER_BATCH)])
        distil(student, inputs, targets, math.ceil(share * _DISTIL_UPDATES), self._generator)

    def _explore(self, agent: Agent, purpose: str) -> Rollout:
        """One long rollout of the agent's exploring policy, with frequent pushes if the task has any."""
        settings = self._settings
        robots = min(settings.robots, _VISITING_ROBOTS)
        horizon = max(settings.horizon, math.ceil(min(_SAMPLES, settings.steps) / robots))
        policy = SimulatedPolicy.of_agent(self._original)
        policy = replace(policy, scene=policy.scene.with_more_pushes(_PUSH_RATE))
        env = policy.env(robots, stream(self._seed, purpose), practice=True)
        return Collector(env, agent.policy, horizon).collect()

    def _all_states(self, cap: SizeCap) -> Tensor:
        """Those that the original visited, and those of the student of this size."""
        return torch.cat([self._teacher_states, _states(self._student_rollouts[cap])])


def _states(rollout: Rollout) -> Tensor:
    """The critic's inputs, which begin with the actor's. They are shuffled, as a cut takes every nth."""
    states = rollout.critic_inputs[:-1][rollout.live]
    return states[torch.randperm(len(states), generator=torch.Generator().manual_seed(0))]
