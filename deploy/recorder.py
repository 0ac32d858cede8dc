"""Writes down what the host saw and did. It knows nothing that a real robot would not."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from deploy import topics
from deploy.controller import Decision
from deploy.guard import Guard
from deploy.mcap_file import McapSink
from deploy.robot import Robot
from deploy.stages import Tail
from firmware_bridge.messages import Floats, State
from firmware_bridge.schema import Schema

COUNTER_INTERVAL_S = 1.0


class Recorder:
    """With no path it records nothing. A failing disk never stops the robot: `notify` hears of it."""

    def __init__(
        self, path: Path | None, overwrite: bool, robot: Robot, run: topics.Run, notify: Callable[[str], None]
    ) -> None:
        self._robot = robot
        schemas = topics.json_schemas(robot.spec, list(robot.counters))
        self._sink = None if path is None else McapSink(path, schemas, overwrite, notify)
        self._counters_due = 0.0
        self._put_record(topics.RUN, run)

    @property
    def records(self) -> bool:
        return self._sink is not None

    def start_episode(self, start: topics.EpisodeStart) -> None:
        self._put_record(topics.EPISODE_START, start)

    def reading(self, state: State, goal: Floats, host_time: float, guard: Guard | None) -> None:
        message = {**_sensed(state), "host_time": host_time, "goal": goal, "torque": state.torque}
        if guard and math.isfinite(guard.lower_bound):
            message["lower_bound"] = guard.lower_bound
        self._put(topics.READING, message)
        if host_time >= self._counters_due:
            self._counters_due = host_time + COUNTER_INTERVAL_S
            self._put(topics.LINK, {"counters": self._robot.counters})

    def command(self, decision: Decision, sent: Floats, host_time: float) -> None:
        message = {
            "host_time": host_time,
            "action": decision.action,
            "noise": decision.noise,
            "log_prob": decision.log_prob,
            "policy_command": decision.command,
            "sent": sent,
        }
        self._put(topics.COMMAND, message)

    def end_episode(self, end: topics.End, steps: int) -> None:
        self._put_record(topics.EPISODE_END, topics.EpisodeEnd(end=end, steps=steps))

    def idle(self, state: State) -> None:
        self._put(topics.IDLE, _sensed(state))

    def event(self, kind: str, text: str) -> None:
        self._put(topics.EVENT, {"host_time": self._robot.now(), "kind": kind, "text": text})

    def finish(self, complete: bool, rig_fault: str | None, latency: dict[str, Tail]) -> str | None:
        """Says why the recording stopped early, if it did."""
        self._put(topics.LINK, {"counters": self._robot.counters})
        end = topics.RunEnd(
            complete=complete, rig_fault=rig_fault, timing=self._robot.timing, latency=latency
        )
        self._put_record(topics.RUN_END, end)
        return self._sink.close() if self._sink else None

    def _put_record(self, topic: str, record: Schema) -> None:
        self._put(topic, record.model_dump(mode="json", exclude_none=True))

    def _put(self, topic: str, message: Mapping[str, Any]) -> None:
        if self._sink:
            self._sink.put(topic, self._robot.now(), message)


def _sensed(state: State) -> dict[str, Any]:
    delay = {} if math.isnan(state.delay) else {"delay": state.delay}  # JSON has no NaN
    return {"device_time": state.time, "sensors": state.sensors, **delay}
