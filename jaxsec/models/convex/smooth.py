"""Fitting and implicit differentiation for any twice-differentiable training objective."""

from __future__ import annotations

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.learner import Cost, Model, Problem, Rows
from jaxsec.core.newton import hessian_product, minimize
from jaxsec.core.numerics import PyTree, dot, epsilon, zeros_like
from jaxsec.core.solve import SolveInfo, solve
from jaxsec.errors import InputError

_TRACKING_RTOL = 1e-4
_TRACKING_NEWTON_STEPS = 12


class Smooth(abc.ABC):
    """Most of a `Learner`, derived from `Σ weight·loss(apply(params, x), y) + penalty(params)`."""

    @abc.abstractmethod
    def apply(self, params: PyTree, x: jax.Array) -> jax.Array: ...

    @abc.abstractmethod
    def loss(self, scores: jax.Array, y: jax.Array) -> jax.Array: ...

    @abc.abstractmethod
    def penalty(self, params: PyTree) -> jax.Array: ...

    @abc.abstractmethod
    def solve_hessian(
        self, model: Model, b: PyTree, start: PyTree, rtol: float, *, exact: bool
    ) -> tuple[PyTree, SolveInfo]: ...

    def objective(self, model: Model, params: PyTree) -> jax.Array:
        """The one objective that the trainer minimises and whose Hessian the estimators use."""
        total = self.penalty(params)
        for rows in (model.problem.train, model.added):
            total += jnp.sum(rows.weight * self.loss(self.apply(params, rows.x), rows.y))
        return total

    def fit(self, start: Model, *, exact: bool) -> tuple[PyTree, SolveInfo]:
        def newton_direction(params: PyTree, gradient: PyTree) -> tuple[PyTree, SolveInfo]:
            model = start._replace(params=params)
            return self.solve_hessian(model, gradient, None, 0.03 if exact else 0.3, exact=exact)

        train = functools.partial(
            minimize,
            functools.partial(self.objective, start),
            start.params,
            solve_hessian=newton_direction,
        )
        return train() if exact else train(rtol=_TRACKING_RTOL, max_steps=_TRACKING_NEWTON_STEPS)

    def features(self, problem: Problem, x: jax.Array) -> jax.Array:
        return x

    def scores(self, model: Model, features: jax.Array) -> jax.Array:
        return self.apply(model.params, features)

    def predict(self, scores: jax.Array, classes: int) -> jax.Array:
        return jnp.argmax(_per_class(scores), axis=1)

    def margins(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        scores = _per_class(scores)
        return jnp.sum(scores * y, axis=1, keepdims=True) - scores

    def reach(self, features: int) -> float:
        return math.inf

    def init_adjoint(self, model: Model) -> PyTree:
        return zeros_like(model.params)

    def adjoint(
        self, model: Model, slope: jax.Array, start: PyTree, *, exact: bool
    ) -> tuple[PyTree, SolveInfo]:
        x = model.problem.validation.x
        gradient = jax.grad(lambda params: dot(slope, self.apply(params, x)))(model.params)
        rtol = math.sqrt(epsilon(gradient)) / 3 if exact else 0.1
        return self.solve_hessian(model, gradient, start, rtol, exact=exact)

    def influence(self, model: Model, adjoint: PyTree, rows: Rows) -> jax.Array:
        scores, tangent = jax.jvp(lambda p: self.apply(p, rows.x), (model.params,), (adjoint,))
        _, change = jax.jvp(lambda scores: self.loss(scores, rows.y), (scores,), (tangent,))
        return -jnp.sum(rows.weight * change)

    def implicit(self, model: Model, adjoint: PyTree, added: Rows) -> jax.Array:
        # At a smooth optimum, moving a row is adding it there and removing it here.
        return self.influence(model, adjoint, added)


def _per_class(scores: jax.Array) -> jax.Array:
    """One column a class; a single output is the second class's lead over the first."""
    return jnp.pad(scores, ((0, 0), (1, 0))) if scores.shape[1] == 1 else scores


def cross_entropy(scores: jax.Array, y: jax.Array) -> jax.Array:
    """The log loss of each row, `−Σ y · log softmax(scores)`.

    Args:
      scores: `[rows, classes]`, or `[rows, 1]` for the second of two classes.
      y: `[rows, classes]`, each on the simplex.
    """
    if scores.shape[1] == 1:
        return jax.nn.softplus(scores[:, 0]) * y.sum(axis=1) - scores[:, 0] * y[:, 1]
    return -jnp.sum(y * jax.nn.log_softmax(scores), axis=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Differentiable(Smooth):
    """A user's own model. It never forms a parameters × parameters matrix."""

    params: PyTree
    l2: float
    damping: float
    apply_fn: Callable[[PyTree, jax.Array], jax.Array] = dataclasses.field(
        metadata={"static": True}
    )
    loss_fn: Callable[[jax.Array, jax.Array], jax.Array] = dataclasses.field(
        metadata={"static": True}
    )

    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        return self.apply_fn(params, x)

    def loss(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return self.loss_fn(scores, y)

    def penalty(self, params: PyTree) -> jax.Array:
        return self.l2 / 2 * dot(params, params)

    def prepare(self, train: Rows) -> None:
        return None

    def init(self, problem: Problem, added: Rows) -> PyTree:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, added.x.dtype), self.params)

    def solve_hessian(
        self, model: Model, b: PyTree, start: PyTree, rtol: float, *, exact: bool
    ) -> tuple[PyTree, SolveInfo]:
        product = hessian_product(functools.partial(self.objective, model), model.params)
        steps = 2000 if exact else 50
        return solve(product, b, damping=self.damping, rtol=rtol, max_steps=steps, start=start)

    def curvature(self, model: Model) -> PyTree:
        raise InputError(_LINEAR_ONLY)

    def respond(self, model: Model, curvature: PyTree, x: jax.Array, y: jax.Array) -> jax.Array:
        raise InputError(_LINEAR_ONLY)

    def sized_for(self, x: np.ndarray, labels: np.ndarray) -> Self:
        shape, classes = jax.eval_shape(self.apply, self.params, x[:2]).shape, labels.max() + 1
        if shape != (2, classes) and (shape, classes) != ((2, 1), 2):
            raise InputError(
                f"The model gives scores of shape {shape} for 2 rows; return (2, {classes})."
            )
        return self

    def cost(self, rows: int, features: int, classes: int, validation_rows: int) -> Cost:
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.params))
        return Cost(refit=300.0 * rows * size, influence=6.0 * size, response=math.inf)

    def describe(self) -> dict[str, str | float]:
        return {"name": "custom model", "l2": float(self.l2), "damping": float(self.damping)}


_LINEAR_ONLY = "The curvature-corrected estimator needs a linear model or an SVM; use influence."


def differentiable(
    apply: Callable[[PyTree, jax.Array], jax.Array],
    params: PyTree,
    *,
    loss: Callable[[jax.Array, jax.Array], jax.Array] = cross_entropy,
    l2: float = 1.0,
    damping: float = 0.0,
) -> Differentiable:
    """A learner that minimises `Σ loss(apply(params, x), y) + l2/2·‖params‖²` from `params`.

    Args:
      apply: `(params, x[rows, features]) -> scores[rows, classes]`.
      params: any pytree of floating-point arrays.
      loss: `(scores, y[rows, classes]) -> [rows]`, twice differentiable.
      l2: the weight of the penalty.
      damping: added to the Hessian's diagonal in solves. Use it if a status is `INDEFINITE`.
    """
    return Differentiable(params, l2, damping, apply, loss)
