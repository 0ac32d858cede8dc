"""Reading folders of verdicts. A night is one verdict, whatever the time of day."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from firmware_bridge.errors import InputError
from firmware_bridge.formats.schema import parse
from hil.verdict.result import Verdict, read_stored

MAX_FILES = 100_000
CASE = "case.json"  # beside a suite's verdict
LISTING = "approved.json"  # names the recordings of a suite's baseline, unless it holds rig.mcap alone
_NOT_VERDICTS = (CASE, LISTING, "history.json")  # Driftgate's own, which need no mention
_LARGEST = 1e30  # of a value; more is damage, and its square would overflow

Number = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]
Quantity = tuple[str, str | None]  # a kind, and a joint or a body if it has one


class _Part(BaseModel):
    """A part of a verdict's JSON. A later release may add keys, and the first one wrote fewer."""

    model_config = ConfigDict(extra="ignore", frozen=True)


class StoredEstimate(_Part):
    """An entry of `estimates`, or a margin's `measured`."""

    kind: str = ""
    joint: str | None = None
    size: float | None = None
    low: float | None = None
    high: float | None = None
    sliding: bool = False


class StoredStatistic(_Part):
    """An entry of `statistics`."""

    rig: float | None = None
    low: float | None = None
    high: float | None = None
    unit: str = ""
    better: Annotated[int, Field(ge=-1, le=1)] = 0
    bound: Number = 0.0


class _Margin(_Part):
    kind: str
    fails: Number | None = None
    measured: StoredEstimate | None = None


class _Provenance(_Part):
    physics: str = ""
    firmware: str = ""


class StoredVerdict(_Part):
    """What a history reads of verdict.json."""

    verdict: Verdict
    task: str
    episodes: Annotated[int, Field(ge=0, le=10**9)] = 0
    recorded_at: datetime | None = None
    robot: str | None = None
    robot_id: str | None = None
    bundle: str | None = None
    calibration: str | None = None
    recordings: str | None = None
    approved: str | None = None
    estimates: list[StoredEstimate] | None = None
    statistics: dict[str, StoredStatistic] = {}
    margins: list[_Margin] = []
    realness: list[_Provenance] = []


@dataclass(frozen=True)
class Reading:
    """One night's value of one quantity, with its 90% interval if it has one."""

    size: float
    low: float | None
    high: float | None
    sliding: bool = False  # its joint is prismatic
    statistic: StoredStatistic | None = None  # for a loss or a result, and None for a fitted quantity


@dataclass(frozen=True)
class Night:
    """One verdict, reduced to what a history needs.

    Attributes:
        path: Its file.
        root: The folder, of those that were given, in which it was found.
        date: When it was recorded, in UTC. A verdict that does not say has the date of its file.
        case: Its name in its suite, if it has one.
        stored: Its names and digests. Its tables have been emptied into `readings`.
        failing_at: The policy's margins: by kind of fault, the size at which it fails.
    """

    path: Path
    root: Path
    date: datetime
    case: str | None
    stored: StoredVerdict
    readings: dict[Quantity, Reading]
    failing_at: dict[str, float]

    @property
    def rig(self) -> str:
        """Whether the robot was real, or else which engine simulated it."""
        return "; ".join(sorted({source.physics for source in self.stored.realness}))

    @property
    def conditions(self) -> dict[str, str | None]:
        """What may shift every value at once, with nothing worn."""
        return {
            "policy": self.stored.bundle,
            "firmware": "; ".join(sorted({source.firmware for source in self.stored.realness})),
            "calibration": self.stored.calibration,
            "approved run": self.stored.approved,
        }


def read_nights(folders: Sequence[Path]) -> tuple[list[Night], list[str]]:
    """Read every verdict in or under these folders. A verdict's own file may stand for a folder.

    Returns:
        The nights, oldest first, and a sentence for each file that was skipped.

    Raises:
        InputError: A folder is missing, or they hold more than `MAX_FILES` JSON files.
    """
    nights: dict[object, Night] = {}
    skipped = []
    for root, path in _json_files(folders):
        try:
            night = _read_night(path, root)
        except (InputError, OSError) as error:
            reason = str(error)
            skipped.append(reason if str(path) in reason else f"{path}: {reason}")
            continue
        first = nights.setdefault(_sameness(night), night)
        if first is not night:
            skipped.append(f"{path} repeats {first.path}.")
    return sorted(nights.values(), key=lambda night: (night.date, night.path)), skipped


def _json_files(folders: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Each file once, with the folder that it was found in."""
    found: dict[str, tuple[Path, Path]] = {}
    for root in folders:
        if not root.exists():
            raise InputError(f"{root} does not exist. Give folders that hold verdicts or suites' results.")
        for path in _walk(root):
            found.setdefault(os.path.realpath(path), (root, path))
            if len(found) > MAX_FILES:
                raise InputError(f"{root} brings the JSON files to over {MAX_FILES:,}. Give fewer folders.")
    return list(found.values())


def _walk(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        yield root
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(".json") and name not in _NOT_VERDICTS and not name.startswith("."):
                yield Path(folder, name)


def _read_night(path: Path, root: Path) -> Night:
    if not path.is_file():  # a pipe would never end
        raise InputError(f"{path} is not a plain file.")
    values = read_stored(path)
    if not {"verdict", "task"} <= values.keys():
        raise InputError(f"{path} is not a verdict of the gate.")
    stored = parse(StoredVerdict, values, path)
    readings = _readings(stored)
    if not readings:
        raise InputError(f"{path} holds no measurement: its verdict is {stored.verdict}.")
    date = stored.recorded_at or datetime.fromtimestamp(path.stat().st_mtime, timezone.utc)
    if not 1970 <= date.year < 3000:
        raise InputError(f"{path} is dated {date.date()}, which cannot be right.")
    date = date.astimezone(timezone.utc) if date.tzinfo else date.replace(tzinfo=timezone.utc)
    failing_at = {margin.kind: margin.fails for margin in stored.margins if margin.fails is not None}
    emptied = stored.model_copy(update={"estimates": None, "statistics": {}, "margins": []})
    return Night(path, root, date, _case_name(path), emptied, readings, failing_at)


def _readings(stored: StoredVerdict) -> dict[Quantity, Reading]:
    estimates = stored.estimates
    if estimates is None:  # the first release kept only the worst joint's, beside each margin
        measured = [(margin.kind, margin.measured) for margin in stored.margins]
        estimates = [found.model_copy(update={"kind": kind}) for kind, found in measured if found]
    readings: dict[Quantity, Reading] = {}
    for estimate in estimates:
        size, low, high = map(_usable, (estimate.size, estimate.low, estimate.high))
        if size is not None:
            readings[estimate.kind, estimate.joint] = Reading(size, low, high, estimate.sliding)
    for name, statistic in stored.statistics.items():
        size, low, high = map(_usable, (statistic.rig, statistic.low, statistic.high))
        if size is not None:
            readings.setdefault((name, None), Reading(size, low, high, statistic=statistic))
    return readings


def _usable(value: float | None) -> float | None:
    return value if value is not None and abs(value) <= _LARGEST else None


def _case_name(verdict: Path) -> str | None:
    path = verdict.with_name(CASE)
    with suppress(InputError, OSError):
        name = read_stored(path).get("name")
        return name if isinstance(name, str) else None
    return None


def _sameness(night: Night) -> object:
    """Equal for copies of a verdict, and for verdicts on the same recordings."""
    stored = night.stored
    content = stored.recordings or hashlib.sha256(repr(night.readings).encode()).digest()
    return stored.recorded_at, stored.robot_id, night.case, content
