"""The verdict on another controller's recordings: does the robot move as its robot file says?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hil.data.motion_runs import Logged, read_logged
from hil.data.windows import timed_delay
from hil.diagnosis.diagnosis import Diagnosis, diagnose
from hil.sysid.identify.identification import identify_logged, replayable
from hil.verdict.result import Comparison
from sim_train.progress import Progress
from sim_train.robot_file import Robot

FEWEST_SECONDS = 2.0
NO_LOSSES = (
    "Another controller made these recordings, so they have no losses of their own. "
    "Only the dynamics are judged."
)


def compare_dynamics(
    robot: Robot, recordings: Sequence[Path], progress: Progress, baseline: Sequence[Path], fixed_base: bool
) -> Comparison:
    runs = [read_logged(robot.spec, each) for each in (recordings, *[baseline] * bool(baseline))]
    logged, name = runs[0], robot.spec.name
    if logged.rig_fault:
        return replace(Comparison.of_rig_fault(name, logged.rig_fault), realness=logged.realness)
    judged = Comparison("inconclusive", "", name, logged.realness, [NO_LOSSES], episodes=len(logged.episodes))
    if (short := FEWEST_SECONDS - min(each.seconds for each in runs)) > 0:
        return replace(
            judged, summary=f"There is too little to judge. Record {short:.3g} s more.", seconds_needed=short
        )

    diagnosis, *approved = (_diagnose(robot, each, fixed_base, progress) for each in runs)
    causes, whom = diagnosis.causes(*approved), "in the approved run" if approved else "its robot file says"
    judged = replace(
        judged,
        diagnosis=diagnosis,
        causes=causes,
        covered=not diagnosis.causes(),
        notes=[NO_LOSSES, *diagnosis.notes],
    )
    if causes:
        return replace(
            judged,
            verdict="drift",
            summary=f"This robot does not move as {whom}. `driftgate hil identify` fits a robot file to it.",
            regression=None,
        )
    if not diagnosis.dynamics:
        summary = f"Nothing could be replayed. Record {FEWEST_SECONDS:g} s more, without a gap."
        return replace(judged, summary=summary, seconds_needed=FEWEST_SECONDS)
    return replace(judged, verdict="pass", summary=f"As far as this motion shows, the robot moves as {whom}.")


def _diagnose(robot: Robot, logged: Logged, fixed_base: bool, progress: Progress) -> Diagnosis:
    scene, episodes, doubt = logged.scene(robot, fixed_base), logged.episodes, None
    replayable(scene)
    if timed_delay(episodes) is None:
        fit = identify_logged(robot, logged, logged, fixed_base=fixed_base, progress=progress)
        delay, lag = (fit.parameters[name] for name in ("delay", "motor_lag"))
        # A lag that the fit cannot tell from the file's is better counted as delay.
        late = max(0.0, delay.value + (lag.value - lag.before) * (lag.low <= lag.before <= lag.high))
        episodes = [replace(each, delay=np.full_like(each.delay, late)) for each in episodes]
        doubt = max(delay.high - delay.value, delay.value - delay.low)
    progress("Replaying the recording", None, "")
    return diagnose(scene, episodes, logged.counters, doubt)
