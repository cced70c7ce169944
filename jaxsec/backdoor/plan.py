"""Checks a configuration against the data, and chooses the images that each step will use."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxsec.backdoor.config import Config, listed
from jaxsec.backdoor.shares import even_shares
from jaxsec.core.dataset import Dataset, Split, folded
from jaxsec.core.images import image_shape
from jaxsec.errors import InputError

_FEWEST_IMAGES = 5
_DEFAULT_POISONS, _DEFAULT_SHARE = 400, 0.6


class Setting(NamedTuple):
    """One trigger and one limit on the poison. A patch has no ε."""

    trigger: str
    trigger_epsilon: float | None
    poison_epsilon: float


class Source(NamedTuple):
    label: int
    known: np.ndarray  # images that the attacker has: validation rows first, then training rows
    matched: int  # how many of them feature matching aims at; refinement uses all
    fresh: np.ndarray  # rows of the test split
    share: int
    candidates: int


class Plan(NamedTuple):
    """Splits hold float32 rows in their own shape."""

    train: Split
    validation: Split
    test: Split
    target: int
    target_rows: np.ndarray  # of the training split, shuffled
    sources: list[Source]
    settings: list[Setting]
    bounds: tuple[float, float]
    patch_size: int | None


def make_plan(generator: np.random.Generator, data: Dataset, config: Config) -> Plan:
    target = _class_index(config.target, data, "target")
    labels = list(dict.fromkeys(_class_index(s, data, "source") for s in listed(config.source)))
    if not labels:
        raise InputError("No source class was given; name one or more.")
    if target in labels:
        raise InputError(
            f"The target {data.classes[target]} is also a source; a backdoor needs two classes."
        )
    train, validation, test = (
        split._replace(x=split.x.astype(np.float32).reshape(-1, *data.codec.shape))
        for split in (data.train, data.validation, data.test)
    )
    poisons = config.poisons
    if poisons is None:
        poisons = min(_DEFAULT_POISONS, math.ceil(_DEFAULT_SHARE * np.sum(train.labels == target)))
    shares = even_shares(poisons, len(labels))
    if config.candidates is not None and config.candidates < shares[0]:
        raise InputError(
            f"{config.candidates} candidates a source cannot supply {poisons} poisons; craft at "
            f"least {shares[0]}."
        )
    needed = config.candidates * len(labels) if config.candidates else poisons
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
        candidates = config.candidates or share
        wanted = config.triggers or max(2 * candidates, 100)  # with fewer, refinement overfits
        known = np.concatenate([validation.x[held_out[:wanted]], train.x[trained_on[:wanted]]])
        for kind, count, least in (
            ("training and validation", len(known), config.triggers or _FEWEST_IMAGES),
            ("test", len(fresh), _FEWEST_IMAGES),
        ):
            if count < least:
                raise InputError(
                    f"Too few images: the source {data.classes[label]} has {count} {kind} images "
                    f"and {least} are needed; give more."
                )
        matched = config.triggers or min(max(candidates, 1), len(known))
        fresh = np.sort(fresh[: config.fresh])
        return Source(label, known[:wanted], matched, fresh, share, candidates)

    sources = list(map(source, labels, shares))
    bounds = _bounds(config, [train, validation, test])
    settings = _settings(config, bounds[1] - bounds[0], float(data.codec.unit.max()))
    patch_size = _patch_size(config, data.codec.shape)
    return Plan(train, validation, test, target, target_rows, sources, settings, bounds, patch_size)


def _class_index(name: Any, data: Dataset, role: str) -> int:
    names, wanted = [str(label) for label in data.classes.tolist()], str(name).strip()
    for spell in (str, folded, lambda text: text.removesuffix(".0")):
        matches = [index for index, known in enumerate(names) if spell(known) == spell(wanted)]
        if len(matches) == 1:
            return matches[0]
    shown = ", ".join(names[:20]) + ", …" * (len(names) > 20)
    raise InputError(f"The {role} {wanted!r} is not a class; choose from {shown}.")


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


def _settings(config: Config, span: float, unit: float) -> list[Setting]:
    def epsilons(name: str, default: float) -> list[float]:
        given = getattr(config, name)
        values = [max(default * span, unit)] if given is None else listed(given)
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

    triggers = {"invisible": epsilons("trigger_epsilon", 4 / 255), "patch": [None]}
    return [
        Setting(kind, *limits)  # type: ignore[arg-type]
        for kind in listed(config.trigger)
        for limits in itertools.product(triggers[kind], epsilons("poison_epsilon", 16 / 255))  # type: ignore[call-overload]
    ]


def _patch_size(config: Config, shape: tuple[int, ...]) -> int | None:
    if "patch" not in listed(config.trigger):
        return None
    if (picture := image_shape(shape)) is None:
        raise InputError(f"Rows of shape {shape} are not pictures; use the invisible trigger.")
    side = min(picture[:2])
    if (config.patch_size or 0) > side:
        raise InputError(
            f"A patch of {config.patch_size} pixels does not fit; give {side} or less."
        )
    return config.patch_size or min(max(side // 4, 2), side)
