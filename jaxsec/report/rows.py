"""Results as flat rows, which pandas, Polars and `csv.DictWriter` take as they are."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]


def flat(figures: Mapping[str, Any], prefix: str = "") -> Row:
    """The single values among `figures`. An interval becomes `NAME_low` and `NAME_high`."""
    row: Row = {}
    for name, value in figures.items():
        if isinstance(value, Mapping):
            row |= flat(value, f"{prefix}{name}_")
        elif str(name).endswith("_interval") and value is not None:
            stem = prefix + name.removesuffix("interval")
            row |= {f"{stem}low": value[0], f"{stem}high": value[1]}
        elif isinstance(value, str | int | float | np.generic):
            row[f"{prefix}{name}"] = value
    return row


def aligned(rows: list[Row]) -> list[Row]:
    """The rows, each with every column."""
    empty = dict.fromkeys(name for row in rows for name in row)
    return [empty | row for row in rows]


def read_csv(parts: Sequence[Path]) -> list[Row]:
    """A table that jaxsec wrote, in one file or several, with numbers as numbers."""
    import duckdb

    with duckdb.connect() as database:
        table = database.read_csv(
            [glob.escape(str(path)) for path in parts],  # type: ignore[arg-type]
            header=True,
            sep=",",
            quotechar='"',
            escapechar='"',
            comment="",
            hive_partitioning=False,
            union_by_name=True,
            sample_size=-1,
            auto_type_candidates=["BIGINT", "DOUBLE", "VARCHAR"],
        )
        return [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
