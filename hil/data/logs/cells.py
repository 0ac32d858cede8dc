"""A column's cells: gathering them into an array, and parsing their text as numbers, lists and times."""

import contextlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from datetime import date, datetime, time, timezone
from typing import Any

import dateutil.parser
import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from hil.stats import Values

Cells = NDArray[Any]  # numbers, numpy times, or TEXT
TEXT = np.dtypes.StringDType()

_PLAIN = str.maketrans(
    {"\N{MINUS SIGN}": "-"} | dict.fromkeys("'\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}")
)
_FLAGS = {"true": 1.0, "false": 0.0}
_THOUSANDS = {".": ",", ",": "."}  # the separator that goes with each decimal mark
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{separator} ])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, separator in _THOUSANDS.items()
}
_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")  # as a spreadsheet may format one
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
# A month's name and a full year leave no doubt about which number is the day.
_MONTH_BY_NAME = re.compile(
    r"(\d\d?\W+[A-Za-z]{3,9}|[A-Za-z]{3,9}\W+\d\d?)\W+\d{4}\W+\d\d?:[\d:.]+( ?[AP]M)?"
)
_DATE, _TIME_OF_DAY = TypeAdapter(datetime), TypeAdapter(time)


def as_cells(values: Sequence[Any]) -> Cells:
    """Make an array of Python values: of numbers if all are numbers or None, and otherwise of text."""
    types = set(map(type, values))
    if types == {str}:
        return np.array(values, TEXT)
    if all(
        value_type is type(None) or issubclass(value_type, int | float | np.number) for value_type in types
    ):
        with contextlib.suppress(OverflowError):  # a clock in ns may pass 64 bits, and text keeps its digits
            return np.array(values, np.int64 if types == {int} else float)
    return np.array(["" if value is None else str(value) for value in values], TEXT)


def join_cells(chunks: Sequence[Cells]) -> Cells:
    """Put the chunks of a column end to end. If any is text, so is the whole."""
    if any(chunk.dtype == TEXT for chunk in chunks):
        chunks = [chunk.astype(TEXT, copy=False) for chunk in chunks]
    return np.concatenate(chunks) if chunks else np.zeros(0)


def read_numbers(cells: Cells, decimal: str, marks: Collection[str]) -> tuple[Values, NDArray[np.intp]]:
    """Parse a column of text.

    Args:
        cells: The column.
        decimal: The decimal mark, if the map states it.
        marks: The decimal marks that the file's other columns use.

    Returns:
        The numbers, with NaN where a cell holds none; and the rows, such as one of 2,524, that have two
        readings between which nothing decides.
    """
    no_rows = np.zeros(0, np.intp)
    if "," not in (decimal or marks):
        with contextlib.suppress(ValueError):  # nearly every column holds only what numpy reads
            return np.where(cells == "", "nan", cells).astype(float), no_rows
    if decimal:
        return _read_with(decimal, cells), no_rows
    readings = {mark: _read_with(mark, cells) for mark in _THOUSANDS}
    values = np.where(np.isnan(readings["."]), readings[","], readings["."])
    is_ambiguous = np.abs(readings["."] - readings[","]) > 0
    if is_ambiguous.any():
        is_clear = np.isfinite(values) & ~is_ambiguous
        mark = _deciding_mark(cells[is_ambiguous], cells[is_clear], marks)
        if mark is None:
            return values, np.flatnonzero(is_ambiguous)
        values[is_ambiguous] = readings[mark][is_ambiguous]
    return values, no_rows


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return each decimal mark without which one of these cells would be no number."""
    marks = set()
    for cell in cells:
        fitting = [mark for mark in _THOUSANDS if not np.isnan(_number(cell, mark))]
        if len(fitting) == 1:
            marks.update(fitting)
    return marks


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a time, or a list that starts with a number."""
    first = next(iter(list_items(cell)), cell)
    return any(np.isfinite(_number(first, mark)) for mark in _THOUSANDS) or read_moment(cell) is not None


def list_items(cell: str) -> list[str]:
    """Split a cell that holds a list or a tuple, as Python or numpy prints one. Any other has no items."""
    text = cell.strip()
    brackets = text[:1] + text[-1:]
    is_list = brackets == "[]" or (brackets == "()" and ("," in text or " " in text))
    return text[1:-1].replace(",", " ").split() if is_list else []


def read_moment(cell: str) -> datetime | None:
    """Parse an ISO 8601 time, in UTC unless it says otherwise. Returns None for any other cell.

    A date that starts with its year may have slashes or dots. A date may also give its month's English name.
    A time of day with no date falls in the year 1.
    """
    if ":" not in cell:  # pydantic would take a number for a Unix time
        return None
    text = _YEAR_FIRST.sub(r"\1-\2-\3", cell.strip())
    try:
        if text.index(":") == 2:
            moment = datetime.combine(date.min, _TIME_OF_DAY.validate_python(text))
        elif _MONTH_BY_NAME.fullmatch(text):
            moment = dateutil.parser.parse(text)
        else:
            moment = _DATE.validate_python(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def _deciding_mark(ambiguous: Cells, clear: Cells, marks_of_file: Collection[str]) -> str | None:
    """The one decimal mark that a column's clear cells use, or else its file. None if that leaves a doubt."""
    own_marks = decimal_marks(clear)
    marks = own_marks or set(marks_of_file)
    if len(marks) > 1:
        return None
    mark = next(iter(marks), ".")
    separator = _THOUSANDS[mark]
    if not any(separator in cell for cell in ambiguous):
        return mark
    # Two programs may have written one file, so thousands need evidence from the column itself.
    if own_marks:
        return mark if any(separator in cell for cell in clear) else None
    return mark if marks and len(clear) else None


def _read_with(mark: str, cells: Cells) -> Values:
    return np.fromiter((_number(cell, mark) for cell in cells), float, len(cells))


def _number(cell: str, mark: str) -> float:
    text = cell.strip()
    if not text.isascii() or "'" in text:
        text = unicodedata.normalize("NFKC", text.translate(_PLAIN))
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    grouped = _GROUPED[mark].fullmatch(text)
    if grouped:
        text = text.replace(grouped[1], "")
    elif _THOUSANDS[mark] in text:
        return np.nan
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return _FLAGS.get(text.lower(), np.nan)
