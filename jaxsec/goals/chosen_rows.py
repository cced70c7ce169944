"""Particular rows that an attacker wants to get through."""

import dataclasses
import functools
import os
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxsec.core.dataset import Dataset
from jaxsec.errors import InputError
from jaxsec.experiment.goal import Goal, GoalRows, SplitName
from jaxsec.experiment.rows import class_index


@dataclasses.dataclass(frozen=True, eq=False)
class ChosenRows(Goal):
    """A targeted attack (Koh and Liang 2017): the share of these rows that are classed rightly.

    The attacker knows them, so they serve as both validation and test rows.

    Attributes:
      source: a table or an `.npz` file in the data's own form, with true labels; or `(x, y)`, with
        `x` in the units of `data.test.x` and `y` as the data's own label values.
    """

    source: str | os.PathLike[str] | tuple[ArrayLike, ArrayLike]
    sampled, title = False, "accuracy on the chosen rows"

    @property
    def files(self) -> tuple[Path, ...]:
        return () if isinstance(self.source, tuple) else (Path(self.source).resolve(),)

    def rows(self, data: Dataset, split: SplitName) -> GoalRows:
        if split == "train":  # they count for nothing, but show how large a margin is
            return GoalRows(data.train.x, data.train.labels, np.zeros(len(data.train.x)))
        if data not in self._known:
            self._known[data] = _read(self, data)
        return self._known[data]

    @functools.cached_property
    def _known(self) -> "weakref.WeakKeyDictionary[Dataset, GoalRows]":
        return weakref.WeakKeyDictionary()

    def one_by_one(self, data: Dataset) -> list["ChosenRows"]:
        x, labels, _ = self.rows(data, "test")
        return [ChosenRows((x[[row]], data.classes[labels[[row]]])) for row in range(len(x))]


def _read(goal: ChosenRows, data: Dataset) -> GoalRows:
    if goal.files and not goal.files[0].is_file():
        raise InputError(f"{goal.source} does not exist; give a table or an .npz file of rows.")
    given = goal.source if isinstance(goal.source, tuple) else data.codec.read(goal.files[0])
    x, y, width = np.asarray(given[0], float), np.ravel(given[1]), data.train.x.shape[1]
    if not len(y) or x.size != len(y) * width or not np.isfinite(x).all():
        raise InputError(
            f"The chosen rows have shape {x.shape} and {len(y)} labels; give one row or more, each "
            f"with {width} finite features and its true label."
        )
    labels = np.array([class_index(label, data, "chosen row's label") for label in y.tolist()])
    return GoalRows(x.reshape(len(y), width), labels, np.ones(len(y)))
