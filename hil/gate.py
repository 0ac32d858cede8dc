"""The gate: record on a simulated rig, judge the saved recording, and write the verdict down."""

import json
from collections.abc import Sequence
from pathlib import Path

from deploy.bundle import Bundle
from firmware_bridge.calibration import Calibration
from firmware_bridge.errors import InputError, RigFault, unknown
from firmware_bridge.files import refuse_existing, write_atomically
from hil.compare import compare
from hil.comparison import Comparison
from hil.faults import Fault
from hil.record import record_on_rig
from hil.report.page import write_report
from hil.rig import RIGS
from sim_train.progress import Progress, silent

RECORDING, REPORT, VERDICT = "rig.mcap", "report.html", "verdict.json"


def refuse_existing_results(out: Path, overwrite: bool) -> None:
    for name in (REPORT, VERDICT):
        refuse_existing(out / name, overwrite)


def write_results(comparison: Comparison, out: Path) -> None:
    write_report({"This rig": comparison}, out / REPORT)
    write_atomically(out / VERDICT, json.dumps(comparison.as_json(), indent=1).encode())


def run_gate(
    bundle: Bundle,
    rig: str,
    out: Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    explore: bool = False,
    faults: Sequence[Fault] = (),
    calibration: Calibration | None = None,
    drawn: bool = False,
    realtime: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """By default the whole script, on the nominal robot."""
    if rig not in RIGS:
        raise InputError(
            unknown("rig", rig, RIGS) + " For a serial port, use run --record, then hil compare."
        )
    refuse_existing_results(out, overwrite)
    planned, ended = episodes or len(bundle.script.episodes), []

    def notify(text: str) -> None:
        ended.append(text)
        progress(f"Running on the {rig} rig", min(1.0, len(ended) / planned), text)

    try:
        record_on_rig(
            bundle,
            rig,
            out / RECORDING,
            episodes=planned,
            seed=seed,
            explore=explore,
            faults=faults,
            calibration=calibration,
            drawn=drawn,
            realtime=realtime,
            overwrite=overwrite,
            notify=notify,
        )
    except RigFault as error:
        comparison = Comparison.of_rig_fault(bundle.description.task, str(error))
    else:
        comparison = compare(bundle, [out / RECORDING], progress)
    write_results(comparison, out)
    return comparison
