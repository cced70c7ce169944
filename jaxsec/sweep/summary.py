"""Turns a sweep's chunks into one table and one report. Each process reads only its share."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from jaxsec.errors import InputError
from jaxsec.report import Report, atomic
from jaxsec.report.gate import Evidence
from jaxsec.sweep import evidence, hosts, page, table
from jaxsec.sweep.chunks import Chunk
from jaxsec.sweep.grid import Cell, label
from jaxsec.sweep.store import Store, shared
from jaxsec.sweep.tally import USABLE, Tally


def finish(store: Store, cells: list[Cell], metric: str | None, name: str) -> Report:
    """Every process gets the report once the first one has saved it, so all end together."""
    with contextlib.ExitStack() as stack:
        stage = store.root / hosts.from_first(
            lambda: stack.enter_context(atomic.staging(store.root)).name
        )
        tally = _tally(store, stage, cells, metric)
        if store.replaces and tally.statuses.keys() == {"failed"}:
            hosts.gather(lambda: None)  # until all have read the tallies
            hosts.from_first(store.abandon)
            raise InputError(
                f"Every row failed, so the run in {store.out} is kept: {next(iter(tally.errors))}"
            )
        files = table.write(store, stage, cells, list(tally.columns), tally.statuses.total())
        report = dataclasses.replace(_report(tally, store, cells, name), table=files)
        report = page.with_page(report, tally)
        hosts.from_first(lambda: store.publish(report))
    out = store.out.absolute()
    return dataclasses.replace(report, folder=out, table={name: out / name for name in files})


def _tally(store: Store, stage: Path, cells: list[Cell], metric: str | None) -> Tally:
    mine, whole = Tally(metric), Tally(metric)

    def count_share() -> None:
        for chunk in store.share():
            mine.add(chunk, cells[chunk.cell])
        if hosts.count() > 1:
            mine.packed().save(shared(stage) / f"{hosts.index()}.npz", store.mode)

    hosts.gather(count_share)
    if hosts.count() == 1:
        return mine
    for process in range(hosts.count()):
        whole.merge(Chunk.load(shared(stage / f"{process}.npz")))
    return whole


def _gate(tally: Tally, unusable: int) -> dict[str, Any]:
    """The sweep's verdict, and the evidence of all its rows for each harm."""
    harms = evidence.stored({evidence.MAIN: Evidence(None)} | tally.harms)
    metrics = harms.pop(evidence.MAIN)
    if tally.damage_found:
        metrics["verdict"] = "damage_found"
    elif not tally.overall.count or (unusable and "point" not in tally.columns):
        metrics["verdict"] = "inconclusive"
    elif metrics["damage"] is None:
        metrics["verdict"] = "measured"
    return metrics | harms


def _report(tally: Tally, store: Store, cells: list[Cell], name: str) -> Report:
    rows, overall = tally.statuses.total(), tally.overall
    unusable = rows - sum(tally.statuses[status] for status in USABLE)
    return Report(
        kind="sweep",
        finding="",
        metrics={
            **_gate(tally, unusable),
            "rows": rows,
            "unusable_rows": unusable,
            "metric": tally.metric,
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
            "chunks": store.count,
            "processes": hosts.count(),
        },
        timings={"chunks": tally.seconds},
        notes=[],
        inputs=store.inputs,
        arrays={"best": tally.best} if tally.best else {},
    )
