"""The settings of a backdoor evaluation."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxsec import settings
from jaxsec.attacks.options import MAX_GROUP, MatchingOptions, RefinementOptions
from jaxsec.errors import InputError
from jaxsec.experiment.options import SEARCH, ExperimentOptions
from jaxsec.settings import NOT_NEGATIVE, POSITIVE, count, listed, numbers_listed, setting

_POWERS, _TRAINING = "what the attacker wants and may do", "how the model is then trained"

WHOLE_NETWORK = "optimizer", "batch_size", "weight_decay", "augment", "freeze_statistics"


@dataclasses.dataclass(frozen=True)
class Config(MatchingOptions, RefinementOptions, ExperimentOptions):
    """What the attacker wants and may do, and how the model is then trained.

    `jaxsec backdoor --help` describes each field. In Python they also take:

    Attributes:
      source, trigger, trigger_epsilon, poison_epsilon, poisons: one value, or a list.
      chosen: `(x, y)`, with `x` in the units of `data.test.x` and `y` as the data's own labels.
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
    poisons: int | Sequence[int] | None = setting(
        None,
        "how many are changed; a list gives a curve (default: 400, or 60% of the target class if "
        "that is fewer)",
        count(0, MAX_GROUP),
        read=numbers_listed,
        metavar="N",
        group=_POWERS,
    )
    _: dataclasses.KW_ONLY
    join: bool = setting(
        False, "the changed images join their originals, and do not replace them", group=_POWERS
    )
    relabel: bool = setting(
        False, "the attacker may also set labels, and stamp the patch on the poison", group=_POWERS
    )
    chosen: Any = setting(
        None,
        "use no trigger, and attack this many test images of the sources as they are, or those "
        "in an .npz file; each gets a poison of its own",
        metavar="N|FILE",
        group=_POWERS,
    )
    together: bool = setting(False, "one poison must serve all the chosen images", group=_POWERS)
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
    curve: bool = setting(
        True, "also train on a quarter and on half of the worst poison", group=SEARCH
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
        None,
        "default: 0.003 from scratch, 0.05 with sgd, and a tenth of that for all-layers",
        POSITIVE,
        group=_TRAINING,
    )
    optimizer: str = setting(
        "adamw", "sgd has momentum 0.9", ("adamw", "adam", "sgd", "rmsprop"), group=_TRAINING
    )
    batch_size: int = setting(64, "images in a step", count(1, 65_536), group=_TRAINING)
    weight_decay: float | None = setting(
        None, "default: 0.05 for adamw, 0.0005 for sgd, or else 0", NOT_NEGATIVE, group=_TRAINING
    )
    augment: str | Sequence[str] | None = setting(
        None, "at random, or both as a list", ("crop", "flip"), read=listed, group=_TRAINING
    )
    freeze_statistics: bool = setting(
        True, "in all-layers, BatchNorm keeps the statistics that it came with", group=_TRAINING
    )

    def __post_init__(self) -> None:
        if hasattr(self.poisons, "tolist") or isinstance(self.poisons, range):
            object.__setattr__(self, "poisons", several(self.poisons))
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
        given = settings.changed(self)
        unused = [name.replace("_", "-") for name in given if name in WHOLE_NETWORK]
        if unused and self.training not in ("all-layers", "scratch"):
            raise InputError(
                f"--{unused[0]} is for --training all-layers or scratch; give one, or drop it."
            )
        if self.chosen is None and self.together:
            raise InputError("--together is for --chosen; give that, or drop it.")
        for name in ("trigger", "trigger_epsilon", "triggers", "relabel"):
            if self.chosen is not None and name in given:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} needs a trigger, and --chosen has none; drop one.")


def several(value: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(dict.fromkeys(value if isinstance(value, list | tuple | range) else [value]))
