"""Faults that a simulated rig can be given, to see whether the gate and `calibrate` catch them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from firmware_bridge.errors import InputError, unknown
from firmware_bridge.spec import IMU_KINDS, RobotSpec

if TYPE_CHECKING:  # parsing a fault should not import torch
    from sim_train.parameters import Parameters


class FaultKind(NamedTuple):
    meaning: str
    example: str
    bounds: tuple[float, float] = (-1.0, -1.0)  # the value of a kind that takes no number is -1
    form: Literal["number", "joint", "word", "angles"] = "number"  # of what follows the equals sign
    plant: Literal["added", "factor", None] = None  # to the parameter of this name; else it is in the wiring
    joints: Literal["joint", "driven joint", None] = None  # those of which one may be picked
    sensors: tuple[str, ...] = ()  # the kinds that it affects


KINDS = {
    "delay": FaultKind("added seconds", "0.08", (0, 1), plant="added"),
    "motor_strength": FaultKind("a factor", "0.5", (0, 100), plant="factor", joints="driven joint"),
    "sensor_noise": FaultKind("a factor", "4", (0, 1e6), plant="factor"),
    "encoder_offset": FaultKind("added rad or m", "0.1", (-10, 10), plant="added", joints="joint"),
    "encoder_scale": FaultKind("a factor", "2", (-1e4, 1e4), joints="joint"),
    "velocity_scale": FaultKind("a factor", "0.8", (-1e4, 1e4), joints="joint"),
    "joint_sign": FaultKind("a joint's name", "knee", form="joint", joints="joint"),
    "motor_sign": FaultKind("a joint's name", "knee", form="joint", joints="joint"),
    "imu_mount": FaultKind("roll, pitch and yaw in rad", "3.14,0,0", form="angles", sensors=IMU_KINDS),
    "imu_order": FaultKind("one word", "xyzw", form="word", sensors=("orientation",)),
    "gyro_scale": FaultKind("a factor", "57.3", (-1e4, 1e4), sensors=("gyro",)),
    "gyro_frame": FaultKind("one word", "world", form="word", sensors=("gyro",)),
}


@dataclass(frozen=True)
class Fault:
    kind: str
    value: float = -1.0
    joint: str | None = None  # None is every joint
    angles: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(unknown("fault", self.kind, KINDS))
        kind = KINDS[self.kind]
        low, high = kind.bounds
        turns = sum(abs(angle) <= math.tau for angle in self.angles)
        if not low <= self.value <= high or not turns == len(self.angles) == 3 * (kind.form == "angles"):
            span = f", from {low:g} to {high:g}" if kind.form == "number" else ""
            raise InputError(
                f"The fault {self.kind} takes {kind.meaning}{span}, such as {self.kind}={kind.example}."
            )
        if self.joint is not None and not kind.joints:
            raise InputError(
                f"The fault {self.kind} affects the whole robot. Write {self.kind}={kind.example}."
            )

    def __str__(self) -> str:
        kind = KINDS[self.kind]
        if kind.form == "number":
            return f"{self.kind}{'' if self.joint is None else ':' + self.joint}={self.value:g}"
        return f"{self.kind}={self.joint or ','.join(f'{each:g}' for each in self.angles) or kind.example}"

    def columns(self, names: list[str], noun: str) -> int | slice:
        if self.joint is None:
            return slice(None)
        if self.joint not in names:
            raise InputError(f"The fault {self}: " + unknown(noun, self.joint, names))
        return names.index(self.joint)


def parse_fault(text: str) -> Fault:
    """Read `KIND=VALUE` or `KIND:JOINT=VALUE`."""
    if "=" not in text:
        raise InputError(f"The fault {text!r} has no value. Write KIND=VALUE, such as delay=0.08.")
    name, _, rest = (part.strip() for part in text.partition("="))
    form = KINDS[name].form if name in KINDS else "number"
    if form == "joint":
        return Fault(name, joint=rest)
    if form == "word":
        return Fault(name, -1.0 if rest == KINDS[name].example else math.nan)
    if form == "angles":
        return Fault(name, angles=tuple(map(_number, rest.split(","))))
    subject, _, number = text.rpartition("=")
    name, colon, joint = subject.partition(":")
    return Fault(name.strip(), _number(number), joint if colon else None)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan  # refused later, with what the kind takes


def apply_faults(faults: Iterable[Fault], parameters: "Parameters", robot: RobotSpec) -> None:
    """Those of the plant. `Wiring` takes the rest."""
    for fault in faults:
        kind = KINDS[fault.kind]
        if kind.plant:
            names = robot.actuated if kind.joints == "driven joint" else list(robot.joints)
            values = parameters[fault.kind][:, fault.columns(names, kind.joints or "joint")]
            if kind.plant == "added":
                values += fault.value
            else:
                values *= fault.value
