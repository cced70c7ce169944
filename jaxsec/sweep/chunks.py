"""A finished piece of a sweep, and its file."""

import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from jaxsec.errors import in_brief, is_out_of_memory
from jaxsec.report import atomic

FORMAT_VERSION = 2
Columns = dict[str, np.ndarray]
UNREADABLE = FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error
NO_MEMORY = "Out of memory: "
_NO_MEMORY_IN_FORMAT_1 = re.compile("MemoryError|RESOURCE_EXHAUSTED|GB of memory and")


class Chunk(NamedTuple):
    """Rows of the table for one cell of the grid, and whatever is kept of the best of them.

    `record` holds what is no column, such as the evidence for the gate. It is stored as JSON.
    """

    cell: int
    rows: Columns
    best: Columns
    seconds: float
    record: Mapping[str, Any] = {}

    @property
    def ran_out_of_memory(self) -> bool:
        """That is the machine's failure and not the cell's, so a rerun tries it again."""
        error = str(self.rows["error"][0]) if "error" in self.rows else ""
        return error.startswith(NO_MEMORY) or bool(_NO_MEMORY_IN_FORMAT_1.search(error))

    def save(self, path: Path, mode: int) -> None:
        arrays: dict[str, Any] = {"cell": self.cell, "seconds": self.seconds}
        arrays["record"] = json.dumps(self.record, default=np.generic.item).encode()
        for part, columns in (("rows", self.rows), ("best", self.best)):
            arrays |= {f"{part}/{name}": column for name, column in columns.items()}
        with atomic.replacing(path, mode) as file:
            np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            rows, best = (
                {name.removeprefix(part): arrays[name] for name in arrays if name.startswith(part)}
                for part in ("rows/", "best/")
            )
            record = json.loads(arrays["record"].item()) if "record" in arrays else {}
            return cls(int(arrays["cell"]), rows, best, float(arrays["seconds"]), record)


def failure(error: Exception, count: int = 1) -> Columns:
    """Rows that say why they have no result."""
    reason = NO_MEMORY * is_out_of_memory(error) + in_brief(error)
    return {"status": np.full(count, "failed"), "error": np.full(count, reason)}


def distinct(column: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """A column's different values, and each row's index among them. Sorting text is slower."""
    values = column.tolist()
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(indices), np.fromiter(map(indices.__getitem__, values), np.int64, len(values))
