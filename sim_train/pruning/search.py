"""Finding how narrow the networks can be: start at a promising width, and back off until the results hold."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

from firmware_bridge.errors import CheckFailed
from sim_train.agent import Agent
from sim_train.evaluate import Evaluation, evaluate
from sim_train.monitor import Monitor
from sim_train.monitor_fit import MonitorFit
from sim_train.networks import Mlp
from sim_train.progress import Progress
from sim_train.pruning.cost import Onboard, microseconds
from sim_train.pruning.goal import Goal
from sim_train.pruning.recovery import VALUE_LOSS_SLACK, Recovered, Recovery
from sim_train.pruning.units import capped, cut
from sim_train.scene import Pushes
from sim_train.seeds import stream
from sim_train.subject import Subject

ACCEPTANCE_EPISODES = 512
LIGHT_PUSH = 0.05  # rad/s or m/s
_CAPS = sorted(base << power for base in (2, 3) for power in range(12))  # units in a layer: 2, 3, 4, 6, 8...
_BEFORE_FINE_TUNING = 2.0  # times the tolerance, since fine-tuning wins some of it back
_MONITOR_SLACK = 1.2  # of the original's interval score
_GUARD_SLACK = 0.85  # of the share of crashes that the original's guard warns of
_TIMING_MARGIN = 1.1  # so that noise does not push the chosen width past its target
_LEAST_CRITIC = 32  # units; the training critic never runs on the robot, so it is cut less


@dataclass(frozen=True)
class Accepted:
    onboard: Onboard
    recovered: Recovered
    before: Evaluation
    after: Evaluation
    monitor_score_ratio: float


class Search:
    def __init__(self, original: Onboard, goal: Goal, seed: int, progress: Progress) -> None:
        self._original, self._goal, self._seed, self._progress = original, goal, seed, progress
        self._actor = original.agent.policy.network
        widest = max(*self._actor.hidden, *original.monitor.critic.network.hidden)
        self._caps = [cap for cap in _CAPS if cap < widest]
        self._recovery = Recovery(original.agent, seed)
        self._screened: dict[int, str | None] = {}
        self._critic_cap = _LEAST_CRITIC  # only ever grows
        self.rejected: list[str] = []

    def run(self) -> Accepted:
        first = self._widest_within_target() if self._goal.has_target else self._narrowest_that_promises()
        for cap in self._caps[first:]:
            if cap not in (self._caps[first], self._caps[-1]) and not self._promises(cap):
                continue
            if (recovered := self._recover(cap)) and (accepted := self._judge(cap, recovered)):
                return accepted
        tried = "".join(f"\n  {each}" for each in self.rejected)
        raise CheckFailed(f"No smaller network kept the results, so the original is the best.{tried}")

    @cached_property
    def _tuning_original(self) -> Evaluation:
        return self._recovery.tuning_results(self._original.agent)

    def _widest_within_target(self) -> int:
        def misses(cap: int) -> bool:
            shaped = Onboard(self._original.agent.copy(), self._original.monitor.copy())
            for network in (shaped.agent.policy.network, shaped.monitor.critic.network):
                outputs = network.linears[-1].out_features
                network.layers = Mlp(len(network.normaliser.mean), capped(network, cap), outputs).layers
            tick_us = microseconds([shaped.tick()])[0] * _TIMING_MARGIN if self._goal.latency else 0.0
            return self._goal.shortfall(shaped.size / self._original.size, tick_us) is not None

        widest = bisect_left(self._caps, True, key=misses) - 1
        # Where the target is out of reach, the best that can be done is the smallest that works.
        return widest if widest >= 0 else self._narrowest_that_promises()

    def _narrowest_that_promises(self) -> int:
        return max(0, min(bisect_left(self._caps, True, key=self._promises), len(self._caps) - 1))

    def _promises(self, cap: int) -> bool:
        """Judged after distillation alone, which is cheap, and on the tuning seeds."""
        if cap not in self._screened:
            self._progress("Distilling", None, f"actor {self._named(cap)}")
            results = self._recovery.tuning_results(self._recovery.distilled(cap))
            self._screened[cap] = self._goal.objection(self._tuning_original, results, _BEFORE_FINE_TUNING)
            if objection := self._screened[cap]:
                self._reject(cap, f"after distillation, {objection}")
        return self._screened[cap] is None

    def _recover(self, cap: int) -> Recovered | None:
        """Widens the critic until its loss recovers. None if it does not even when whole."""
        self._critic_cap = max(self._critic_cap, 2 * cap)
        while True:
            self._progress("Fine-tuning", None, f"actor {self._named(cap)}")
            recovered = self._recovery.recovered(cap, self._critic_cap)
            if (ratio := recovered.value_loss_ratio or 0.0) <= VALUE_LOSS_SLACK:
                return recovered
            critic = named(recovered.agent.critic.network.hidden)
            self._reject(cap, f"with a critic of {critic}, the value loss stayed at {ratio:.0%}")
            if self._critic_cap >= max(self._original.agent.critic.network.hidden):
                return None
            self._critic_cap *= 2

    def _judge(self, cap: int, recovered: Recovered) -> Accepted | None:
        """On episodes with pushes that nothing was tuned on, and that judged no earlier candidate."""
        before, after = (
            evaluate(
                _pushed(Subject.of_agent(agent)), ACCEPTANCE_EPISODES, stream(self._seed, f"accept {cap}")
            )
            for agent in (self._original.agent, recovered.agent)
        )
        if objection := self._goal.objection(before, after):
            self._reject(cap, objection)
            return None
        self._progress("Pruning the monitor", None, "")
        monitor, ratio = self._prune_monitor(recovered.agent, cap)
        return Accepted(Onboard(recovered.agent, monitor), recovered, before, after, ratio)

    def _prune_monitor(self, agent: Agent, cap: int) -> tuple[Monitor, float]:
        """As narrow as the actor, or wider until its interval and guard do nearly as well as before."""
        whole = self._original.monitor.copy()
        episodes = MonitorFit(whole, Subject.of_agent(agent), agent.setup.train, self._seed)
        episodes.calibrate(whole.critic)
        original_score = max(episodes.held_out(whole.critic).score, 1e-9)
        while True:
            monitor = self._original.monitor.copy()
            cut(monitor.critic.network, cap, episodes.inputs)
            episodes.fit(monitor.critic)
            ratio = episodes.held_out(monitor.critic).score / original_score
            warned = float(monitor.critic.warned)
            guards = warned < 0 or warned >= _GUARD_SLACK * whole.critic.warned
            if (ratio <= _MONITOR_SLACK and guards) or cap >= max(whole.critic.network.hidden):
                return monitor, ratio
            layers = named(monitor.critic.network.hidden)
            why = f"interval score stayed at {ratio:.0%}" if guards else f"guard warned of only {warned:.0%}"
            self.rejected.append(f"monitor {layers}: its {why}")
            cap = _CAPS[_CAPS.index(cap) + 1]

    def _reject(self, cap: int, reason: str) -> None:
        self.rejected.append(f"actor {self._named(cap)}: {reason}")

    def _named(self, cap: int) -> str:
        return named(capped(self._actor, cap))


def _pushed(subject: Subject) -> Subject:
    """A task with no pushes of its own gets light ones."""
    scene = subject.scene
    light = Pushes(interval=4.0, joints=dict.fromkeys(scene.robot.joints, LIGHT_PUSH), base=LIGHT_PUSH)
    return replace(subject, scene=scene.model_copy(update={"pushes": scene.pushes or light}))


def named(layers: list[int]) -> str:
    return "-".join(map(str, layers))
