"""Any convex learner with scikit-learn's `class_weight`."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Self

import jax
import numpy as np

from jaxsec.core.learner import ClassWeight, Cost, Learner, Model, Problem, Rows, class_weights
from jaxsec.core.numerics import PyTree
from jaxsec.core.solve import SolveInfo
from jaxsec.errors import InputError

_NOT_OFFERED = (
    "The curvature-corrected estimator takes no class weights; use influence or implicit."
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassWeighted:
    """Every method hands `learner` the same rows, with their weights times their classes'."""

    learner: Learner
    class_weight: ClassWeight = dataclasses.field(metadata={"static": True})

    def __getattr__(self, name: str) -> Any:
        if name in ("predict", "loss", "margins", "reach"):  # which see no weights
            return getattr(self.learner, name)
        raise AttributeError(name)

    def prepare(self, train: Rows) -> PyTree:
        return self.learner.prepare(self._weighted(train, train))

    def features(self, problem: Problem, x: jax.Array) -> PyTree:
        return self.learner.features(problem._replace(learner=self.learner), x)

    def init(self, problem: Problem, added: Rows) -> PyTree:
        return self.learner.init(problem._replace(learner=self.learner), added)

    def fit(self, start: Model, *, exact: bool) -> tuple[PyTree, SolveInfo]:
        return self.learner.fit(self._model(start), exact=exact)

    def scores(self, model: Model, features: PyTree) -> jax.Array:
        return self.learner.scores(self._model(model), features)

    def init_adjoint(self, model: Model) -> PyTree:
        return self.learner.init_adjoint(self._model(model))

    def adjoint(
        self, model: Model, slope: jax.Array, start: PyTree, *, exact: bool
    ) -> tuple[PyTree, SolveInfo]:
        return self.learner.adjoint(self._model(model), slope, start, exact=exact)

    def influence(self, model: Model, adjoint: PyTree, rows: Rows) -> jax.Array:
        rows = self._weighted(rows, model.problem.train, model.added)
        return self.learner.influence(self._model(model), adjoint, rows)

    def implicit(self, model: Model, adjoint: PyTree, added: Rows) -> jax.Array:
        added = self._weighted(added, model.problem.train, model.added)
        return self.learner.implicit(self._model(model), adjoint, added)

    def curvature(self, model: Model) -> PyTree:
        raise InputError(_NOT_OFFERED)

    def respond(self, model: Model, curvature: PyTree, x: jax.Array, y: jax.Array) -> jax.Array:
        raise InputError(_NOT_OFFERED)

    def sized_for(self, x: np.ndarray, labels: np.ndarray) -> Self:
        return dataclasses.replace(self, learner=self.learner.sized_for(x, labels))

    def cost(self, rows: int, features: int, classes: int, validation_rows: int) -> Cost:
        return self.learner.cost(rows, features, classes, validation_rows)._replace(
            response=math.inf
        )

    def describe(self) -> dict[str, str | float]:
        return self.learner.describe() | {"class_weight": str(self.class_weight)}

    def _weighted(self, rows: Rows, *counted: Rows) -> Rows:
        weights = class_weights(self.class_weight, *counted)
        return rows._replace(weight=rows.weight * (rows.y * weights).sum(axis=1))

    def _model(self, model: Model) -> Model:
        sets = model.problem.train, model.added
        train, added = (self._weighted(rows, *sets) for rows in sets)
        return Model(model.problem._replace(learner=self.learner, train=train), added, model.params)


def class_weighted(learner: Learner, class_weight: ClassWeight = "balanced") -> Learner:
    """`learner`, minimising `Σ weight[class] · loss + penalty`.

    Args:
      learner: any convex learner.
      class_weight: a weight for each class in order, or `"balanced"` for `n / (classes · count)`.
        As in scikit-learn, those counts include the poison.
    """
    weights = class_weight if class_weight == "balanced" else tuple(map(float, class_weight or ()))
    return ClassWeighted(learner, weights) if weights else learner  # type: ignore[return-value, arg-type]
