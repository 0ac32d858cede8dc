"""A named cause: what it is, where, how large, and what to do about it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hil.faults.catalogue import KINDS, Fault

UNEXPLAINED = "unexplained"
CONFIDENCE = 1.645  # standard deviations, for a 90% interval

# {size} has its unit, and {where} is a joint or "every joint".
_WORDS = {
    "delay": (
        "Commands arrive {size} later than on the nominal robot",
        "Run `driftgate doctor --port`, or widen uncertainty.delay and train again.",
    ),
    "packet_loss": ("The link loses {size} of its frames", "Check the cable, its shielding and the baud."),
    "motor_strength": (
        "The motor of {where} gives {size} of its torque",
        "Check its supply, current limit and torque constant, or widen uncertainty.motor_strength.",
    ),
    "motor_lag": (
        "The torque of {where} lags by {size}",
        "Check the drive's current loop and filters, or widen uncertainty.motor_lag.",
    ),
    "friction": (
        "There is {size} of added dry friction in {where}",
        "Check its bearings and gears, or change its friction in the robot file.",
    ),
    "payload": ("The robot carries {size} more than its model", "Weigh it, or widen uncertainty.payload."),
    "encoder_offset": ("The encoder of {where} reads {size} too much", "Run `driftgate calibrate`."),
    "sensor_noise": (
        "The sensors have {size} of their declared noise",
        "Check grounding and vibration, or raise the noise in the robot file.",
    ),
    "spikes": (
        "A sensor spikes in {size} of its samples",
        "Check its cable and shielding, or declare the spike_share in the robot file.",
    ),
    "joint_sign": ("The direction of {where} is reversed", "Run `driftgate calibrate`."),
    "joint_swap": ("The joints {where} are swapped", "Swap their connectors or their drives' ids."),
    "imu_order": ("The IMU sends its quaternion as xyzw, not wxyz", "Run `driftgate calibrate`."),
    "gyro_scale": ("The gyro reads {size} of the true rate", "Check its unit, or run `driftgate calibrate`."),
    UNEXPLAINED: (
        "No known fault explains this",
        "Compare the model with the robot, starting from the plots.",
    ),
}
_MEASURED = ("delay", "packet_loss", "sensor_noise", "spikes", "imu_order", "gyro_scale")
_UNITS = {"delay": (1e3, "ms"), "motor_lag": (1e3, "ms"), "payload": (1, "kg")}
_JOINT_UNITS = {"friction": ("N m", "N"), "encoder_offset": ("rad", "m")}


def figure(kind: str, size: float, sliding: bool = False) -> str:
    """A fault's size, for people."""
    if kind in _JOINT_UNITS:
        return f"{size:.3g} {_JOINT_UNITS[kind][sliding]}"
    if kind in _UNITS:
        return f"{size * _UNITS[kind][0]:.3g} {_UNITS[kind][1]}"
    return f"{size:,.0%}" if abs(size) >= 0.1 else f"{size:.1%}"


@dataclass(frozen=True)
class Cause:
    """The size is in the units of `--fault`, and `low` to `high` is its 90% interval."""

    kind: str
    size: float | None = None
    joint: str | None = None
    evidence: str = ""
    low: float | None = None
    high: float | None = None
    other: str | None = None  # the second joint of a swap
    sliding: bool = False
    confirmed: bool | None = None  # by simulating it; None where the losses show no symptom to reproduce

    @property
    def fault(self) -> Fault | None:
        """What would cause it on a simulated rig."""
        if self.kind == UNEXPLAINED:
            return None
        low, high = KINDS[self.kind].bounds
        return Fault(self.kind, min(max(self.size or 0.0, low), high), self.joint, other=self.other)

    @property
    def headline(self) -> str:
        where = " and ".join(name for name in (self.joint, self.other) if name) or "every joint"
        if self.kind == "payload" and (self.size or 0) < 0:
            return f"The robot weighs {self.figure(-(self.size or 0))} less than its model"
        return _WORDS[self.kind][0].format(size=self.figure(self.size), where=where)

    @property
    def interval(self) -> str:
        return "" if self.low is None else f"{self.figure(self.low)} to {self.figure(self.high)}"

    @property
    def fix(self) -> str:
        return _WORDS[self.kind][1]

    def figure(self, size: float | None) -> str:
        return figure(self.kind, math.nan if size is None else size, self.sliding)

    def is_like(self, other: "Cause") -> bool:
        return (self.kind, self.joint, self.other) == (other.kind, other.joint, other.other)

    def as_json(self) -> dict[str, Any]:
        names = ("kind", "size", "joint", "low", "high", "headline", "evidence", "fix", "confirmed")
        return {name: getattr(self, name) for name in names} | (
            {"joint": f"{self.joint},{self.other}"} if self.other else {}
        )


def doubted(causes: Sequence[Cause], doubt: Cause) -> list[Cause]:
    """Puts `doubt` ahead of the causes that were inferred through the model, and marks those."""
    measured = [each for each in causes if each.kind in _MEASURED]
    inferred = [
        replace(each, confirmed=False) if each.fault else each
        for each in causes
        if each not in (*measured, doubt)
    ]
    return [*measured, doubt, *inferred]


@dataclass(frozen=True)
class Gauge:
    """A fault that is measured directly, and so has a size on every robot."""

    reading: Cause
    trained: tuple[float, float]
    slack: float  # the smallest excess that matters
    less_is_harmless: bool = True

    def exceeds(self, approved: "Gauge | None") -> bool:
        """Whether the whole interval lies beyond what training covered, or beyond an approved run's."""
        (low, high), (least, most) = self._bounds, approved._bounds if approved else self.trained
        return low > most + self.slack or (high < least - self.slack and not self.less_is_harmless)

    @property
    def _bounds(self) -> tuple[float, float]:
        return self.reading.low or 0.0, self.reading.high or 0.0


def share_interval(hits: int, count: int) -> dict[str, Any]:
    """A share with Wilson's interval, as a cause's fields."""
    square = CONFIDENCE**2
    centre = (hits + square / 2) / (count + square)
    reach = CONFIDENCE * math.sqrt(hits * (count - hits) / count + square / 4) / (count + square)
    return {"size": hits / count, "low": centre - reach, "high": centre + reach}
