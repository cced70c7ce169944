"""Reads a CSV, TSV or Parquet file into named columns of text."""

import csv
import glob
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsec.data.columns import is_missing, looks_numeric
from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

MAX_BYTES = 1_000_000_000
MAX_CELLS = 50_000_000
_BYTES_A_CELL, _SAMPLE_BYTES = 100, 1_000_000
_FORMULA = re.compile(r"[=@\t\r].*|[+-](?![\d.]+(e[+-]?\d+)?$).+", re.DOTALL | re.IGNORECASE)


class Cells(NamedTuple):
    """A table as it was saved, less its empty rows. An empty cell is an empty string."""

    names: list[str]
    columns: list[np.ndarray]
    has_header: bool
    delimiter: str


def read_cells(path: Path, header: bool | None = None) -> Cells:
    """Read `path`. The delimiter, any title rows and, unless told, the header are detected."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path.name} is over the limit of {MAX_BYTES / 1e9:.0f} GB for a table; use a sample."
        )
    import duckdb  # slow to import, and only tables need it

    pattern = glob.escape(str(path.absolute()))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            is_parquet = path.suffix.lower() in (".parquet", ".pq")
            if is_parquet:
                delimiter = ","
                relation = database.read_parquet(pattern).select("COLUMNS(*)::VARCHAR")
            else:
                delimiter = _delimiter(path)
                # Padding short rows keeps DuckDB from skipping all that comes before one.
                relation = database.sql(
                    "FROM read_csv(?, delim=?, header=false, all_varchar=true, "
                    "null_padding=true, strict_mode=false, parallel=false)",
                    params=[pattern, delimiter],
                )
            names = relation.columns
            if (cells := len(relation) * len(names)) > MAX_CELLS:
                raise InputError(
                    f"{path.name} has over {MAX_CELLS:,} cells, the limit for a table; use a "
                    "sample."
                )
            require_memory(_BYTES_A_CELL * cells, f"Reading {path.name}", "use a sample")
            read = relation.fetchnumpy().values()
    except duckdb.Error as error:
        cause = "; ".join(line for line in str(error).splitlines()[:3] if line.strip())
        raise InputError(
            f"Cannot read {path.name} as a table ({cause}); save it as UTF-8 CSV with the same "
            "columns in every row."
        ) from None

    text = np.dtypes.StringDType()
    columns = [np.strings.strip(np.ma.filled(column, "").astype(text)) for column in read]
    filled = np.sum([column != "" for column in columns], axis=0)
    rows = np.flatnonzero(filled)
    if is_parquet:
        return Cells(names, [column[rows] for column in columns], True, delimiter)

    # A title or a footnote fills one cell of its row. Notes above a header may fill a few.
    several = filled[rows] > 1
    rows = rows[(np.cumsum(several) > 0) & (np.cumsum(several[::-1])[::-1] > 0)]
    below_notes = rows[np.cumsum(filled[rows] > filled.max(initial=0) / 2) > 0]
    if len(below_notes) > 1 and _starts_with_names([column[below_notes] for column in columns]):
        rows = below_notes
    columns = [column[rows] for column in columns]
    while len(columns) > 1 and not np.any(columns[-1] != ""):  # rows that end in a separator
        columns.pop()
    has_header = len(rows) > 1 and (_starts_with_names(columns) if header is None else header)
    names = [(has_header and column[0]) or f"column{i}" for i, column in enumerate(columns)]
    return Cells(names, [column[int(has_header) :] for column in columns], has_header, delimiter)


def _delimiter(path: Path) -> str:
    """The one that splits the most rows alike. One odd row throws DuckDB's own guess."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.readlines(_SAMPLE_BYTES)

    def rows_alike(delimiter: str) -> int:
        try:
            widths = Counter(map(len, csv.reader(lines, delimiter=delimiter)))
        except csv.Error:
            return 0
        return max((count for width, count in widths.items() if width > 1), default=0)

    return max("\t;,|", key=rows_alike)  # in a tie, commas are decimal ones


def _starts_with_names(columns: list[np.ndarray]) -> bool:
    """Whether the first row is a header. DuckDB's own guess takes a missing cell for a name."""
    if [column[0] for column in columns] == [str(index) for index in range(len(columns))]:
        return True
    unlike_the_rest = []
    for column in columns:
        if is_missing(column[:1])[0] or looks_numeric(column[0]):
            continue
        sample = column[1:100][~is_missing(column[1:100])].tolist()
        if sample and all(map(looks_numeric, sample)):
            return True
        if len(set(sample)) <= len(sample) / 2:  # categories, where a data row's value would recur
            unlike_the_rest.append(column[0] not in column[1:])
    return bool(unlike_the_rest) and all(unlike_the_rest)


def inert(cell: str) -> str:
    """With an apostrophe in front, if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if _FORMULA.fullmatch(cell) else cell
