"""Running a whole suite. Lockstep trials share the cores, and then the rest take turns on a quiet machine."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deploy.bundle import read_bundle
from firmware_bridge.errors import InputError
from firmware_bridge.files import make_folder, refuse_existing, write_atomically
from hil.suite.case import RESULT, Outcome, outcome_of, run_trial, stored_outcome
from hil.suite.file import Trial, read_suite
from hil.suite.reports import junit, markdown
from hil.verdict.margins import find_margins
from hil.verdict.result import EXIT_CODES, Comparison, Verdict
from sim_train.threads import cores, one_thread_each

JUNIT, SUMMARY = "junit.xml", "summary.md"


@dataclass(frozen=True)
class SuiteResult:
    cases: list[Outcome]

    @property
    def verdict(self) -> Verdict:
        """A failed case outranks one that could not be judged."""
        unmet = {
            "drift" if each.status == "failed" and each.verdict != "fail" else each.verdict
            for each in self.cases
            if each.problems
        }
        worst_first: tuple[Verdict, ...] = ("drift", "fail", "rig_fault", "inconclusive")
        return next((each for each in worst_first if each in unmet), "pass")

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]


def run_suite(
    path: Path,
    out: Path,
    *,
    bundle: Path | None = None,
    jobs: int | None = None,
    approve: bool = False,
    overwrite: bool = False,
    say: Callable[[str], None] = print,
) -> SuiteResult:
    """A stopped suite carries on in the same `out`. A finished one needs `overwrite`, and runs afresh."""
    trials = read_suite(path, bundle, approving=approve)
    refuse_existing(out / JUNIT, overwrite)
    if overwrite or approve:
        for stale in (*(out / each.folder / RESULT for each in trials), out / JUNIT, out / SUMMARY):
            stale.unlink(missing_ok=True)
    done = {each.name: outcome for each in trials if (outcome := stored_outcome(each, out))}
    if done:
        say(f"Resuming: {len(done)} of {len(trials)} cases are done.")
    for outcome in _outcomes(
        [each for each in trials if each.name not in done], out, jobs or cores(), approve, say
    ):
        done[outcome.name] = outcome
        say(f"[{len(done)}/{len(trials)}] {outcome.status}: {outcome.name} ({outcome.verdict})")

    result = SuiteResult([done[each.name] for each in trials])
    for trial in trials if approve else ():
        if trial.case.baseline and trial.seed == trial.case.seeds[0] and not done[trial.name].problems:
            say(f"Approved {_approve(trial, out)}")
    write_atomically(out / SUMMARY, markdown(path.stem, result.verdict, result.cases).encode())
    write_atomically(out / JUNIT, junit(path.stem, result.cases))  # last, since it marks the suite finished
    return result


def _outcomes(
    trials: Sequence[Trial], out: Path, jobs: int, approve: bool, say: Callable[[str], None]
) -> Iterator[Outcome]:
    left = [each for each in trials if each.in_lockstep]
    if jobs > 1 and len(left) > 1:
        for path in {each.bundle for each in left}:  # once, and not in every worker
            find_margins(read_bundle(path))
        yield from _side_by_side(left, out, jobs, approve)
        for trial in list(left):  # a worker died, and took the pool with it
            alone = [trial]
            yield from _side_by_side(alone, out, 1, approve)
            if alone:
                yield outcome_of(trial, Comparison.of_rig_fault("", "The simulator's process died."))
        left = []
    for trial in (*left, *(each for each in trials if not each.in_lockstep)):
        yield run_trial(trial, out, approve, say)


def _side_by_side(left: list[Trial], out: Path, jobs: int, approve: bool) -> Iterator[Outcome]:
    """Takes from `left` each trial that ends."""
    pool = ProcessPoolExecutor(min(jobs, len(left)), multiprocessing.get_context("spawn"))
    try:
        with one_thread_each():  # the workers start now
            running = {pool.submit(run_trial, each, out, approve): each for each in left}
        for future in as_completed(running):
            with suppress(BrokenProcessPool):
                outcome = future.result()
                left.remove(running[future])
                yield outcome
    finally:
        pool.shutdown(cancel_futures=True)


def _approve(trial: Trial, out: Path) -> Path:
    place, recordings = trial.home / str(trial.case.baseline), sorted((out / trial.folder).glob("*.mcap"))
    targets = [place] if place.suffix == ".mcap" else [place / each.name for each in recordings]
    if len(targets) != len(recordings):
        raise InputError(f"{trial.name!r} gave {len(recordings)} recordings. Make its baseline a folder.")
    make_folder(targets[0].parent)
    outdated = set(trial.approved) - set(targets)
    for recording, target in zip(recordings, targets, strict=True):
        write_atomically(target, recording.read_bytes())
    for each in outdated:
        each.replace(each.with_name(f"{each.name}.outdated"))
    return place
