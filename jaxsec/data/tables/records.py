"""Columns of text from Python values: JSON records, and the nested cells of other formats."""

import datetime
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxsec.data.cells import TEXT, Cells, Grid, require_room
from jaxsec.errors import InputError

_SPACE = re.compile(r"\s*")


def as_text(value: Any) -> str:
    """A value as a cell. A null is empty."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can spell half a character
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    if isinstance(value, datetime.timedelta):
        return as_text(value.total_seconds())
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def has_fractions(values: Iterable[Any]) -> bool:
    """Whether some were stored as numbers with decimals, which `as_text` writes with a point."""
    return any(isinstance(value, float) and not value.is_integer() for value in values)


def grid_of(rows: list[list[Any]], lines: Sequence[int]) -> Grid:
    """Rows of values that may have a header among them."""
    stored = (i for i, values in enumerate(zip(*rows, strict=False)) if has_fractions(values))
    return Grid([list(map(as_text, row)) for row in rows], lines, None, frozenset(stored))


def flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """An object or a list of numbers as several cells, with names such as `address.city`."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list) and value and all(isinstance(v, int | float | None) for v in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield name, value
        return
    for key, inner in value.items():
        yield from flattened(f"{name}.{key}" if name else str(key), inner)


def from_records(records: Iterable[dict[str, Any]], lines: Sequence[int], name: str) -> Cells:
    """A column for each key. Keys that only some records have go before the usual last one."""
    flat = [dict(flattened("", record)) for record in records]
    orders = Counter(map(tuple, flat))
    keys = dict.fromkeys(key for order, _ in orders.most_common() for key in order)
    require_room(len(keys) * len(flat), name)
    last, ending = Counter(tuple(record)[-1:] for record in flat).most_common(1)[0]
    names = sorted(keys, key=last.__contains__)
    values = [[record.get(key) for record in flat] for key in names]
    return Cells(
        names,
        [np.array(list(map(as_text, column)), TEXT) for column in values],
        np.asarray(lines),
        names,
        stored_numbers=frozenset(i for i, column in enumerate(values) if has_fractions(column)),
        has_nulls=True,
        is_ordered=ending > 0.9 * len(flat),
    )


def read_json(text: str, name: str) -> Cells | Grid:
    """JSON Lines, or one document: an array of records, or any layout that pandas writes."""
    values, lines = _values(text, name)
    if len(values) == 1 and (inner := _records_in(values[0])) is not None:
        values, lines = inner, list(range(1, len(inner) + 1))
    if values and all(isinstance(value, list) for value in values):
        return grid_of(values, lines)
    odd = [line for line, value in zip(lines, values, strict=True) if not isinstance(value, dict)]
    if odd or not values:
        problem = f"Record {odd[0]:,} of {name} is not an object" if odd else f"{name} is empty"
        raise InputError(f"{problem}; give one JSON object for each row.")
    return from_records(values, lines, name)


def _values(text: str, name: str) -> tuple[list[Any], list[int]]:
    """The JSON values that follow one another in `text`, and the line on which each starts."""
    decoder, values, lines = json.JSONDecoder(), [], []
    start, end, line = 0, 0, 1
    while (following := end + len(_SPACE.match(text, end)[0])) < len(text):  # type: ignore[index]
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"Line {getattr(error, 'lineno', line):,} of {name} is not valid JSON "
                f"({getattr(error, 'msg', 'too long or too deep')}); correct it or delete it."
            ) from None
        values.append(value)
        lines.append(line)
    return values, lines


def _records_in(document: Any) -> list[Any] | None:
    """The rows of a document, or None if it is itself one row."""
    match document:
        case list():
            return document
        case {"columns": list(names), "data": list(rows)} if _all(list, rows):
            if all(len(row) == len(names) for row in rows):
                return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case {"schema": {"primaryKey": list(index)}, "data": list(rows)} if _all(dict, rows):
            return [{key: row[key] for key in row if key not in index} for row in rows]
        case dict():
            parts = list(document.values())
            wrapped = [part for part in parts if isinstance(part, list) and _all(dict, part)]
            if len(wrapped) == 1:
                return wrapped[0]
            if _all(list, parts) and len(set(map(len, parts))) == 1:
                return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
            if _all(dict, parts) and all(map(str.isdecimal, parts[0])):
                labels = dict.fromkeys(row for part in parts for row in part)
                return [{key: part.get(row) for key, part in document.items()} for row in labels]
            if _all(dict, parts) and all(map(str.isdecimal, document)):
                return parts
    return None


def _all(kind: type, values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values)
