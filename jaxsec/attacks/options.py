"""The options of attacks that have flags of their own. An evaluation's `Config` inherits them.

Other attacks declare theirs as their own fields, which `--attack NAME:OPTION=VALUE` sets.
"""

import dataclasses
from typing import TYPE_CHECKING

from jaxsec.kernels.poisoning.settings import POINT_BY_POINT, AscentSettings, PointRecipe
from jaxsec.settings import NOT_NEGATIVE, count, setting

if TYPE_CHECKING:
    from jaxsec.kernels.backdoor.crafting import Recipe
    from jaxsec.kernels.poisoning.estimators import Estimator

MAX_GROUP = 5000
"""The most images in a group, since pairing is quadratic in memory."""
CRAFTING = "crafting"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PointOptions:
    """Of the point-by-point search. What is None is sized to the problem."""

    estimator: "str | Estimator | None" = setting(
        None,
        "of one row's effect (default: the best that is affordable); for a network, influence "
        "leaves joint refinement out",
        ("influence", "curvature-corrected", "implicit", "unrolled"),
        group=POINT_BY_POINT,
    )
    label_ascent: bool = setting(False, "let labels move too", group=POINT_BY_POINT)
    rounds: int | None = setting(None, "the limit on its rounds", count(), group=POINT_BY_POINT)
    threshold: float | None = setting(
        None,
        "keep a row only if its predicted and retrained effects differ by this or more",
        NOT_NEGATIVE,
        group=POINT_BY_POINT,
    )
    shortlist: int | None = setting(
        None,
        "retrain on this many of a round's best candidates, or 0 for all (default: as affordable)",
        count(0),
        group=POINT_BY_POINT,
    )
    points: PointRecipe = PointRecipe()
    ascent: AscentSettings = AscentSettings()


@dataclasses.dataclass(frozen=True, kw_only=True)
class MatchingOptions:
    """Of feature matching. The recipe crafts an invisible trigger too."""

    recipe: "str | Recipe" = setting(
        "strong",
        "literal is the patent's own: random images, greedy pairing and plain gradient steps",
        ("strong", "literal"),
        group=CRAFTING,
    )
    steps: int | None = setting(
        None, "of crafting (default: 25, or 500 if literal)", count(), group=CRAFTING
    )
    bfloat16: bool = setting(
        False, "craft in that type; models are still judged in float32", group=CRAFTING
    )
    triggers: int | None = setting(
        None,
        "K1: triggered images to craft against, for each source (default: K2, and twice that for "
        "refinement)",
        count(1, MAX_GROUP),
        group=CRAFTING,
    )
    candidates: int | None = setting(
        None,
        "K2: poison images to craft, for each source (default: its share of the poisons)",
        count(1, MAX_GROUP),
        group=CRAFTING,
    )
    selection: str | None = setting(
        None,
        "of the target images to change (default: closest, or random if literal)",
        ("closest", "random"),
        group=CRAFTING,
    )

    def crafting(self) -> "Recipe":
        """The recipe, with `steps` and `bfloat16` in it."""
        from jaxsec.kernels.backdoor.crafting import Recipe

        recipe = self.recipe
        if isinstance(recipe, str):
            recipe = Recipe.literal() if recipe == "literal" else Recipe()
        steps, bfloat16 = self.steps or recipe.steps, self.bfloat16 or recipe.bfloat16
        return dataclasses.replace(recipe, steps=steps, bfloat16=bfloat16)

    @property
    def is_literal(self) -> bool:
        return self.crafting().learning_rate is not None

    @property
    def takes_closest(self) -> bool:
        return self.selection == "closest" if self.selection else not self.is_literal


@dataclasses.dataclass(frozen=True, kw_only=True)
class RefinementOptions:
    """Of refinement through the last layer."""

    refine_steps: int | None = setting(
        None,
        "of refinement through the last layer, or 0 for none (default: 20, or 0 if literal)",
        count(0, MAX_GROUP),
        group=CRAFTING,
    )
    stealth: float = setting(
        2.0, "its weight on leaving clean predictions alone", NOT_NEGATIVE, group=CRAFTING
    )
