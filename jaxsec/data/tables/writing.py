"""Crafted rows in the form of the table that they could be appended to."""

import csv
import io
from typing import TYPE_CHECKING

import numpy as np

from jaxsec.core.dataset import Export
from jaxsec.data.cells import TEXT, Dialect
from jaxsec.data.tables import words
from jaxsec.data.tables.columns import Categorical, Numeric
from jaxsec.data.tables.dates import DateStyle
from jaxsec.data.tables.numbers import plain_numbers

if TYPE_CHECKING:
    from jaxsec.data.tables.codec import TableCodec


def export(codec: "TableCodec", x: np.ndarray, labels: np.ndarray) -> Export:
    """The rows in the input's form. Cells that the model does not see are left empty.

    A crafted row is nobody's record, so it takes no identifier from the row that it was made from.
    """
    names, form = codec.cells.names, codec.label_form
    values = {i: e.decode(x[:, codec.spans[i]]) for i, e in codec.encoders.items()}
    features = np.hstack([encoder.encode(values[i]) for i, encoder in codec.encoders.items()])
    seen = {
        i: e.style.write(values[i]) if isinstance(e, Numeric) else values[i]
        for i, e in codec.encoders.items()
    }
    if isinstance(form, dict):
        seen[codec.label] = np.array([form[label] for label in labels.tolist()], TEXT)
    else:
        seen[codec.label] = form.write(labels)
    shown = sorted(seen)
    rows = [list(row) for row in zip(*(seen[i].tolist() for i in shown), strict=True)]

    others = [index for index in range(len(names)) if index != codec.label]
    for index, encoder in codec.encoders.items():
        if isinstance(encoder, Numeric) and isinstance(encoder.style, DateStyle):
            values[index] = seen[index]
    arrays = {
        "x": _side_by_side([values.get(index) for index in others], len(x)),
        "y": labels,
        "columns": np.array([names[index] for index in others]),
    }
    cells = [[names[index] for index in shown], *rows]
    return Export(arrays, labels, features, cells=cells, csv=_csv(codec, seen, len(x)))


def _csv(codec: "TableCodec", seen: dict[int, np.ndarray], count: int) -> str:
    header, width = codec.cells.header, len(codec.cells.names)
    dialect = codec.cells.dialect or Dialect()
    # Between spaces, an empty cell would vanish.
    empty = np.full(count, "NA" if dialect.delimiter == " " else "", TEXT)
    columns = [seen.get(index, empty).tolist() for index in range(width)]
    columns += [[""] * count] * codec.cells.padding
    for index, encoder in codec.encoders.items():
        if isinstance(encoder, Categorical):
            columns[index] = list(map(words.guarded, columns[index]))
    columns[codec.label] = list(map(words.guarded, columns[codec.label]))
    if header is not None and len(header) < width and 0 not in seen:
        columns[0] = [f"poison{row + 1}" for row in range(count)]  # R wants distinct row names
    file = io.StringIO()
    # With both characters of its own line end, the writer quotes a cell that holds either.
    writer = csv.writer(file, delimiter=dialect.delimiter)
    lines = []
    for row in [*([map(words.guarded, header)] if header else []), *zip(*columns, strict=True)]:
        file.seek(file.truncate(0))
        writer.writerow(row)
        lines.append(file.getvalue().removesuffix("\r\n") + dialect.line_end)
    return "\ufeff" * dialect.byte_order_mark + "".join(lines)


def _side_by_side(columns: list[np.ndarray | None], rows: int) -> np.ndarray:
    """Numbers if all are, with NaN for a column that is None; else text, with empty cells."""
    numbers = [
        np.full(rows, np.nan) if c is None else c if c.dtype != TEXT else _typed(c) for c in columns
    ]
    if all(column is not None for column in numbers):
        return np.column_stack(numbers)  # type: ignore[arg-type]
    text = [[""] * rows if column is None else column.astype(TEXT).tolist() for column in columns]
    return np.array(text, str).T


def _typed(cells: np.ndarray) -> np.ndarray | None:
    numbers = plain_numbers(cells)
    is_whole = numbers is not None and np.all(np.strings.isdecimal(np.strings.lstrip(cells, "-")))
    return numbers.astype(np.int64) if numbers is not None and is_whole else numbers
