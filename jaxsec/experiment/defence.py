"""What the loop asks of a defence."""

import abc

import jax
import numpy as np

from jaxsec.experiment.edit import TrainingSet
from jaxsec.experiment.part import Part
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted


class Defence(Part, abc.ABC):
    """Drops suspicious rows before the model is trained again. Its fields are its options."""

    @abc.abstractmethod
    def __call__(self, key: jax.Array, rows: TrainingSet, fitted: Fitted) -> np.ndarray:
        """Which of `rows` to drop, as Booleans. `fitted` is the model trained on all of them."""

    def supports(self, task: Task) -> bool:
        """Whether it applies to this data and this model."""
        return True
