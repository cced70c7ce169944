"""The link between a table's columns and the model's features, in both directions."""

import csv
import dataclasses
import io
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxsec.core.dataset import Export, folded
from jaxsec.data.cells import TEXT, Cells, Dialect, find_column, some_of, unguarded
from jaxsec.data.tables import totals, words
from jaxsec.data.tables.columns import Categorical, Numeric
from jaxsec.data.tables.dates import DateStyle
from jaxsec.data.tables.files import read_cells
from jaxsec.data.tables.layout import stripped
from jaxsec.data.tables.numbers import NO_NUMBER, NumberStyle, plain_numbers
from jaxsec.data.tables.options import TableOptions
from jaxsec.data.tables.quantities import Quantities, Quantity, Style, is_among
from jaxsec.errors import InputError

Encoder = Numeric | Categorical


@dataclasses.dataclass(frozen=True)
class TableCodec:
    cells: Cells
    used: np.ndarray  # the positions of the rows that are data and have a label
    options: TableOptions
    label: int
    label_form: dict[str | int | float, str] | Style  # each class's cell, or a target's style
    encoders: dict[int, Encoder]  # by column; the model sees no other
    is_table: bool = True

    @property
    def encoding(self) -> str:
        """The input's, in which an export's `csv` must be saved if it is to be appended."""
        return (self.cells.dialect or Dialect()).encoding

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
        index = find_column(self.cells.names, column)
        if index not in self.encoders:
            raise InputError(f"Column {column!r} is not a feature; name one that the model sees.")
        return self._span(index)

    def bound(self, value: float) -> np.ndarray:
        return self._each_feature(lambda column: (value - column.centre) / column.spread)

    def matching(self, column: str, value: str, position: np.ndarray) -> np.ndarray:
        """Which of the input's rows at `position` hold `value` in `column`, which may be ignored.

        Words match in any spelling that the reader takes for one, and numbers and dates by value.
        An empty `value` matches the missing cells.
        """
        index, value = find_column(self.cells.names, column), str(value).strip()
        cells = self.cells.columns[index]
        same = words.respelled(cells, [value]) == value
        encoder = self.encoders.get(index)
        if not value:
            missing = self.options.missing
            same = is_among(cells, (*NO_NUMBER, *(missing or ())))
            same = same if isinstance(encoder, Numeric) else words.blanked(cells, missing) == ""
        else:
            same[self.used] |= self._equal_in_value(index, value)
        if not same.any():
            known = encoder.categories.tolist() if isinstance(encoder, Categorical) else None
            cure = f"choose from {some_of(known)}" if known else "give one that occurs there"
            raise InputError(f"No row has {value!r} in column {self.cells.names[index]!r}; {cure}.")
        return same[position]

    def _equal_in_value(self, index: int, value: str) -> np.ndarray | bool:
        """For each row that is used, if the column holds numbers or dates and `value` is one."""
        encoder = self.encoders.get(index)
        if isinstance(encoder, Categorical) or index == self.label:
            return False
        alone = Cells(["value"], [np.array([value], TEXT)], np.ones(1, int), None)
        try:
            like = encoder.style if encoder else None
            column = Quantities(self.cells.take(self.used), self.options).read(index, like)
            wanted = column and Quantities(alone, TableOptions()).read(0, column.style)
        except InputError:
            return False
        if not column or not wanted or abs(wanted.values[0]) > 2**53:
            return False
        return column.values == wanted.values[0]

    def read(self, path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
        """The features and label values of another table, encoded as the training rows were.

        It may be in any format, with its columns in any order, and needs only the label and the
        columns that the model sees. Rows with no label and rows of totals are left out.
        """
        path, ours = Path(path), self.cells
        if not path.is_file():
            raise InputError(f"There is no file {path}; check the path.")
        options = TableOptions(missing=self.options.missing)
        header = False if self.options.header is False else None
        cells = stripped(read_cells(path, dataclasses.replace(options, header=header), ours.names))
        place = self._places_in(cells, path.name)
        label = cells.columns[place[self.label]]
        form = self.label_form
        known = words.respelled(label, list(form.values())) if isinstance(form, dict) else label
        absent = is_among(label, (*NO_NUMBER, *(options.missing or ())))
        if isinstance(form, dict):
            absent &= ~np.isin(known, list(form.values()))
        rows = np.flatnonzero(~absent & ~totals.headed(cells))
        cells, known = cells.take(rows), known[rows]
        if not len(rows):
            raise InputError(f"{path.name} has no row with a label; give each row its true one.")

        reader = Quantities(cells, options)
        styles = {i: e.style for i, e in self.encoders.items() if isinstance(e, Numeric)}
        styles |= {} if isinstance(form, dict) else {self.label: form}
        values = {i: _read_like(reader, place[i], style) for i, style in styles.items()}
        numbers = {place[i]: values[i] for i in styles if isinstance(styles[i], NumberStyle)}
        kept = ~totals.adding_up(cells, numbers, place[self.label])
        for index, encoder in self.encoders.items():
            if isinstance(encoder, Categorical):
                found = words.respelled(cells.columns[place[index]], encoder.categories.tolist())
                is_known = np.isin(found, encoder.categories.tolist())
                values[index] = np.where(is_known, found, words.blanked(found, options.missing))
        x = np.hstack([encoder.encode(values[i][kept]) for i, encoder in self.encoders.items()])
        if not isinstance(form, dict):
            return x, values[self.label][kept]
        classes, labels = {cell: value for value, cell in form.items()}, known[kept].tolist()
        for unknown in sorted(set(labels) - set(classes))[:1]:
            raise InputError(
                f"{path.name} has the class {unknown!r}, which the training table has not; use "
                f"one of: {some_of(list(classes))}."
            )
        return x, np.array([classes[cell] for cell in labels])

    def _places_in(self, other: Cells, name: str) -> dict[int, int]:
        """Where `other` has each column that is needed: by name if both have names."""
        ours, needed = self.cells, [*self.encoders, self.label]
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

    def export(self, x: np.ndarray, labels: np.ndarray, origin: np.ndarray) -> Export:
        """The rows in the input's form. Cells that the model does not see are left empty.

        A crafted row is nobody's record, so it takes no identifier from the row at its `origin`.
        """
        names, form = self.cells.names, self.label_form
        values = {i: e.decode(x[:, self._span(i)]) for i, e in self.encoders.items()}
        features = np.hstack([encoder.encode(values[i]) for i, encoder in self.encoders.items()])
        seen = {
            i: e.style.write(values[i]) if isinstance(e, Numeric) else values[i]
            for i, e in self.encoders.items()
        }
        if isinstance(form, dict):
            seen[self.label] = np.array([form[label] for label in labels.tolist()], TEXT)
        else:
            seen[self.label] = form.write(labels)
        shown = sorted(seen)
        rows = [list(row) for row in zip(*(seen[i].tolist() for i in shown), strict=True)]

        others = [index for index in range(len(names)) if index != self.label]
        for index, encoder in self.encoders.items():
            if isinstance(encoder, Numeric) and isinstance(encoder.style, DateStyle):
                values[index] = seen[index]
        arrays = {
            "x": _side_by_side([values.get(index) for index in others], len(x)),
            "y": labels,
            "columns": np.array([names[index] for index in others]),
        }
        cells = [[names[index] for index in shown], *rows]
        return Export(arrays, labels, features, cells=cells, csv=self._csv(seen, len(x)))

    def _csv(self, seen: dict[int, np.ndarray], count: int) -> str:
        header, width = self.cells.header, len(self.cells.names)
        dialect = self.cells.dialect or Dialect()
        # Between spaces, an empty cell would vanish.
        empty = np.full(count, "NA" if dialect.delimiter == " " else "", TEXT)
        columns = [seen.get(index, empty).tolist() for index in range(width)]
        columns += [[""] * count] * self.cells.padding
        for index, encoder in self.encoders.items():
            if isinstance(encoder, Categorical):
                columns[index] = list(map(words.guarded, columns[index]))
        columns[self.label] = list(map(words.guarded, columns[self.label]))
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


def _read_like(reader: Quantities, index: int, style: Style) -> np.ndarray:
    found = reader.read(index, style)
    assert isinstance(found, Quantity)  # with a style to go by, words are refused
    if style.unit and found.style.unit not in ("", style.unit):
        raise InputError(
            f"Column {reader.cells.names[index]!r} is in {found.style.unit} here and in "
            f"{style.unit} in the training table; use one unit."
        )
    return found.values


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
