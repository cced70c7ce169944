"""Data sets from tables, and poison written back in the table's own form."""

import contextlib
import csv
import dataclasses
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxsec.core.dataset import Dataset, Export, Split, folded
from jaxsec.data import copies
from jaxsec.data.arrays import MAX_VALUES
from jaxsec.data.cells import Cells, inert, read_cells
from jaxsec.data.columns import (
    Categorical,
    Numeric,
    is_identifier,
    is_missing,
    one_spelling,
    parse_numbers,
)
from jaxsec.data.labels import class_indices, describe_splits, draw_splits, find_classes
from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """How to read a table. Columns are named, or numbered from 0.

    Attributes:
      label: the column of classes.
      ignore: columns that the model does not see.
      keep: columns to use even though they look like identifiers.
      categorical: columns to treat as categories even though they hold numbers.
      standardize: scale numeric columns to mean 0 and variance 1 on the clean training rows.
      header: whether the first row names the columns; None detects it.
    """

    label: str | int = -1
    ignore: Sequence[str | int] = ()
    keep: Sequence[str | int] = ()
    categorical: Sequence[str | int] = ()
    standardize: bool = True
    header: bool | None = None


@dataclasses.dataclass(frozen=True)
class TableCodec:
    cells: Cells
    label: int
    encoders: dict[int, Numeric | Categorical]  # by column; the rest are copied from the origin
    is_table: bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.unit.shape

    @property
    def unit(self) -> np.ndarray:
        return self._each_feature(lambda column: column.integer / column.spread)

    @property
    def one_hot(self) -> list[list[int]]:
        return [self._span(i) for i, e in self.encoders.items() if isinstance(e, Categorical)]

    def features_of(self, column: str | int) -> list[int]:
        index = _find(self.cells.names, column)
        if index not in self.encoders:
            raise InputError(f"Column {column!r} is not a feature; name one that the model sees.")
        return self._span(index)

    def bound(self, value: float) -> np.ndarray:
        return self._each_feature(lambda column: (value - column.centre) / column.spread)

    def export(self, x: np.ndarray, labels: np.ndarray, origin: np.ndarray) -> Export:
        columns = [column[origin] for column in self.cells.columns]
        columns[self.label] = labels
        for index, encoder in self.encoders.items():
            columns[index] = encoder.decode(x[:, self._span(index)])
        features = np.hstack([encoder.encode(columns[i]) for i, encoder in self.encoders.items()])
        rows = [list(map(str, row)) for row in zip(*(c.tolist() for c in columns), strict=True)]

        others = [index for index in range(len(columns)) if index != self.label]
        values = np.array([[row[i] for i in others] for row in rows], str).reshape(-1, len(others))
        names = self.cells.names
        arrays = {"x": _typed(values), "y": labels, "columns": np.array([names[i] for i in others])}
        return Export(arrays, labels, features, cells=[names, *rows], csv=self._csv(rows))

    def _csv(self, rows: list[list[str]]) -> str:
        file = io.StringIO()
        csv.writer(file, delimiter=self.cells.delimiter, lineterminator="\n").writerows(
            map(inert, row)
            for row in ([self.cells.names, *rows] if self.cells.has_header else rows)
        )
        return file.getvalue()

    def _span(self, column: int) -> list[int]:
        start = sum(encoder.width for index, encoder in self.encoders.items() if index < column)
        return list(range(start, start + self.encoders[column].width))

    def _each_feature(self, of_numeric: Callable[[Numeric], float]) -> np.ndarray:
        return np.concatenate(
            [
                [of_numeric(e)] if isinstance(e, Numeric) else np.zeros(e.width)
                for e in self.encoders.values()
            ]
        )


def read_table(path: Path, options: TableOptions, seed: int, regression: bool = False) -> Dataset:
    """Read a table, split its rows, and fit each column's encoding to the training rows."""
    cells = read_cells(path, options.header)
    names = cells.names
    if len(names) < 2 or len(cells.columns[0]) < 2:
        raise InputError(
            f"{path.name} holds no rows of data with two columns or more; give features and a "
            "label, separated by commas, semicolons or tabs."
        )
    label = _find(names, options.label)
    labelled = np.flatnonzero(~is_missing(cells.columns[label]))
    spelled, respelled = one_spelling(names[label], cells.columns[label][labelled])
    labels = _typed(spelled)
    if regression and (numbers := parse_numbers(names[label], cells.columns[label])) is not None:
        labels = labels if labels.dtype.kind == "i" else numbers[labelled]
    classes = find_classes(labels, f"The label column {names[label]!r}", regression)
    indices = class_indices(labels, classes, "The table")
    values, left_out = _read_columns(cells, label, options)
    if not values:
        raise InputError(
            f"{path.name} has no column left to use as a feature; pass --keep for one."
        )
    codes = [np.unique(column[labelled], return_inverse=True)[1] for column in values.values()]
    first = copies.first_copies(copies.fingerprints(np.column_stack(codes), indices))
    drawn = draw_splits(labels, first, ["validation", "test"], seed, not regression)

    notes = [
        f"The label is column {names[label]!r}"
        + ("." if cells.has_header else "; the file has no header, so columns are numbered from 0.")
    ]
    if unlabelled := len(cells.columns[label]) - len(labelled):
        notes.append(f"{unlabelled:,} rows have no label and were left out.")
    encoders, encoded = _fit_columns(names, values, labelled[drawn["train"]], options.standardize)
    if not encoders:
        raise InputError(f"The training rows of {path.name} have only empty features; fill some.")
    width = sum(encoder.width for encoder in encoders.values())
    if width * len(labelled) > MAX_VALUES:
        raise InputError(
            f"{path.name} encodes to over {MAX_VALUES:,} values, the limit; use a sample."
        )
    require_memory(16 * width * len(labelled), f"Encoding {path.name}", "use a sample")
    x = np.hstack([encoder.encode(values[index][labelled]) for index, encoder in encoders.items()])

    splits = {name: Split(x[rows], indices[rows], labelled[rows]) for name, rows in drawn.items()}
    sizes = {name: len(rows) for name, rows in drawn.items()}
    notes += [*respelled, *left_out, *encoded, *copies.describe(first)]
    notes.append(describe_splits(sizes, ["validation", "test"], seed, not regression))
    codec = TableCodec(cells, label, encoders)
    return Dataset(
        path.name,
        **splits,
        classes=classes,
        codec=codec,
        notes=tuple(notes),
        drawn=("validation", "test"),
    )


def _read_columns(
    cells: Cells, label: int, options: TableOptions
) -> tuple[dict[int, np.ndarray], list[str]]:
    """Each used column as numbers or as words, and what the report should say of the others."""
    ignore, keep, categorical = (
        {_find(cells.names, column) for column in columns}
        for columns in (options.ignore, options.keep, options.categorical)
    )
    values, notes = {}, []
    for index, (name, column) in enumerate(zip(cells.names, cells.columns, strict=True)):
        if index == label:
            continue
        if index in ignore:
            notes.append(f"Column {name!r} was left out, as asked.")
            continue
        numbers = None if index in categorical else parse_numbers(name, column)
        if index not in keep | categorical and is_identifier(name, column, numbers):
            notes.append(
                f"Column {name!r} looks like an identifier and was left out (--keep uses it); "
                "each poison row copies it from the row it was made from."
            )
        elif numbers is None:
            values[index], respelled = one_spelling(name, column)
            notes += respelled
        else:
            values[index] = numbers
    return values, notes


def _fit_columns(
    names: list[str], values: dict[int, np.ndarray], train: np.ndarray, standardize: bool
) -> tuple[dict[int, Numeric | Categorical], list[str]]:
    """Each column's encoder, and what the report should say of them."""
    encoders: dict[int, Numeric | Categorical] = {}
    notes = []
    for index, column in values.items():
        name, is_numeric = names[index], column.dtype.kind == "f"
        missing = np.isnan(column) if is_numeric else is_missing(column)
        if missing[train].all():
            notes.append(f"Column {name!r} was left out, being empty.")
            continue
        if is_numeric:
            numeric = encoders[index] = Numeric.fit(column, train, standardize)
            fill = f"its training median, {numeric.fill:g}"
        else:
            encoder = encoders[index] = Categorical.fit(name, column, train)
            notes.append(
                f"Column {name!r} is categorical and became {encoder.width} one-hot features."
            )
            fill = f"its commonest training value, {encoder.fill!r}"
        if missing.any():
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


def _typed(cells: np.ndarray) -> np.ndarray:
    """Cells as integers or floats where they all are, else as text."""
    for dtype in (np.int64, float):
        with contextlib.suppress(ValueError, OverflowError):
            return cells.astype(dtype)
    return np.array(cells.tolist(), str).reshape(cells.shape)


def _find(names: list[str], column: str | int) -> int:
    """A column's index from its name, in any letter case, or else from its position."""
    wanted = str(column).strip()
    if isinstance(column, str):
        for candidates, key in (
            (names, wanted),
            (list(map(folded, names)), folded(wanted)),
        ):
            if key in candidates:
                return candidates.index(key)
    if re.fullmatch(r"-?\d+", wanted) and -len(names) <= int(wanted) < len(names):
        return int(wanted) % len(names)
    listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
    raise InputError(
        f"There is no column {column!r}; give a position from 0 to {len(names) - 1}, or one of: "
        f"{listed}."
    )
