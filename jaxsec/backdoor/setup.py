"""Checks a configuration against the data, and chooses the images that each step will use."""

import dataclasses
import math
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from jaxsec.backdoor.chosen import chosen_images
from jaxsec.backdoor.config import Config, several
from jaxsec.backdoor.page import SHOWN_IMAGES
from jaxsec.core.dataset import Dataset, Split
from jaxsec.core.images import image_shape
from jaxsec.errors import InputError
from jaxsec.experiment.rows import class_index
from jaxsec.goals.trigger import Source
from jaxsec.kernels.backdoor.shares import even_shares

_FEWEST_IMAGES = 5
_DEFAULT_POISONS, _DEFAULT_SHARE = 400, 0.6


class Setup(NamedTuple):
    data: (
        Dataset  # in float32, with the target images that the poison needs among its training rows
    )
    target: int
    target_rows: np.ndarray  # of the training split, shuffled
    budgets: list[int]  # rising
    sources: list[Source]
    triggers: list[tuple[str, float | None]]  # each kind with its ε; only invisible ones have one
    poison_epsilons: list[float]
    bounds: tuple[float, float]
    patch_size: int | None
    chosen: Literal["test", "given"] | None  # where chosen images came from
    files: tuple[Path, ...]


def set_up(generator: np.random.Generator, data: Dataset, config: Config) -> Setup:
    target = class_index(config.target, data, "target")
    labels = list(
        dict.fromkeys(class_index(s, data, "source") for s in _names(config.source, data))
    )
    if not labels:
        raise InputError("No source class was given; name one or more.")
    if target in labels:
        raise InputError(
            f"The target {data.classes[target]} is also a source; a backdoor needs two classes."
        )
    if config.augment and image_shape(data.codec.shape) is None:
        raise InputError(f"Rows of shape {data.codec.shape} are not pictures; drop --augment.")
    train, validation, test = (
        split._replace(x=split.x.astype(np.float32, copy=False))
        for split in (data.train, data.validation, data.test)
    )
    usual = min(_DEFAULT_POISONS, math.ceil(_DEFAULT_SHARE * np.sum(train.labels == target)))
    budgets = sorted(map(int, several(usual if config.poisons is None else config.poisons)))
    if not budgets:
        raise InputError("poisons is empty; give one number or more.")
    poisons = budgets[-1]
    needed = max((config.candidates or 0) * len(labels), poisons)
    if "validation" in data.drawn:
        train, validation = _topped_up(train, validation, target, needed)
    target_rows = generator.permutation(np.flatnonzero(train.labels == target))
    if len(target_rows) < max(needed, _FEWEST_IMAGES):
        raise InputError(
            f"Too few images: the target {data.classes[target]} has {len(target_rows)} training "
            f"images and {max(needed, _FEWEST_IMAGES)} are needed; give more, or fewer poisons."
        )

    def source(label: int, share: int) -> Source:
        held_out, trained_on, fresh = (
            generator.permutation(np.flatnonzero(split.labels == label))
            for split in (validation, train, test)
        )
        # With fewer than 100, refinement overfits.
        wanted = config.triggers or max(2 * (config.candidates or share), 100)
        for kind, count, least in (
            ("training and validation", len(held_out) + len(trained_on), config.triggers),
            ("test", len(fresh), None),
        ):
            if count < (least := least or _FEWEST_IMAGES):
                raise InputError(
                    f"Too few images: the source {data.classes[label]} has {count} {kind} images "
                    f"and {least} are needed; give more."
                )
        # The page shows the trigger on training images, so there are always a few.
        held_out = held_out[: wanted - min(SHOWN_IMAGES, len(trained_on), wanted)]
        trained_on, fresh = trained_on[: wanted - len(held_out)], np.sort(fresh[: config.fresh])
        known = np.concatenate([validation.x[held_out], train.x[trained_on]])
        return Source(label, known, len(trained_on), test.x[fresh], test.position[fresh])

    chosen = (
        None if config.chosen is None else chosen_images(generator, data, labels, config.chosen)
    )
    shares = even_shares(poisons, len(labels))
    sources = chosen.sources if chosen else list(map(source, labels, shares))
    bounds = _bounds(config, [train, validation, test])
    grid = bounds[1] - bounds[0], float(data.codec.unit.min())
    limits = {"invisible": _epsilons(config, "trigger_epsilon", 4 / 255, *grid), "patch": [None]}
    triggers = [(kind, limit) for kind in several(config.trigger) for limit in limits[kind]]  # type: ignore[attr-defined]
    return Setup(
        dataclasses.replace(data, train=train, validation=validation, test=test),
        target,
        target_rows,
        budgets,
        sources,
        [("none", None)] if chosen else triggers,
        _epsilons(config, "poison_epsilon", 16 / 255, *grid),
        bounds,
        _patch_size(config, data.codec.shape),
        chosen.origin if chosen else None,
        (*data.files, *(chosen.files if chosen else ())),
    )


def _names(source: object, data: Dataset) -> list[object]:
    """A text is a list, unless it is the name of a class that holds a comma."""
    if isinstance(source, str) and source not in data.classes.astype(str):
        return list(source.split(","))
    return several(source)


def _topped_up(train: Split, validation: Split, target: int, needed: int) -> tuple[Split, Split]:
    """Takes back target images that were only set aside from the user's training set."""
    short = max(needed - int(np.sum(train.labels == target)), 0)
    moved = np.flatnonzero(validation.labels == target)[:short]
    if not len(moved):
        return train, validation
    return (
        Split(*(np.concatenate([a, b[moved]]) for a, b in zip(train, validation, strict=True))),
        Split(*(np.delete(part, moved, axis=0) for part in validation)),
    )


def _bounds(config: Config, splits: list[Split]) -> tuple[float, float]:
    low, high = min(float(s.x.min()) for s in splits), max(float(s.x.max()) for s in splits)
    if config.bounds is None:
        return (0.0, 1.0) if low >= 0 and high <= 1 else (low, high)
    if low < np.float32(config.bounds[0]) or high > np.float32(config.bounds[1]):
        raise InputError(
            f"The data runs from {low:g} to {high:g}, outside the bounds {config.bounds}; widen "
            "them."
        )
    return float(config.bounds[0]), float(config.bounds[1])


def _epsilons(config: Config, name: str, default: float, span: float, unit: float) -> list[float]:
    given = getattr(config, name)
    values = [max(default * span, unit)] if given is None else several(given)
    if not values:
        raise InputError(f"{name} is empty; give one value or more.")
    for value in values:
        if not 0 <= value < span:
            raise InputError(
                f"{name} is {value:g}, and the data's whole range is {span:g}; give ε in the "
                f"data's units, such as {round(255 * default * span, 3):g}/255."
            )
        if 0 < value < max(0.999 * unit, span / 2000):
            raise InputError(
                f"{name} is {value:.3g}, too small to change data whose range is {span:g}; "
                f"give ε in the data's units, such as {max(default * span, unit):.3g}."
            )
    # Whole steps, so that rounding for export cannot leave the limit.
    return sorted({math.floor(v / unit + 1e-3) * unit if unit else float(v) for v in values})


def _patch_size(config: Config, shape: tuple[int, ...]) -> int | None:
    if "patch" not in several(config.trigger):
        return None
    if (picture := image_shape(shape)) is None:
        raise InputError(f"Rows of shape {shape} are not pictures; use the invisible trigger.")
    side = min(picture[:2])
    if (config.patch_size or 0) > side:
        raise InputError(
            f"A patch of {config.patch_size} pixels does not fit; give {side} or less."
        )
    return config.patch_size or min(max(side // 4, 2), side)
