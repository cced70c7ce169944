"""Running totals of a sweep's metric, gathered one chunk at a time."""

import dataclasses
import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from jaxsec.core.status import Status
from jaxsec.sweep.grid import Cell, label
from jaxsec.sweep.store import Chunk

USABLE = ["ok", *(status.name.lower() for status in Status if status <= Status.STEP_LIMIT)]
_FOUND = "damage_found", "leak_found"
PAIR = "source", "target"


@dataclasses.dataclass
class Spread:
    count: int = 0
    total: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    @property
    def mean(self) -> float:
        return self.total / self.count

    def add(self, values: np.ndarray) -> None:
        self.count, self.total = self.count + len(values), self.total + float(values.sum())
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())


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
        self.damage = -math.inf  # the highest; NaN once any row has none

    def add(self, chunk: Chunk, cell: Cell) -> None:
        rows = chunk.rows
        self.columns |= dict.fromkeys(rows)
        self.seconds += chunk.seconds
        self.statuses.update(rows["status"].tolist())
        self.errors.update(rows["error"].tolist() if "error" in rows else ())
        self.damage_found += int(np.isin(rows.get("verdict", ""), _FOUND).sum())
        self.damage = float(np.max(rows.get("damage", np.nan), initial=self.damage))
        if self.metric not in rows or rows[self.metric].dtype.kind not in "biuf":
            return
        usable = np.isin(rows["status"], USABLE) & np.isfinite(rows[self.metric])
        if not usable.any():
            return
        rows = {name: column[usable] for name, column in rows.items()}
        values = rows[self.metric].astype(float)
        if values.max() > self.overall.high:
            self.worst_row = {name: c[values.argmax()].item() for name, c in rows.items()} | cell
        self.overall.add(values)

        axes = {name: np.full(len(values), label(value)) for name, value in cell.items()}
        if "point" in rows:
            texts = (name for name, column in rows.items() if column.dtype.kind == "U")
            axes = {name: rows[name] for name in texts if name != "status"} | axes
            self._add_points(rows["point"], values)
        for name, column in axes.items():
            for value in np.unique(column).tolist():
                self.by_axis[name][value].add(values[column == value])
        if set(PAIR) <= set(axes):
            pairs = np.rec.fromarrays([axes[name] for name in PAIR])
            distinct, index = np.unique(pairs, return_inverse=True)
            groups = np.split(values[np.argsort(index)], np.cumsum(np.bincount(index))[:-1])
            for pair, group in zip(distinct.tolist(), groups, strict=True):
                self.by_pair[pair].add(group)

    def _add_points(self, numbers: np.ndarray, values: np.ndarray) -> None:
        powers = np.ceil(np.log2(numbers + 1)).astype(int)
        for power in np.unique(powers).tolist():
            best = self.best_by_points.get(power, -math.inf)
            self.best_by_points[power] = max(best, values[powers == power].max())
