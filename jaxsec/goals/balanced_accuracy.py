"""Accuracy with every class counted alike."""

import dataclasses

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.experiment.goal import Goal, SplitName


@dataclasses.dataclass(frozen=True)
class BalancedAccuracy(Goal):
    """The mean of the classes' recalls (Brodersen et al. 2010), over those that have rows."""

    def weight(self, data: Dataset, split: SplitName) -> np.ndarray:
        labels = getattr(data, split).labels
        counts = np.bincount(labels)
        return len(labels) / np.count_nonzero(counts) / counts[labels]

    def chance(self, data: Dataset) -> float:
        return 1 / len(np.unique(data.test.labels))
