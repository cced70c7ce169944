"""The cells of a grid."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxsec.errors import InputError

Cell = dict[str, Any]
Grid = Mapping[str, Iterable[Any]]
MAX_CELLS = 100_000


def cells(grid: Grid, where: Callable[[Cell], bool] | None = None) -> list[Cell]:
    """Every combination that `where` accepts. The last axis changes fastest."""
    axes = {}
    for name, values in grid.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"The grid's {name} is {values!r}; give a list of values.")
        axes[name] = [plain(value) for value in itertools.islice(values, MAX_CELLS + 1)]
        if len(set(map(label, axes[name]))) < max(len(axes[name]), 1):
            raise InputError(f"The grid's {name} is empty or repeats a value; list each one once.")
    if math.prod(map(len, axes.values())) > MAX_CELLS:
        raise InputError(f"The grid has over {MAX_CELLS:,} cells, the limit; split it.")
    every = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    if not (kept := list(filter(where, every) if where else every)):
        raise InputError("No cell of the grid is left to run; check its values.")
    return kept


def plain(value: Any) -> Any:
    """A value that a table and a manifest can hold."""
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"A grid cannot hold a {type(value).__name__}; give a name, and look it up in the function."
    )


def label(value: Any) -> str:
    return ",".join(map(label, value)) if isinstance(value, list) else str(value)
