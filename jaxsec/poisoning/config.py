"""The settings of a poisoning evaluation."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from jaxsec import settings
from jaxsec.attacks.options import PointOptions
from jaxsec.errors import InputError
from jaxsec.experiment.options import DEFENCES, SEARCH, ExperimentOptions
from jaxsec.settings import POSITIVE, Range, listed, setting

if TYPE_CHECKING:
    from jaxsec.kernels.poisoning.screens import Screens

MAX_BUDGET = 10_000
_POWERS, _GOAL = "what the poisoner may do", "what the poisoner wants"


@dataclasses.dataclass(frozen=True)
class Config(PointOptions, ExperimentOptions):
    """What the poisoner may do and wants, and how hard to search.

    `jaxsec poison --help` describes each field that has a flag. In Python they also take:

    Attributes:
      budget: counts, shares of the training rows such as `"3%"`, or `"auto"`.
      goal: a `Goal` from `jaxsec.goals` or your own, or a list of them.
      class_weight: `"balanced"`, or a mapping from labels to weights.
      attacks, defences: your own `Attack` and `Defence` objects, among the names.
      screens: a `Screens`.
      estimator: your own `Estimator`.
      points, ascent: a `PointRecipe` and an `AscentSettings`.
      precision: of a convex search. None is float64, unless the problem is large and float32
        converges.
      training: your own `Trainer`, or a function `(key, x, class indices) -> predictor`. It then
        gives every figure, and the model is only the attacker's stand-in.
    """

    budget: int | str | Sequence[int | str] = setting(
        "3%",
        "rows to add: a count, a share of the training rows, several for a curve, or auto for "
        "the fewest that do --damage",
        read=listed,
        metavar="15|3%|auto",
        group=_POWERS,
    )
    bounds: tuple[float, float] | None = setting(
        None,
        "for every feature (default: each one's training range); write --bounds=-1,1 if LOW is "
        "negative",
        read=settings.bounds,
        metavar="LOW,HIGH",
        group=_POWERS,
    )
    frozen: Sequence[str | int] = setting(
        (),
        "columns that cannot be changed",
        read=listed,
        metavar="COLUMNS",
        group=_POWERS,
        repeated=True,
    )
    max_l2: float | None = setting(
        None, "distance from a real row, in feature ranges", POSITIVE, group=_POWERS
    )
    max_linf: float | None = setting(
        None, "the same limit on each feature alone", POSITIVE, group=_POWERS
    )
    effort: float = setting(
        1.0, "scales the amount of search; below 1, no run can pass a gate", POSITIVE, group=SEARCH
    )
    _: dataclasses.KW_ONLY
    goal: Any = setting(
        None,
        "what to lower: accuracy, balanced-accuracy, auc, class:NAME, where:COLUMN=VALUE or "
        "rows:FILE; may be repeated (default: the first two)",
        metavar="GOAL",
        group=_GOAL,
        repeated=True,
    )
    one_at_a_time: bool = setting(
        False, "give each row of rows:FILE its own poison and its own budget", group=_GOAL
    )
    damage: float | None = setting(
        None,
        "the fall that --budget auto looks for (default: that of --fail-above)",
        Range(0, 1),
        read=settings.rate,
        metavar="RATE",
        group=_GOAL,
    )
    class_weight: str | Mapping[Any, float] | None = setting(
        None, "as in scikit-learn", metavar="balanced|CLASS=WEIGHT,…", group="the model"
    )
    screens: "Screens | Sequence[str] | None" = setting(
        None,
        "retrain behind these screens together",
        ("all", "centre", "neighbours", "loss"),
        read=listed,
        group=DEFENCES,
    )
    screen_share: float | None = setting(
        None,
        "that centre and loss each drop (default: 0.05)",
        Range(0, 0.5, above=True),
        group=DEFENCES,
    )
    precision: Literal["float32", "float64"] | None = None
    training: Any = None

    def __post_init__(self) -> None:
        settings.check(self)
        settings.check_bounds(self.bounds)
        if self.precision not in (None, "float32", "float64"):
            raise InputError(f"precision is {self.precision!r}; choose float32 or float64.")
        if self.is_automatic and self.damage is None:
            raise InputError("--budget auto needs a fall to look for; give --damage, such as 10%.")
        if self.damage is not None and not self.is_automatic:
            raise InputError("--damage is for --budget auto; give that, or use --fail-above.")
        if self.screen_share is not None and not isinstance(self.screens, str | list | tuple):
            raise InputError(
                "--screen-share is for the names in --screens; give those, or drop it."
            )
        if not self.evade and not (self.screens or self.defences):
            raise InputError("--no-evade needs a defence; give --screens or --defence, or drop it.")

    @property
    def is_automatic(self) -> bool:
        return self._budgets() == ["auto"]

    def budgets(self, train_rows: int) -> list[int]:
        """The budgets as distinct counts of rows, ascending."""
        if not (given := self._budgets()):
            raise InputError("No budget was given; give a count such as 15 or a share such as 3%.")
        return sorted({_count(budget, train_rows) for budget in given})

    def _budgets(self) -> list[str]:
        given: Any = self.budget
        several = isinstance(given, Sequence) and not isinstance(given, str)
        return [str(budget).strip().lower() for budget in (given if several else [given])]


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
