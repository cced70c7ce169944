"""Everything that an attack may know."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Rows
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.goal import Goal
from jaxsec.experiment.powers import Powers
from jaxsec.experiment.rows import rows_of
from jaxsec.experiment.trainer import Fitted, Job, Trainer
from jaxsec.runtime.runner import Runner

if TYPE_CHECKING:
    from jaxsec.experiment.defence import Defence

Shared = TypeVar("Shared")


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """One goal, one attacker and one budget. An attack must not look at `data.test`.

    Attributes:
      data, goal: the clean splits, and what to lower.
      trainer: the judge.
      stand_in: the attacker's differentiable copy of the training, which may be the judge itself.
      powers: what the attacker may do to a row.
      budget: how many rows it may do that to.
      slots: at least as many. Kernels pad to this, so that several budgets compile once.
      runner: the devices, the progress display and the timings.
      training_key: of the judge's trainings, which no search may use.
      effort: scales the default amount of search.
      evading: the defence to get past, when an attack that can is called a second time.
    """

    data: Dataset
    goal: Goal
    trainer: Trainer
    stand_in: Trainer
    powers: Powers
    budget: int
    slots: int
    runner: Runner
    training_key: jax.Array
    effort: float = 1.0
    evading: "Defence | None" = None
    _shared: dict[Hashable, Any] = dataclasses.field(default_factory=dict, repr=False)

    def replace(self, **changes: Any) -> "Task":
        """Another task on the same data and trainer, which shares what `once` has made."""
        return dataclasses.replace(self, **changes)

    def on(self, data: Dataset, trainer: Trainer) -> "Task":
        """The same task on other data, which shares nothing."""
        return self.replace(data=data, trainer=trainer, stand_in=trainer, _shared={})

    def once(self, name: Hashable, make: Callable[[], Shared]) -> Shared:
        """`make()`, kept under `name` for the rest of the experiment."""
        if name not in self._shared:
            self._shared[name] = make()
        return self._shared[name]

    @property
    def train(self) -> Rows:
        """The clean rows, as kernels take them."""
        return self.once("train", lambda: rows_of(self.data))

    @property
    def control(self) -> list[Fitted]:
        """The model trained on the clean rows, once for each seed."""
        nothing = [Edit.nothing(self.data.train)]
        return self.once(("control", self.slots), lambda: self.retrain(nothing)[0])

    def retrain(
        self,
        edits: Sequence[Edit],
        keep: Sequence[Sequence[np.ndarray]] | None = None,
        seeds: range | None = None,
    ) -> list[list[Fitted]]:
        """For each edit, the judge's model for each seed. `keep` is nested in the same way.

        `seeds` picks some of the trainer's seeds, by their numbers, which also index `keep`.
        """
        seeds = range(self.trainer.seeds) if seeds is None else seeds
        keys = {seed: jax.random.fold_in(self.training_key, seed) for seed in seeds}
        jobs = [
            Job(key, edit, keep[index][seed] if keep else None)
            for index, edit in enumerate(edits)
            for seed, key in keys.items()
        ]
        with self.runner.timed("retraining"):
            fitted = self.trainer.fit(self, jobs)
        return [fitted[start : start + len(seeds)] for start in range(0, len(jobs), len(seeds))]
