"""Judges poison by retraining on the rows exactly as they are exported."""

from typing import NamedTuple

import jax
import numpy as np

from jaxsec.core.dataset import Dataset, Export
from jaxsec.core.learner import Problem, Rows, fit
from jaxsec.core.numerics import precise
from jaxsec.core.runner import Runner
from jaxsec.core.status import Status
from jaxsec.poisoning.constraints import Constraints
from jaxsec.poisoning.objectives import validation_loss
from jaxsec.poisoning.poison import Poison


class Outcome(NamedTuple):
    """One method's poison at one budget, and the model that was retrained on it."""

    method: str
    budget: int
    export: Export
    origin: np.ndarray  # the input position of the row behind each poison row
    validation_predictions: np.ndarray
    test_predictions: np.ndarray
    validation_loss: float
    status: Status


@precise
def retrain_and_predict(shared: tuple[Problem, jax.Array], added: Rows) -> tuple[jax.Array, ...]:
    problem, test_x = shared
    model, info = fit(problem, added)
    return (
        model.predict(),
        model.predict(test_x),
        validation_loss(problem, model.scores()),
        info.status,
    )


def judge(
    runner: Runner,
    shared: tuple[Problem, jax.Array],
    data: Dataset,
    rules: Constraints,
    poisons: dict[tuple[str, int], Poison],
) -> list[Outcome]:
    """The outcome of each poison, keyed by method and budget. Each fit starts afresh."""
    dtype = shared[0].train.x.dtype
    exported, jobs = [], []
    for poison in poisons.values():
        x, y, weight = (np.array(array, dtype) for array in poison.rows)
        used = weight > 0
        # A float32 search leaves rounding error, which must not cross a bound or a frozen value.
        x = np.clip(x, np.asarray(rules.lower), np.asarray(rules.upper))
        if rules.frozen is not None:
            x = np.where(np.asarray(rules.frozen), data.train.x[poison.origin], x)
        origin = data.train.position[poison.origin[used]]
        export = data.codec.export(x[used], data.classes[y[used].argmax(axis=1)], origin)
        x[used], x[~used] = export.features, 0
        exported.append((export, origin))
        jobs.append(Rows(x, y, weight))  # type: ignore[arg-type]
    results = runner.map("Retraining", retrain_and_predict, shared, jobs)
    return [
        Outcome(*name, *export, validation, test, float(loss), Status(int(status)))
        for name, export, (validation, test, loss, status) in zip(
            poisons, exported, results, strict=True
        )
    ]
