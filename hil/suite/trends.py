"""`--history`: keeping a suite's verdicts from run to run, and failing a case on an adverse trend."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from firmware_bridge.errors import InputError
from firmware_bridge.formats.files import make_folder, write_atomically
from hil.gate import VERDICT
from hil.history.history import history_in
from hil.history.nights import CASE
from hil.suite.case import Outcome
from hil.suite.file import Trial

_MOST_TRENDS = 3  # that a case lists among its problems


def check_history(trials: Sequence[Trial], history: Path | None, out: Path) -> None:
    """Raise InputError, before any case runs, if the history is needed and missing, or cannot be kept."""
    if history is None:
        for trial in trials:
            if trial.case.fail_on_trend:
                raise InputError(f"The case {trial.case.name!r} has fail_on_trend. Pass --history DIR.")
        return
    kept, replaced = (Path(os.path.realpath(folder)) for folder in (history, out))
    if kept.is_relative_to(replaced) or replaced.is_relative_to(kept):
        raise InputError(
            f"The history {history} and the results {out} lie one in the other. Keep them apart."
        )
    make_folder(history)


def with_trends(
    trials: Sequence[Trial], outcomes: Sequence[Outcome], out: Path, history: Path
) -> list[Outcome]:
    """Add the verdicts in `out` to `history`, and apply each case's `fail_on_trend`."""
    copies = {}
    for outcome in outcomes:
        if outcome.recorded_at and outcome.verdict != "rig_fault":
            copies[outcome.name] = _keep(outcome, out / outcome.folder, history)
    if not any(trial.case.fail_on_trend and trial.name in copies for trial in trials):
        return list(outcomes)
    found = history_in([history])
    robot_of = {night.path: robot.name for robot in found.robots for night in robot.nights}
    judged = []
    for trial, outcome in zip(trials, outcomes, strict=True):
        robot = robot_of.get(copies[trial.name]) if trial.name in copies else None
        sentences = [trend.sentence for trend in found.adverse if trend.robot == robot][:_MOST_TRENDS]
        if trial.case.fail_on_trend and sentences:
            outcome = outcome.model_copy(
                update={"status": "failed", "problems": (*outcome.problems, *sentences)}
            )
        judged.append(outcome)
    return judged


def _keep(outcome: Outcome, folder: Path, history: Path) -> Path:
    """Copy a verdict to a place named by its content, so that nothing is ever replaced by another."""
    verdict = (folder / VERDICT).read_bytes()
    digest = hashlib.sha256(verdict).hexdigest()[:8]
    place = history / f"{outcome.recorded_at:%Y-%m-%d}" / f"{outcome.folder}-{digest}"
    make_folder(place)
    write_atomically(place / CASE, (folder / CASE).read_bytes())
    write_atomically(place / VERDICT, verdict)
    return place / VERDICT
