"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from firmware_bridge.calibration import Calibration

RobotOrBundle = Annotated[
    str,
    Argument(metavar="ROBOT|BUNDLE", help="A built-in robot, a robot file or a bundle.", show_default=False),
]
BundleFile = Annotated[Path, Argument(metavar="BUNDLE", help="A .dgate file.", show_default=False)]
RunFolder = Annotated[
    Path, Argument(metavar="RUN", help="A folder that train or prune wrote.", show_default=False)
]

Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same result.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as train.steps=500000. Repeatable."),
]
Physics = Annotated[str, Option(metavar="mujoco|pybullet", help="The physics engine.")]
Engine = Annotated[
    str, Option(metavar="auto|cpu|cuda|tensorrt", help="The inference engine. auto times those present.")
]
SerialPort = Annotated[
    str, Option("--port", metavar="PORT", help="A path, or usb:VENDOR:PRODUCT[:SERIAL].", show_default=False)
]
CalibrationFile = Annotated[
    Path | None, Option("--calibration", metavar="FILE", help="This robot's file from calibrate.")
]
Baud = Annotated[int, Option(min=1, metavar="N", help="The port's bit rate.")]
Explore = Annotated[bool, Option("--explore", help="Add the training noise, and record its log-probability.")]
Faults = Annotated[
    list[str] | None,
    Option(
        "--fault",
        metavar="KIND=VALUE",
        help="Such as delay=0.08, encoder_offset:JOINT=0.1, joint_sign=JOINT or imu_mount=3.14,0,0. "
        "An unknown kind lists them all. Repeatable.",
    ),
]


def open_calibration(path: Path | None) -> "Calibration | None":
    from firmware_bridge.calibration import read_calibration

    return read_calibration(path) if path else None
