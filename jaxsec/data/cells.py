"""A table as named columns of text, and text that is safe to open in a spreadsheet."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from jaxsec.core.dataset import folded
from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

MAX_CELLS = 50_000_000
TEXT = np.dtypes.StringDType()
_BYTES_A_CELL = 120
_FORMULA = re.compile(r"[=@\t\r].*|[+-](?![\d.]+(e[+-]?\d+)?$).+", re.DOTALL | re.IGNORECASE)


class Dialect(NamedTuple):
    """What rows must share with a delimited file to be appended to it."""

    delimiter: str = ","
    line_end: str = "\n"
    encoding: str = "utf_8"
    byte_order_mark: bool = False


class Grid(NamedTuple):
    """The rows of a file or sheet, before titles and a header are told from data."""

    rows: list[Sequence[str]]
    lines: Sequence[int]  # where each row starts, from 1
    dialect: Dialect | None = None
    stored_numbers: frozenset[int] = frozenset()
    notes: tuple[str, ...] = ()


@dataclasses.dataclass
class Source:
    """Holds the frame or Arrow table behind some cells, for the sake of its columns' types."""

    table = cast(Any, None)  # no field, so that a sweep digests only the cells


@dataclasses.dataclass(frozen=True)
class Cells:
    """A table's data rows, by column. An empty cell is an empty string."""

    names: list[str]
    columns: list[np.ndarray]
    lines: np.ndarray  # where each row starts in the file, from 1
    header: list[str] | None  # as it was saved, which may be short of a name
    dialect: Dialect | None = None  # of a delimited file
    padding: int = 0  # empty cells at the end of every row
    index: frozenset[int] = frozenset()  # columns of row names
    stored_numbers: frozenset[int] = frozenset()  # columns whose decimal mark is beyond doubt
    categorical: frozenset[int] = frozenset()  # columns that the file declares so
    types: dict[int, type] = dataclasses.field(default_factory=dict)  # of columns that have one
    has_nulls: bool = False  # whether the format has a missing value that is not text
    is_ordered: bool = True  # whether every row has the same last column
    notes: tuple[str, ...] = ()
    source: Source = dataclasses.field(default_factory=Source)

    def read_from(self, table: Any) -> "Cells":
        """These cells, which are the whole of a frame or an Arrow table."""
        source = Source()
        source.table = table
        return dataclasses.replace(self, source=source)

    def place(self, row: int) -> str:
        """Where the user will find a row."""
        return f"{'line' if self.dialect else 'row'} {self.lines[row]:,}"

    def take(self, rows: np.ndarray) -> "Cells":
        """Only these rows, given in rising order."""
        if len(rows) == len(self.lines):
            return self
        columns = [column[rows] for column in self.columns]
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows])


def find_column(names: Sequence[str], column: str | int) -> int:
    """A column's index from its name, in any letter case, or else from its position."""
    wanted = str(column).strip()
    for spell in (str, folded) if isinstance(column, str) else ():
        found = [index for index, name in enumerate(names) if spell(name) == spell(wanted)]
        if len(found) > 1:
            raise InputError(
                f"Columns {found[0]} and {found[1]} are both named {column!r}; give a position, or "
                "rename one."
            )
        if found:
            return found[0]
    if re.fullmatch(r"-?\d+", wanted) and -len(names) <= int(wanted) < len(names):
        return int(wanted) % len(names)
    raise InputError(
        f"There is no column {column!r}; give a position from 0 to {len(names) - 1}, or one of: "
        f"{some_of(names)}."
    )


def some_of(names: Sequence[object]) -> str:
    """The first few, for a message."""
    return ", ".join(str(name)[:40] for name in names[:12]) + (", …" if len(names) > 12 else "")


def require_room(cells: int, name: str) -> None:
    """Refuse a table of this many cells if it is past the limit, or would not fit in memory."""
    if cells > MAX_CELLS:
        raise InputError(
            f"{name} has over {MAX_CELLS:,} cells, the limit for a table; use a sample."
        )
    require_memory(_BYTES_A_CELL * cells, f"Reading {name}", "use a sample")


def inert(cell: str) -> str:
    """With an apostrophe in front, if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if _FORMULA.fullmatch(cell) else cell


def unguarded(cell: str) -> str:
    """Undoes `inert`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.fullmatch(cell, 1) else cell
