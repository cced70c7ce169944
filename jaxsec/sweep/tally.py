"""Running totals of a sweep's metric, gathered one chunk at a time."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsec.core.status import Status
from jaxsec.sweep import evidence
from jaxsec.sweep.chunks import Chunk, Columns, distinct
from jaxsec.sweep.grid import Cell, label

USABLE = ["ok", *(status.name.lower() for status in Status if status <= Status.STEP_LIMIT)]
_FOUND = "damage_found", "leak_found"
PAIR = "source", "target"
KEPT_POINTS = 100


@dataclasses.dataclass
class Spread:
    count: int = 0
    total: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    @property
    def mean(self) -> float:
        return self.total / self.count

    def add(self, count: int, total: float, low: float, high: float) -> None:
        self.count, self.total = self.count + count, self.total + total
        self.low, self.high = min(self.low, low), max(self.high, high)


class Tally:
    """Only rows with a usable status count toward a figure; the rest are counted by status."""

    def __init__(self, metric: str | None) -> None:
        self.metric = metric
        self.statuses: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.columns: dict[str, None] = {}
        self.overall = Spread()
        self.by_axis: dict[str, dict[str, Spread]] = defaultdict(lambda: defaultdict(Spread))
        self.by_pair: dict[tuple[str, ...], Spread] = defaultdict(Spread)
        self.best_by_points: dict[int, float] = {}  # among the first 1, 2, 4, … points
        self.worst_row: dict[str, Any] = {}
        self.damage_found, self.seconds = 0, 0.0
        self.harms: evidence.Harms = {}
        self.best: Columns = {}

    def add(self, chunk: Chunk, cell: Cell) -> None:
        rows = chunk.rows
        self.columns |= dict.fromkeys(rows)
        self.seconds += chunk.seconds
        self.statuses.update(rows["status"].tolist())
        self.errors.update(rows["error"].tolist() if "error" in rows else ())
        self.damage_found += int(np.isin(rows.get("verdict", ""), _FOUND).sum())
        if "point" not in rows:
            self.harms = evidence.both(self.harms, evidence.of_chunk(chunk))
        if chunk.best:
            self._add_best(chunk.best | {"cell": np.full(len(chunk.best["score"]), chunk.cell)})
        if self.metric not in rows or rows[self.metric].dtype.kind not in "biuf":
            return
        usable = np.isin(rows["status"], USABLE) & np.isfinite(rows[self.metric])
        if not usable.any():
            return
        rows = {name: column[usable] for name, column in rows.items()}
        values, zeros = rows[self.metric].astype(float), np.zeros(usable.sum(), int)
        if values.max() > self.overall.high:
            self.worst_row = {name: c[values.argmax()].item() for name, c in rows.items()} | cell
        self.overall.add(*next(_groups(zeros, values))[1])

        axes = {name: ([label(value)], zeros) for name, value in cell.items()}
        if "point" in rows:
            texts = (name for name, column in rows.items() if column.dtype.kind == "U")
            axes = {name: distinct(rows[name]) for name in texts if name != "status"} | axes
            powers = np.ceil(np.log2(rows["point"] + 1)).astype(int)
            for power, (*_, high) in _groups(powers, values):
                self._add_points(power, high)
        for name, (labels, indices) in axes.items():
            for index, figures in _groups(indices, values):
                self.by_axis[name][labels[index]].add(*figures)
        if set(PAIR) <= set(axes):
            (sources, source), (targets, target) = (axes[name] for name in PAIR)
            for index, figures in _groups(source * len(targets) + target, values):
                pair = sources[index // len(targets)], targets[index % len(targets)]
                self.by_pair[pair].add(*figures)

    def packed(self) -> Chunk:
        """In a form that can be saved, for another process to `merge`."""
        plain = "statuses", "errors", "columns", "worst_row", "damage_found"
        record = {name: getattr(self, name) for name in plain} | {
            "overall": vars(self.overall),
            "by_axis": [[a, v, vars(s)] for a, by in self.by_axis.items() for v, s in by.items()],
            "by_pair": [[pair, vars(spread)] for pair, spread in self.by_pair.items()],
            "best_by_points": list(self.best_by_points.items()),
            "harms": evidence.stored(self.harms),
        }
        return Chunk(0, {}, self.best, self.seconds, record)

    def merge(self, packed: Chunk) -> None:
        """Adds the tally of the chunks that come next."""
        other = packed.record
        self.statuses.update(other["statuses"])
        self.errors.update(other["errors"])
        self.columns |= other["columns"]
        self.damage_found += other["damage_found"]
        self.seconds += packed.seconds
        self.harms = evidence.both(self.harms, evidence.restored(other["harms"]))
        if other["overall"]["high"] > self.overall.high:
            self.worst_row = other["worst_row"]
        self.overall.add(**other["overall"])
        for axis, value, spread in other["by_axis"]:
            self.by_axis[axis][value].add(**spread)
        for pair, spread in other["by_pair"]:
            self.by_pair[tuple(pair)].add(**spread)
        for power, high in other["best_by_points"]:
            self._add_points(power, high)
        if packed.best:
            self._add_best(packed.best)

    def _add_points(self, power: int, high: float) -> None:
        self.best_by_points[power] = max(self.best_by_points.get(power, -math.inf), high)

    def _add_best(self, new: Columns) -> None:
        best = self.best
        if best and any(best[name].shape[1:] != new[name].shape[1:] for name in best):
            self.best = max(best, new, key=lambda one: one["score"][0])  # they cannot be stacked
            return
        both = {name: np.concatenate([best[name], new[name]]) for name in new} if best else new
        top = np.argsort(-both["score"], kind="stable")[:KEPT_POINTS]
        self.best = {name: column[top] for name, column in both.items()}


def _groups(indices: np.ndarray, values: np.ndarray) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each index that occurs, with the count, total, lowest and highest of its values."""
    order = np.argsort(indices, kind="stable")
    starts = np.flatnonzero(np.diff(indices[order], prepend=-1))
    counts = np.diff(starts, append=len(order))
    figures = (each.reduceat(values[order], starts) for each in (np.add, np.minimum, np.maximum))
    rows = zip(counts.tolist(), *(column.tolist() for column in figures), strict=True)
    return zip(indices[order][starts].tolist(), rows, strict=True)
