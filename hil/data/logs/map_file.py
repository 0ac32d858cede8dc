"""The map file: which column of a log is which joint, and in what unit."""

import math
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from firmware_bridge.errors import InputError, unknown
from firmware_bridge.formats.schema import NonNegative, Positive, Range, Schema, parse
from firmware_bridge.formats.toml_file import read_toml
from firmware_bridge.robot.robot_file import share_defaults
from firmware_bridge.robot.spec import RobotSpec
from hil.data.logs.table import ReadOptions

MAP_FORMAT = 1
UNKNOWN = "?"  # what a proposed map leaves for the user
SLOWEST_RATE = 4.0  # Hz; no controller runs slower
FASTEST_RATE = 2000.0  # Hz; no robot file may be faster
# The size of each unit that a map may name.
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
RADIANS = {"rad": 1.0, "deg": math.pi / 180, "rev": math.tau}
METRES = {"m": 1.0, "mm": 1e-3}


class JointColumns(Schema):
    """One entry of `[joints]`: the names of a joint's columns, and how to convert their values."""

    position: str
    velocity: str | None = None
    target: str | None = None  # of a PD loop, in the position's unit
    torque: str | None = None  # as commanded
    speed: str | None = None  # as commanded to a speed loop, in the velocity's unit
    sign: Literal[1, -1] = 1  # on all its columns
    position_scale: Positive = 1.0  # on the position and the target, such as a gripper's share of its range
    offset: float = 0.0  # rad or m, added to the position and the target after the sign
    torque_scale: Positive = 1.0  # N m for each unit of the column
    kp: Positive | None = None  # N m/rad; the robot file's by default
    kd: NonNegative | None = None  # N m s/rad

    @model_validator(mode="after")
    def _has_one_command(self) -> "JointColumns":
        if sum(map(bool, (self.target, self.torque, self.speed))) > 1:
            raise ValueError(
                "a joint is commanded by a target, a torque or a speed. Keep the one that was sent."
            )
        return self

    @property
    def command(self) -> str | None:
        """The column of whatever was commanded."""
        return self.target or self.torque or self.speed


class SensorColumns(Schema):
    """One entry of `[sensors]`: the columns of a sensor that the robot file declares."""

    columns: tuple[str, ...]  # x, y and z, or an orientation's w, x, y and z
    scale: float = 1.0  # to SI units


class LogMap(Schema):
    """A whole map file. The rows are timed either by the column `time`, or by a fixed `rate`."""

    format: int = MAP_FORMAT
    source: str = ""  # what was logged, for the reports
    time: str = ""  # a column
    rate: Annotated[float, Field(ge=SLOWEST_RATE, le=FASTEST_RATE)] | None = None  # Hz, of a log with no time
    episode: str | None = None  # a column that changes between episodes. None: found by name. "": none
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    range: Range | None = None  # s from each episode's first row
    angle_unit: Literal["rad", "deg", "rev"] = "rad"  # and that per second, for a velocity
    length_unit: Literal["m", "mm"] = "m"
    velocity: Literal["sensor", "difference"] = "sensor"
    enabled: str | None = None  # a column that is 0 while the motors are off
    goal: tuple[str, ...] = ()  # the columns of a policy's goals, in its order
    command_timeout: Positive | None = None  # s for which a joined command stays in force
    decimal: Literal["", ".", ","] = ""  # these three are found from a text file, unless they are given
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]?$')] = ""
    encoding: str = ""
    sheet: str = ""  # of a workbook
    messages: str = ""  # a folder of ROS message definitions, from the map's own folder
    joints: dict[str, JointColumns]
    sensors: dict[str, SensorColumns] = {}

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f'{name!r} is not an encoding. Use a name such as "utf-8" or "gbk".') from None
        return name

    @model_validator(mode="after")
    def _has_one_clock(self) -> "LogMap":
        if bool(self.time) == bool(self.rate):
            raise ValueError('give either the column of the time, time = "..", or the rate in Hz, rate = ..')
        return self

    @property
    def measured(self) -> list[str]:
        """The columns of the readings. The first is a position."""
        joints = self.joints.values()
        names = [joint.position for joint in joints]
        names += [joint.velocity for joint in joints if joint.velocity and self.has_velocity]
        for sensor in self.sensors.values():
            names += sensor.columns
        return names

    @property
    def held(self) -> list[str]:
        """The columns whose value holds until the next: commands, goals and `enabled`."""
        commands = [joint.command for joint in self.joints.values()]
        return [name for name in (*commands, *self.goal, self.enabled) if name]

    def read_options(self, map_folder: Path) -> ReadOptions:
        """Return what a format's reader needs of this map, which is kept in `map_folder`."""
        messages = map_folder / self.messages if self.messages else None
        wanted = [*self.measured, *self.held]
        return ReadOptions(self.encoding, self.delimiter, self.decimal, self.sheet, messages, wanted)

    @property
    def has_velocity(self) -> bool:
        """Whether every joint has a column for its velocity. Otherwise none of them is used."""
        return all(joint.velocity for joint in self.joints.values())

    @property
    def derives_velocity(self) -> bool:
        """Whether the velocities come from the positions, here or in the program that logged them."""
        return self.velocity == "difference" or not self.has_velocity


def read_map(path: Path, robot: RobotSpec) -> LogMap:
    """Read a map file. Raises InputError if it is invalid, unfinished or does not fit the robot."""
    values = read_toml(path, "map", MAP_FORMAT)
    if values.get("rate") == UNKNOWN:
        raise InputError(f"{path}: the log has no time, so give its rate in Hz, such as rate = 50.")
    if values.get("decimal") == UNKNOWN:
        raise InputError(f'{path}: a number such as 2,524 has two readings. Set decimal to "." or ",".')
    values = share_defaults(values, "joint")
    joints = values.get("joints")
    for name, entry in joints.items() if isinstance(joints, dict) else ():
        if isinstance(entry, dict) and entry.get("position_scale") == UNKNOWN:
            raise InputError(f"{path}: the log does not show the unit of {name}. Give its position_scale.")
    log_map = parse(LogMap, values, path)
    problem = _first_mismatch(log_map, robot)
    if problem:
        raise InputError(f"{path}: {problem}")
    return log_map


def _first_mismatch(log_map: LogMap, robot: RobotSpec) -> str | None:
    if UNKNOWN in (*log_map.measured, *log_map.held):
        return f'a column is still "{UNKNOWN}". Put the name of one of the log\'s columns there.'
    for name, columns in log_map.joints.items():
        if name not in robot.joints:
            return "joints: " + unknown("joint", name, robot.joints)
        motor = robot.actuators.get(name)
        if motor and not columns.command:
            return (
                f'joints.{name} has a motor. Name the column of its command: target, torque or speed = ".."'
            )
        if columns.command and not motor:
            return f"joints.{name} has a command, and no motor in the robot file. Add it under [actuators]."
        if motor and columns.target and not (columns.kp or motor.kp):
            return f"joints.{name} has a target. Add the gains that followed it: kp = .., kd = .."
        if motor and columns.speed and not (columns.kd or motor.mode == "velocity"):
            return f"joints.{name} has a speed. Add the gain that followed it: kd = .."
    missing = [name for name in robot.joints if name not in log_map.joints]
    if missing:
        return (
            f"joints lacks {', '.join(missing)}. "
            "Add their columns, or remove them from the robot file's [joints]."
        )
    for name, sensor in log_map.sensors.items():
        if name not in robot.sensors:
            return "sensors: " + unknown("sensor", name, robot.sensors)
        width = robot.sensors[name].width
        if len(sensor.columns) != width:
            return f"sensors.{name} takes {width} columns, not {len(sensor.columns)}."
    return None
