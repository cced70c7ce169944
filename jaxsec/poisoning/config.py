"""The settings of a poisoning evaluation."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

from jaxsec.errors import InputError
from jaxsec.poisoning.estimators import Estimator, curvature_corrected, implicit, influence
from jaxsec.poisoning.points import PointRecipe
from jaxsec.poisoning.screens import Screens
from jaxsec.poisoning.search import AscentSettings

ESTIMATORS: dict[str, Estimator] = {
    "influence": influence,
    "curvature-corrected": curvature_corrected,
    "implicit": implicit,
}
MAX_BUDGET = 10_000


@dataclasses.dataclass(frozen=True)
class Config:
    """What the poisoner may do, and how hard to search.

    Attributes:
      budget: how many rows may be added: a count, a share of the training rows such as `"3%"`,
        or several of either for a curve.
      bounds: `(lower, upper)` for every feature; None is each feature's training range.
      frozen: columns, by name or position, that the poisoner cannot change.
      max_l2, max_linf: how far a row may be from the training row that it was made from, in units
        of each feature's range.
      effort: scales the default amount of search, and so the time.
      estimator: a name in `ESTIMATORS`, your own, or None for the best one that is affordable.
        For a network, None is `"unrolled"`, and `"influence"` leaves joint refinement out.
      points, ascent, label_ascent, threshold: as in `RoundSettings`.
      rounds: the limit on rounds; None sizes it to the problem.
      precision: of the search. None is float64 unless the problem is large and float32 converges.
      screens: also retrain behind these, and report what they catch.
      evade: with screens, also search for poison that stays inside them.
      seeds: how many times a network is retrained on each poison; None is 6, or 3 if it is large.
    """

    budget: int | str | Sequence[int | str] = "3%"
    bounds: tuple[float, float] | None = None
    frozen: Sequence[str | int] = ()
    max_l2: float | None = None
    max_linf: float | None = None
    effort: float = 1.0
    estimator: str | Estimator | None = None
    points: PointRecipe = dataclasses.field(default_factory=PointRecipe)
    ascent: AscentSettings = dataclasses.field(default_factory=AscentSettings)
    label_ascent: bool = False
    threshold: float | None = None
    rounds: int | None = None
    precision: Literal["float32", "float64"] | None = None
    screens: Screens | None = None
    evade: bool = True
    seeds: int | None = None

    def __post_init__(self) -> None:
        names = (*ESTIMATORS, "unrolled")
        if isinstance(self.estimator, str) and self.estimator not in names:
            raise InputError(
                f"There is no estimator {self.estimator!r}; choose from {', '.join(names)}."
            )
        if self.seeds is not None and not 2 <= self.seeds <= 1000:
            raise InputError(f"seeds is {self.seeds}; a spread needs from 2 to 1,000.")
        if not 0 < self.effort < math.inf:
            raise InputError(f"effort is {self.effort}; give a finite number above 0.")
        if self.rounds is not None and self.rounds < 1:
            raise InputError(f"rounds is {self.rounds}; give 1 or more.")
        if self.threshold is not None and not 0 <= self.threshold < math.inf:
            raise InputError(f"threshold is {self.threshold}; give a finite number, 0 or more.")
        if self.bounds is not None and not -math.inf < self.bounds[0] < self.bounds[1] < math.inf:
            raise InputError(f"bounds are {self.bounds}; give two finite numbers, the lower first.")
        if self.precision not in (None, "float32", "float64"):
            raise InputError(f"precision is {self.precision!r}; choose float32 or float64.")

    def convex_estimator(self) -> Estimator | None:
        if self.estimator == "unrolled":
            raise InputError(
                "The unrolled estimator is for networks; use implicit, which is exact."
            )
        return ESTIMATORS[self.estimator] if isinstance(self.estimator, str) else self.estimator

    def joint_searches(self) -> list[Screens | None]:
        """For each joint search, the screens that it stays inside."""
        return [None, self.screens] if self.screens and self.evade else [None]

    def budgets(self, train_rows: int) -> list[int]:
        """The budgets as distinct counts of rows, ascending."""
        several = isinstance(self.budget, Sequence) and not isinstance(self.budget, str)
        given = list(self.budget) if several else [self.budget]  # type: ignore[arg-type]
        if not given:
            raise InputError("No budget was given; give a count such as 15 or a share such as 3%.")
        return sorted({_count(str(budget).strip(), train_rows) for budget in given})


def _count(budget: str, train_rows: int) -> int:
    try:
        rows = float(budget[:-1]) * train_rows / 100 if budget.endswith("%") else int(budget)
    except ValueError:
        raise InputError(
            f"The budget {budget!r} is neither a whole count such as 15 nor a share such as 3%."
        ) from None
    most = min(train_rows, MAX_BUDGET)
    if not 0.5 <= rows <= most:
        raise InputError(
            f"A budget of {budget} is {rows:g} rows against {train_rows:,} training rows; "
            f"give from 1 to {most:,} rows."
        )
    return math.floor(rows + 0.5)
