"""A sweep in which each cell of the grid is one whole evaluation."""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsec.errors import in_brief
from jaxsec.report import Report
from jaxsec.report.rows import flat
from jaxsec.runtime.runner import Progress
from jaxsec.sweep import summary
from jaxsec.sweep.grid import Cell, Grid, cells
from jaxsec.sweep.identity import digest
from jaxsec.sweep.store import Chunk, Columns, Store

_HEADLINES = {
    "poison": ("accuracy_drop",),
    "backdoor": ("lift",),
    "leakage": ("records_recovered", "candidates"),
}


def run(
    evaluate: Callable[..., Report],
    inputs: Any,
    grid: Grid,
    out: str | os.PathLike[str],
    *,
    where: Callable[[Cell], bool] | None = None,
    metric: str | None = None,
    name: str = "grid",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Call `evaluate(inputs, **cell)` for each cell of a grid, saving each result as it comes.

    Run it again to resume. A cell that raises is counted as failed and the sweep goes on. Under
    `jax.distributed`, call it in every process with a folder that they share.

    Args:
      evaluate: returns the report of any evaluation.
      inputs: everything else that results depend on: data sets, models, settings, or a `Path`
        for a file's contents. A rerun is refused if they, the grid or `evaluate`'s source differ.
      grid: the values of each axis. The last changes fastest. Axes named `source` and `target`
        give a heat map.
      out: gets `table.csv`, the sweep's report, and each cell's own under `reports/`.
      where: leaves out the cells for which it is false.
      metric: the one to chart; by default the evaluation's headline. Higher means more damage.
      name: for the report's title.
      overwrite: start again, even if `out` holds another run.
      progress: called with `(stage, done, total)` as work goes on.
    """
    todo = cells(grid, where)
    identity = {"data or settings": digest(inputs), "grid": digest(todo), "code": digest(evaluate)}
    store = Store(out, identity, {"cells": todo}, overwrite)

    def run_cell(index: int) -> Chunk:
        started = time.perf_counter()
        try:
            report = evaluate(inputs, **todo[index])
        except (OSError, MemoryError):
            raise  # the machine's failure, not the cell's: a rerun should try it again
        except Exception as error:
            rows = failure(error)
        else:
            place = f"reports/{index:06}"
            report.save(store.root / place, overwrite=True)
            status = "inconclusive" if report.metrics.get("verdict") == "inconclusive" else "ok"
            values = {"status": status, "kind": report.kind, "report": place}
            values |= flat(report.metrics)
            rows = {column: np.array([value]) for column, value in values.items()}
        return Chunk(index, rows, {}, time.perf_counter() - started)

    store.complete(len(todo), run_cell, progress)
    for rows in (chunk.rows for chunk in store.chunks(len(todo)) if "kind" in chunk.rows):
        headlines = _HEADLINES.get(rows["kind"][0], ())
        metric = metric or next((column for column in headlines if column in rows), None)
    return summary.finish(store, len(todo), todo, metric, name)


def failure(error: Exception, count: int = 1) -> Columns:
    """Rows that say why they have no result."""
    return {"status": np.full(count, "failed"), "error": np.full(count, in_brief(error))}
