"""run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Option

from driftgate.options import (
    Baud,
    BundleFile,
    CalibrationFile,
    Engine,
    Explore,
    Json,
    Overwrite,
    Seed,
    SerialPort,
    open_calibration,
)
from driftgate.terminal import Terminal, command, table
from firmware_bridge.port import DEFAULT_BAUD

if TYPE_CHECKING:
    from deploy.session import RunSummary

INTERRUPTED = "Interrupted. The robot is in its safe state, and any recording is readable."


def run(
    bundle: BundleFile,
    port: SerialPort,
    record: Annotated[Path | None, Option(metavar="FILE", help="Record to this .mcap file.")] = None,
    episodes: Annotated[
        int | None, Option(metavar="N", help="Episodes of the bundle's script. One by default.")
    ] = None,
    duration: Annotated[float | None, Option(metavar="S", help="Seconds for each episode.")] = None,
    explore: Explore = False,
    engine: Engine = "auto",
    baud: Baud = DEFAULT_BAUD,
    calibration: CalibrationFile = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Drive a robot over a serial port. Ctrl-C stops it safely.

    Example: `driftgate run cartpole.dgate --port /dev/ttyUSB0 --episodes 5 --record today.mcap`
    """
    with command(as_json, INTERRUPTED) as terminal:
        from deploy.bundle import read_bundle
        from deploy.session import run_on_port

        summary = run_on_port(
            read_bundle(bundle),
            port,
            baud=baud,
            calibration=open_calibration(calibration),
            record=record,
            overwrite=overwrite,
            episodes=episodes,
            duration=duration,
            explore=explore,
            seed=seed,
            engine=engine,
            notify=terminal.say,
        )
        report_run(terminal, summary, record)


def report_run(terminal: Terminal, summary: "RunSummary", record: Path | None) -> NoReturn:
    rows = [("ticks", f"{summary.ticks}, and {summary.lost_ticks} lost"), *summary.realness]
    terminal.finish(
        summary.model_dump(mode="json"), table(rows + ([("recording", str(record))] if record else []))
    )
