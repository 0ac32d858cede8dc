"""Choosing the rows of a log that can be used, and accounting for every other one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from deploy.finding import Finding
from firmware_bridge.errors import InputError
from hil.data.logs.map_file import SECONDS, LogMap
from hil.data.logs.signals import LONGEST_PERIOD, likely_time_unit
from hil.data.logs.table import Table
from hil.data.windows import gaps
from hil.stats import Values

FEWEST_ROWS = 8
FASTEST_RATE = 2000.0  # Hz
_LARGEST = 1e20  # of any value; a sentinel beyond it would not fit a recording
_LISTED = 8


@dataclass(frozen=True)
class Rows:
    kept: NDArray[np.intp]
    time: Values  # s, of those
    findings: list[Finding]

    @property
    def period(self) -> float:
        return float(np.median(np.diff(self.time)))


def choose_rows(table: Table, log_map: LogMap, columns: dict[str, Values]) -> Rows:
    """`columns` are all those that the map names."""
    findings, usable = [], {name: np.abs(each) < _LARGEST for name, each in columns.items()}
    for name, good in usable.items():
        if good.mean() < 0.5:
            raise InputError(
                f"{table.path}: the column {name!r} has no number at "
                f"{_places(table, np.flatnonzero(~good))}. "
                "Fill it in, or map another."
            )

    def leave_out(kind: str, rows: NDArray[np.intp], why: str, fix: str = "") -> None:
        if len(rows):
            detail = f"Left out {len(rows):,} row{'s' * (len(rows) > 1)} {why}: {_places(table, rows)}."
            findings.append(Finding(kind=kind, detail=detail, fix=fix, size=len(rows)))

    whole = np.all(list(usable.values()), axis=0)
    leave_out("unreadable_rows", np.flatnonzero(~whole), "without a number in every mapped column")
    kept = np.flatnonzero(whole)
    raw = columns[log_map.time][kept]
    if len(back := np.flatnonzero(np.diff(raw) < 0)):
        raise InputError(
            f"{table.path}: time runs backwards at {_places(table, kept[back[:1] + 1])}, from "
            f"{raw[back[0]]:.10g} to {raw[back[0] + 1]:.10g}. Split the file there if it holds two runs, "
            "or sort it, or unwrap its clock."
        )
    moves = np.diff(raw, prepend=-np.inf) > 0
    leave_out("repeated_times", kept[~moves], "with the time of the row before")
    kept, raw = kept[moves], raw[moves]
    _require_enough(table, len(kept), "")
    _check_time_unit(table, log_map, raw)

    time = raw * SECONDS[log_map.time_unit]
    if log_map.range:
        (first, last), since = log_map.range, time - time[0]
        inside = (first <= since) & (since <= last)
        _require_enough(table, int(inside.sum()), f" from {first:g} to {last:g} s of its {since[-1]:.4g} s")
        leave_out("outside_range", kept[~inside], f"outside {first:g} to {last:g} s")
        kept, time = kept[inside], time[inside]
    if log_map.enabled:
        on = columns[log_map.enabled][kept] != 0
        _require_enough(table, int(on.sum()), " with the motors on")
        leave_out("motors_off", kept[~on], "with the motors off")
        kept, time = kept[on], time[on]
    return Rows(kept, time, [*findings, *_timing(table, kept, time)])


def _require_enough(table: Table, count: int, where: str) -> None:
    if count < FEWEST_ROWS:
        raise InputError(f"{table.path} has {count} usable rows{where}. At least {FEWEST_ROWS} are needed.")


def _check_time_unit(table: Table, log_map: LogMap, raw: Values) -> None:
    step, likely = float(np.median(np.diff(raw))) * SECONDS[log_map.time_unit], likely_time_unit(raw)
    if step >= LONGEST_PERIOD or step * FASTEST_RATE < 0.99:
        names = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
        fix = (
            f"The time looks like {names[likely]}, not {names[log_map.time_unit]}: "
            f'set time_unit = "{likely}".'
            if likely != log_map.time_unit
            else f"Give a log at {1 / LONGEST_PERIOD:g} to {FASTEST_RATE:g} Hz."
        )
        raise InputError(f"{table.path}: its rows would be {step:.4g} s apart. {fix}")


def _timing(table: Table, kept: NDArray[np.intp], time: Values) -> Iterator[Finding]:
    steps = np.diff(time)
    period = float(np.median(steps))
    long = gaps(time, period)
    jitter = float(steps[~long].std())
    yield Finding(
        kind="jitter",
        detail=f"Rows are {period * 1e3:.4g} ms apart, give or take {jitter * 1e3:.2g} ms, and at most "
        f"{steps.max() * 1e3:.4g} ms. Their own times are kept.",
        size=jitter,
    )
    if long.any():
        yield Finding(
            kind="gaps",
            detail=f"No replay will cross the {long.sum()} gap{'s' * int(long.sum() > 1)} before "
            f"{_places(table, kept[1:][long])}, of {steps[long].sum():.3g} s in all.",
            size=int(long.sum()),
        )


def _places(table: Table, rows: Sequence[int] | NDArray[np.intp]) -> str:
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    spans = [" to ".join(dict.fromkeys(str(table.places[end]) for end in (run[0], run[-1]))) for run in runs]
    listed = ", ".join(spans[:_LISTED]) + " and more" * (len(spans) > _LISTED)
    return f"{table.place}{'s' * (len(rows) > 1)} {listed}"
