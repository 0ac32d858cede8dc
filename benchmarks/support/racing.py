"""How long a learner takes to reach 90% success. Only collecting and learning are timed."""

import copy
import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from sim_train.agent.agent import Agent
from sim_train.agent.simulated_policy import SimulatedPolicy
from sim_train.agent.task_file import TaskConfig
from sim_train.evaluation.evaluate import run_evaluation
from sim_train.learning.learner import Learner
from sim_train.physics.device import Device
from sim_train.seeds import stream
from sim_train.training.early_stop import EarlyStop
from sim_train.training.loop import EVALUATION_EPISODES
from sim_train.training.warm_start import is_symmetric, take_policy

TARGET = 0.9  # of the episodes succeed
EPISODES = 128  # in one test
STAGES = 4  # a race with a time limit pauses this often at most, to test the latest actor
OPEN_STAGES = 12  # and one with only a limit on its steps
PRECISION = 0.03  # of the time to the target


class Entrant(ABC):
    """A learner in a race.

    Attributes:
        seconds: What each iteration so far is charged.
        rollout_size: The control steps of one iteration.
        most_steps: It gives up after this many.
    """

    def __init__(self, rollout_size: int, most_steps: float = math.inf) -> None:
        self.seconds: list[float] = []
        self.rollout_size = rollout_size
        self.most_steps = most_steps

    @property
    def steps(self) -> int:
        return len(self.seconds) * self.rollout_size

    def advance(self) -> None:
        """Run one iteration, and charge its time."""
        began = time.perf_counter()
        self.iterate()
        self.seconds.append(time.perf_counter() - began)

    @abstractmethod
    def iterate(self) -> None:
        """Collect one rollout, and learn from it."""

    @abstractmethod
    def actor(self) -> nn.Module:
        """Copy the present actor, as a module from raw features to mean actions."""


class Ours(Entrant):
    """Driftgate's learner, seeded and driven as `train` does it. It pays for its early stop's evaluations.

    With `source`, it starts from that run's policy.
    """

    def __init__(
        self, config: TaskConfig, seed: int, device: Device | None = None, source: Path | None = None
    ) -> None:
        super().__init__(config.train.rollout_size, config.train.iterations * config.train.rollout_size)
        agent = Agent(config, stream(seed, "weights"))
        rollout_seed = stream(seed, "rollouts from 0 on rank 0")
        symmetry = agent.make_symmetric()
        if source:
            take_policy(agent, source)
            symmetry = symmetry if symmetry and is_symmetric(agent, symmetry) else None
        self.learner = Learner(agent, rollout_seed, symmetry=symmetry, device=device)
        self._seed = seed
        self._early_stop = EarlyStop()
        self._rows: list[dict[str, Any]] = []

    def iterate(self) -> None:
        learner = self.learner
        share = min(1.0, self.steps / self.most_steps)
        rate = learner.schedule.learning_rate(share, self._early_stop.finish_share(self.steps))
        row = learner.iterate(share, learning_rate=rate, guidance=learner.schedule.guidance(self.steps))
        steps = self.steps + self.rollout_size
        settings = learner.agent.config.train
        may_stop = settings.stop_early and steps >= settings.guide_steps
        if learner.is_coarse:
            self._early_stop = EarlyStop(waiting_from=steps)
        elif may_stop and self._early_stop.wants_evaluation(steps, self._rows):
            policy = SimulatedPolicy.of_agent(learner.agent)
            result = run_evaluation(policy, EVALUATION_EPISODES, stream(self._seed, "choose"))
            self._early_stop = self._early_stop.after_evaluation(steps, result.success_rate)
        self._rows.append(row)

    def actor(self) -> nn.Module:
        return copy.deepcopy(self.learner.agent.policy.network)


class Judge:
    """Tests any library's actor on the same sampled robots, starts and goals, in MuJoCo on the CPU."""

    def __init__(self, config: TaskConfig, episodes: int = EPISODES) -> None:
        self._agent = Agent(config)
        self._episodes = episodes

    def __call__(self, actor: nn.Module) -> tuple[float, float]:
        """Give the success rate and the mean return."""
        self._agent.policy.network = actor
        return run_evaluation(SimulatedPolicy.of_agent(self._agent), self._episodes, stream(0, "race")).rank


@dataclass
class _Snapshot:
    actor: nn.Module
    iterations: int
    success_rate: float = 0.0
    mean_return: float = 0.0

    def passes(self, judge: Judge) -> bool:
        self.success_rate, self.mean_return = judge(self.actor)
        return self.success_rate >= TARGET


def race(entrant: Entrant, judge: Judge, limit: float = math.inf) -> dict[str, Any]:
    """Train until the target is reached, `limit` seconds are spent, or the entrant gives up.

    The actor is copied after every iteration, and tested at the end of each stage. Once it passes, bisection
    of that stage's copies finds when it began to.

    Returns:
        Whether it `reached` the target, and the `seconds`, `steps` and results at which it did or stopped.
    """

    def share_spent() -> float:
        return max(sum(entrant.seconds) / limit, entrant.steps / entrant.most_steps)

    stages = STAGES if math.isfinite(limit) else OPEN_STAGES
    while True:
        stage_end = min(1.0, (math.floor(share_spent() * stages) + 1) / stages)
        snapshots: list[_Snapshot] = []
        while not snapshots or share_spent() < stage_end:
            entrant.advance()
            snapshots.append(_Snapshot(entrant.actor(), len(entrant.seconds)))
        reached = snapshots[-1].passes(judge)
        if reached or share_spent() >= 1:
            break
    final = _first_to_pass(snapshots, judge) if reached else snapshots[-1]
    return {
        "reached": reached,
        "seconds": sum(entrant.seconds[: final.iterations]),
        "steps": final.iterations * entrant.rollout_size,
        "success_rate": final.success_rate,
        "mean_return": final.mean_return,
    }


def _first_to_pass(snapshots: list[_Snapshot], judge: Judge) -> _Snapshot:
    """The last of `snapshots` has passed, and the one before the first has failed."""
    failed, passed = -1, len(snapshots) - 1
    while passed - failed > max(1, PRECISION * snapshots[passed].iterations):
        middle = (failed + passed) // 2
        if snapshots[middle].passes(judge):
            passed = middle
        else:
            failed = middle
    return snapshots[passed]
