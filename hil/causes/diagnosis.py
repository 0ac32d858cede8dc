"""The layers in order. Each hands on the episodes with its own faults undone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from deploy.recording import RecordedEpisode
from hil.causes.cause import Cause, Gauge, doubted
from hil.causes.dynamics import Dynamics, fit_dynamics
from hil.causes.imu import check_imu
from hil.causes.link import Timing
from hil.causes.noise import check_noise
from hil.causes.wiring import check_wiring
from hil.fitting.states import base_imu
from sim_train.physics.model import Model
from sim_train.scene import Scene


@dataclass(frozen=True)
class Diagnosis:
    timing: Timing
    mistakes: list[Cause]  # those with no size, which a robot either has or has not
    gauges: list[Gauge]
    dynamics: Dynamics | None
    notes: list[str]

    def causes(self, approved: "Diagnosis | None" = None) -> list[Cause]:
        """Likeliest first: what was measured comes before what was fitted."""
        mistakes = [
            each for each in self.mistakes if not (approved and any(map(each.is_like, approved.mistakes)))
        ]
        before = {each.reading.kind: each for each in approved.gauges} if approved else {}
        measured = []
        for gauge in self.gauges:
            reading, then = gauge.reading, before.get(gauge.reading.kind)
            if gauge.exceeds(then):
                was = f" The approved run had {reading.figure(then.reading.size)}." if then else ""
                measured.append(replace(reading, evidence=reading.evidence + was))
        fitted = self.dynamics.causes(approved.dynamics if approved else None) if self.dynamics else []
        causes = sorted([*mistakes, *measured], key=lambda each: each.fault is None) + fitted
        rewired = any(each.kind in ("joint_sign", "joint_swap") for each in mistakes)
        doubt = self.dynamics.doubt(rewired) if self.dynamics and (fitted or rewired) else None
        return doubted(causes, doubt) if doubt else causes

    def readings(self) -> list[Cause]:
        """The size of each kind of fault on this robot, however small."""
        return [each.reading for each in self.gauges] + (self.dynamics.readings() if self.dynamics else [])


def diagnose(
    scene: Scene,
    episodes: Sequence[RecordedEpisode],
    counters: Mapping[str, int],
    delay_doubt: float | None = None,
) -> Diagnosis:
    """It needs no policy: only the robot's model, and what was read and commanded."""
    robot, model = scene.robot, Model(scene)
    timing = replace(Timing.of(episodes, robot, counters), doubt=delay_doubt)
    can_replay = not model.floating or base_imu(model)
    imu, gauges, episodes = check_imu(episodes, robot)
    wiring, episodes = check_wiring(scene, episodes) if can_replay else ([], episodes)
    # An imported log's noise was read off the log itself.
    scaled, noise = ([], []) if any(each.log for each in episodes) else check_noise(episodes, robot)
    level = next((each.reading.size for each in noise if each.reading.kind == "sensor_noise"), None) or 1.0
    level *= sum(robot.uncertainty.sensor_noise) / 2
    # A fit to sensors that contradict each other would blame the motors.
    sound = all(each.fault for each in (*imu, *scaled))
    dynamics = fit_dynamics(model, episodes, level) if can_replay and sound else None
    notes = []
    if not can_replay:
        notes.append("With no orientation sensor and gyro on the floating base, the motion is not replayed.")
    elif sound and not dynamics:
        notes.append(
            "There is too little unbroken motion to replay, so the motors and the body were not fitted."
        )
    return Diagnosis(timing, [*imu, *wiring, *scaled], [*timing.gauges(), *gauges, *noise], dynamics, notes)
