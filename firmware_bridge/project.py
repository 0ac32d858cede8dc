"""Writes a firmware project for one robot: the core, the robot as C data, and a board to fill in."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from firmware_bridge.build import SOURCE_FOLDER
from firmware_bridge.description import NO_LIMIT, describe
from firmware_bridge.device_memory import JOINT_NUMBERS, joint_numbers
from firmware_bridge.errors import InputError
from firmware_bridge.files import make_folder, write_atomically
from firmware_bridge.spec import RobotSpec

_GENERATED = "/* Written by `driftgate firmware new` from the robot file. Change that file, not this one. */"


def value_count(spec: RobotSpec) -> int:
    """DG_MAX_SENSOR_VALUES. C has no empty array."""
    return max(1, sum(sensor.width for sensor in spec.sensors.values()))


def write_project(spec: RobotSpec, out: Path, board: str, overwrite: bool = False) -> list[Path]:
    """Returns what was written. Only `src/` is ever replaced: the rest is the user's."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give the name of a folder.")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise InputError(
            f"{out} is not empty. Choose another folder, or pass --overwrite to replace only its src/."
        )
    files = {f"src/{path.name}": path.read_text() for path in sorted(SOURCE_FOLDER.glob("core/*"))}
    files |= {"src/dg_config.h": _config(spec), "src/robot.c": _robot(spec, board)}
    starters = {f"cortex_m4/{path.name}": path for path in sorted(SOURCE_FOLDER.glob("cortex_m4/*"))}
    starters |= {path.name: path for path in sorted(SOURCE_FOLDER.glob("project/*"))}
    starters[f"{out.resolve().name}.ino"] = starters.pop("sketch.ino")  # Arduino wants the folder's name
    # A file that the user has renamed or removed must not come back.
    if not (out / "src/robot.c").exists():
        files |= {name: path.read_text() for name, path in starters.items() if not (out / name).exists()}
    for name, text in files.items():
        make_folder((out / name).parent)
        write_atomically(out / name, text.encode())
    return [out / name for name in files]


def _config(spec: RobotSpec) -> str:
    starts = np.cumsum([0, *(sensor.width for sensor in spec.sensors.values())])
    lines = [_GENERATED, "#ifndef DG_CONFIG_H", "#define DG_CONFIG_H", ""]
    lines += [
        f"#define DG_MAX_JOINTS {len(spec.joints)}",
        f"#define DG_MAX_SENSOR_VALUES {value_count(spec)}",
    ]
    lines += ["", "/* Each joint's index, and where each sensor starts in `values`. */", "enum {"]
    lines += [f"    {name} = {index}," for index, name in enumerate(_identifiers("JOINT", spec.joints))]
    lines += [
        f"    {name} = {at}," for name, at in zip(_identifiers("SENSOR", spec.sensors), starts, strict=False)
    ]
    return "\n".join([*lines, "};", "", "#endif", ""])


def _robot(spec: RobotSpec, board: str) -> str:
    device = describe(spec, board)
    lines = [_GENERATED, '#include "dg_board.h"', "", f"/* name, {', '.join(JOINT_NUMBERS[:6])},"]
    lines += [f" * {', '.join(JOINT_NUMBERS[6:])} */", "static const dg_joint joints[] = {"]
    for name, numbers in joint_numbers(spec).items():
        lines.append(f"    {{{_string(name)}, {', '.join(map(_float, numbers))}}},")
    lines += ["};", ""]
    if device.sensors:
        lines += ["/* name, stale_us, kind, width */", "static const dg_sensor sensors[] = {"]
        for name, each in device.sensors.items():
            lines.append(f"    {{{_string(name)}, {each.stale_us}ul, DG_{each.kind.upper()}, {each.width}}},")
        lines += ["};", ""]
    return "\n".join(
        [
            *lines,
            "const dg_robot dg_this_robot = {",
            f"    {_string(device.name)}, {_string(board)},",
            f"    joints, {'sensors' if device.sensors else 'NULL'},",
            "    /* period, watchdog and ramp */",
            f"    {device.period_us}ul, {device.watchdog_us}ul, {device.ramp_us}ul,",
            f"    {', '.join(map(_float, device.voltage))}, /* voltage */",
            f"    {len(device.joints)}, {len(device.sensors)}, DG_{device.safe_state.upper()},",
            "};",
            "",
        ]
    )


def _string(text: str) -> str:
    """Octal escapes for all but plain characters, so no quote, comment or trigraph can come of a name."""
    escaped = re.sub(rb"[^\w .:;,()+-]", lambda found: b"\\%03o" % found[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _float(value: float) -> str:
    if abs(value) >= NO_LIMIT:
        return "-DG_NO_LIMIT" if value < 0 else "DG_NO_LIMIT"
    return str(np.float32(value)) + "f"  # the shortest text that reads back the same


def _identifiers(prefix: str, names: Iterable[str]) -> list[str]:
    taken: list[str] = []
    for index, name in enumerate(names):
        identifier = "_".join([prefix, *(re.findall(r"[A-Z0-9]+", name.upper()) or [str(index)])])
        while identifier in taken:
            identifier += f"_{index}"
        taken.append(identifier)
    return taken
