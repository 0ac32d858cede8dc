"""Reading a robot file, and filling in what it leaves out."""

import os
from typing import Any

from firmware_bridge.errors import InputError
from firmware_bridge.formats.files import as_path
from firmware_bridge.formats.schema import parse
from firmware_bridge.formats.toml_file import read_toml
from firmware_bridge.robot.bounds import check_numbers
from firmware_bridge.robot.servo_presets import expand_presets
from firmware_bridge.robot.spec import ROBOT_FORMAT, RobotSpec, SafeState


def read_robot(path: str | os.PathLike[str] | RobotSpec) -> RobotSpec:
    """Read a robot file, and fill in its presets and defaults. Its MJCF model is not opened.

    Args:
        path: The robot file. A `RobotSpec` is returned as it is. `driftgate.load_robot` also takes the
            name of a built-in robot.

    Returns:
        The file's checked content.

    Raises:
        InputError: The file cannot be read, or a key or a number in it is bad.
    """
    if isinstance(path, RobotSpec):
        return path
    path = as_path(path, "the path of a robot file, or a RobotSpec")
    values = read_toml(path, "robot", ROBOT_FORMAT)
    values = share_defaults(values, "joint")
    values = share_defaults(values, "actuator")
    try:
        values = expand_presets(values)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    spec = parse(RobotSpec, values, path)
    check_numbers(spec, path)
    if "safe_state" in values:
        return spec
    return spec.model_copy(update={"safe_state": default_safe_state(spec)})


def default_safe_state(spec: RobotSpec) -> SafeState:
    """Choose the safe state where a robot file names none: an arm holds, and a legged robot sinks slowly."""
    motors = spec.actuators.values()
    if not spec.feet and any(motor.mode == "position" for motor in motors):
        return "hold"
    return "damp" if any(motor.kd for motor in motors) else "limp"


def share_defaults(values: dict[str, Any], kind: str) -> dict[str, Any]:
    """Return a file's values with `[every_KIND]` merged into each entry of `[KINDs]`, whose own keys win.

    What is not a table is left as it is, for the schema to refuse.
    """
    defaults = values.get(f"every_{kind}")
    entries = values.get(f"{kind}s")
    if not (isinstance(defaults, dict) and isinstance(entries, dict)):
        return values
    merged = dict(entries)
    for name, entry in entries.items():
        if isinstance(entry, dict):
            merged[name] = defaults | entry
    result = values | {f"{kind}s": merged}
    del result[f"every_{kind}"]
    return result
