"""What an attack does to a training set."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxsec.core.dataset import Dataset, Split


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingSet:
    """Clean rows and poison together, as a defender or a trainer has them."""

    x: np.ndarray  # [rows, features]
    labels: np.ndarray
    data: Dataset


class Edit(NamedTuple):
    """Rows that join the training set, or replace the rows that they were made from.

    Attributes:
      x: `[rows, features]`, in the units of `data.train.x`.
      labels: `[rows]`, indices into `data.classes`, or values of a numeric target.
      origin: `[rows]`, the row of `data.train` behind each. Limits are measured from it.
      replaces: whether they take those rows' places.
    """

    x: np.ndarray
    labels: np.ndarray
    origin: np.ndarray
    replaces: bool = False

    @classmethod
    def copies(cls, train: Split, rows: np.ndarray, replaces: bool = False) -> "Edit":
        """These training rows, unchanged."""
        return cls(train.x[rows], train.labels[rows], rows, replaces)

    @classmethod
    def nothing(cls, train: Split) -> "Edit":
        return cls.copies(train, np.zeros(0, int))

    def places(self, train: Split) -> np.ndarray:
        """Where its rows stand in the set that `applied` gives."""
        return self.origin if self.replaces else len(train.x) + np.arange(len(self.x))

    def applied(self, data: Dataset) -> TrainingSet:
        """A copy of the training rows with this edit made. Rows that join come last."""
        train, joined = data.train, slice(0 if self.replaces else None)
        x = np.concatenate([train.x, self.x[joined]], dtype=train.x.dtype)
        labels = np.concatenate([train.labels, self.labels[joined]])
        x[self.places(train)], labels[self.places(train)] = self.x, self.labels
        return TrainingSet(x, labels, data)
