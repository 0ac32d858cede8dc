"""The layers in order. Each hands on the episodes with its own faults undone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from deploy.recording import Readings, RecordedEpisode
from hil.diagnosis.cause import Cause, Gauge, doubted
from hil.diagnosis.dynamics import Dynamics, fit_dynamics
from hil.diagnosis.imu import check_imu
from hil.diagnosis.link import Timing, as_applied
from hil.diagnosis.noise import check_noise
from hil.diagnosis.wiring import check_wiring, rewired, swaps_gains
from hil.diagnosis.zeros import check_zeros, repeats, together, unless_refuted
from hil.fitting.states import base_imu
from sim_train.physics.model import Model
from sim_train.scene import Scene

_GROSS = 0.05  # rad or m of an encoder's offset, which the motion's fit had better start from


@dataclass(frozen=True)
class Diagnosis:
    timing: Timing
    mistakes: list[Cause]  # those with no size, which a robot either has or has not
    gauges: list[Gauge]
    dynamics: Dynamics | None
    notes: list[str]
    zeros: Sequence[Gauge] = ()  # of each joint that was placed at its start

    def causes(self, approved: "Diagnosis | None" = None) -> list[Cause]:
        """Likeliest first: what was measured comes before what was fitted."""
        mistakes = [
            each for each in self.mistakes if not (approved and any(map(each.is_like, approved.mistakes)))
        ]
        measured = _exceeding(self.gauges, approved.gauges if approved else ())
        # Only a run that was placed too can say that a zero has not changed.
        placed = {each.reading.joint for each in (approved or self).zeros}
        zeros = [each for each in self.zeros if each.reading.joint in placed]
        offsets = _exceeding(zeros, approved.zeros if approved else ())
        fitted = self.dynamics.causes(approved.dynamics if approved else None) if self.dynamics else []
        miswired = any(each.kind in ("joint_sign", "joint_swap") for each in mistakes)
        doubt = self.dynamics.doubt(miswired) if self.dynamics and (fitted or miswired) else None
        causes = sorted([*mistakes, *measured], key=lambda each: each.fault is None)
        causes += together(offsets, len(zeros))
        causes += [unless_refuted(each, zeros) for each in fitted if not repeats(each, offsets)]
        return doubted(causes, doubt) if doubt else causes

    def readings(self) -> list[Cause]:
        """The size of each kind of fault on this robot, however small."""
        measured = [each.reading for each in (*self.gauges, *self.zeros[:1])]
        return measured + (self.dynamics.readings() if self.dynamics else [])


def _exceeding(gauges: Sequence[Gauge], approved: Sequence[Gauge]) -> list[Cause]:
    causes = []
    for gauge in gauges:
        reading = gauge.reading
        then = next((each for each in approved if each.reading.is_like(reading)), None)
        if gauge.exceeds(then):
            was = f" The approved run had {reading.figure(then.reading.size)}." if then else ""
            causes.append(replace(reading, evidence=reading.evidence + was))
    return causes


def diagnose(
    scene: Scene,
    episodes: Sequence[RecordedEpisode],
    counters: Mapping[str, int],
    delay_doubt: float | None = None,
    *,
    idle: Sequence[Readings] = (),
) -> Diagnosis:
    """It needs no policy: only the robot's model, and what was read and commanded."""
    robot, model = scene.robot, Model(scene)
    timing = replace(Timing.of([*episodes, *idle], robot, counters), doubt=delay_doubt)
    can_replay = not model.floating or base_imu(model)
    imu, gauges, mended = check_imu([*(as_applied(each, robot) for each in episodes), *idle], robot)
    episodes, idle = [each for each in mended if isinstance(each, RecordedEpisode)], mended[len(episodes) :]
    wiring, episodes = check_wiring(scene, episodes) if can_replay else ([], episodes)
    idle = [rewired(each, robot, [cause.fault for cause in wiring if cause.fault]) for each in idle]
    # An imported log's noise was read off the log itself.
    scaled, noise = ([], []) if any(each.log for each in episodes) else check_noise([*episodes, *idle], robot)
    level = next((each.reading.size for each in noise if each.reading.kind == "sensor_noise"), None) or 1.0
    level *= sum(robot.uncertainty.sensor_noise) / 2
    unsteady, zeros = check_zeros(model, episodes, level)
    # A fit to sensors that contradict each other would blame the motors.
    sound = all(each.fault for each in (*imu, *scaled, *unsteady))
    gross = {
        str(each.joint): each.size for each in _exceeding(zeros, ()) if each.size and abs(each.size) > _GROSS
    }
    wrong_gains = any(swaps_gains(each, robot) for each in wiring)
    dynamics = (
        fit_dynamics(model, episodes, level, gross) if can_replay and sound and not wrong_gains else None
    )
    notes = []
    if not can_replay:
        notes.append("With no orientation sensor and gyro on the floating base, the motion is not replayed.")
    elif wrong_gains:
        notes.append("The swapped joints have different gains, so the motors and the body were not fitted.")
    elif sound and not dynamics:
        notes.append(
            "There is too little unbroken motion to replay, so the motors and the body were not fitted."
        )
    mistakes = [*imu, *wiring, *(scaled or unsteady)]
    return Diagnosis(timing, mistakes, [*timing.gauges(), *gauges, *noise], dynamics, notes, zeros)
