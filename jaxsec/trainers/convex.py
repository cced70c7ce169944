"""A convex learner, refitted to its optimum."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.learner import Learner, Model, Problem, Rows, fit, prepare
from jaxsec.core.numerics import PyTree, precise
from jaxsec.core.status import Status
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.rows import as_training, rows_of, targets_of
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted, Job, Outputs, Trainer, remembered
from jaxsec.runtime.memory import working_bytes

_BYTES_A_VALUE, CURE = 40, "use fewer rows or features"
_prepare = jax.jit(prepare)


@dataclasses.dataclass(frozen=True, eq=False)
class Convex(Trainer):
    """Fits `model` in JAX's current precision. One fit is enough, as nothing in it is random.

    Attributes:
      search_precision: `"float32"` or `"float64"`, for attacks that use it as their stand-in.
    """

    model: Learner
    search_precision: str | None = None

    def problem(self, task: Task) -> Problem:
        """The learner with the clean rows, which attacks share."""

        def prepared() -> Problem:
            task.runner.progress("Preparing", 0, 1)
            task.runner.require(_BYTES_A_VALUE * task.data.size, "The search", CURE)
            arguments = self.model, task.train, rows_of(task.data, "validation")
            compiled = _prepare.lower(*arguments).compile()
            task.runner.require(working_bytes(compiled), "The search", CURE)
            return compiled(*arguments)

        return task.once(("problem", self), prepared)

    def prepare(self, task: Task) -> None:
        job = Job(task.training_key, Edit.nothing(task.data.train))
        task.runner.compile_ahead(_refit, self.problem(task), _arguments(job, task))

    def fit(self, task: Task, jobs: Sequence[Job]) -> list[Fitted]:
        problem, given = self.problem(task), [_arguments(job, task) for job in jobs]
        kernel = _refit if jobs[0].keep is None else _refit_afresh
        results = task.runner.map("Retraining", kernel, problem, given)
        # Kernel matrices are large, so only the splits' own are kept.
        features = task.once(
            ("features", self), lambda: remembered(functools.partial(_features_of, problem), 3)
        )
        return [
            _fitted(Model(problem, added, params), Status(int(status)), features, task)
            for (added, _), (params, status) in zip(given, results, strict=True)
        ]

    def describe(self) -> dict[str, Any]:
        return self.model.describe()

    def __str__(self) -> str:
        (_, name), *settings = self.describe().items()
        shown = (f"{key}={v:g}" if isinstance(v, float) else f"{key}={v}" for key, v in settings)
        return f"{name} ({', '.join(shown)}) refitted"


def _arguments(job: Job, task: Task) -> tuple[Rows, np.ndarray]:
    poison, weight = as_training(job, task.data, task.slots)
    return poison.rows, weight


def _refit(problem: Problem, job: tuple[Rows, jax.Array]) -> tuple[PyTree, jax.Array]:
    model, info = fit(problem._replace(train=problem.train._replace(weight=job[1])), job[0])
    return model.params, info.status


def _refit_afresh(problem: Problem, job: tuple[Rows, jax.Array]) -> tuple[PyTree, jax.Array]:
    """After a defence has dropped clean rows, on which the learner's cache may depend."""
    train = problem.train._replace(weight=job[1])
    return _refit(prepare(problem.learner, train, problem.validation), job)


def _fitted(
    model: Model, status: Status, features: Callable[[np.ndarray], PyTree], task: Task
) -> Fitted:
    data = task.data

    def read(features: PyTree, labels: np.ndarray) -> list[np.ndarray]:
        with _precision_of(model.problem):
            y = targets_of(labels, data).astype(model.added.y.dtype)
            return jax.device_get(_read(model, features, y))

    def outputs(x: np.ndarray) -> Outputs:
        return Outputs(*read(features(x), np.zeros(len(x), int))[:2])

    def losses(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return read(_features_of(model.problem, x), labels)[2]

    return Fitted(model, remembered(outputs), status, losses)


def _precision_of(problem: Problem) -> Any:
    """A report's models are called after the evaluation's own setting has ended."""
    return jax.enable_x64(problem.train.x.dtype == np.float64)


def _features_of(problem: Problem, x: np.ndarray) -> PyTree:
    with _precision_of(problem):
        return _features(problem, x.astype(problem.train.x.dtype, copy=False))


@jax.jit
@precise
def _features(problem: Problem, x: jax.Array) -> PyTree:
    return problem.learner.features(problem, x)


@jax.jit
@precise
def _read(model: Model, features: PyTree, y: jax.Array) -> list[jax.Array]:
    learner, classes = model.learner, y.shape[1]
    scores = learner.scores(model, features)
    each_class = -learner.margins(scores, jnp.full_like(y, 1 / classes))
    return [learner.predict(scores, classes), each_class, learner.loss(scores, y)]
