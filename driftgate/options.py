"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
Engine = Annotated[str, Option(metavar="auto|cpu", help="The inference engine.")]
Baud = Annotated[int, Option(min=1, metavar="N", help="The port's bit rate.")]
Explore = Annotated[bool, Option("--explore", help="Add the training noise, and record its log-probability.")]
Faults = Annotated[
    list[str] | None,
    Option(
        "--fault",
        metavar="KIND=VALUE",
        help="delay (added s), motor_strength or sensor_noise (factors). "
        "KIND:JOINT=VALUE picks a joint. Repeatable.",
    ),
]
