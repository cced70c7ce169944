"""What kernels know of a model: a learner's pure methods, and pytrees of rows and parameters."""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxsec.core.numerics import PyTree, precise, take
from jaxsec.core.solve import SolveInfo


class Rows(NamedTuple):
    """Labelled rows. A row of weight 0 is an empty slot, so a growing set keeps one shape."""

    x: jax.Array  # [rows, features]
    y: jax.Array  # [rows, classes], each on the simplex
    weight: jax.Array  # [rows]

    @classmethod
    def from_labels(cls, x: ArrayLike, labels: ArrayLike, classes: int) -> Rows:
        """Rows of weight 1, from class indices in `range(classes)`."""
        x = jnp.asarray(x)
        x = x.astype(jnp.result_type(x, 1.0))
        chex.assert_shape(jnp.asarray(labels), x.shape[:1])
        return cls(x, jax.nn.one_hot(labels, classes, dtype=x.dtype), jnp.ones(len(x), x.dtype))

    def empty(self, slots: int) -> Rows:
        """`slots` rows like these, all of weight 0."""
        rows = take(self, jnp.zeros(slots, int))
        return rows._replace(weight=jnp.zeros_like(rows.weight))

    def with_row(self, slot: ArrayLike, x: jax.Array, y: jax.Array) -> Rows:
        """These rows with `(x, y)` in `slot`, at weight 1."""
        return Rows(self.x.at[slot].set(x), self.y.at[slot].set(y), self.weight.at[slot].set(1))


ClassWeight = Literal["balanced"] | tuple[float, ...] | None
"""scikit-learn's `class_weight`, with a weight for each class in order."""


def class_weights(class_weight: ClassWeight, *sets: Rows) -> jax.Array:
    """`[classes]`. `"balanced"` is `n / (classes · count)` over all the sets, poison included."""
    counts = sum(jnp.sum(rows.weight[:, None] * rows.y, axis=0) for rows in sets)
    if class_weight == "balanced":
        return jnp.mean(counts) / jnp.maximum(counts, 1)
    return jnp.ones_like(counts) * jnp.asarray(class_weight or 1, sets[0].y.dtype)


class Problem(NamedTuple):
    """A learner and its clean data, with all that added rows cannot change worked out once."""

    learner: Learner
    train: Rows
    cache: PyTree
    validation: Rows
    validation_features: PyTree

    def with_validation(self, validation: Rows) -> Problem:
        """The same problem, judged on other rows."""
        features = self.learner.features(self, validation.x)
        return self._replace(validation=validation, validation_features=features)


class Model(NamedTuple):
    """Parameters that were fitted to a problem's clean rows together with `added`."""

    problem: Problem
    added: Rows
    params: PyTree

    @property
    def learner(self) -> Learner:
        return self.problem.learner

    def scores(self, x: jax.Array | None = None) -> jax.Array:
        """The decision values of the rows `x`, or of the validation rows."""
        problem = self.problem
        features = problem.validation_features if x is None else self.learner.features(problem, x)
        return self.learner.scores(self, features)

    def predict(self, x: jax.Array | None = None) -> jax.Array:
        """The class index given to each of the rows `x`, or to each validation row."""
        return self.learner.predict(self.scores(x), self.problem.train.y.shape[1])


class Cost(NamedTuple):
    """Rough counts of multiply-adds, from which an evaluation sizes its default search."""

    refit: float  # one warm-started, inexact fit
    influence: float  # the influence of one row
    response: float  # the curvature-corrected effect of one row; infinite if not offered
    float32_is_sound: bool = True  # False where searches should stay in float64


class Learner(Protocol):
    """A way to fit a classifier, and the derivatives of that fit. `jaxsec.models` has several.

    A learner is a pytree whose leaves are its hyperparameters. With `exact=False`, a solve may
    stop early: it is tracking a solution that the next ascent step will move anyway.
    """

    def prepare(self, train: Rows) -> PyTree:
        """The problem's `cache`."""

    def features(self, problem: Problem, x: jax.Array) -> PyTree:
        """The part of scoring the rows `x` that no fit changes."""

    def init(self, problem: Problem, added: Rows) -> PyTree:
        """Parameters to start a first fit from."""

    def fit(self, start: Model, *, exact: bool) -> tuple[PyTree, SolveInfo]:
        """Parameters fitted to the clean and the added rows, starting from `start.params`."""

    def scores(self, model: Model, features: PyTree) -> jax.Array:
        """Decision values, `[rows, outputs]`."""

    def predict(self, scores: jax.Array, classes: int) -> jax.Array:
        """Class indices, `[rows]`."""

    def loss(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        """The training loss of each row, `[rows]`."""

    def margins(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        """By how much each row's label beats each class, `[rows, classes]`."""

    def init_adjoint(self, model: Model) -> PyTree:
        """Zeros in the shape of an adjoint."""

    def adjoint(
        self, model: Model, slope: jax.Array, start: PyTree, *, exact: bool
    ) -> tuple[PyTree, SolveInfo]:
        """`H⁻¹∇L`, for an `L` whose gradient in the validation scores is `slope`."""

    def influence(self, model: Model, adjoint: PyTree, rows: Rows) -> jax.Array:
        """The first-order change in `L` when the new `rows` join the training set."""

    def implicit(self, model: Model, adjoint: PyTree, added: Rows) -> jax.Array:
        """A scalar whose gradient at `added = model.added` is that of `L` through the refit."""

    def curvature(self, model: Model) -> PyTree:
        """The factorised curvature that `respond` needs."""

    def respond(self, model: Model, curvature: PyTree, x: jax.Array, y: jax.Array) -> jax.Array:
        """The change in the validation scores when one row joins a quadratic model of the rest."""

    def reach(self, features: int) -> ArrayLike:
        """How far a row can move in every feature at once before the model loses sight of it."""

    def sized_for(self, x: np.ndarray, labels: np.ndarray) -> Self:
        """On the host: this learner with its static sizes set, or an `InputError` past a limit."""

    def cost(self, rows: int, features: int, classes: int, validation_rows: int) -> Cost:
        """On the host: what work on data of this size costs."""

    def describe(self) -> dict[str, str | float]:
        """On the host: a `name` and the hyperparameters, for the report."""


@precise
def prepare(learner: Learner, train: Rows, validation: Rows) -> Problem:
    """Bundle a learner with its data. Do this once; every kernel then shares the result.

    Args:
      learner: from `jaxsec.models`.
      train: the clean training rows.
      validation: the rows on which objectives are taken, each by its weight.
    """
    for rows in (train, validation):
        chex.assert_equal_shape_prefix(rows, 1)
    chex.assert_equal([a.shape[1:] for a in train], [a.shape[1:] for a in validation])
    problem = Problem(learner, train, learner.prepare(train), validation, None)
    return problem.with_validation(validation)


@precise
def fit(
    problem: Problem, added: Rows | None = None, start: PyTree = None, *, exact: bool = True
) -> tuple[Model, SolveInfo]:
    """Train on the clean rows and `added`: minimise `Σ weight · loss + penalty`.

    Args:
      problem: from `prepare`.
      added: more rows, `[slots, …]`. Unused slots have weight 0.
      start: parameters to start from, of a fit with as many slots.
      exact: False may stop early, to track a solution that the next step will move anyway.
    """
    added = problem.train.empty(1) if added is None else added
    start = problem.learner.init(problem, added) if start is None else start
    params, info = _fit(Model(problem, added, start), exact)
    return Model(problem, added, params), info


@jax.jit(static_argnums=1)  # kernels fit several times, and this is traced once
def _fit(start: Model, exact: bool) -> tuple[PyTree, SolveInfo]:
    return start.learner.fit(start, exact=exact)
