"""From a table's cells to a data set: its label, its splits, and each column's encoding."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxsec.core.dataset import Dataset, Split
from jaxsec.data import copies
from jaxsec.data.arrays import MAX_VALUES
from jaxsec.data.cells import Cells, find_column
from jaxsec.data.labels import class_indices, describe_splits, draw_splits, find_classes
from jaxsec.data.tables import columns, totals, words
from jaxsec.data.tables.codec import Encoder, TableCodec
from jaxsec.data.tables.columns import Categorical, Numeric
from jaxsec.data.tables.dates import DateStyle
from jaxsec.data.tables.files import read_cells
from jaxsec.data.tables.layout import no_rows, stripped
from jaxsec.data.tables.numbers import NumberStyle, plain_numbers
from jaxsec.data.tables.options import TableOptions
from jaxsec.data.tables.quantities import Quantities, Quantity, Style
from jaxsec.data.tables.stored import read_frame
from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

_Column = Quantity | np.ndarray  # numbers or dates; or words, with missing cells empty
_DRAWN = ("validation", "test")
_GUARD = (
    "In poison.csv, text that a spreadsheet would run as a formula has an apostrophe in front. "
    "jaxsec reads it as the same text; for other programs, remove the apostrophe from cells that "
    "begin with '=, '+, '- or '@."
)


def read_table(path: Path, options: TableOptions, seed: int, regression: bool = False) -> Dataset:
    """Read a table, split its rows, and fit each column's encoding to the training rows."""
    given = options.label, *options.ignore, *options.keep, *options.categorical
    names = [name for name in given if isinstance(name, str) and not name.lstrip("-").isdecimal()]
    return _from_cells(read_cells(path, options, names), path.name, options, seed, regression)


def from_frame(
    frame: Any,
    *,
    table: TableOptions | None = None,
    seed: int = 0,
    regression: bool = False,
    name: str = "the data frame",
) -> Dataset:
    """A data set from a pandas or Polars DataFrame or an Arrow table, read as a file would be.

    Args:
      frame: one row for each example. It is not changed, and pandas' index is left out.
      table: the label, and the columns to treat in another way than they would be.
      seed: draws the validation and test rows. A split's `position` counts the frame's rows from 0.
      regression: the label is one numeric target.
      name: what reports and messages call it.
    """
    return _from_cells(read_frame(frame, name), name, table or TableOptions(), seed, regression)


def _from_cells(
    whole: Cells, name: str, options: TableOptions, seed: int, regression: bool
) -> Dataset:
    whole = stripped(whole)
    if len(whole.names) < 2 or len(whole.lines) < 2:
        raise no_rows(name)
    label = columns.find_label(whole, options, regression)
    position, values, notes = _read_rows(whole, label, options, regression)
    labels, label_form, respelled = _labels(whole, label, values.pop(label))
    classes = find_classes(labels, f"The label column {whole.names[label]!r}", regression)
    indices = class_indices(labels, classes, "The table")
    if not values:
        raise InputError(f"{name} has no column left to use as a feature; pass --keep for one.")
    prints = copies.fingerprints(np.column_stack(list(map(_codes, values.values()))), indices)
    first = copies.first_copies(prints)
    drawn = draw_splits(labels, first, list(_DRAWN), seed, not regression)

    encoders, encoded = _fit_columns(whole.names, values, drawn["train"], options.standardize)
    if not encoders:
        raise InputError(f"The training rows of {name} have only empty features; fill some.")
    size = len(position) * sum(encoder.width for encoder in encoders.values())
    if size > MAX_VALUES:
        raise InputError(f"{name} encodes to over {MAX_VALUES:,} values, the limit; use a sample.")
    require_memory(16 * size, f"Encoding {name}", "use a sample")
    x = np.hstack([encoder.encode(_array(values[index])) for index, encoder in encoders.items()])

    texts = [*(whole.header or []), *(label_form.values() if isinstance(label_form, dict) else [])]
    texts += [c for e in encoders.values() if isinstance(e, Categorical) for c in e.categories]
    sizes = {split: len(rows) for split, rows in drawn.items()}
    notes += [*respelled, *encoded, *copies.describe(first)]
    notes += [_GUARD] * any(words.guarded(text) != text for text in texts)
    notes.append(describe_splits(sizes, list(_DRAWN), seed, not regression))
    train, validation, test = (Split(x[at], indices[at], position[at]) for at in drawn.values())
    return Dataset(
        name,
        train,
        validation,
        test,
        classes,
        TableCodec(whole, position, options, label, label_form, encoders),
        notes=tuple(notes),
        drawn=_DRAWN,
    )


def _read_rows(
    whole: Cells, label: int, options: TableOptions, regression: bool
) -> tuple[np.ndarray, dict[int, _Column], list[str]]:
    """The positions of the rows to use, their label and features by column, and notes on them."""
    is_total = totals.headed(whole)
    unlabelled = words.unlabelled(whole, label, options.missing, regression) & ~is_total
    position = np.flatnonzero(~is_total & ~unlabelled)
    if not len(position):
        raise InputError(
            f"The label column {whole.names[label]!r} has only empty cells; fill it, or pass "
            "--label."
        )
    cells = whole.take(position)
    reader = Quantities(cells, options)
    values, remarks = _read_features(reader, label)
    values[label] = (regression and reader.read(label)) or cells.columns[label]

    numbers = {
        index: column.values
        for index, column in values.items()
        if isinstance(column, Quantity) and isinstance(column.style, NumberStyle)
    }
    if label not in numbers and (plain := plain_numbers(cells.columns[label])) is not None:
        numbers[label] = plain
    if (adds_up := totals.adding_up(cells, numbers, label)).any():
        is_total[position[adds_up]], position = True, position[~adds_up]
        reader = Quantities(whole.take(position), options)
        values, remarks = _read_features(reader, label)
        values[label] = (regression and reader.read(label)) or reader.cells.columns[label]

    numbered = "; the file has no header, so columns are numbered from 0" * (whole.header is None)
    notes = [f"The label is column {whole.names[label]!r}{numbered}.", *whole.notes]
    if whole.dialect and whole.dialect.encoding == "cp1252":
        notes.append("The file is not UTF-8 and was read as Windows-1252; --encoding changes that.")
    if len(found := np.flatnonzero(is_total)):
        notes.append(
            f"{len(found):,} rows of totals or other summaries were left out, the first at "
            f"{whole.place(found[0])}."
        )
    if unlabelled.any():
        notes.append(f"{unlabelled.sum():,} rows have no label and were left out.")
    return position, values, notes + remarks


def _read_features(reader: Quantities, label: int) -> tuple[dict[int, _Column], list[str]]:
    """Each column that the model sees, and what the report should say of the others."""
    cells, options = reader.cells, reader.options
    ignore, keep, categorical = (
        {find_column(cells.names, column) for column in given}
        for given in (options.ignore, options.keep, options.categorical)
    )
    values: dict[int, _Column] = {}
    notes = []
    for index, name in enumerate(cells.names):
        if index == label:
            continue
        is_wanted = index in keep | categorical
        if index in ignore:
            notes.append(f"Column {name!r} was left out, as asked.")
        elif columns.is_index(cells, index) and not is_wanted:
            notes.append(f"Column {name!r} is the table's index and was left out (--keep uses it).")
        elif (found := _read_feature(reader, index, index in categorical, is_wanted)) is None:
            notes.append(
                f"Column {name!r} looks like an identifier and was left out (--keep uses it)."
            )
        elif isinstance(found, Quantity):
            values[index] = found
        else:
            values[index], respelled = words.one_spelling(name, found)
            notes += respelled
    return values, notes


def _read_feature(
    reader: Quantities, index: int, is_categorical: bool, is_wanted: bool
) -> _Column | None:
    """One column as numbers, dates or words, or None if it only names its rows."""
    cells, column = reader.cells, reader.cells.columns[index]
    is_named = not is_wanted and columns.is_named_identifier(cells, index)
    quantity = None
    if not is_categorical and index not in cells.categorical:
        # Identifiers may mix numbers with words.
        with contextlib.suppress(*[InputError] * (is_named and cells.header is not None)):
            quantity = reader.read(index)
    if quantity and not columns.is_code(quantity):
        is_count = isinstance(quantity.style, NumberStyle) and not quantity.style.unit
        return None if is_named and is_count and columns.is_whole(quantity.values) else quantity
    found = words.blanked(column, reader.options.missing)
    return None if is_named or (not is_wanted and columns.names_its_rows(found, 20)) else found


def _labels(
    cells: Cells, label: int, column: _Column
) -> tuple[np.ndarray, dict[Any, str] | Style, list[str]]:
    """The label values, how to write them back, and any note on their spelling."""
    if isinstance(column, Quantity):
        exact = columns.is_whole(column.values) and np.all(np.abs(column.values) < 2**53)
        return column.values.astype(np.int64 if exact else float), column.style, []
    spelled, notes = words.one_spelling(cells.names[label], column)
    distinct, index, counts = np.unique(spelled, return_inverse=True, return_counts=True)
    texts = distinct.tolist()
    values = np.array(list(map(words.number_in, texts)))
    if (kind := cells.types.get(label)) is bool:
        values = distinct == "True"
    elif kind is str or values.dtype == object:  # words, or whole numbers too long for any type
        values = np.array(texts)
    elif kind is float:
        values = values.astype(float)
    form = {values[i].item(): texts[i] for i in np.argsort(counts, kind="stable")}
    return values[index], form, notes


def _array(column: _Column) -> np.ndarray:
    return column.values if isinstance(column, Quantity) else column


def _codes(column: _Column) -> np.ndarray:
    """Numbers that are equal, bit for bit, where the cells are."""
    if isinstance(column, Quantity):
        return column.values + 0.0
    return np.unique(column, return_inverse=True)[1]


def _fit_columns(
    names: list[str], values: dict[int, _Column], train: np.ndarray, standardize: bool
) -> tuple[dict[int, Encoder], list[str]]:
    """Each column's encoder, and what the report should say of them."""
    encoders: dict[int, Encoder] = {}
    notes = []
    for index, column in values.items():
        name = names[index]
        missing = np.isnan(column.values) if isinstance(column, Quantity) else column == ""
        if missing[train].all():
            notes.append(f"Column {name!r} was left out, being empty.")
            continue
        if isinstance(column, Quantity):
            numeric = encoders[index] = Numeric.fit(column, train, standardize)
            fill, style = f"its training median, {numeric.fill:g}", column.style
            if isinstance(style, DateStyle):
                fill = f"its training median, {style.write(np.array([numeric.fill]))[0]}"
                notes.append(f"Column {name!r} holds dates or times, counted in {style.unit}.")
            elif style.group in (".", ","):
                notes.append(f"In column {name!r}, {style.group!r} was read as a thousands mark.")
        else:
            encoder = encoders[index] = Categorical.fit(name, column, train)
            notes.append(
                f"Column {name!r} is categorical and became {encoder.width} one-hot features."
            )
            fill = encoder.fill and f"its commonest training value, {encoder.fill!r}"
        if fill and missing.any():
            notes.append(
                f"Column {name!r} has {missing.sum():,} missing cells, filled with {fill}."
            )

    numerics = [encoder for encoder in encoders.values() if isinstance(encoder, Numeric)]
    if numerics:
        scaling = "standardised on the clean training rows" if standardize else "used as given"
        whole = sum(encoder.integer for encoder in numerics)
        notes.append(
            f"{len(numerics)} numeric columns were {scaling}"
            + (f"; {whole} hold whole numbers, and so does the poison there." if whole else ".")
        )
    return encoders, notes
