"""A bundle's two graphs, run one tick at a time: the policy gives commands and the monitor ends episodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from deploy.bundle import Bundle
from deploy.engine import Engine, Floats, open_engine
from deploy.parity import require
from deploy.verify import check_engines
from firmware_bridge.errors import InputError


@dataclass(frozen=True)
class Decision:
    action: Floats  # the mean, with no noise
    command: Floats  # rad or N m, before the safety layer
    noise: Floats  # standard normal, or zeros
    log_prob: float  # of action + std * noise


class Controller:
    def __init__(self, bundle: Bundle, engine: str, explore: bool, seed: int) -> None:
        if seed < 0:
            raise InputError(f"The seed must be 0 or more, not {seed}.")
        self.explore = explore
        self._policy = open_engine(bundle.policy_graph, engine)
        self._monitor = open_engine(bundle.monitor_graph, engine)
        self.engine_description = self._policy.description
        self._random = np.random.default_rng(seed)
        self._period = bundle.contract.robot.period
        channels = bundle.contract.actions.values()
        self._offsets = np.array([channel.offset for channel in channels], np.float32)
        self._peak_log_prob = -sum(math.log(channel.std * math.sqrt(2 * math.pi)) for channel in channels)
        # This also warms the engines: a first run is slow, and must not happen with the watchdog running.
        checks = check_engines(bundle, self._policy, self._monitor)
        require(checks, f"Refusing to run {bundle.source}: it does not compute here what was trained.")
        self.start(())

    def start(self, goal: Sequence[float]) -> None:
        self.goal = np.array(goal, np.float32)
        self._policy.inputs["state"][:] = 0
        self._last_two = (self._offsets, self._offsets)
        self._steps = 0

    def decide(self, sensors: Mapping[str, Floats]) -> Decision:
        noise = np.zeros_like(self._offsets)
        if self.explore:
            self._random.standard_normal(dtype=np.float32, out=noise)
        _run(self._policy, {**sensors, "goal": self.goal, "noise": noise})
        outputs = self._policy.outputs
        self._policy.inputs["state"][:] = outputs["next_state"]
        log_prob = self._peak_log_prob - 0.5 * float(noise @ noise)
        action = outputs["action"][0].copy()
        # The graph's clip must not hide a non-finite action from the safety layer.
        return Decision(action, np.where(np.isfinite(action), outputs["command"][0], action), noise, log_prob)

    def terminated(self, sensors: Mapping[str, Floats]) -> bool:
        """Whether the step that led to the reading last given to `decide` ended the episode."""
        if self._steps == 0:
            return False
        inputs = {
            **sensors,
            "goal": self.goal,
            "features": self._policy.outputs["features"],
            "time": np.array(self._steps * self._period, np.float32),
            "previous_command": self._last_two[0],
            "command": self._last_two[1],
        }
        _run(self._monitor, inputs)
        return bool(self._monitor.outputs["terminated"][0, 0] > 0.5)

    def advance(self, sent: Floats) -> None:
        self._last_two = (self._last_two[1], sent)
        self._steps += 1


def _run(engine: Engine, inputs: Mapping[str, Floats]) -> None:
    for name, buffer in engine.inputs.items():
        if name != "state":
            buffer[:] = inputs[name]
    engine.run()
