"""Judges poison by retraining on the rows exactly as they are exported."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.dataset import Dataset, Export
from jaxsec.core.learner import Rows
from jaxsec.core.numerics import PyTree, concatenate, precise
from jaxsec.core.status import Status
from jaxsec.poisoning.constraints import Constraints
from jaxsec.poisoning.inputs import labels_of
from jaxsec.poisoning.poison import Poison
from jaxsec.poisoning.screens import Screens
from jaxsec.runtime.runner import Runner

CLEAN, FLIPPED, POINTWISE = "clean", "flipped_labels", "point_by_point"
JOINT, EVASIVE = "joint_refinement", "inside_the_screens"


class Fit(NamedTuple):
    """One trained model. Predictions are class indices, or standardised values."""

    validation: jax.Array
    test: jax.Array
    validation_loss: jax.Array
    status: jax.Array


Retrain = Callable[[PyTree, Rows, jax.Array | None, jax.Array], tuple[Fit, jax.Array]]
"""`(shared, added, the clean rows' weights or None, seed) -> (Fit, every training row's loss)`."""


class Outcome(NamedTuple):
    """One method's poison at one budget, and the models that were retrained on it."""

    method: str
    budget: int
    export: Export
    origin: np.ndarray  # the input position of the row behind each poison row
    validation_predictions: np.ndarray  # [seeds, rows]
    test_predictions: np.ndarray
    validation_loss: float
    status: Status
    caught: float | None  # the share of the poison that screens dropped
    clean_dropped: float | None


@dataclasses.dataclass(frozen=True)
class _Kernel:
    retrain: Retrain
    screens: Screens | None

    @precise
    def __call__(self, shared: PyTree, job: PyTree) -> tuple[Fit, jax.Array | None]:
        added, seed, dropped = job
        if self.screens is None:
            return self.retrain(shared, added, None, seed)[0], None
        count = len(dropped) - len(added.x)
        weight = jnp.pad(added.weight, (count, 0), constant_values=1)
        status = jnp.int32(Status.CONVERGED)
        if self.screens.loss:
            first, losses = self.retrain(shared, added, None, seed)
            dropped, status = dropped | self.screens.ill_fitted(losses, weight), first.status
        weight *= ~dropped
        fit, _ = self.retrain(shared, added._replace(weight=weight[count:]), weight[:count], seed)
        return fit._replace(status=jnp.maximum(fit.status, status)), dropped


@jax.jit
def _misplaced(screens: Screens, train: Rows, added: Rows) -> jax.Array:
    return screens.misplaced(concatenate(train, added))


@dataclasses.dataclass(frozen=True)
class Judge:
    """Retrains afresh, once for each seed."""

    runner: Runner
    retrain: Retrain
    shared: PyTree
    train: Rows
    data: Dataset
    rules: Constraints
    seeds: int = 1

    def compile_ahead(self, added: Rows) -> None:
        self.runner.compile_ahead(_Kernel(self.retrain, None), self.shared, (added, 0, None))

    def __call__(
        self, poisons: dict[tuple[str, int], Poison], screens: Screens | None = None
    ) -> list[Outcome]:
        """The outcome of each poison, keyed by method and budget."""
        with self.runner.timed("retraining"):
            exported = list(map(self._exported, poisons.values()))
            flags = [
                screens and np.asarray(_misplaced(screens, self.train, e[0])) for e in exported
            ]
            jobs = [
                (rows, seed, dropped)
                for (rows, *_), dropped in zip(exported, flags, strict=True)
                for seed in range(self.seeds)
            ]
            stage = "Retraining behind the screens" if screens else "Retraining"
            results = self.runner.map(stage, _Kernel(self.retrain, screens), self.shared, jobs)
        outcomes = []
        for index, (name, (rows, export, origin)) in enumerate(zip(poisons, exported, strict=True)):
            own = results[index * self.seeds : (index + 1) * self.seeds]
            fit, dropped = jax.tree.map(lambda *leaves: np.stack(leaves), *own)
            caught = lost = None
            if screens:
                clean, added = np.split(dropped.mean(axis=0), [len(self.train.x)])
                caught, lost = float(added @ rows.weight / max(len(origin), 1)), float(clean.mean())
            loss, status = float(fit.validation_loss.mean()), Status(int(fit.status.max()))
            outcomes.append(
                Outcome(*name, export, origin, fit.validation, fit.test, loss, status, caught, lost)
            )
        return outcomes

    def _exported(self, poison: Poison) -> tuple[Rows, Export, np.ndarray]:
        data, rules = self.data, self.rules
        x, y, weight = (np.array(array, float) for array in poison.rows)
        used = weight > 0
        # A float32 search leaves rounding error, which must not cross a bound or a frozen value.
        x = np.clip(x, np.asarray(rules.lower), np.asarray(rules.upper))
        if rules.frozen is not None:
            x = np.where(np.asarray(rules.frozen), data.train.x[poison.origin], x)
        origin = data.train.position[poison.origin[used]]
        export = data.codec.export(x[used], labels_of(y[used], data), origin)
        x[used], x[~used] = export.features, 0
        return Rows(*(array.astype(self.train.x.dtype) for array in (x, y, weight))), export, origin  # type: ignore[arg-type]


class Findings(NamedTuple):
    """What a search hands to the report."""

    clean: Outcome
    outcomes: list[Outcome]
    screened: list[Outcome]  # the clean model first; empty without screens
    searched: bool  # whether the strongest search ran in full, without stalling
    statuses: dict[str, list[PyTree]]
    candidates: dict[str, list[PyTree]]  # rows whose Δ was both predicted and measured
    settings: dict[str, PyTree]


def judge_all(
    judge: Judge,
    clean: Outcome,
    empty: Poison,
    poisons: dict[tuple[str, int], Poison],
    screens: Screens | None,
) -> tuple[Outcome, list[Outcome], list[Outcome]]:
    """The first three fields of `Findings`."""
    screened = judge({(CLEAN, 0): empty, **poisons}, screens) if screens else []
    return clean, judge(poisons), screened
