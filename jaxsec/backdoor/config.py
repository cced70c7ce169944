"""The settings of a backdoor evaluation."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import numpy as np

from jaxsec.backdoor.crafting import Recipe
from jaxsec.errors import InputError

Predictor = Callable[[np.ndarray], Any]
"""Maps rows to class indices, or to a score for each class."""
Trainer = Callable[[jax.Array, np.ndarray, np.ndarray], Predictor]
"""`(key, x, class indices) -> Predictor`. It gets the same key with and without poison."""

TRIGGERS = ("invisible", "patch")
TRAININGS = ("last-layer", "all-layers", "scratch", "none")
MAX_GROUP = 5000


@dataclasses.dataclass(frozen=True)
class Config:
    """What the attacker wants and may do, and how the model is then trained.

    Attributes:
      source: the class, or classes, whose triggered images should be misread.
      target: the class that they should be read as. The poison is made from its images.
      trigger: `"invisible"`, `"patch"`, or both for a comparison. The first gives the headline.
      trigger_epsilon, poison_epsilon: the largest change to a value, in the data's units. Several
        give a curve. None is 4/255 and 16/255 of the data's range.
      poisons: how many training images are changed. None is 400, or 60% of the target class if
        that is fewer.
      triggers: K₁, for each source, the triggered images that the poison is crafted against.
        None is K₂ for feature matching, and twice that for refinement.
      candidates: K₂, for each source, the poison images that are crafted. Its share are kept.
      selection: which target images are used and kept: those closest to the triggered ones, or any.
      fresh: for each source, the most test images to trigger and judge on.
      training: which layers are trained on the poisoned data; your own `Trainer`; or `"none"`
        to export the images only.
      C: the last layer's inverse regularisation, on embeddings of unit variance.
      epochs, learning_rate: for `"all-layers"` (default 3 and 0.0003), and for `"scratch"` and
        untrained models (10 and 0.003).
      recipe: how images are crafted.
      refine_steps: of refinement through the last layer; 0 leaves it out.
      stealth: how much refinement gives up to leave clean predictions as they were.
      bounds: the valid range of values. None is [0, 1] if the data fits, else the data's own range.
      patch_size: the patch's side in pixels. None is a quarter of the shorter side.
    """

    source: Any
    target: Any
    trigger: str | Sequence[str] = "invisible"
    trigger_epsilon: float | Sequence[float] | None = None
    poison_epsilon: float | Sequence[float] | None = None
    poisons: int | None = None
    triggers: int | None = None
    candidates: int | None = None
    selection: Literal["closest", "random"] = "closest"
    fresh: int = 1000
    training: str | Trainer = "last-layer"
    C: float = 0.1
    epochs: float | None = None
    learning_rate: float | None = None
    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    refine_steps: int = 20
    stealth: float = 2.0
    bounds: tuple[float, float] | None = None
    patch_size: int | None = None

    def __post_init__(self) -> None:
        for trigger in listed(self.trigger) or [None]:
            _check_choice("trigger", trigger, TRIGGERS)
        _check_choice("selection", self.selection, ("closest", "random"))
        if not callable(self.training):
            _check_choice("training", self.training, TRAININGS)
        for name in ("poisons", "triggers", "candidates", "fresh", "patch_size", "refine_steps"):
            least, count = int(name not in ("poisons", "refine_steps")), getattr(self, name)
            if count is not None and count not in range(least, MAX_GROUP + 1):
                raise InputError(f"{name} is {count}; give a count from {least} to {MAX_GROUP:,}.")
        for name in ("C", "epochs", "learning_rate"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} is {value}; give a finite number above 0.")
        if not 0 <= self.stealth < math.inf:
            raise InputError(f"stealth is {self.stealth}; give a finite number, 0 or more.")
        if self.bounds is not None and not -math.inf < self.bounds[0] < self.bounds[1] < math.inf:
            raise InputError(f"bounds are {self.bounds}; give two finite numbers, the lower first.")


def listed(value: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    return list(dict.fromkeys(np.atleast_1d(np.array(value, object)).tolist()))


def _check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"There is no {name} {value!r}; choose from {', '.join(choices)}.")
