"""The user's own training, in any framework."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.errors import InputError
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted, Job, Outputs, Trainer, remembered

Predictor = Callable[[np.ndarray], Any]
"""Maps rows to class indices, or to a score for each class."""


@dataclasses.dataclass(frozen=True, eq=False)
class Function(Trainer):
    """Calls `train(key, x, class indices)`, which returns a `Predictor`, once for each seed.

    Rows have the data's own shape. One seed has the same key with and without poison.
    """

    train: Callable[[jax.Array, np.ndarray, np.ndarray], Predictor]
    seeds: int = 1

    def prepare(self, task: Task) -> None:
        if not len(task.data.classes):
            raise InputError("Your own training must be a classifier's; drop --regression.")

    def fit(self, task: Task, jobs: Sequence[Job]) -> list[Fitted]:
        fitted = []
        for done, job in enumerate(jobs):
            task.runner.progress("Retraining", done, len(jobs))
            rows, kept = job.edit.applied(task.data), slice(None) if job.keep is None else job.keep
            x = rows.x[kept].reshape(-1, *task.data.codec.shape)
            fitted.append(_fitted(self.train(job.key, x, rows.labels[kept]), task.data))
        return fitted

    def describe(self) -> dict[str, Any]:
        return {"name": getattr(self.train, "__name__", "your own")}

    def __str__(self) -> str:
        return f"your own training, over {self.seeds} seed{'s' * (self.seeds > 1)}"


def _fitted(model: Predictor, data: Dataset) -> Fitted:
    if not callable(model):
        raise InputError("The trainer returned no function; return one that predicts.")
    classes = len(data.classes)

    def outputs(x: np.ndarray) -> Outputs:
        output = np.asarray(model(x.reshape(len(x), *data.codec.shape).copy()))
        if output.shape == (len(x), classes) and np.isfinite(output).all():
            return Outputs.of_scores(output.astype(float))
        if output.shape == (len(x),) and np.isin(output, np.arange(classes)).all():
            return Outputs.of_scores(np.eye(classes)[output.astype(int)])
        raise InputError(
            f"The trainer's model gave {output.dtype} of shape {output.shape}; give a class index "
            f"or {classes} finite scores for each row."
        )

    return Fitted(model, remembered(outputs))
