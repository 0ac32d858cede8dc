"""The bounds of every number in a robot file.

They are far past any real robot's, and catch a slip of the unit or the exponent: a number that would overflow
the firmware's float32, round to zero in it, or switch a guard off. They apply where a person can type the
number. Runs, bundles and recordings open whatever they hold.

This module knows the file's keys and not its classes, so that `spec.py` can import it.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from firmware_bridge.errors import InputError

MAX_POSITION = 1e4  # rad; past it, a float32 no longer resolves a milliradian
MAX_SPEED = 1e5  # rad/s
MAX_TORQUE = 1e6  # N m
MIN_RANGE = 1e-4  # rad, the least width of a joint's range
SMALLEST = 1e-6  # of anything that must be above zero
_LARGEST_PLACEHOLDER = 1e30  # for a joint with no stops; with its margin, it still fits a float32
_MAX_PROBLEMS = 10  # in one error


class Bounds(NamedTuple):
    """The values that one key may have, both ends included."""

    low: float
    high: float
    unit: str = ""
    or_zero: bool = False  # zero is allowed too, and means "none"

    def allow(self, number: float) -> bool:
        """Whether `number` is one of those values."""
        return self.low <= number <= self.high or (self.or_zero and number == 0)


_POSITION = Bounds(-MAX_POSITION, MAX_POSITION, "rad")
_SPEED = Bounds(SMALLEST, MAX_SPEED, "rad/s")
_TORQUE = Bounds(SMALLEST, MAX_TORQUE, "N m")
_FACTOR = Bounds(SMALLEST, 100)
_FACTOR_OR_ZERO = Bounds(0, 100)
_ESTIMATE = Bounds(-1e12, 1e12)

# By table and key. A number that is not here has both of its bounds on its field in `spec.py`.
BOUNDS: dict[str, dict[str, Bounds]] = {
    "robot": {"voltage": Bounds(0, 1500, "V")},
    "joints": {
        "home": _POSITION,
        "range": _POSITION,
        "margin": Bounds(0, MAX_POSITION, "rad"),
        "velocity_limit": _SPEED,
        "wrap": Bounds(1e-3, MAX_POSITION, "rad"),
        "resolution": Bounds(0, math.pi, "rad a count"),
        "noise": Bounds(0, 1, "rad"),
        "velocity_noise": Bounds(0, 100, "rad/s"),
        "friction": Bounds(0, MAX_TORQUE, "N m"),
        "damping": Bounds(0, 1e6, "N m s/rad"),
        "armature": Bounds(0, 1e4, "kg m^2"),
    },
    "actuators": {
        "torque_limit": _TORQUE,
        "kp": Bounds(SMALLEST, 1e8, "N m/rad", or_zero=True),
        "kd": Bounds(0, 1e6, "N m s/rad"),
        "no_load_speed": _SPEED,
        "continuous_torque": _TORQUE,
        "peak_time": Bounds(1e-3, 600, "s"),
        "max_temperature": Bounds(0, 250, "deg C"),
        "stall_torque": _TORQUE,
        "rate_limit": _SPEED,
        "acceleration_limit": Bounds(SMALLEST, 1e8, "rad/s^2"),
        "strength": _FACTOR,
        "kp_factor": _FACTOR,
        "kd_factor": _FACTOR_OR_ZERO,
        "backlash": Bounds(0, math.pi, "rad"),
    },
    "sensors": {
        "noise": Bounds(0, 1e4),
        "bias": Bounds(0, 1e4),
        "spike_size": Bounds(0, 1e6),
        "stale_after": Bounds(1e-3, 600, "s", or_zero=True),
    },
    "uncertainty": {
        **dict.fromkeys(("mass", "contact_friction", "kp", "motor_strength", "motor_speed"), _FACTOR),
        **dict.fromkeys(("friction", "damping", "kd", "sensor_noise"), _FACTOR_OR_ZERO),
        "payload": Bounds(-1e4, 1e4, "kg"),
        "encoder_offset": Bounds(-math.pi, math.pi, "rad"),
    },
    "model_error": dict.fromkeys(("centre", "bias", "std", "resolution", "parts"), _ESTIMATE),
}


def check_numbers(spec: BaseModel, source: object) -> None:
    """Refuse the numbers that no robot could have.

    Args:
        spec: A `RobotSpec`.
        source: Where it came from, for the message.

    Raises:
        InputError: It names each such number, and its bounds.
    """
    problems = list(_problems(dict(spec)))
    if problems:
        raise InputError(f"{source}: " + "\n  ".join(problems[:_MAX_PROBLEMS]))


def _problems(robot: Mapping[str, Any]) -> Iterator[str]:
    yield from _out_of_bounds("", robot, BOUNDS["robot"])
    yield from _out_of_bounds("uncertainty.", dict(robot["uncertainty"]), BOUNDS["uncertainty"])
    for table in ("joints", "actuators", "sensors", "model_error"):
        for name, entry in robot[table].items():
            yield from _out_of_bounds(f"{table}.{name}.", dict(entry), BOUNDS[table])
    for name, joint in robot["joints"].items():
        yield from _range_problems(f"joints.{name}.", dict(joint))
    voltage = robot["voltage"]
    if voltage and voltage[0] == voltage[1]:
        yield f"voltage {list(voltage)} is empty, so any supply is a fault. Widen it, or remove it."


def _out_of_bounds(prefix: str, entry: Mapping[str, Any], table: Mapping[str, Bounds]) -> Iterator[str]:
    for key, bounds in table.items():
        value = entry[key]
        if value is None or (key == "range" and _means_no_stops(value)):
            continue
        numbers = value if isinstance(value, tuple) else [value]
        outside = [number for number in numbers if not bounds.allow(number)]
        if outside:
            allowed = f"{bounds.low:g} to {bounds.high:g} {bounds.unit}".strip()
            yield f"{prefix}{key}: {outside[0]:g} is outside {allowed}. Check its unit and its exponent."


def _means_no_stops(joint_range: tuple[float, float]) -> bool:
    """A URDF must give a limited joint a range, so a joint that has none gets one such as ±1e16."""
    low, high = joint_range
    return -_LARGEST_PLACEHOLDER <= low < -MAX_POSITION and MAX_POSITION < high <= _LARGEST_PLACEHOLDER


def _range_problems(prefix: str, joint: Mapping[str, Any]) -> Iterator[str]:
    if joint["range"] is None:
        return
    low, high = joint["range"]
    width = high - low
    if width < MIN_RANGE:
        yield (
            f"{prefix}range {[low, high]} leaves the joint no room to move. "
            "Give its two stops, or remove the key if it has none."
        )
        return
    for key in ("margin", "resolution", "noise"):
        value = joint[key]
        if value is not None and value > width:
            yield f"{prefix}{key}: {value:g} is more than the whole range, of {width:g} rad. Lower it."
