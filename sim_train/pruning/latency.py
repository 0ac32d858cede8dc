"""Timing what the robot runs at each tick."""

import time
from collections.abc import Sequence
from statistics import median

from deploy.engine import open_engine
from sim_train.agent import Agent
from sim_train.export.graphs import policy_widths, to_onnx
from sim_train.monitor import Monitor

_ROUNDS, _TICKS = 30, 100


def tick_seconds(candidates: Sequence[tuple[Agent, Monitor]]) -> list[float]:
    """Policy and monitor in ONNX Runtime, in a tight loop. Turns alternate, so noise falls on all alike."""
    engines = [
        (
            open_engine(to_onnx(agent.policy, policy_widths(agent.policy.contract())), "cpu"),
            open_engine(to_onnx(monitor, monitor.widths), "cpu"),
        )
        for agent, monitor in candidates
    ]
    times: list[list[float]] = [[] for _ in engines]
    for _ in range(_ROUNDS):
        for (policy, monitor), samples in zip(engines, times, strict=True):
            began = time.perf_counter()
            for _ in range(_TICKS):
                policy.run()
                monitor.run()
            samples.append((time.perf_counter() - began) / _TICKS)
    return [median(samples) for samples in times]
