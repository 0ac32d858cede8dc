"""What `doctor` and `calibrate` report."""

from firmware_bridge.schema import Schema


class Finding(Schema):
    kind: str
    detail: str
    fix: str = ""  # empty if nothing is left for the user to do
    joint: str | None = None
    sensor: str | None = None
    size: float | None = None


def problem(kind: str, detail: str, fix: str = "") -> Finding:
    return Finding(kind=kind, detail=detail, fix=fix)
