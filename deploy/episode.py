"""One episode: disarm, reset, arm, ramp, mark the start, run the policy, take the final reading, disarm."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from deploy.contract import ScriptedEpisode
from deploy.controller import Decision
from deploy.recorder import Recorder
from deploy.robot import Robot
from deploy.safety import SafetyLayer
from deploy.topics import End
from firmware_bridge.messages import Floats, State

# Brings the disarmed body to the start. The text is the limit fault that ended the last episode, if any.
Reset = Callable[[ScriptedEpisode, SafetyLayer, str], None]


class Pilot(Protocol):
    """A bundle's `Controller`, or anything else that gives a command for each reading."""

    explore: bool
    engine_description: str
    goal: Floats

    def start(self, goal: Sequence[float]) -> None: ...

    def decide(self, sensors: Mapping[str, Floats]) -> Decision: ...

    def terminated(self, sensors: Mapping[str, Floats]) -> bool: ...

    def advance(self, sent: Floats) -> None: ...


@dataclass
class EpisodeResult:
    end: End = "rig_fault"  # until it ends in some other way
    steps: int = 0
    lost_ticks: int = 0  # control periods that passed with no command
    limit: str = ""  # the firmware's fault, if the end is "limit"


class EpisodeRunner:
    def __init__(
        self, robot: Robot, safety: SafetyLayer, controller: Pilot, recorder: Recorder, reset: Reset
    ) -> None:
        self._robot, self._safety, self._controller = robot, safety, controller
        self._recorder, self._reset = recorder, reset
        self._limit = ""

    def run(self, script: ScriptedEpisode) -> EpisodeResult:
        self._safety.disarm()
        self._reset(script, self._safety, self._limit)
        self._controller.start(script.goal)
        pose = dict(
            zip(self._robot.spec.joints, self._safety.read().sensors["joint_pos"].tolist(), strict=True)
        )
        result, started = EpisodeResult(), False
        try:
            with self._safety.armed() as state:
                self._recorder.start_episode(script, pose, self._controller.explore)
                started = True
                self._control(state, script.steps, result)
        except KeyboardInterrupt:
            result.end = "interrupted"
            raise
        finally:
            if started:
                self._recorder.end_episode(result.end, result.steps)
        self._limit = result.limit
        return result

    def _control(self, state: State, steps: int, result: EpisodeResult) -> None:
        """The control loop. The device's states pace it, so a late tick is followed by no burst."""
        controller, period = self._controller, self._robot.spec.period
        while True:
            read_at = self._robot.now()
            # Nothing comes between a reading and its command but the policy and the safety layer.
            try:
                if state.fault:
                    result.end, result.limit = "limit", state.fault_text
                    self._recorder.event("limit", state.fault_text)
                    return
                decision = controller.decide(state.sensors)
                sent = self._safety.send(decision.command) if result.steps < steps else None
            finally:
                self._recorder.reading(state, controller.goal, read_at)
            if sent is not None:
                self._recorder.command(decision, sent)

            terminated = controller.terminated(state.sensors)
            if terminated or sent is None:
                result.end = "terminated" if terminated else "timeout"
                return
            controller.advance(sent)
            before, state = state, self._safety.read()
            result.steps += 1
            if (lost := round((state.time - before.time) / period) - 1) > 0:
                result.lost_ticks += lost
                self._recorder.event("lost_ticks", f"{lost} before step {result.steps}")
