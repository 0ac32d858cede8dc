"""A CSV or NPZ log as named columns of numbers, however a spreadsheet saved it."""

import csv
import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from deploy.bundle import unpack_arrays
from firmware_bridge.errors import InputError, unknown
from firmware_bridge.schema import read_bytes, read_text
from hil.stats import Values

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 128 << 20, 1_000_000, 2000
_HEAD_LINES = 200  # among which the header must be
_DELIMITERS = ";\t,| "
_PLAIN = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": None, "\N{NARROW NO-BREAK SPACE}": None})


@dataclass(frozen=True)
class Table:
    """A cell that holds no number reads as NaN. Names match in any letter case."""

    path: Path
    names: Sequence[str]
    places: Sequence[int]  # of each row in the file
    place: str  # what the file calls a row
    read: Callable[[int], Values]

    def column(self, name: str) -> Values:
        found = [index for index, each in enumerate(self.names) if each == name]
        found = found or [index for index, each in enumerate(self.names) if _folded(each) == _folded(name)]
        if not found:
            raise InputError(f"{self.path}: {unknown('column', name, self.names)} Correct the map.")
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns called {name!r}. Rename the others.")
        return self.read(found[0])


def read_table(path: Path) -> Table:
    table = _npz(path) if path.suffix.lower() == ".npz" or zipfile.is_zipfile(path) else _csv(path)
    if len(table.places) > MAX_ROWS or len(table.names) > MAX_COLUMNS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS} columns. Split it.")
    return table


def _npz(path: Path) -> Table:
    """A table `name` gives the columns `name[0]`, `name[1]` and so on."""
    arrays = unpack_arrays(
        read_bytes(path, MAX_BYTES), path, "Save it again, as plain arrays with numpy.savez."
    )
    arrays = {name: each for name, each in arrays.items() if each.ndim in (1, 2) and each.dtype.kind in "fiu"}
    if not arrays:
        raise InputError(f"{path} holds no array of numbers. Give one for each column, or for a few.")
    lengths = [len(each) for each in arrays.values()]
    rows, columns = max(lengths, key=lambda length: (lengths.count(length), length)), dict[str, Values]()
    for name, each in arrays.items():
        parts = enumerate(each.T[: MAX_COLUMNS + 1])
        columns |= {name: each} if each.ndim == 1 else {f"{name}[{index}]": part for index, part in parts}
    names = list(columns)

    def read(index: int) -> Values:
        if len(values := columns[names[index]]) != rows:
            raise InputError(
                f"{path}: {names[index]} has {len(values)} rows, and the others {rows}. Give them one length."
            )
        return values.astype(float)

    return Table(path, names, range(rows), "row", read)


def _csv(path: Path) -> Table:
    text = read_text(path, MAX_BYTES, fallback="cp1252")
    if text.count("\n") > 2 * MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows. Split it.")
    try:
        delimiter, names, first = _find_header(text, path)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        numbered = ((reader.line_num, row) for row in reader)
        rows = {line: row for line, row in numbered if line >= first and "".join(row).strip()}
    except csv.Error as error:
        raise InputError(f"{path} is not CSV: {error}. Check for a quote that is never closed.") from None
    return Table(path, names, list(rows), "line", partial(_column, list(rows.values()), len(names)))


def _find_header(text: str, path: Path) -> tuple[str, list[str], int]:
    """The delimiter, the names, and the line of the first numbers. A title or units may be near."""
    head = list(islice(io.StringIO(text), _HEAD_LINES))
    for delimiter in _DELIMITERS:
        above: list[list[str]] = []
        for number, line in enumerate(head, start=1):
            cells = _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            numbers = sum(np.isfinite(_number(each)) for each in cells)
            if numbers < max(2, len(cells) / 2):
                above.append(cells)
            elif headers := [each for each in above if sum(map(bool, each)) >= max(2, len(cells) - 1)]:
                names = max(headers, key=lambda each: (len(each) == len(cells), len(set(each))))
                if names[0] == "#" and len(names) > len(cells):  # as numpy.savetxt writes it
                    names = names[1:]
                return delimiter, [each.lstrip("#% ") for each in names], number
    raise InputError(
        f"{path} has no line of names with numbers under it, in its first {_HEAD_LINES} lines. "
        "Give a CSV file with a header, or an NPZ file."
    )


def _column(rows: Sequence[list[str]], width: int, index: int) -> Values:
    """In a row with too few or too many cells, no cell can be trusted to be in its column."""
    whole = (len(row) >= width >= len(_trimmed(row[width - 1 :])) + width - 1 for row in rows)
    return np.array([_number(row[index]) if fits else np.nan for row, fits in zip(rows, whole, strict=True)])


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        text = cell.translate(_PLAIN).strip().lstrip("'")
    # Of a point and a comma, the later one is the decimal mark.
    text = (
        text.replace(".", "").replace(",", ".")
        if text.rfind(",") > text.rfind(".")
        else text.replace(",", "")
    )
    try:
        return float(text)
    except ValueError:
        return np.nan


def _trimmed(cells: Sequence[str]) -> list[str]:
    kept = [each.strip() for each in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())
