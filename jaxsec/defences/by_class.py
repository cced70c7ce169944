"""What detectors share that look at each class alone, in the trained model's features."""

import abc

import jax
import numpy as np

from jaxsec.experiment.defence import Defence
from jaxsec.experiment.edit import TrainingSet
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted
from jaxsec.trainers.function import Function


class ByClass(Defence, abc.ABC):
    """Reads the input of the model's last layer, which for a convex learner is the row itself."""

    needs = "classes, and a model whose features jaxsec can read"

    def supports(self, task: Task) -> bool:
        return len(task.data.classes) > 0 and not isinstance(task.trainer, Function)

    def __call__(self, key: jax.Array, rows: TrainingSet, fitted: Fitted) -> np.ndarray:
        return self.flags(fitted.features(rows.x) if fitted.features else rows.x, rows.labels)

    def flags(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Which rows to drop, as Booleans, from `features[rows, width]` and `labels[rows]`."""
        dropped = np.zeros(len(features), bool)
        for label in np.unique(labels):
            own = np.asarray(features[labels == label], float)
            # A diverged model's features, or rows that are all alike, single out nothing.
            if np.isfinite(own).all() and np.ptp(own, axis=0).any():
                dropped[labels == label] = self.within_class(own)
        return dropped

    @abc.abstractmethod
    def within_class(self, features: np.ndarray) -> np.ndarray:
        """The same for the rows of one class."""
