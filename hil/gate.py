"""The gate: record on a rig, judge the saved recording, and write the verdict down."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deploy.bundle import Bundle, read_bundle
from firmware_bridge.errors import CheckFailed, InputError, RigFault, Starved, Unattended
from firmware_bridge.files import refuse_existing, write_atomically
from hil.data.evidence import gather_approved, made_by
from hil.report.page import write_report
from hil.rig.station import Station
from hil.verdict.foreign_runs import compare_dynamics
from hil.verdict.margins import find_margins
from hil.verdict.policy_runs import LEAST_SUCCESS, compare
from hil.verdict.result import Comparison
from sim_train.progress import Progress, silent
from sim_train.robot_file import Robot, load_robot
from sim_train.scene import scene_of
from sim_train.spec_file import is_bundle

RECORDING, REPORT, VERDICT = "rig.mcap", "report.html", "verdict.json"


def refuse_existing_results(out: Path, overwrite: bool) -> None:
    for name in (REPORT, VERDICT):
        refuse_existing(out / name, overwrite)


def write_results(
    bundle: Bundle | None, comparison: Comparison, out: Path, progress: Progress = silent
) -> Comparison:
    """Returns the comparison with its margins, which no verdict needs."""
    if bundle and comparison.diagnosis:
        comparison = replace(comparison, margins=find_margins(bundle, comparison.estimates, progress))
    write_report({"This rig": comparison}, out / REPORT)
    write_atomically(out / VERDICT, json.dumps(comparison.as_json(), indent=1).encode())
    return comparison


def judge(
    subject: str | Path,
    recordings: Sequence[Path],
    out: Path | None = None,
    *,
    baseline: Sequence[Path] = (),
    fixed_base: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """Against a bundle or a robot. Another controller's recordings are judged on their dynamics alone."""
    bundle = read_bundle(Path(subject)) if is_bundle(str(subject)) else None
    scene = scene_of(bundle) if bundle else None
    robot = Robot(scene.robot, scene.mjcf) if scene else load_robot(subject)
    if out:
        refuse_existing_results(out, overwrite)
    is_own, why_not = made_by(bundle, recordings) if bundle else (False, "")
    if bundle and is_own:
        if fixed_base:
            raise InputError(
                "A policy's own recordings are judged as it was trained. Leave out --fixed-base."
            )
        comparison = compare(bundle, recordings, progress, baseline=baseline)
    else:
        comparison, bundle = compare_dynamics(robot, recordings, progress, baseline, fixed_base), None
        comparison.notes.extend(filter(None, [why_not]))
    return write_results(bundle, comparison, out, progress) if out else comparison


def run_gate(
    bundle: Bundle,
    station: Station,
    out: Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    explore: bool = False,
    baseline: Sequence[Path] = (),
    least_success: float = LEAST_SUCCESS,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """Record the script's first `episodes` on a station, judge them, and write the results into `out`.

    By default it runs the whole script. With approved recordings as the `baseline`, the verdict is whether
    anything has changed since. With no drift, it is `fail` if fewer than `least_success` succeeded.
    """
    refuse_existing_results(out, overwrite)
    if baseline:  # a bad one is refused before a robot moves
        gather_approved(bundle, baseline)
        if (out / RECORDING).resolve() in map(Path.resolve, baseline):
            raise InputError(f"Recording to {out} would replace the baseline. Choose another --out.")
    planned, ended = episodes or len(bundle.script.episodes), []

    def notify(text: str) -> None:
        ended.append(text)
        progress(f"Running on the {station.rig} rig", min(1.0, len(ended) / planned), text)

    try:
        station.record(
            bundle, out / RECORDING, planned, seed=seed, explore=explore, overwrite=overwrite, notify=notify
        )
    except (Unattended, Starved) as error:
        station.say(str(error))
    except (RigFault, CheckFailed) as error:  # the latter is a refusal to arm
        return write_results(bundle, Comparison.of_rig_fault(bundle.description.task, str(error)), out)
    comparison = compare(bundle, [out / RECORDING], progress, baseline=baseline, least_success=least_success)
    return write_results(bundle, comparison, out, progress)
