"""Turns a sweep's chunks into one table and one report."""

import csv
import dataclasses
import io
import itertools
from collections.abc import Iterable

import jax
import numpy as np

from jaxsec.data.cells import inert
from jaxsec.report import Report, folder
from jaxsec.sweep import page
from jaxsec.sweep.grid import Cell, label
from jaxsec.sweep.store import Chunk, Columns, Store
from jaxsec.sweep.tally import USABLE, Tally

KEPT_POINTS = 100


def finish(store: Store, count: int, cells: list[Cell], metric: str | None, name: str) -> Report:
    """Every process gets the report, and the first one saves it."""
    tally = Tally(metric)
    best: Columns = {}
    for chunk in store.chunks(count):
        tally.add(chunk, cells[chunk.cell])
        if chunk.best:
            cell = np.full(len(chunk.best["score"]), chunk.cell)
            best = _better(best, chunk.best | {"cell": cell})
    rows, overall = tally.statuses.total(), tally.overall
    unusable = rows - sum(tally.statuses[status] for status in USABLE)
    judged = np.isfinite(tally.damage)
    verdict = "no_clear_damage" if judged else "measured"
    if tally.damage_found:
        verdict = "damage_found"
    elif not overall.count or (unusable and "point" not in tally.columns):
        verdict = "inconclusive"
    bare = Report(
        kind="sweep",
        finding="",
        metrics={
            "verdict": verdict,
            "damage": tally.damage if judged else None,
            "rows": rows,
            "unusable_rows": unusable,
            "metric": metric,
            "highest": overall.high if overall.count else None,
            "mean": overall.mean if overall.count else None,
            "highest_row": tally.worst_row,
        },
        controls={},
        details={
            "by_axis": {
                axis: {value: dataclasses.asdict(spread) for value, spread in spreads.items()}
                for axis, spreads in tally.by_axis.items()
            },
            "errors": dict(tally.errors),
        },
        statuses={"rows": dict(sorted(tally.statuses.items()))},
        configuration={
            "data": name,
            "model": {"name": f"{rows:,} rows"},
            "grid": {axis: list(dict.fromkeys(label(c[axis]) for c in cells)) for axis in cells[0]},
            "points": store.manifest.get("points"),
            "chunks": count,
            "processes": jax.process_count(),
        },
        timings={"chunks": tally.seconds},
        notes=[],
        arrays={"best": best} if best else {},
        folder=store.root.absolute(),
    )
    report = page.with_page(bare, tally)
    if store.leads:
        _write_table(store, store.chunks(count), cells, list(tally.columns))
        report.save(store.root, overwrite=True)
        store.remove_leftovers()
    return report


def _better(best: Columns, new: Columns) -> Columns:
    if best and any(best[name].shape[1:] != new[name].shape[1:] for name in best):
        return max(best, new, key=lambda columns: columns["score"][0])  # they cannot be stacked
    both = {name: np.concatenate([best[name], new[name]]) for name in new} if best else new
    top = np.argsort(-both["score"], kind="stable")[:KEPT_POINTS]
    return {name: column[top] for name, column in both.items()}


def _write_table(
    store: Store, chunks: Iterable[Chunk], cells: list[Cell], names: list[str]
) -> None:
    def texts(column: np.ndarray | None) -> Iterable[str]:
        if column is None:
            return itertools.repeat("")
        if column.dtype.kind != "U":
            return column.astype(str).tolist()
        distinct, index = np.unique(column, return_inverse=True)
        return np.array(list(map(inert, distinct.tolist())), object)[index]

    # A measured column that shares an axis's name, such as ε after rounding, stays beside it.
    header = [
        "cell",
        *cells[0],
        *(f"{name}_result" if name in cells[0] else name for name in names),
    ]
    with folder.replacing(store.root / "table.csv") as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(inert, header))
        for chunk in chunks:
            place = chunk.cell, *(inert(label(value)) for value in cells[chunk.cell].values())
            columns = *map(itertools.repeat, place), *(texts(chunk.rows.get(n)) for n in names)
            writer.writerows(zip(*columns, strict=False))
        text.detach()
