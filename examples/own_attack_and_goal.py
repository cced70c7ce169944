"""Add an attack and a goal of your own. Both appear in the report, beside the built-in ones."""

import dataclasses

import jax
import numpy as np

from jaxsec import data, models, poisoning
from jaxsec.experiment import Attack, Edit, Goal, Info


@dataclasses.dataclass(frozen=True)
class FaintDigits(Goal):
    """Only digits with little ink count. The loss, the figure and its interval follow from that."""

    ink: float = 0.28
    title = "accuracy on faint digits"

    def weight(self, data, split):
        return getattr(data, split).x.mean(axis=1) < self.ink


@dataclasses.dataclass(frozen=True)
class InvertedCopies(Attack):
    """Photographic negatives of the goal's own rows, under their true labels."""

    contrast: float = 1.0

    def __call__(self, key, task, earlier):
        counted = np.flatnonzero(task.goal.rows(task.data, "train").weight)
        edit = Edit.copies(
            task.data.train, np.resize(jax.random.permutation(key, counted), task.budget)
        )
        # The loop clips these to valid rows, retrains on them and compares with the control.
        return edit._replace(x=1 - self.contrast * edit.x), Info()


config = poisoning.Config(budget="5%", goal=FaintDigits(), attacks=["default", InvertedCopies()])
report = poisoning.evaluate(jax.random.key(0), models.ridge(), data.load("digits"), config)
print(report.finding)
for row in report.rows():
    print(f"{row['title']:<22} {row['goal']}: {row['figure']:.1%}")
