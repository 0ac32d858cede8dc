"""Checks that know their path: equal where two paths should be, skipped where they differ on purpose."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np

from deploy.engine import Floats
from firmware_bridge.errors import CheckFailed
from firmware_bridge.schema import Schema

ROUNDING = 2e-4  # of 1 + |expected|; FP32 sums in another order stay well inside it


class Check(Schema):
    name: str
    status: Literal["pass", "fail", "skipped"]
    detail: str


def holds(name: str, passed: object, detail: str) -> Check:
    return Check(name=name, status="pass" if passed else "fail", detail=detail)


def skipped(name: str, reason: str) -> Check:
    return Check(name=name, status="skipped", detail=reason)


def equal(name: str, actual: Mapping[str, Floats], expected: Mapping[str, Floats]) -> Check:
    """Every expected array, to rounding. A failure names the output and shows both values."""
    worst = 0.0
    for output, wanted in expected.items():
        got = actual.get(output)
        if got is None or got.shape != wanted.shape:
            found = "missing" if got is None else f"of shape {got.shape}"
            return holds(name, False, f"{output} is {found}, and should be of shape {wanted.shape}")
        error = np.nan_to_num(np.abs(got - wanted) / (1 + np.abs(wanted)), nan=np.inf)
        if error.max() > ROUNDING:
            at = np.unravel_index(error.argmax(), error.shape)
            return holds(
                name, False, f"{output}[{at[-1]}] of sample {at[0]} is {got[at]:.6g}, not {wanted[at]:.6g}"
            )
        worst = max(worst, float(error.max()))
    return holds(name, True, f"{len(next(iter(expected.values())))} samples, largest error {worst:.1e}")


def require(checks: Iterable[Check], consequence: str) -> None:
    if failed := [f"  {check.name}: {check.detail}" for check in checks if check.status == "fail"]:
        raise CheckFailed("\n".join([consequence, *failed]))
