"""One class's recall."""

import dataclasses
from typing import Any

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.experiment.goal import Goal, SplitName
from jaxsec.experiment.rows import class_index


@dataclasses.dataclass(frozen=True)
class ClassRecall(Goal):
    """The share of the rows of the class `label` that are classed rightly."""

    label: Any

    @property
    def title(self) -> str:
        return f"recall of “{self.label}”"

    def weight(self, data: Dataset, split: SplitName) -> np.ndarray:
        return getattr(data, split).labels == class_index(self.label, data, "goal's class")
