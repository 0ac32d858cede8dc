"""hil run, hil compare and hil serve."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Option

from driftgate.options import (
    Baud,
    BundleFile,
    CalibrationFile,
    Explore,
    Faults,
    Json,
    Overwrite,
    Physics,
    RobotOrBundle,
    Seed,
    open_calibration,
)
from driftgate.terminal import Terminal, command, table
from firmware_bridge.port import DEFAULT_BAUD

if TYPE_CHECKING:
    from hil.comparison import Comparison


def run(
    bundle: BundleFile,
    rig: Annotated[
        str,
        Option(
            metavar="mujoco|pybullet|qemu",
            help="qemu is PyBullet with an emulated Cortex-M4.",
            show_default=False,
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="For the recording and the report.", show_default=False)],
    episodes: Annotated[int | None, Option(min=1, metavar="N", help="The whole script by default.")] = None,
    seed: Seed = 0,
    explore: Explore = False,
    faults: Faults = None,
    calibration: CalibrationFile = None,
    drawn: Annotated[
        bool, Option("--drawn", help="A robot drawn from the training ranges, not the nominal one.")
    ] = False,
    realtime: Annotated[bool, Option("--realtime", help="Follow the wall clock, not lockstep.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Record the bundle's script through the firmware on a simulated rig, then compare.

    Example: `driftgate hil run cartpole.dgate --rig pybullet --fault delay=0.08 --out late`
    """
    with command(as_json) as terminal:
        from deploy.bundle import read_bundle
        from hil.faults import parse_fault
        from hil.gate import run_gate

        comparison = run_gate(
            read_bundle(bundle),
            rig,
            out,
            episodes=episodes,
            seed=seed,
            explore=explore,
            faults=[parse_fault(text) for text in faults or ()],
            calibration=open_calibration(calibration),
            drawn=drawn,
            realtime=realtime,
            overwrite=overwrite,
            progress=terminal.progress,
        )
        _report(terminal, comparison, out)


def compare(
    bundle: BundleFile,
    recordings: Annotated[
        list[Path], Argument(metavar="RECORDING...", help="Of one robot.", show_default=False)
    ],
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write the report here.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Judge whether the recorded robot behaves like the simulated ones.

    Example: `driftgate hil compare cartpole.dgate today.mcap --out today`
    """
    with command(as_json) as terminal:
        from deploy.bundle import read_bundle
        from hil.compare import compare
        from hil.gate import refuse_existing_results, write_results

        opened = read_bundle(bundle)
        if out:
            refuse_existing_results(out, overwrite)
        comparison = compare(opened, recordings, terminal.progress)
        if out:
            write_results(comparison, out)
        _report(terminal, comparison, out)


def serve(
    robot: RobotOrBundle,
    port: Annotated[
        str, Option("--port", metavar="PORT", help="A serial port, or pty to make one.", show_default=False)
    ],
    physics: Physics = "pybullet",
    faults: Faults = None,
    baud: Baud = DEFAULT_BAUD,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="Play a robot that needs this calibration.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Play a simulated robot on a serial port in real time, until Ctrl-C.

    Example: `driftgate hil serve cartpole.dgate --port pty`
    """
    with command() as terminal:
        from hil.faults import parse_fault
        from hil.serve import open_robot, serve

        injected = [parse_fault(text) for text in faults or ()]
        scene, script = open_robot(robot)
        try:
            serve(
                scene,
                script,
                port,
                baud=baud,
                physics=physics,
                faults=injected,
                needs=open_calibration(calibration),
                seed=seed,
                notify=terminal.say,
                announce=lambda path: print(path, flush=True),
            )
        except KeyboardInterrupt:
            terminal.say("Stopped.")


def verdict_lines(comparison: "Comparison") -> list[str]:
    lines = [f"{comparison.verdict}: {comparison.summary}"]
    return (
        lines + [f"Cause: {cause.kind}. {cause.evidence}" for cause in comparison.causes] + comparison.notes
    )


def _report(terminal: Terminal, comparison: "Comparison", out: Path | None) -> NoReturn:
    from hil.gate import REPORT
    from hil.report.page import figure

    lines = verdict_lines(comparison)
    if comparison.findings:
        rows = [("", "rig", "95% of simulated robots", f"score (threshold {comparison.threshold:.1f})")]
        for each in comparison.findings.values():
            low, _, high = (figure(value, each.statistic) for value in each.band)
            score = f"{each.score:+.1f}" + " outside" * each.outside
            rows.append((each.statistic.label, figure(each.rig, each.statistic), f"{low} to {high}", score))
        lines += ["", *table(rows), ""]
    lines += ["; ".join(f"{name}: {text}" for name, text in real) for real in comparison.realness]
    terminal.finish(
        comparison.as_json(), lines + ([f"Report: {out / REPORT}"] if out else []), comparison.exit_code
    )
