"""JSON, and JSON Lines."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

from firmware_bridge.errors import InputError
from firmware_bridge.formats.schema import MAX_NESTING, too_deep_error
from hil.data.logs.formats.records import find_fields, read_fields
from hil.data.logs.table import SAMPLED_ROWS, Content, ReadOptions, Table, check_size

MAX_DOCUMENT_BYTES = 128 << 20  # a document is parsed whole
MAX_LINES_BYTES = 1 << 30

Records = Iterator[dict[str, Any]]


def read_json(path: Path, options: ReadOptions) -> Table:
    """Open a JSON document. Its longest list of objects holds the rows, or its lists are the columns."""
    check_size(path, path.stat().st_size, MAX_DOCUMENT_BYTES)
    return _table(path, lambda: _records(_parse(path.read_bytes(), path, 0), path), options)


def read_json_lines(path: Path, options: ReadOptions) -> Table:
    """Open a file with one JSON object on each line."""
    check_size(path, path.stat().st_size, MAX_LINES_BYTES)
    return _table(path, partial(_lines, path), options)


def _table(path: Path, records: Callable[[], Records], options: ReadOptions) -> Table:
    fields = find_fields(islice(records(), SAMPLED_ROWS), path)
    if not fields:
        raise InputError(
            f"{path} is JSON, but holds no table. Give a list of objects, one for each row, "
            "or an object of lists, one for each column."
        )
    paths = list(fields)

    def read(indices: Sequence[int]) -> Content:
        return read_fields(records(), [paths[index] for index in indices], path)

    return Table(path, list(fields.values()), read, "record", decimal=options.decimal)


def _lines(path: Path) -> Records:
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_DOCUMENT_BYTES), b""), start=1):
            record = _parse(line, path, number) if line.strip() else None
            if isinstance(record, dict):
                yield record


def _parse(content: bytes, path: Path, line: int) -> Any:
    """`line` is the number of this line of a JSON Lines file, or 0 for a whole document."""
    try:
        return json.loads(content)
    except RecursionError:
        raise too_deep_error(path) from None
    except json.JSONDecodeError as error:
        fix = "Correct it."
        if not line and error.msg == "Extra data":
            fix = "If it has one object on each line, name it .jsonl."
        elif line == 1 and content.strip() in (b"[", b"{"):
            fix = "If it is one document over many lines, name it .json."
        raise InputError(
            f"{path} is not valid JSON at line {line or error.lineno}: {error.msg}. {fix}"
        ) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Save it as UTF-8.") from None


def _records(document: Any, path: Path) -> Records:
    _, records = max(_tables_in(document, path, 0), key=lambda found: found[0], default=(0, iter([])))
    return records


def _tables_in(value: Any, path: Path, depth: int) -> Iterator[tuple[int, Records]]:
    """Each part of a document that can be read as rows, after the number of those rows."""
    if depth > MAX_NESTING:
        raise too_deep_error(path)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        yield len(value), (record for record in value if isinstance(record, dict))
    if not isinstance(value, dict):
        return
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):  # pandas' "split"
        names = list(map(str, value["columns"]))
        rows = [row for row in value["data"] if isinstance(row, list) and len(row) == len(names)]
        yield len(rows), (dict(zip(names, row, strict=True)) for row in rows)
    columns = dict(_lists_in(value, "", depth))
    length = mode(sorted(map(len, columns.values()), reverse=True)) if columns else 0
    columns = {name: column for name, column in columns.items() if len(column) == length}
    if len(columns) > 1:
        yield length, (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    for member in value.values():
        yield from _tables_in(member, path, depth + 1)


def _lists_in(members: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    """The lists in an object and in those inside it. pandas writes a list as an object with numbered keys."""
    for key, member in members.items():
        if isinstance(member, list):
            yield prefix + key, member
        elif isinstance(member, dict) and member and all(map(str.isdecimal, member)):
            yield prefix + key, list(member.values())
        elif isinstance(member, dict) and depth < MAX_NESTING:
            yield from _lists_in(member, f"{prefix}{key}.", depth + 1)
