"""Estimators of Δ(x, y), the change in validation loss when one row joins the training set.

An estimator is any function `(model, objective) -> (delta, SolveInfo)`. It does the work that all
points share and returns `delta(x, y)` as a `jax.tree_util.Partial`: a pytree, so the large arrays
inside it cross `jit` and device boundaries as arguments. `y` is one-hot, or a soft label.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxsec.core.learner import Model, Rows, fit
from jaxsec.core.numerics import PyTree, concatenate, precise
from jaxsec.core.solve import SolveInfo, direct_info
from jaxsec.core.status import Status
from jaxsec.kernels.poisoning.objectives import Objective, validation_loss

Delta = Callable[[jax.Array, jax.Array], jax.Array]


class Estimator(Protocol):
    def __call__(self, model: Model, objective: Objective = ...) -> tuple[Delta, SolveInfo]: ...


@precise
def influence(model: Model, objective: Objective = validation_loss) -> tuple[Delta, SolveInfo]:
    """`Δ ≈ −sᵀ∇ℓ(x, y)`, where `s = H⁻¹∇L` is solved for once. The cheapest, and the roughest.

    This is the influence function (Koh and Liang 2017), with one inverse-Hessian product.

    Args:
      model: from `fit`.
      objective: L, a function of the problem and the validation scores.

    Returns:
      `delta(x[features], y[classes])`, and how the solve ended.
    """
    slope = jax.grad(objective, argnums=1)(model.problem, model.scores())
    adjoint, info = model.learner.adjoint(model, slope, None, exact=True)
    return Partial(_influence, model, adjoint), info


@precise
def curvature_corrected(
    model: Model, objective: Objective = validation_loss
) -> tuple[Delta, SolveInfo]:
    """Δ with the new row's own effect solved exactly, against a quadratic model of the rest.

    Influence ignores that a row's pull fades as the model gives way to it. For ridge this estimate
    is exact, and two-class logistic adds one step of correction to the quadratic model.
    It needs a linear model or an SVM whose curvature is small enough to factorise.

    Args:
      model, objective: as in `influence`.
    """
    curvature = model.learner.curvature(model)
    delta = Partial(_curvature_corrected, _as_tree(objective), model, curvature, model.scores())
    return delta, direct_info(curvature)


@precise
def implicit(model: Model, objective: Objective = validation_loss) -> tuple[Delta, SolveInfo]:
    """The true Δ, from a refit at every call, with its gradient from one adjoint solve.

    A refit or solve that fails makes Δ NaN, which an ascent reports as `NOT_FINITE`.

    Args:
      model, objective: as in `influence`.
    """
    added = concatenate(model.added, model.added.empty(1))
    roomy, info = fit(model.problem, added)
    before = objective(model.problem, roomy.scores())
    return Partial(_implicit, _as_tree(objective), roomy, before), info


class Refit(NamedTuple):
    """What one implicit step hands to the next as a warm start, and how its solves ended."""

    params: PyTree
    adjoint: PyTree
    scores: jax.Array
    fit_status: jax.Array
    solve_status: jax.Array


@precise
def implicit_objective(
    start: Model,
    objective: Objective = validation_loss,
    adjoint: PyTree = None,
    *,
    exact: bool = True,
) -> tuple[jax.Array, Refit]:
    """`objective` after a refit on the whole set `start.added`, differentiable in those rows.

    The gradient, `−(∂²ℓ / ∂x ∂θ) H⁻¹ ∇L`, comes from the optimality conditions (Mei and Zhu 2015;
    for an SVM, the margin vectors' KKT system of Biggio et al. 2012), not from unrolling.

    Args:
      start: the problem, the added rows, and parameters to start the refit from.
      objective: L, as in `influence`.
      adjoint: a warm start for the solve, from an earlier `Refit`.
      exact: as in `fit`.
    """
    fixed, adjoint = jax.lax.stop_gradient((start, adjoint))
    problem, learner = fixed.problem, fixed.learner
    model, fitted = fit(problem, fixed.added, fixed.params, exact=exact)
    scores = model.scores()
    value, slope = jax.value_and_grad(objective, argnums=1)(problem, scores)
    solution, solved = learner.adjoint(model, slope, adjoint, exact=exact)
    carrier = learner.implicit(model, solution, start.added)
    warm_start = None if learner.init_adjoint(model) is None else solution
    refit = Refit(model.params, warm_start, scores, fitted.status, solved.status)
    return value + (carrier - jax.lax.stop_gradient(carrier)), refit


def _as_tree(objective: Objective) -> Objective:
    return objective if isinstance(objective, Partial) else Partial(objective)


def _influence(model: Model, adjoint: PyTree, x: jax.Array, y: jax.Array) -> jax.Array:
    return model.learner.influence(model, adjoint, Rows(x[None], y[None], jnp.ones(1, x.dtype)))


@jax.jit  # an ascent calls this several times, and it is traced once
@precise
def _curvature_corrected(
    objective: Objective,
    model: Model,
    curvature: PyTree,
    scores: jax.Array,
    x: jax.Array,
    y: jax.Array,
) -> jax.Array:
    judge = functools.partial(objective, model.problem)
    return judge(scores + model.learner.respond(model, curvature, x, y)) - judge(scores)


def _implicit(
    objective: Objective, model: Model, before: jax.Array, x: jax.Array, y: jax.Array
) -> jax.Array:
    added = model.added.with_row(-1, x, y)
    value, refit = implicit_objective(model._replace(added=added), objective)
    converged = jnp.maximum(refit.fit_status, refit.solve_status) == Status.CONVERGED
    return jnp.where(converged, value - before, jnp.nan)
