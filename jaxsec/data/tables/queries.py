"""Rows that a goal is about: those that match a value, and those of another table."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxsec.core.dataset import folded
from jaxsec.data.cells import TEXT, Cells, find_column, some_of, unguarded
from jaxsec.data.tables import totals, words
from jaxsec.data.tables.columns import Categorical, Numeric
from jaxsec.data.tables.files import read_cells
from jaxsec.data.tables.layout import stripped
from jaxsec.data.tables.numbers import NO_NUMBER, NumberStyle
from jaxsec.data.tables.options import TableOptions
from jaxsec.data.tables.quantities import Quantities, Quantity, Style, is_among
from jaxsec.errors import InputError

if TYPE_CHECKING:
    from jaxsec.data.tables.codec import TableCodec


def matching(codec: "TableCodec", column: str, value: str, position: np.ndarray) -> np.ndarray:
    """Which of the input's rows at `position` hold `value` in `column`, which may be ignored.

    Words match in any spelling that the reader takes for one, and numbers and dates by value.
    An empty `value` matches the missing cells.
    """
    index, value = find_column(codec.cells.names, column), str(value).strip()
    cells = codec.cells.columns[index]
    same = words.respelled(cells, [value]) == value
    encoder = codec.encoders.get(index)
    if not value:
        missing = codec.options.missing
        same = is_among(cells, (*NO_NUMBER, *(missing or ())))
        same = same if isinstance(encoder, Numeric) else words.blanked(cells, missing) == ""
    else:
        same[codec.used] |= _equal_in_value(codec, index, value)
    if not same.any():
        known = encoder.categories.tolist() if isinstance(encoder, Categorical) else None
        cure = f"choose from {some_of(known)}" if known else "give one that occurs there"
        raise InputError(f"No row has {value!r} in column {codec.cells.names[index]!r}; {cure}.")
    return same[position]


def _equal_in_value(codec: "TableCodec", index: int, value: str) -> np.ndarray | bool:
    """For each row that is used, if the column holds numbers or dates and `value` is one."""
    encoder = codec.encoders.get(index)
    if isinstance(encoder, Categorical) or index == codec.label:
        return False
    alone = Cells(["value"], [np.array([value], TEXT)], np.ones(1, int), None)
    try:
        like = encoder.style if encoder else None
        column = Quantities(codec.cells.take(codec.used), codec.options).read(index, like)
        wanted = column and Quantities(alone, TableOptions()).read(0, column.style)
    except InputError:
        return False
    if not column or not wanted or abs(wanted.values[0]) > 2**53:
        return False
    return column.values == wanted.values[0]


def read(codec: "TableCodec", path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """The features and label values of another table, encoded as the training rows were.

    It may be in any format, with its columns in any order, and needs only the label and the
    columns that the model sees. Rows with no label and rows of totals are left out.
    """
    path, ours = Path(path), codec.cells
    if not path.is_file():
        raise InputError(f"There is no file {path}; check the path.")
    told, header = codec.options, False if codec.options.header is False else None
    options = TableOptions(header=header, missing=told.missing, encoding=told.encoding)
    cells = stripped(read_cells(path, options, ours.names))
    if cells.dialect and ours.dialect and cells.dialect.delimiter == ours.dialect.delimiter:
        options = told  # saved alike, so the same marks and order of dates hold
    place = _places_in(codec, cells, path.name)
    label = cells.columns[place[codec.label]]
    form = codec.label_form
    known = words.respelled(label, list(form.values())) if isinstance(form, dict) else label
    absent = is_among(label, (*NO_NUMBER, *(options.missing or ())))
    if isinstance(form, dict):
        absent &= ~np.isin(known, list(form.values()))
    rows = np.flatnonzero(~absent & ~totals.headed(cells))
    cells, known = cells.take(rows), known[rows]
    if not len(rows):
        raise InputError(f"{path.name} has no row with a label; give each row its true one.")

    reader = Quantities(cells, options)
    styles = {i: e.style for i, e in codec.encoders.items() if isinstance(e, Numeric)}
    styles |= {} if isinstance(form, dict) else {codec.label: form}
    values = {i: _read_like(reader, place[i], style) for i, style in styles.items()}
    numbers = {place[i]: values[i] for i in styles if isinstance(styles[i], NumberStyle)}
    kept = ~totals.adding_up(cells, numbers, place[codec.label])
    for index, encoder in codec.encoders.items():
        if isinstance(encoder, Categorical):
            found = words.respelled(cells.columns[place[index]], encoder.categories.tolist())
            is_known = np.isin(found, encoder.categories.tolist())
            values[index] = np.where(is_known, found, words.blanked(found, options.missing))
    x = np.hstack([encoder.encode(values[i][kept]) for i, encoder in codec.encoders.items()])
    codec.frames.remember(x, {index: values[index][kept] for index in codec.encoders})
    if not isinstance(form, dict):
        return x, values[codec.label][kept]
    classes, labels = {cell: value for value, cell in form.items()}, known[kept].tolist()
    for unknown in sorted(set(labels) - set(classes))[:1]:
        raise InputError(
            f"{path.name} has the class {unknown!r}, which the training table has not; use "
            f"one of: {some_of(list(classes))}."
        )
    return x, np.array([classes[cell] for cell in labels])


def _places_in(codec: "TableCodec", other: Cells, name: str) -> dict[int, int]:
    """Where `other` has each column that is needed: by name if both have names."""
    ours, needed = codec.cells, [*codec.encoders, codec.label]
    if ours.header is None or other.header is None or ours.names == other.names:
        if len(other.names) != len(ours.names):
            raise InputError(
                f"{name} has {len(other.names):,} columns and the training table "
                f"{len(ours.names):,}; give the same columns in order, or name them in both."
            )
        return {index: index for index in needed}
    theirs = list(map(unguarded, other.names))
    folds = set(map(folded, theirs))
    if lacking := [ours.names[i] for i in needed if folded(ours.names[i]) not in folds]:
        raise InputError(f"{name} lacks columns of the training table; add {some_of(lacking)}.")
    return {index: find_column(theirs, ours.names[index]) for index in needed}


def _read_like(reader: Quantities, index: int, style: Style) -> np.ndarray:
    found = reader.read(index, style)
    assert isinstance(found, Quantity)  # with a style to go by, words are refused
    if style.unit and found.style.unit not in ("", style.unit):
        raise InputError(
            f"Column {reader.cells.names[index]!r} is in {found.style.unit} here and in "
            f"{style.unit} in the training table; use one unit."
        )
    return found.values
