"""The gate: record on a rig, judge the saved recording, and write the verdict down."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from deploy.bundle import Bundle
from deploy.session import run_on_port
from firmware_bridge.calibration import Calibration
from firmware_bridge.errors import CheckFailed, InputError, RigFault, Unattended, unknown
from firmware_bridge.files import refuse_existing, write_atomically
from firmware_bridge.port import DEFAULT_BAUD
from hil.compare import compare
from hil.comparison import Comparison
from hil.evidence import gather_approved
from hil.faults import Fault
from hil.margins import find_margins
from hil.record import record_on_rig
from hil.report.page import write_report
from hil.rig import RIGS
from sim_train.progress import Progress, silent

RECORDING, REPORT, VERDICT = "rig.mcap", "report.html", "verdict.json"


def is_port(rig: str) -> bool:
    """Otherwise it is a simulated rig. Any other name is refused."""
    if rig not in RIGS and "/" not in rig and not rig.startswith("usb:"):
        raise InputError(unknown("rig", rig, RIGS) + " Or give a serial port, such as /dev/ttyUSB0.")
    return rig not in RIGS


def refuse_existing_results(out: Path, overwrite: bool) -> None:
    for name in (REPORT, VERDICT):
        refuse_existing(out / name, overwrite)


def write_results(
    bundle: Bundle, comparison: Comparison, out: Path, progress: Progress = silent
) -> Comparison:
    """Returns the comparison with its margins, which no verdict needs."""
    if comparison.diagnosis:
        measured = [*comparison.causes, *comparison.diagnosis.readings()]
        comparison = replace(comparison, margins=find_margins(bundle, measured, progress))
    write_report({"This rig": comparison}, out / REPORT)
    write_atomically(out / VERDICT, json.dumps(comparison.as_json(), indent=1).encode())
    return comparison


def run_gate(
    bundle: Bundle,
    rig: str,
    out: Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    explore: bool = False,
    faults: Sequence[Fault] = (),
    baseline: Sequence[Path] = (),
    calibration: Calibration | None = None,
    drawn: bool = False,
    realtime: bool = False,
    baud: int = DEFAULT_BAUD,
    move: bool = True,
    overwrite: bool = False,
    progress: Progress = silent,
    say: Callable[[str], None] = print,
) -> Comparison:
    """By default the whole script, on the nominal robot. `say` speaks to the person beside a real one."""
    if is_port(rig) and (faults or drawn):
        raise InputError("Only a simulated rig can be drawn or given faults. Give those to `hil serve`.")
    refuse_existing_results(out, overwrite)
    if baseline:  # a bad one is refused before a robot moves
        gather_approved(bundle, baseline)
        if (out / RECORDING).resolve() in map(Path.resolve, baseline):
            raise InputError(f"Recording to {out} would replace the baseline. Choose another --out.")
    planned, ended = episodes or len(bundle.script.episodes), []

    def notify(text: str) -> None:
        ended.append(text)
        progress(f"Running on the {rig} rig", min(1.0, len(ended) / planned), text)

    try:
        if is_port(rig):
            run_on_port(
                bundle,
                rig,
                baud=baud,
                calibration=calibration,
                record=out / RECORDING,
                overwrite=overwrite,
                episodes=planned,
                explore=explore,
                seed=seed,
                move=move,
                any_delay=True,  # naming a delay is the gate's job
                notify=say,
            )
        else:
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
    except Unattended as error:
        say(str(error))
    except (RigFault, CheckFailed) as error:  # the latter is a refusal to arm
        return write_results(bundle, Comparison.of_rig_fault(bundle.description.task, str(error)), out)
    comparison = compare(bundle, [out / RECORDING], progress, baseline=baseline)
    return write_results(bundle, comparison, out, progress)
