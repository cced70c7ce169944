"""Reads a CSV, TSV or Parquet file into named columns of text."""

import glob
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from jaxsec.errors import InputError

MAX_BYTES = 1_000_000_000
MAX_CELLS = 50_000_000


class Cells(NamedTuple):
    """A table as it was saved, less its empty rows. An empty cell is an empty string."""

    names: list[str]
    columns: list[np.ndarray]
    has_header: bool
    delimiter: str


def read_cells(path: Path, header: bool | None = None) -> Cells:
    """Read `path`. DuckDB finds the delimiter, any title rows and, unless told, the header."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path.name} is over the limit of {MAX_BYTES / 1e9:.0f} GB for a table; use a sample."
        )
    pattern = glob.escape(str(path.absolute()))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            if path.suffix.lower() in (".parquet", ".pq"):
                has_header, delimiter = True, ","
                relation = database.read_parquet(pattern).select("COLUMNS(*)::VARCHAR")
            else:
                sniffed = database.execute(
                    "SELECT HasHeader, Delimiter FROM sniff_csv(?)", [pattern]
                )
                guess, delimiter = sniffed.fetchall()[0]
                has_header = guess if header is None else header
                relation = database.read_csv(pattern, header=has_header, all_varchar=True)
            names = [name.strip() for name in relation.columns]
            if len(relation) * len(names) > MAX_CELLS:
                raise InputError(
                    f"{path.name} has over {MAX_CELLS:,} cells, the limit for a table; use a "
                    "sample."
                )
            read = relation.fetchnumpy().values()
    except duckdb.Error as error:
        cause = "; ".join(line for line in str(error).splitlines()[:3] if line.strip())
        raise InputError(
            f"Cannot read {path.name} as a table ({cause}); save it as UTF-8 CSV with the same "
            "columns in every row."
        ) from None

    text = np.dtypes.StringDType()
    columns = [np.strings.strip(np.ma.filled(column, "").astype(text)) for column in read]
    filled = np.any([column != "" for column in columns], axis=0)
    return Cells(names, [column[filled] for column in columns], has_header, delimiter)
