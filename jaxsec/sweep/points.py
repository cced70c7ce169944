"""A sweep in which each cell of the grid is one search, run from many initial points."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxsec.core.mapping import DEFAULT_CHUNK_SIZE, device_mesh, map_points
from jaxsec.core.numerics import PyTree
from jaxsec.core.points import PointSearch
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.report import Report
from jaxsec.runtime.runner import Progress
from jaxsec.sweep import summary, table
from jaxsec.sweep.chunks import Chunk, failure
from jaxsec.sweep.grid import Grid, cells
from jaxsec.sweep.identity import Work
from jaxsec.sweep.store import opened
from jaxsec.sweep.tally import KEPT_POINTS

MAX_POINTS = 1_000_000_000
_LARGEST_CHUNK = 8192
_STATUS_NAMES = np.array([status.name.lower() for status in Status])


def run_points(
    prepare: Callable[..., PointSearch],
    inputs: Any,
    points: int,
    out: str | os.PathLike[str],
    *,
    grid: Grid | None = None,
    mesh: Mesh | None = None,
    memory: int = 2**28,
    chunk_size: int | None = None,
    name: str = "initial points",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Run the search `prepare(inputs, **cell)` from `points` initial points, for each cell.

    The table has a row for each point, and `best.npz` the hundred best. A point's result does not
    depend on the chunks, devices or processes, beyond rounding.

    Args:
      prepare, points: as above. `poisoning.point_search` makes such a search.
      inputs, out, grid, name, overwrite, progress: as in `run`.
      mesh: this process's devices to use; by default all the local ones.
      memory: bytes of working memory for each device, from which chunks are sized.
      chunk_size: the points in a saved chunk, if not sized from `memory`. A rerun keeps the first.
    """
    if not 1 <= points <= MAX_POINTS or min(memory, chunk_size or 1) < 1:
        raise InputError(f"Give from 1 to {MAX_POINTS:,} points, and sizes above 0.")
    todo, mesh, out = cells(grid or {}), mesh or device_mesh(), Path(out)

    @functools.lru_cache(1)
    def search_of(cell: int) -> PointSearch | Exception:
        try:
            return prepare(inputs, **todo[cell])
        except OSError:
            raise
        except Exception as error:
            if len(todo) == 1:
                raise
            return error

    def layout() -> dict[str, Any]:
        size = min(points, chunk_size or _chunk_size(search_of(0), memory))
        return {"cells": todo, "points": points, "chunk_size": size}

    def run_chunk(index: int) -> Chunk:
        started, size = time.perf_counter(), store.manifest["chunk_size"]
        each_cell = -(-points // size)
        cell, first = index // each_cell, index % each_cell * size
        numbers, search = np.arange(first, min(first + size, points)), search_of(cell)
        if isinstance(search, Exception):
            return Chunk(cell, {"point": numbers, **failure(search, len(numbers))}, {}, 0.0)
        # The last chunk runs past the end rather than compile again.
        results = _run(search, first, size, mesh, memory)
        results = {column: np.asarray(array)[: len(numbers)] for column, array in results.items()}
        rows, best = _rows_and_best({"point": numbers, **results}, search)
        return Chunk(cell, rows, best, time.perf_counter() - started)

    work = functools.partial(Work, prepare, inputs, [todo, points], out)
    with opened(out, work, layout, [table.WHOLE, "best.npz"], overwrite) as store:
        store.complete(run_chunk, progress)
        return summary.finish(store, todo, "score", name)


def _chunk_size(search: PointSearch | Exception, memory: int) -> int:
    if isinstance(search, Exception):
        return DEFAULT_CHUNK_SIZE
    results = jax.eval_shape(search.kernel, search.shared, search.key)
    if not isinstance(results, dict) or getattr(results.get("score"), "shape", None) != ():
        raise InputError("The kernel gives no score; return a dict with one number under 'score'.")
    each = sum(array.size * array.dtype.itemsize for array in results.values())
    return int(np.clip(memory // 2 // each, 1, _LARGEST_CHUNK))


def _run(search: PointSearch, first: int, size: int, mesh: Mesh, memory: int) -> PyTree:
    arguments = search.shared, search.key, np.int32(first)
    at_once = min(DEFAULT_CHUNK_SIZE, size)
    while True:  # JAX caches each of these compilations, so later chunks pass straight through
        compiled = _mapped.lower(search.kernel, size, at_once, mesh, *arguments).compile()
        needed = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
        if needed <= memory or at_once == 1:
            return compiled(*arguments)
        at_once = max(at_once * memory // (2 * needed), 1)


@jax.jit(static_argnums=(0, 1, 2, 3))
def _mapped(
    kernel: Any,
    size: int,
    at_once: int,
    mesh: Mesh,
    shared: PyTree,
    key: jax.Array,
    first: jax.Array,
) -> PyTree:
    def one(shared: PyTree, number: jax.Array) -> PyTree:
        return kernel(shared[0], jax.random.fold_in(shared[1], number))

    return map_points(one, mesh=mesh, chunk_size=at_once)((shared, key), first + jnp.arange(size))


def _rows_and_best(results: dict[str, np.ndarray], search: PointSearch) -> tuple[PyTree, PyTree]:
    finite = np.isfinite(results["score"])
    codes = np.where(finite, results.get("status", Status.CONVERGED), Status.NOT_FINITE)
    status = _STATUS_NAMES[codes]
    named = {column: np.asarray(names)[results[column]] for column, names in search.names.items()}
    rows = {column: array for column, array in results.items() if array.ndim == 1}
    # Text is what the report groups by.
    rows |= {column: names.astype(str) for column, names in named.items()} | {"status": status}
    usable = np.flatnonzero(codes <= Status.STEP_LIMIT)
    top = usable[np.argsort(-results["score"][usable], kind="stable")[:KEPT_POINTS]]
    best = {column: array[top] for column, array in (results | named).items()}
    return rows, search.export(best) if len(top) else {}
