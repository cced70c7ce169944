"""Where a point-by-point search starts, and how each point climbs."""

import dataclasses
import enum
from typing import TYPE_CHECKING

from jaxsec.errors import InputError
from jaxsec.settings import NOT_NEGATIVE, POSITIVE, Range, check, count, setting

if TYPE_CHECKING:
    import optax

POINT_BY_POINT = "the point-by-point search"


class Kind(enum.IntEnum):
    """How an initial point was made."""

    OWN_LABEL = 0
    OTHER_LABEL = 1
    PAIRED = 2


@dataclasses.dataclass(frozen=True)
class PointRecipe:
    """Which initial points to make. One draw of every kind gives 2C² − C points for C classes.

    Attributes:
      own_label: one random row of each class.
      other_labels: under how many other labels each of those rows is repeated; None is all.
      paired: two mixtures for each pair of classes.
      mix: λ, the weight of the first row in a mixture.
      draws: how many times to draw new rows and do all this.
      cap: the most points to make; a random subset is kept, and `skipped` counts the rest.
        0 is no cap. None is no cap in a kernel, and 512 in an evaluation.
    """

    own_label: bool = setting(True, "start from a row of each class", group=POINT_BY_POINT)
    other_labels: int | None = setting(
        None,
        "start from those rows under this many other labels too (default: all)",
        count(0),
        group=POINT_BY_POINT,
    )
    paired: bool = setting(True, "start from mixtures of two classes' rows", group=POINT_BY_POINT)
    mix: float = setting(
        0.5, "λ, the weight of the first row in a mixture", Range(0, 1), group=POINT_BY_POINT
    )
    draws: int = setting(1, "how many times to draw those rows", count(), group=POINT_BY_POINT)
    cap: int | None = setting(
        None,
        "the most initial points in a round, or 0 for no limit (default: 512)",
        count(0),
        group=POINT_BY_POINT,
        flag="max-points",
    )

    def __post_init__(self) -> None:
        check(self)
        if not (self.own_label or self.paired or self.other_labels != 0):
            raise InputError("Every kind of initial point is switched off; switch one on.")

    def counts(self, classes: int) -> dict[Kind, int]:
        """How many points of each kind there are before the cap."""
        others = classes - 1 if self.other_labels is None else min(self.other_labels, classes - 1)
        return {
            Kind.OWN_LABEL: self.draws * classes * self.own_label,
            Kind.OTHER_LABEL: self.draws * classes * others,
            Kind.PAIRED: self.draws * classes * (classes - 1) * self.paired,
        }

    def size(self, classes: int) -> int:
        """How many points are made."""
        total = sum(self.counts(classes).values())
        return min(total, self.cap or total)

    def skipped(self, classes: int) -> int:
        """How many points the cap leaves out."""
        return sum(self.counts(classes).values()) - self.size(classes)


@dataclasses.dataclass(frozen=True)
class AscentSettings:
    """How one point climbs. Distances are Euclidean, in units of each feature's range.

    Attributes:
      steps: stop after this many steps.
      tolerance: stop once a step moves the point by no more than this; None never does.
      stop_distance: stop once the point is this far from where it began.
      step_size: the default optimiser's first step, as a share of each feature's range.
      optimizer: replaces the default, decaying sign steps. `optax.sgd(rate)` is plain ascent.
      normalize: False takes steps in the features' own units.
    """

    steps: int = setting(
        30, "stop a point after this many steps", count(), group=POINT_BY_POINT, flag="ascent-steps"
    )
    tolerance: float | None = setting(
        1e-6, "stop it once a step moves it by no more than this", group=POINT_BY_POINT, read=float
    )
    stop_distance: float | None = setting(
        None, "stop it this far from its start, in feature ranges", POSITIVE, group=POINT_BY_POINT
    )
    step_size: float = setting(
        0.2, "its first step, as a share of each feature's range", POSITIVE, group=POINT_BY_POINT
    )
    optimizer: "optax.GradientTransformation | None" = None
    normalize: bool = True

    def __post_init__(self) -> None:
        check(self)
        if self.tolerance is not None and self.tolerance not in NOT_NEGATIVE:
            raise InputError(f"tolerance is {self.tolerance}; give {NOT_NEGATIVE}.")
