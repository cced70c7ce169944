"""The link between a table's columns and the model's features, in both directions."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable

import numpy as np

from jaxsec.core.dataset import Export
from jaxsec.data.cells import Cells, Dialect, find_column
from jaxsec.data.tables import queries, writing
from jaxsec.data.tables.columns import Categorical, Numeric
from jaxsec.data.tables.frames import Frames
from jaxsec.data.tables.options import TableOptions
from jaxsec.data.tables.quantities import Style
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
        return [self.spans[i] for i, e in self.encoders.items() if isinstance(e, Categorical)]

    def features_of(self, column: str | int) -> list[int]:
        index = find_column(self.cells.names, column)
        if index not in self.encoders:
            raise InputError(f"Column {column!r} is not a feature; name one that the model sees.")
        return self.spans[index]

    def bound(self, value: float) -> np.ndarray:
        return self._each_feature(lambda column: (value - column.centre) / column.spread)

    def matching(self, column: str, value: str, position: np.ndarray) -> np.ndarray:
        """Which of the input's rows at `position` hold `value` in `column`."""
        return queries.matching(self, column, value, position)

    def read(self, path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
        """The features and label values of another table with the same columns."""
        return queries.read(self, path)

    def export(self, x: np.ndarray, labels: np.ndarray, origin: np.ndarray) -> Export:
        """The rows in the input's form. None takes an identifier from the row at its `origin`."""
        return writing.export(self, x, labels)

    @functools.cached_property
    def frames(self) -> Frames:
        """Rows as DataFrames, as the table's owner has them."""
        return Frames(self)

    @functools.cached_property
    def spans(self) -> dict[int, list[int]]:
        """The features of each column that the model sees."""
        features = itertools.count()
        return {i: list(itertools.islice(features, e.width)) for i, e in self.encoders.items()}

    def _each_feature(self, of_numeric: Callable[[Numeric], float]) -> np.ndarray:
        return np.concatenate(
            [
                [of_numeric(e)] if isinstance(e, Numeric) else np.zeros(e.width)
                for e in self.encoders.values()
            ]
        )
