"""A sweep's table. Every process turns its own share of the chunks into text."""

import itertools
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from jaxsec.data.cells import inert
from jaxsec.report import atomic
from jaxsec.sweep import hosts
from jaxsec.sweep.chunks import Chunk, distinct
from jaxsec.sweep.grid import Cell, label
from jaxsec.sweep.store import Store, shared

WHOLE, PART = "table.csv", "table/{:05}.csv"
# Past this, the processes' parts are not joined, since one process would have to copy them all.
MOST_ROWS_IN_ONE_FILE = 100_000_000
_NEEDS_QUOTES = re.compile('[",\r\n]')


def write(
    store: Store, stage: Path, cells: list[Cell], names: Sequence[str], rows: int
) -> dict[str, Path]:
    """Writes the columns `names` into `stage`, and returns the files by their names to be."""
    parts = [stage / f"{number}.csv" for number in range(hosts.count())]
    joined = len(parts) == 1 or rows <= MOST_ROWS_IN_ONE_FILE
    # A measured column that shares an axis's name, such as ε after rounding, stays beside it.
    header = "cell", *cells[0], *(f"{name}_result" if name in cells[0] else name for name in names)

    def write_part() -> None:
        with atomic.created(parts[hosts.index()], store.mode) as file:
            if hosts.index() == 0 or not joined:
                file.write(_lines([map(_field, header)]))
            for chunk in store.share():
                file.write(_lines(_rows(chunk, cells[chunk.cell], names)))

    hosts.gather(write_part)
    if not joined:
        return {PART.format(number): part for number, part in enumerate(parts)}
    if len(parts) > 1:
        hosts.from_first(lambda: _join(parts))
    return {WHOLE: parts[0]}


def _join(parts: list[Path]) -> None:
    with parts[0].open("ab") as whole:
        for path in parts[1:]:
            with shared(path).open("rb") as part:
                shutil.copyfileobj(part, whole, 2**20)
        whole.flush()
        os.fsync(whole.fileno())


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    return "\n".join([*map(",".join, rows), ""]).encode(errors="backslashreplace")


def _rows(chunk: Chunk, cell: Cell, names: Sequence[str]) -> Iterable[Iterable[str]]:
    place = ",".join([str(chunk.cell), *(_field(label(value)) for value in cell.values())])
    columns = (_fields(chunk.rows.get(name)) for name in names)
    return zip(itertools.repeat(place), *columns)


def _fields(column: np.ndarray | None) -> Iterable[str]:
    if column is None:
        return itertools.repeat("")
    if column.dtype.kind in "iub":
        return map(str, column.tolist())
    if column.dtype.kind != "U":
        return column.astype(str).tolist()  # the fewest digits that read back in its own precision
    values, indices = distinct(column)
    return np.array(list(map(_field, values)), object)[indices].tolist()


def _field(text: str) -> str:
    """Text is quoted once for each value, where `csv` would look at it again in every row."""
    text = inert(text)
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
