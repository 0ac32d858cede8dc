"""Finding a robot by its name, its file or a bundle. This needs no MuJoCo, so it works on the robot."""

import os
import zipfile
from pathlib import Path

from deploy.bundle.bundle_file import read_bundle
from firmware_bridge.errors import InputError, unknown
from firmware_bridge.robot.robot_file import read_robot
from firmware_bridge.robot.spec import RobotSpec

BUILT_IN = Path(__file__).parent
MAX_MODEL_BYTES = 16 << 20  # far more than any robot's XML, so a larger file is the wrong file
_MODEL_SUFFIXES = (".urdf", ".xacro", ".xml", ".mjcf")


def find_file(reference: str | os.PathLike[str], built_in: Path, kind: str, folder: Path = Path()) -> Path:
    """Resolve a built-in name or a path to a TOML file.

    Args:
        reference: The name of a file in `built_in`, without its suffix, or a path.
        built_in: The folder of the built-in files.
        kind: "robot" or "task", for the error message.
        folder: Where a relative path starts.

    Raises:
        InputError: `reference` is a model, or looks like a name and is neither built in nor a file.
    """
    text = os.fspath(reference)
    names = sorted(path.stem for path in built_in.glob("*.toml"))
    if text in names:
        return built_in / f"{text}.toml"
    path = folder / portable_path(text)
    if path.suffix.lower() in _MODEL_SUFFIXES:
        raise InputError(
            f"{path} is a robot's model, and not a {kind} file. Run `driftgate import robot` on it first."
        )
    if not path.is_file() and not path.suffix:
        raise InputError(unknown(f"built-in {kind}", text, names) + " Or give a TOML file.")
    return path


def portable_path(text: str) -> Path:
    """Read a path that may have been written on Windows, or that starts with `~`."""
    return Path(text.replace("\\", "/")).expanduser()


def is_bundle(reference: str) -> bool:
    """Tell whether `reference` names a bundle, by its suffix or by being a zip archive."""
    return reference.endswith(".dgate") or zipfile.is_zipfile(reference)


def open_spec(reference: str) -> RobotSpec:
    """Read the spec of a built-in robot, a robot file or a bundle's robot, without loading its model."""
    if is_bundle(reference):
        return read_bundle(Path(reference)).contract.robot
    return read_robot(find_file(reference, BUILT_IN, "robot"))
