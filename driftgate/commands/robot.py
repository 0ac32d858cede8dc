"""run."""

from pathlib import Path
from typing import Annotated

from typer import Option

from driftgate.options import Baud, BundleFile, Engine, Explore, Json, Overwrite, Seed
from driftgate.terminal import command, table
from firmware_bridge.port import DEFAULT_BAUD


def run(
    bundle: BundleFile,
    port: Annotated[
        str, Option("--port", metavar="PORT", help="The robot's serial port.", show_default=False)
    ],
    record: Annotated[Path | None, Option(metavar="FILE", help="Record to this .mcap file.")] = None,
    episodes: Annotated[
        int | None, Option(metavar="N", help="Episodes of the bundle's script. One by default.")
    ] = None,
    duration: Annotated[float | None, Option(metavar="S", help="Seconds for each episode.")] = None,
    explore: Explore = False,
    engine: Engine = "auto",
    baud: Baud = DEFAULT_BAUD,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Drive a robot over a serial port. Ctrl-C stops it safely.

    Example: `driftgate run cartpole.dgate --port /dev/ttyUSB0 --episodes 5 --record today.mcap`
    """
    with command(
        as_json, "Interrupted. The robot is in its safe state, and any recording is readable."
    ) as terminal:
        from deploy.bundle import read_bundle
        from deploy.session import run_on_port

        summary = run_on_port(
            read_bundle(bundle),
            port,
            baud=baud,
            record=record,
            overwrite=overwrite,
            episodes=episodes,
            duration=duration,
            explore=explore,
            seed=seed,
            engine=engine,
            notify=terminal.say,
        )
        rows = [("ticks", f"{summary.ticks}, and {summary.lost_ticks} lost"), *summary.realness]
        terminal.finish(
            summary.model_dump(mode="json"), table(rows + ([("recording", str(record))] if record else []))
        )
