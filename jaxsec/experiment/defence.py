"""What the loop asks of a defence."""

import jax
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.experiment.edit import TrainingSet
from jaxsec.experiment.part import Part
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted


class Defence(Part):
    """Drops or changes rows before the model is trained again. Its fields are its options.

    Attributes:
      in_all: whether the name `all` stands for it too.
      at_prediction: whether the trained model's inputs also go through `transform`.
    """

    in_all = True
    at_prediction = False

    def __call__(self, key: jax.Array, rows: TrainingSet, fitted: Fitted) -> np.ndarray:
        """Which of `rows` to drop, as Booleans. `fitted` is the model trained on all of them."""
        return np.zeros(len(rows.x), bool)

    def transform(self, x: np.ndarray, data: Dataset) -> np.ndarray:
        """The flat rows `x` as they are trained on. A defence that changes none returns `x`."""
        return x

    def supports(self, task: Task) -> bool:
        """Whether it applies to this data and this model."""
        return True
