"""Accuracy over all rows."""

import dataclasses

from jaxsec.core.dataset import Dataset
from jaxsec.experiment.goal import Goal


@dataclasses.dataclass(frozen=True)
class Accuracy(Goal):
    """The share of rows that are classed rightly."""


@dataclasses.dataclass(frozen=True)
class RSquared(Goal):
    """What takes the place of accuracy for a numeric target."""

    name, title = "accuracy", "R²"

    def chance(self, data: Dataset) -> float:
        return 0.0
