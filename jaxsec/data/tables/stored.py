"""Tables whose cells have types: Parquet, Feather, workbooks, ARFF and data frames."""

import copy
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxsec.core.dataset import folded
from jaxsec.data.cells import TEXT, Cells, Grid, require_room, some_of
from jaxsec.data.tables.records import as_text, from_records, grid_of, has_fractions
from jaxsec.errors import InputError, in_brief

_FEWEST_ROWS = 10  # of a sheet of data; one with fewer holds notes


class _Column(NamedTuple):
    name: str
    cells: np.ndarray
    stores_numbers: bool
    kind: type | None  # of every value, if they have one
    is_categorical: bool = False


def unreadable(name: str, cause: str) -> InputError:
    return InputError(f"Cannot read {name} ({cause}); check that it is whole, or save it as CSV.")


def read_parquet(content: bytes, name: str) -> Any:
    from pyarrow import BufferReader, parquet

    file = parquet.ParquetFile(BufferReader(content))
    require_room(file.metadata.num_rows * file.metadata.num_columns, name)
    return file.read()


def read_feather(content: bytes) -> Any:
    from pyarrow import BufferReader, ipc

    opened = ipc.open_file if content.startswith(b"ARROW1") else ipc.open_stream
    return opened(BufferReader(content)).read_all()


def read_arff(text: str, name: str) -> Cells:
    import arff

    try:
        relation = arff.loads(text)
    except arff.ArffException as error:
        raise unreadable(name, in_brief(error)) from None
    rows, attributes = relation["data"], relation["attributes"]
    require_room(len(rows) * len(attributes), name)
    columns = (
        column._replace(kind=None, is_categorical=isinstance(kind, list))
        for index, (attribute, kind) in enumerate(attributes)
        for column in _from_values(attribute, [row[index] for row in rows])
    )
    return _cells(columns, len(rows))


def read_workbook(content: bytes, name: str, wanted: str | None) -> Grid:
    """The sheet that is asked for, or else the only one that holds data."""
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    try:
        book = load_workbook(io.BytesIO(content))
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            shown = [title for title in book.sheet_names if folded(title) == folded(str(wanted))]
        sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in shown]
    except CalamineError as error:
        raise unreadable(name, in_brief(error)) from None
    if not sheets:
        raise InputError(
            f"{name} has no sheet {wanted!r}; pass --sheet with one of: "
            f"{some_of(book.sheet_names)}."
        )
    tables = [sheet for sheet in sheets if sheet.height >= _FEWEST_ROWS and sheet.width > 1]
    if len(tables) > 1:
        raise InputError(
            f"{name} has several sheets that may hold the data; pass --sheet with one of: "
            f"{some_of([sheet.name for sheet in tables])}."
        )
    sheet = max(tables or sheets, key=lambda sheet: sheet.height * sheet.width)
    require_room(sheet.height * sheet.width, name)
    rows, first = sheet.to_python(), 1 + (sheet.start or (0, 0))[0]
    notes = (f"The sheet {sheet.name!r} was read.",) * (len(book.sheet_names) > 1)
    return grid_of(rows, range(first, first + len(rows)))._replace(notes=notes)


def is_frame(source: Any) -> bool:
    """Whether `source` is a pandas or Polars data frame, or an Arrow table."""
    return hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")


def read_frame(frame: Any, name: str) -> Cells:
    """A copy of the frame's columns. pandas' index is not among them."""
    if not is_frame(frame):
        raise InputError(
            f"{name} is a {type(frame).__name__}; give a pandas or Polars DataFrame, or an Arrow "
            "table."
        )
    if not hasattr(frame, "iloc"):
        import pyarrow

        return from_arrow(pyarrow.table(frame), name).read_from(copy.copy(frame))
    require_room(frame.size, name)  # pandas' columns may mix types, which Arrow refuses
    columns = (
        column._replace(is_categorical=series.dtype.name == "category")
        for title, series in frame.items()
        for column in _from_values(
            ".".join(map(str, title)) if isinstance(title, tuple) else str(title),
            series.astype(object).where(series.notna(), None).tolist(),
        )
    )
    return _cells(columns, len(frame)).read_from(frame.copy())


def from_arrow(table: Any, name: str) -> Cells:
    from pyarrow import types

    require_room(table.num_rows * table.num_columns, name)
    columns: list[_Column] = []
    for title, column in zip(table.column_names, table.columns, strict=True):
        if re.fullmatch(r"__index_level_\d+__", title):
            continue
        if types.is_floating(kind := column.type) or types.is_decimal(kind):
            cells = np.array(column.cast("string").fill_null("").to_pylist(), TEXT)
            columns.append(_Column(title, np.where(cells == "nan", "", cells), True, None))
        elif types.is_timestamp(kind):  # Python's own times cannot hold nanoseconds
            columns += _from_values(title, column.cast("string").to_pylist())
        else:
            plain = _from_values(title, column.to_pylist())
            columns += (part._replace(is_categorical=types.is_dictionary(kind)) for part in plain)
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return _cells(columns, table.num_rows, index).read_from(table)


def _from_values(name: str, values: list[Any]) -> Iterator[_Column]:
    """One column, or several if its cells are objects or lists of numbers."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds.isdisjoint((dict, list, np.ndarray)):
        cells = np.array(list(map(as_text, values)), TEXT)
        yield _Column(name, cells, has_fractions(values), kinds.pop() if len(kinds) == 1 else None)
        return
    records = ({} if value is None else {name: value} for value in values)
    nested = from_records(records, range(len(values)), f"Column {name!r}")
    for index, title in enumerate(nested.names):
        yield _Column(title, nested.columns[index], index in nested.stored_numbers, None)


def _cells(columns: Iterable[_Column], rows: int, index: Iterable[Any] = ()) -> Cells:
    found, index = list(columns), list(index)
    names = [column.name for column in found]
    return Cells(
        names,
        [column.cells for column in found],
        np.arange(1, rows + 1),
        names,
        index=frozenset(i for i, name in enumerate(names) if name in index),
        stored_numbers=frozenset(i for i, column in enumerate(found) if column.stores_numbers),
        categorical=frozenset(i for i, column in enumerate(found) if column.is_categorical),
        types={i: column.kind for i, column in enumerate(found) if column.kind},
        has_nulls=True,
    )
