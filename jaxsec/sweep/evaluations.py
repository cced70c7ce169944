"""A sweep in which each cell of the grid is one whole evaluation."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxsec.report import Report
from jaxsec.report.rows import flat
from jaxsec.runtime.runner import Progress
from jaxsec.sweep import evidence, hosts, summary, table
from jaxsec.sweep.chunks import Chunk, failure
from jaxsec.sweep.grid import Cell, Grid, cells
from jaxsec.sweep.identity import Work
from jaxsec.sweep.store import Store, opened

_HEADLINES = {
    "poison": ("damage", "accuracy_drop"),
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

    Run it again to resume. A cell that raises is counted as failed and the sweep goes on; a rerun
    tries it again only if it ran out of memory. Under `jax.distributed`, call this in every process
    with a folder that they share.

    Args:
      evaluate: returns the report of any evaluation.
      inputs: everything else that results depend on: data sets, models, settings, or a `Path`
        for a file's contents. A rerun is refused if they or the grid differ, or `evaluate`'s code
        or the values that it reads.
      grid: the values of each axis. The last changes fastest. Axes named `source` and `target`
        give a heat map.
      out: gets `table.csv`, the sweep's report, and each cell's own under `reports/`.
      where: leaves out the cells for which it is false.
      metric: the one to chart; by default the evaluation's headline. Higher means more damage.
      name: for the report's title.
      overwrite: start again. A run that `out` holds is replaced once this one is complete.
      progress: called with `(stage, done, total)` as work goes on.
    """
    todo, out = cells(grid, where), Path(out)

    def run_cell(index: int) -> Chunk:
        started = time.perf_counter()
        try:
            report = evaluate(inputs, **todo[index])
        except OSError:
            raise  # the machine's failure, such as a full disk, which every cell would meet
        except Exception as error:
            return Chunk(index, failure(error), {}, time.perf_counter() - started)
        status = "inconclusive" if report.metrics.get("verdict") == "inconclusive" else "ok"
        values = {"status": status, "kind": report.kind, "report": store.save_cell(index, report)}
        values |= flat(report.metrics)
        rows = {column: np.array([value]) for column, value in values.items() if value is not None}
        harms = evidence.stored(evidence.of_metrics(report.metrics))
        record = {"evidence": harms, "files": list(map(str, report.inputs))}
        return Chunk(index, rows, {}, time.perf_counter() - started, record)

    work = functools.partial(Work, evaluate, inputs, todo, out)
    with opened(out, work, lambda: {"cells": todo}, [table.WHOLE], overwrite) as store:
        store.complete(run_cell, progress)
        metric = metric or next(filter(None, hosts.gather(lambda: _headline(store))), None)
        return summary.finish(store, todo, metric, name)


def _headline(store: Store) -> str | None:
    for rows in (chunk.rows for chunk in store.share() if "kind" in chunk.rows):
        for column in (*_HEADLINES.get(rows["kind"][0], ()), "damage"):
            if column in rows:
                return column
    return None
