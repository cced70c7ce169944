"""A table's rows as its owner has them, for an estimator that does its own preprocessing."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsec.data.tables import words
from jaxsec.data.tables.columns import Categorical, Numeric, is_whole
from jaxsec.data.tables.dates import DateStyle
from jaxsec.data.tables.numbers import NO_NUMBER, plain_numbers
from jaxsec.data.tables.quantities import Quantities, is_among

if TYPE_CHECKING:
    from jaxsec.data.tables.codec import TableCodec


class Frames:
    """pandas frames of every column but the label: unscaled, unencoded, missing cells missing.

    A frame or a Parquet file keeps its own types. Text is typed as `pandas.read_csv` would type it,
    except that numbers such as `1,5 €` are numbers.
    """

    def __init__(self, codec: "TableCodec"):
        self._codec = codec
        self._columns = [index for index in range(len(codec.cells.names)) if index != codec.label]
        self.seen = [place for place, index in enumerate(self._columns) if index in codec.encoders]
        """The places, in these frames, of the columns that are features."""
        self._lost: dict[bytes, dict[int, str]] = {}

    def at(self, position: np.ndarray) -> Any:
        """These rows of the input."""
        return self._whole.iloc[position].reset_index(drop=True)

    def of(self, x: np.ndarray, as_exported: bool = True) -> Any:
        """The rows that have these features. Their other cells are missing.

        Rows that `remember` was told of get their own missing cells back, unless `as_exported`.
        """
        import pandas as pd

        whole, codec = self._whole, self._codec
        lost = [] if as_exported else [self._lost.get(row.tobytes(), {}) for row in x.astype(float)]
        columns = []
        for place, index in enumerate(self._columns):
            like, encoder = whole.iloc[:, place], codec.encoders.get(index)
            if encoder is None:
                column = like.iloc[:0].reset_index(drop=True).reindex(range(len(x)))
            elif isinstance(encoder, Categorical):
                column = like.iloc[self._examples[index][x[:, codec.spans[index]].argmax(axis=1)]]
            else:
                column = _typed_like(like, encoder, encoder.decode(x[:, codec.spans[index]]))
            column = column.reset_index(drop=True)
            for text in {cells[index] for cells in lost if index in cells}:
                is_text = (
                    text and pd.api.types.is_string_dtype(column) and column.dtype != "category"
                )
                other = np.array([cells.get(index) == text for cells in lost])
                column = column.mask(other, text if is_text else np.nan)
            columns.append(column)
        return pd.concat(columns, axis=1).set_axis(whole.columns, axis=1)

    def remember(self, x: np.ndarray, values: dict[int, np.ndarray]) -> None:
        """Note what encoding took from further rows: missing cells, and unseen categories."""
        for index, encoder in self._codec.encoders.items():
            cells = values[index]
            is_numeric = isinstance(encoder, Numeric)
            lost = np.isnan(cells) if is_numeric else (cells == "") | ~encoder.encode(cells).any(1)
            for row in np.flatnonzero(lost):
                text = "" if is_numeric else str(cells[row])
                self._lost.setdefault(x[row].tobytes(), {})[index] = text

    def as_given(self, frame: Any) -> Any:
        """In the library of the frame that the table came from."""
        if type(self._codec.cells.source.table).__module__.startswith("polars"):
            import polars

            return polars.from_pandas(frame)
        return frame

    @functools.cached_property
    def _whole(self) -> Any:
        import pandas as pd

        cells, source = self._codec.cells, self._codec.cells.source.table
        if source is not None and not hasattr(source, "iloc"):
            source = source.to_pandas()
        # Nested cells become several columns, and a stored index none.
        if source is not None and [str(name).strip() for name in source.columns] == cells.names:
            return source.iloc[:, self._columns]
        names = [cells.names[i] for i in self._columns] if cells.header else self._columns
        reader = Quantities(cells.take(self._codec.used), self._codec.options)
        columns = [pd.Series(self._read(reader, i), self._codec.used) for i in self._columns]
        whole = pd.concat(columns, axis=1).set_axis(names, axis=1)
        # Rows that are not data are never asked for, and must not change a column's type.
        rows = np.searchsorted(self._codec.used, np.arange(len(cells.lines)))
        return whole.iloc[np.minimum(rows, len(whole) - 1)]

    def _read(self, reader: Quantities, index: int) -> np.ndarray:
        encoder, cells = self._codec.encoders.get(index), reader.cells.columns[index]
        absent = is_among(cells, (*NO_NUMBER, *map(str, reader.options.missing or ())))
        if isinstance(encoder, Numeric) and not isinstance(encoder.style, DateStyle):
            numbers = reader.read(index).values  # type: ignore[union-attr]
        elif (plain := plain_numbers(cells[~absent])) is not None:
            numbers = np.full(len(cells), np.nan)
            numbers[~absent] = plain
        elif is_among(cells, ("true", "false")).all():
            return is_among(cells, ("true",))
        else:
            if not isinstance(encoder, Numeric):
                absent = words.blanked(cells, reader.options.missing) == ""
            return np.where(absent, np.nan, cells.astype(object))
        is_count = is_whole(numbers) and np.all(np.abs(numbers) < 2**53)
        return numbers.astype(np.int64) if is_count else numbers

    @functools.cached_property
    def _examples(self) -> dict[int, np.ndarray]:
        """For each category, a row that has it, whose cell is then of the right type."""
        examples, codec = {}, self._codec
        for index, encoder in codec.encoders.items():
            if isinstance(encoder, Categorical):
                cells = codec.cells.columns[index][codec.used]
                rows = dict(zip(cells.tolist(), codec.used.tolist(), strict=True))
                blank = words.blanked(cells, codec.options.missing) == ""
                rows[""] = codec.used[blank.argmax()]
                examples[index] = np.array([rows[name] for name in encoder.categories.tolist()])
        return examples


def _typed_like(like: Any, encoder: Numeric, values: np.ndarray) -> Any:
    import pandas as pd

    is_date = isinstance(encoder.style, DateStyle)
    if pd.api.types.is_numeric_dtype(like) and not is_date:
        column = pd.Series(values)
        fits = not len(values) or np.allclose(values.astype(like.dtype.type), values)
        return column.astype(like.dtype) if fits else column
    text = pd.Series(encoder.style.write(values).tolist(), dtype=object)
    example = like.dropna().iloc[0]
    if isinstance(example, str) or pd.api.types.is_numeric_dtype(like):
        return text.astype(like.dtype)
    if not is_date:  # such as Python's own numbers
        return pd.Series(values).astype(like.dtype)
    if like.dtype == object:  # Python's own dates and times
        moments = pd.to_datetime(text, format="mixed")
        kind = type(example).__name__
        return getattr(moments.dt, kind) if kind in ("date", "time") else moments.astype(object)
    zone = getattr(like.dtype, "tz", None)
    return pd.to_datetime(text, utc=zone is not None).astype(like.dtype)
