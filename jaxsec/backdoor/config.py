"""The settings of a backdoor evaluation."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxsec import settings
from jaxsec.attacks.options import MAX_GROUP, MatchingOptions, RefinementOptions
from jaxsec.errors import InputError
from jaxsec.experiment.options import SEARCH, ExperimentOptions
from jaxsec.settings import POSITIVE, count, listed, numbers_listed, setting

_POWERS, _TRAINING = "what the attacker wants and may do", "how the model is then trained"


@dataclasses.dataclass(frozen=True)
class Config(MatchingOptions, RefinementOptions, ExperimentOptions):
    """What the attacker wants and may do, and how the model is then trained.

    `jaxsec backdoor --help` describes each field. In Python they also take:

    Attributes:
      source, trigger, trigger_epsilon, poison_epsilon: one value, or a list.
      training: your own `Trainer`, or a function `(key, x, class indices) -> predictor`.
      recipe: a `Recipe`.
      attacks, defences: your own `Attack` and `Defence` objects, among the names.
    """

    source: Any = setting(
        dataclasses.MISSING,
        "whose images carry the trigger",
        metavar="CLASS[,CLASS]",
        group=_POWERS,
    )
    target: Any = setting(
        dataclasses.MISSING,
        "what they should be read as; the poison is made from its images",
        metavar="CLASS",
        group=_POWERS,
    )
    trigger: str | Sequence[str] = setting(
        "invisible", "or both, as a list", ("invisible", "patch"), read=listed, group=_POWERS
    )
    trigger_epsilon: float | Sequence[float] | None = setting(
        None,
        "the largest change to a value; a list gives a curve (default: 4/255 of the range)",
        read=numbers_listed,
        metavar="E",
        group=_POWERS,
    )
    poison_epsilon: float | Sequence[float] | None = setting(
        None,
        "the same for training images (default: 16/255 of the range)",
        read=numbers_listed,
        metavar="E",
        group=_POWERS,
    )
    poisons: int | None = setting(
        None,
        "how many are changed (default: 400, or 60% of the target class if that is fewer)",
        count(0, MAX_GROUP),
        group=_POWERS,
    )
    _: dataclasses.KW_ONLY
    join: bool = setting(
        False, "the changed images join their originals, and do not replace them", group=_POWERS
    )
    bounds: tuple[float, float] | None = setting(
        None,
        "valid values (default: 0,1 if the data fits, or else its own range)",
        read=settings.bounds,
        metavar="LOW,HIGH",
        group=_POWERS,
    )
    patch_size: int | None = setting(
        None, "in pixels (default: a quarter of the side)", count(1, MAX_GROUP), group=_POWERS
    )
    fresh: int = setting(
        1000, "the most test images to judge on, for each source", count(1, MAX_GROUP), group=SEARCH
    )
    training: Any = setting(
        None,
        "what is trained on the poison; none only exports the images, and MODULE:FUNCTION is your "
        "own training (default: last-layer)",
        metavar="last-layer|all-layers|scratch|none|MODULE:FUNCTION",
        group=_TRAINING,
    )
    C: float = setting(0.1, "the last layer's inverse regularisation", POSITIVE, group=_TRAINING)
    epochs: float | None = setting(
        None, "default: 10 from scratch, 3 for all-layers", POSITIVE, group=_TRAINING
    )
    learning_rate: float | None = setting(
        None, "default: 0.003 from scratch, 0.0003 for all-layers", POSITIVE, group=_TRAINING
    )

    def __post_init__(self) -> None:
        settings.check(self)
        settings.check_bounds(self.bounds)
        if not (triggers := several(self.trigger)):
            raise InputError("No trigger was given; choose from invisible, patch.")
        if self.patch_size and "patch" not in triggers:
            raise InputError("--patch-size is for --trigger patch; give that, or drop it.")
        modes = "last-layer", "all-layers", "scratch", "none"
        if isinstance(self.training, str) and self.training not in modes:
            raise InputError(
                f"There is no training {self.training!r}; choose from {', '.join(modes)}."
            )
        if self.training == "none" and self.defences:
            raise InputError("--defence needs a trained model to judge; drop --training none.")


def several(value: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(dict.fromkeys(value if isinstance(value, list | tuple | range) else [value]))
