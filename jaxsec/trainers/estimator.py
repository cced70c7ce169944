"""The user's own estimator, cloned and fitted on the user's own columns and label values."""

import contextlib
import dataclasses
import functools
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import threadpoolctl

from jaxsec.core.dataset import Dataset
from jaxsec.errors import InputError, users_code
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted, Job, Outputs, Trainer, remembered
from jaxsec.trainers.estimator_inputs import Inputs, ways_to_feed

_SEEDS = 5
_THREADS_PAY = 5_000_000  # training values; below that, threads mostly spin, and badly if shared
_FLOOR = 1e-3  # a probability of 0 must not make a lead infinite


def is_estimator(model: Any) -> bool:
    """Whether it has `fit` and `predict`, and is neither a Keras model nor one of our learners."""
    is_keras = isinstance(model, getattr(sys.modules.get("keras"), "Model", ()))
    is_other = is_keras or isinstance(model, type) or hasattr(model, "sized_for")
    return not is_other and hasattr(model, "fit") and hasattr(model, "predict")


def kind_of(model: Any) -> str | None:
    """`"classifier"` or `"regressor"`, if it has scikit-learn's tags and they say."""
    try:
        return model.__sklearn_tags__().estimator_type
    except AttributeError:
        return None


@dataclasses.dataclass(frozen=True)
class OnFeatures:
    """An estimator that takes jaxsec's features, with cells filled and categories encoded."""

    estimator: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Estimator(Trainer):
    """Fits a clone of `model` for each job. Make one with `Estimator.of`.

    Attributes:
      model: never fitted or changed.
      inputs: the form in which it takes rows and labels.
      reseeds: whether seeds that the user fixed are drawn afresh too.
      is_random: whether two trainings differ.
      clean: a clone that was fitted to the clean rows.
      converged: whether that fit gave no `ConvergenceWarning`.
      is_read_exactly: whether the stand-in is the same model.
    """

    model: Any
    inputs: Inputs
    seeds: int = 1
    reseeds: bool = False
    is_random: bool = False
    clean: Any = None
    converged: bool = True
    is_read_exactly: bool = False

    @classmethod
    def of(cls, model: Any, data: Dataset, seeds: int | None = None) -> "Estimator":
        """Fit it a few times, to refuse it early, and to see what it takes and if it is random.

        Args:
          model: any object with `fit` and `predict`.
          data: from `jaxsec.data`.
          seeds: by default 5 if two trainings differ, and otherwise 1. A `random_state` that is
            set stays as it is, unless several are asked for.
        """
        on_features = isinstance(model, OnFeatures)
        model = model.estimator if on_features else model
        _check_kind(model, data)
        errors = []
        for inputs in ways_to_feed(model, data, on_features):
            trainer = cls(model, inputs, reseeds=(seeds or 1) > 1)
            try:
                with warnings.catch_warnings(record=True) as caught:
                    clean = trainer.trained(*inputs.training(), 0, quiet=False)
            except InputError as error:
                errors.append(error)
            else:
                return trainer._tried(clean, caught, seeds)
        raise errors[0]

    def _tried(self, clean: Any, caught: list[Any], seeds: int | None) -> "Estimator":
        from sklearn.exceptions import ConvergenceWarning

        inputs = self.inputs
        validation = inputs.rows(inputs.data.validation.x)
        first = self.read(clean, validation)
        self.read(clean, inputs.rows(inputs.data.test.x))
        if inputs.left_out:
            self._check_poison_fits()
        second = self.read(self.trained(*inputs.training(), 1), validation)
        is_random = not np.allclose(first.scores, second.scores, 1e-2, 1e-2)
        seeds = seeds or (_SEEDS if is_random else 1)
        converged = not any(issubclass(each.category, ConvergenceWarning) for each in caught)
        return dataclasses.replace(
            self, seeds=seeds, is_random=is_random, clean=clean, converged=converged
        )

    def _check_poison_fits(self) -> None:
        try:
            copy = Edit.copies(self.inputs.data.train, np.zeros(1, int))
            self.trained(*self.inputs.training(copy), 0)
        except InputError as error:
            raise InputError(
                f"The estimator needs values in {', '.join(self.inputs.left_out)}, which poison "
                "leaves empty; pass --keep for the columns that it uses, and do not --ignore them."
            ) from error

    def fit(self, task: Task, jobs: Sequence[Job]) -> list[Fitted]:
        fitted = []
        for done, job in enumerate(jobs):
            if len(jobs) > 1:
                task.runner.progress("Retraining", done, len(jobs))
            seed = int(np.random.default_rng(jax.random.key_data(job.key).tolist()).integers(2**31))
            fitted.append(self._fitted(self.trained(*self.inputs.training(*job[1:]), seed)))
        return fitted

    def trained(self, x: Any, y: Any, seed: int, quiet: bool = True) -> Any:
        """A clone that is fitted to rows in the form of `inputs`."""
        from sklearn.base import clone

        cure = "it gets the data's own columns, so put its preprocessing in a Pipeline"
        with users_code(f"{self._name} fails to fit", cure), self._threads(quiet):
            model = clone(self.model, safe=False)
            if hasattr(model, "get_params") and hasattr(model, "set_params"):
                model.set_params(**self._settings(model, seed))
            model.fit(x, y)
        return model

    def _settings(self, model: Any, seed: int) -> dict[str, int]:
        known, settings = model.get_params(), {}
        for name, value in known.items():
            owner, _, own = name.rpartition("__")
            if own == "random_state" and (value is None or self.reseeds):
                settings[name] = seed
            # LightGBM counts the cores for itself, whatever OpenMP is told.
            is_lightgbm = type(known.get(owner, model)).__module__.startswith("lightgbm")
            if own == "n_jobs" and self._is_small and (value is not None or is_lightgbm):
                settings[name] = 1
        return settings

    def read(self, model: Any, rows: Any) -> Outputs:
        """What a fitted clone says of rows in the form of `inputs`."""
        cure = "it must take any rows of the data, with categories that it was not fitted on"
        with users_code(f"{self._name} fails to predict", cure), self._threads():
            predicted = self.inputs.from_labels(model.predict(rows), rows.shape[0], self._name)
            if not len(self.inputs.data.classes):
                return Outputs(predicted, predicted[:, None])
            return Outputs(predicted, self._scores(model, rows, predicted))

    def _scores(self, model: Any, rows: Any, predicted: np.ndarray) -> np.ndarray:
        classes = len(self.inputs.data.classes)
        known = getattr(model, "classes_", None)
        columns = range(classes) if known is None else self.inputs.from_labels(known, len(known))
        ways = ["predict_proba", "decision_function"][:: -1 if classes == 2 else 1]
        is_pairwise = classes > 2 and "ovo" in self.describe()["settings"].values()
        for way in (w for w in ways if hasattr(model, w)):
            values = np.asarray(getattr(model, way)(rows), float).reshape(len(predicted), -1)
            if way == "predict_proba":  # the second term keeps the order of tiny probabilities
                values = np.log(values + _FLOOR) + 1e-9 * np.log(values + 1e-300)
            elif is_pairwise:
                continue
            elif values.shape[1] == 1:
                values = values * [-0.5, 0.5]
            if values.shape[1] == len(columns) and np.isfinite(values).all():
                scores = np.full((len(values), classes), values.min() - 1)
                scores[:, columns] = values
                return scores
        return np.eye(classes)[predicted]

    def _fitted(self, model: Any) -> Fitted:
        outputs = remembered(lambda x: self.read(model, self.inputs.rows(x)))

        def losses(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
            from scipy.special import log_softmax

            scores, targets = outputs(x).scores, self.inputs.data.train.labels
            if scores.shape[1] == 1:
                return (scores[:, 0] - (labels - targets.mean()) / targets.std()) ** 2
            return -log_softmax(scores, axis=1)[np.arange(len(x)), labels]

        return Fitted(model, outputs, losses=losses)

    @contextlib.contextmanager
    def _threads(self, quiet: bool = True) -> Iterator[None]:
        with warnings.catch_warnings() if quiet else contextlib.nullcontext():
            warnings.simplefilter("ignore" if quiet else "always")
            with self._pools.limit(limits=1 if self._is_small else None):
                yield

    @functools.cached_property
    def _pools(self) -> threadpoolctl.ThreadpoolController:
        return threadpoolctl.ThreadpoolController()

    @property
    def _is_small(self) -> bool:
        return self.inputs.data.train.x.size < _THREADS_PAY

    @property
    def _name(self) -> str:
        steps = [type(step).__name__ for _, step in getattr(self.model, "steps", [])]
        return type(self.model).__name__ + "".join(f" ending in {name}" for name in steps[-1:])

    def describe(self) -> dict[str, Any]:
        plain = {k: v for k, v in _settings_of(self.model).items() if _is_plain(v)}
        return {"name": self._name, "settings": plain}

    def __str__(self) -> str:
        return f"{self._name} refitted" + f" over {self.seeds} seeds" * (self.seeds > 1)


def _settings_of(model: Any) -> dict[str, Any]:
    return model.get_params() if hasattr(model, "get_params") else {}


def _is_plain(value: Any) -> bool:
    """Parts and arrays are left out of the report, and so is text that may be a path or a key."""
    if isinstance(value, str):
        return value.replace("-", "_").isidentifier() and len(value) <= 20
    return isinstance(value, int | float) and math.isfinite(value)


def _check_kind(model: Any, data: Dataset) -> None:
    name, kind = type(model).__name__, kind_of(model)
    if len(data.classes) and kind == "regressor":
        raise InputError(f"{name} is a regressor; pass --regression, or give a classifier.")
    if not len(data.classes) and kind == "classifier":
        raise InputError(f"{name} is a classifier; drop --regression, or give a regressor.")
