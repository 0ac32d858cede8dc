"""Faults that a simulated rig can be given, to see whether the gate catches them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from firmware_bridge.errors import InputError, unknown
from firmware_bridge.spec import RobotSpec

if TYPE_CHECKING:  # parsing a fault should not import torch
    from sim_train.parameters import Parameters


class FaultKind(NamedTuple):
    meaning: str
    example: float
    largest: float
    added: bool = False  # to the parameter of the same name; otherwise a factor on it
    per_joint: bool = False


KINDS = {
    "delay": FaultKind("added seconds", 0.08, 1.0, added=True),
    "motor_strength": FaultKind("a factor", 0.5, 100.0, per_joint=True),
    "sensor_noise": FaultKind("a factor", 4.0, 1e6),
}


@dataclass(frozen=True)
class Fault:
    kind: str
    value: float
    joint: str | None = None  # None is every joint

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(unknown("fault", self.kind, KINDS))
        kind = KINDS[self.kind]
        if not 0 <= self.value <= kind.largest:
            raise InputError(
                f"The fault {self.kind} takes {kind.meaning}, from 0 to {kind.largest:g}, "
                f"such as {self.kind}={kind.example:g}."
            )
        if self.joint is not None and not kind.per_joint:
            raise InputError(
                f"The fault {self.kind} affects the whole robot. Write {self.kind}={self.value:g}."
            )

    def __str__(self) -> str:
        return f"{self.kind}{'' if self.joint is None else ':' + self.joint}={self.value:g}"


def parse_fault(text: str) -> Fault:
    """Read `KIND=VALUE` or `KIND:JOINT=VALUE`."""
    subject, equals, number = text.rpartition("=")
    if not equals:
        raise InputError(f"The fault {text!r} has no value. Write KIND=VALUE, such as delay=0.08.")
    kind, colon, joint = subject.partition(":")
    try:
        value = float(number)
    except ValueError:
        value = math.nan  # refused below, with what the kind takes
    return Fault(kind.strip(), value, joint if colon else None)


def apply_faults(faults: Iterable[Fault], parameters: "Parameters", robot: RobotSpec) -> None:
    for fault in faults:
        values = parameters[fault.kind]
        if fault.joint is not None:
            if fault.joint not in robot.actuated:
                raise InputError(
                    f"The fault {fault}: " + unknown("driven joint", fault.joint, robot.actuated)
                )
            values = values[:, robot.actuated.index(fault.joint)]
        if KINDS[fault.kind].added:
            values += fault.value
        else:
            values *= fault.value
