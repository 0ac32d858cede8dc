"""Running one trial, and holding its verdict against what the case expects."""

import hashlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from deploy.bundle.bundle_file import Bundle, read_bundle
from deploy.recording.mcap_file import is_mcap
from deploy.recording.reader import was_written_whole
from firmware_bridge.errors import DriftgateError, InputError, RigFault, WriteFailed
from firmware_bridge.formats.files import write_atomically
from firmware_bridge.formats.schema import Schema, load_json, parse
from firmware_bridge.outputs.output import files_in
from hil.gate import RECORDING, rig_fault, run_gate, write_results
from hil.history.nights import CASE
from hil.suite.file import Case, Trial
from hil.suite.outputs import LOG, PRINTED, case_output
from hil.verdict.policy_runs import LEAST_SUCCESS, compare
from hil.verdict.result import Comparison, Verdict

_LOG_TAIL = 400  # characters from the end of a failed command's log, which go into the error

Status = Literal["passed", "failed", "error"]  # an error is a case that could not be judged


class Outcome(Schema):
    """How one trial went, against what its case expects. It is stored in the trial's folder."""

    name: str
    folder: str
    status: Status
    verdict: Verdict
    expected: Verdict
    summary: str
    problems: tuple[str, ...] = ()  # how it fell short of what the case expects
    regression: bool = False
    success_rate: float | None = None
    causes: tuple[dict[str, Any], ...] = ()
    seconds: float = 0.0
    recorded_at: datetime | None = None
    robot: str | None = None
    robot_id: str | None = None
    bundle: str | None = None  # its policy's digest
    fingerprint: str = ""  # of the case and its files, so that a resumed suite sees a change
    files: tuple[str, ...] = ()  # that the case left in its folder


def stored_outcome(trial: Trial, out: Path) -> Outcome | None:
    """Return the outcome that a stopped suite left in `out`, or None if the trial must run again.

    It must if it was an error, or if the case or its files have changed since.
    """
    path = out / trial.folder / CASE
    with suppress(OSError, InputError):
        outcome = parse(Outcome, load_json(path.read_bytes(), path), path)
        if outcome.fingerprint == _fingerprint(trial) and outcome.status != "error":
            return outcome
    return None


def run_trial(trial: Trial, out: Path, approving: bool, say: Callable[[str], None] = print) -> Outcome:
    """Run and judge a trial in its own folder of `out`. An earlier result stays until this one is whole.

    Args:
        trial: One case on one seed.
        out: The suite's output folder.
        approving: Whether this run is to become the approved one, and so is compared with none.
        say: Speaks to whoever minds a real robot.

    Returns:
        The outcome. A failure of the rig is an outcome too, so that the rest of the suite goes on.

    Raises:
        WriteFailed: The results cannot be written.
    """
    bundle = read_bundle(trial.bundle)
    began = time.monotonic()
    approved = [] if approving else trial.approved
    with case_output(trial, out).growing() as folder:
        earlier_files = files_in(folder)
        try:
            comparison = _judge(trial, bundle, folder, approved, say)
        except WriteFailed:  # no fault of the rig's, and the other cases would meet it too
            raise
        except DriftgateError as error:  # the rest of the suite goes on
            comparison = write_results(bundle, rig_fault(bundle, str(error), trial.case.robot_id), folder)
        details = {
            "seconds": time.monotonic() - began,
            "fingerprint": "" if approving else _fingerprint(trial),
            "files": tuple(name for name in files_in(folder) if name not in earlier_files),
        }
        outcome = outcome_of(trial, comparison, approving and bool(trial.case.baseline))
        outcome = outcome.model_copy(update=details)
        write_atomically(folder / CASE, outcome.model_dump_json(indent=1).encode())
    return outcome


def outcome_of(trial: Trial, comparison: Comparison, approving: bool = False) -> Outcome:
    """Hold a verdict against what the case expects.

    A run that is up for approval has nothing to differ from, so only its success and its limits count.
    """
    was_judged = comparison.verdict not in ("rig_fault", "inconclusive")
    problems = list(_unmet_expectations(trial.case, comparison, approving))
    if was_judged:
        problems += _broken_limits(trial.case, comparison)
    status: Status = "passed"
    if problems:
        status = "failed" if was_judged else "error"
    return Outcome(
        name=trial.name,
        folder=trial.folder,
        status=status,
        verdict=comparison.verdict,
        expected=trial.case.expect,
        summary=comparison.summary,
        problems=tuple(problems),
        regression=bool(comparison.regression),
        success_rate=comparison.success_rate,
        causes=tuple(cause.as_json() for cause in comparison.causes),
        recorded_at=comparison.recorded_at,
        robot=comparison.identity.robot,
        robot_id=comparison.identity.robot_id,
        bundle=comparison.identity.bundle,
    )


def _unmet_expectations(case: Case, comparison: Comparison, approving: bool) -> Iterator[str]:
    verdict = comparison.verdict
    if approving and verdict in ("pass", "drift"):
        return
    is_harmless_drift = verdict == "drift" and not comparison.regression
    if case.expect == "pass" and case.allow_harmless_drift and is_harmless_drift:
        return
    if verdict != case.expect:
        yield f"Expected {case.expect}, and got {verdict}."
    elif case.cause and comparison.causes[0].kind != case.cause:
        yield f"Expected the cause {case.cause}, and got {comparison.causes[0].kind}."


def _broken_limits(case: Case, comparison: Comparison) -> Iterator[str]:
    metrics = comparison.as_json()["metrics"] | {"success_rate": comparison.success_rate}
    for name, limit in case.limits.items():
        value = metrics.get(name)
        if value is None:
            yield f"{name} was not measured."
        elif limit.at_least is not None and not value >= limit.at_least:  # so that NaN fails too
            yield f"{name} is {value:.4g}, under its limit of {limit.at_least:g}."
        elif limit.at_most is not None and not value <= limit.at_most:
            yield f"{name} is {value:.4g}, over its limit of {limit.at_most:g}."


def _judge(
    trial: Trial, bundle: Bundle, folder: Path, approved: list[Path], say: Callable[[str], None]
) -> Comparison:
    case = trial.case
    least_success = LEAST_SUCCESS
    if "success_rate" in case.limits:  # the case's own limit replaces the usual one
        least_success = case.limits["success_rate"].at_least or 0.0
    station = trial.station(say)
    if station is None:
        episodes = case.episodes or len(bundle.script.episodes)
        recordings = _record_by_command(trial, episodes, folder)
        comparison = compare(
            bundle, recordings, baseline=approved, least_success=least_success, robot_id=case.robot_id
        )
        return write_results(bundle, comparison, folder)
    return run_gate(
        bundle,
        station,
        folder,
        episodes=case.episodes,
        seed=trial.seed,
        explore=case.explore,
        baseline=approved,
        least_success=least_success,
        robot_id=case.robot_id,
    )


def _record_by_command(trial: Trial, episodes: int, folder: Path) -> list[Path]:
    """Run the case's command, which leaves recordings in `{out}` or prints one, and return them."""
    fields = {"out": folder.absolute(), "bundle": trial.bundle, "episodes": episodes, "seed": trial.seed}

    def fill_in(placeholder: re.Match[str]) -> str:
        return str(fields.get(placeholder[1], placeholder[0]))  # an unknown one stays as it is

    words = [re.sub(r"\{(\w+)\}", fill_in, word) for word in trial.case.command or ()]
    program = words[0]
    exit_code = _run_command(words, trial, folder)
    if is_mcap(folder / PRINTED):
        (folder / PRINTED).replace(folder / RECORDING)
    recordings = sorted(folder.glob("*.mcap"))
    if exit_code or not recordings:
        log_tail = (folder / LOG).read_text(errors="replace")[-_LOG_TAIL:].strip()
        how = f"exited with {exit_code}" if exit_code else "returned no recording"
        raise RigFault(f"{program} {how}. {log_tail}".strip())
    for recording in recordings:
        if not was_written_whole(recording):
            raise RigFault(f"{program} returned {recording.name} cut short. Check the rig's disk and link.")
    return recordings


def _run_command(words: list[str], trial: Trial, folder: Path) -> int:
    """Run a program with no shell, with its output and its log in `folder`, and return its exit code."""
    timeout_s = trial.case.timeout
    with (folder / PRINTED).open("wb") as output, (folder / LOG).open("wb") as log:
        try:
            process = subprocess.Popen(
                words,
                cwd=trial.suite_folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise RigFault(f"Cannot run {words[0]}: {error}. Check the case's command.") from None
        try:
            return process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise RigFault(f"{words[0]} ran past {timeout_s:g} s. Check the rig, or raise timeout.") from None
        finally:
            if process.poll() is None:  # with its children, and gently, so that a robot is disarmed
                os.killpg(process.pid, signal.SIGTERM)


def _fingerprint(trial: Trial) -> str:
    digest = hashlib.sha256(f"{trial.case.model_dump_json()} {trial.seed}".encode())
    calibration = [trial.suite_folder / trial.case.calibration] if trial.case.calibration else []
    for path in (trial.bundle, *trial.approved, *calibration):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
