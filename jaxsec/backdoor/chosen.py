"""The images that `--chosen` stands for."""

import numbers
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.errors import InputError
from jaxsec.goals.chosen_rows import ChosenRows
from jaxsec.goals.trigger import Source
from jaxsec.kernels.backdoor.shares import even_shares

MAX_CHOSEN = 1000


class Chosen(NamedTuple):
    sources: list[Source]
    origin: Literal["test", "given"]
    files: tuple[Path, ...] = ()


def chosen_images(
    generator: np.random.Generator, data: Dataset, sources: list[int], given: Any
) -> Chosen:
    """So many random test images, shared evenly among the source classes, or the user's own."""
    if isinstance(given, numbers.Real) or (isinstance(given, str) and given.isdecimal()):
        x, labels, position = data.test
        shares = even_shares(_checked(float(given)), len(sources))
        pools = [np.flatnonzero(labels == label) for label in sources]
        if (fewest := min(map(len, pools))) < shares[0]:
            most = fewest * len(sources)
            raise InputError(f"A source has only {fewest} test images; choose {most} or fewer.")
        picks = [np.sort(generator.permutation(p)[:n]) for p, n in zip(pools, shares, strict=True)]
        return Chosen(_by_class(x, position, sources, picks), "test")
    reader = ChosenRows(given)
    x, labels, _ = reader.rows(data, "test")
    if others := set(labels.tolist()) - set(sources):
        name = data.classes[min(others)]
        raise InputError(f"A chosen image is of the class {name}; add that to --source.")
    picks = [np.flatnonzero(labels == label) for label in sources]
    return Chosen(_by_class(x, np.arange(_checked(len(x))), sources, picks), "given", reader.files)


def _checked(total: float) -> int:
    if total not in range(1, MAX_CHOSEN + 1):
        raise InputError(f"{total:g} images were chosen; choose from 1 to {MAX_CHOSEN:,}.")
    return int(total)


def _by_class(
    x: np.ndarray, position: np.ndarray, labels: list[int], picks: list[np.ndarray]
) -> list[Source]:
    return [
        Source(label, images := x[rows].astype(np.float32), 0, images, position[rows])
        for label, rows in zip(labels, picks, strict=True)
        if len(rows)
    ]
