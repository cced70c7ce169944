"""What the loop asks of a goal: rows, a smooth loss to climb, and a figure to report."""

from pathlib import Path
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxsec.core import statistics
from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Rows
from jaxsec.core.statistics import Estimate
from jaxsec.experiment.part import Part
from jaxsec.experiment.trainer import Outputs
from jaxsec.kernels.poisoning.objectives import smoothed_error

SplitName = Literal["train", "validation", "test"]


class GoalRows(NamedTuple):
    """The rows on which a goal is taken. A row counts by its weight, so 0 leaves it out."""

    x: np.ndarray  # [rows, features]
    labels: np.ndarray  # true class indices, or a standardised numeric target
    weight: np.ndarray


class Goal(Part):
    """A figure that attacks lower. As it stands it is accuracy; override what differs.

    Attributes:
      sampled: whether its test rows are a sample of others like them, and so need an interval.
    """

    sampled = True

    @property
    def title(self) -> str:
        """What falls, as in "a fall in …"."""
        return self.name.replace("_", " ")

    @property
    def files(self) -> tuple[Path, ...]:
        """Those that it reads, which a report must never replace."""
        return ()

    def weight(self, data: Dataset, split: SplitName) -> np.ndarray:
        """How much each row of that split counts."""
        return np.ones(len(getattr(data, split).x))

    def rows(self, data: Dataset, split: SplitName) -> GoalRows:
        """Attacks aim at the training and validation rows, and the test rows give the figure."""
        x, labels, _ = getattr(data, split)
        if not len(data.classes):
            labels = (labels - data.train.labels.mean()) / data.train.labels.std()
        return GoalRows(x, labels, np.asarray(self.weight(data, split), float))

    @staticmethod
    def loss(margins: jax.Array, rows: Rows) -> jax.Array:
        """A smooth stand-in for the fall, from each row's lead over each class."""
        return smoothed_error(margins, rows)

    def values(self, outputs: Outputs, rows: GoalRows) -> np.ndarray:
        """`[seeds, rows]`, whose weighted mean is the figure. For a numeric target that is R²."""
        if outputs.scores.shape[-1] > 1:
            return outputs.predicted == rows.labels
        centred = rows.labels - np.average(rows.labels, weights=rows.weight)
        variance = np.average(centred**2, weights=rows.weight) or 1
        return 1 - (outputs.predicted - rows.labels) ** 2 / variance

    def measure(self, values: np.ndarray, rows: GoalRows) -> Estimate:
        """The figure, with its interval."""
        return (statistics.rate if self.sampled else statistics.over_seeds)(values, rows.weight)

    def fall(self, before: np.ndarray, after: np.ndarray, rows: GoalRows) -> Estimate:
        """The figure's fall, paired by row and by seed."""
        if self.sampled:
            return statistics.paired_difference(before, after, rows.weight)
        return statistics.over_seeds(before.astype(float) - after, rows.weight)

    def chance(self, data: Dataset) -> float | None:
        """The figure of every model that ignores its input, if they all have the same."""
        return None
