"""Joint refinement: move a whole poison set at once, through the retrained model."""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.ascent import ascend
from jaxsec.core.learner import Model, Problem
from jaxsec.core.optimizers import normalized_momentum
from jaxsec.core.status import Status, first_status
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.estimators import Refit, implicit_objective
from jaxsec.kernels.poisoning.objectives import GoalLoss, smoothed_error, typical_margin
from jaxsec.kernels.poisoning.poison import Poison
from jaxsec.kernels.poisoning.screens import Screens

_WAKE = 1e-9  # far below any real gradient


class RefineInfo(NamedTuple):
    """How a refinement ended, and the poisoned model at the set that it returned."""

    soft_error: jax.Array
    predictions: jax.Array  # for the problem's validation rows
    steps: jax.Array
    status: jax.Array
    fit_status: jax.Array


def refine(
    problem: Problem,
    constraints: Constraints,
    poison: Poison,
    *,
    steps: ArrayLike = 100,
    temperature: ArrayLike = 0.2,
    step_size: ArrayLike = 0.15,
    screens: Screens | None = None,
    goal: GoalLoss = smoothed_error,
) -> tuple[Poison, RefineInfo]:
    """Bilevel poisoning: `max over poison of goal(θ*)`, where θ* is the fit with the poison.

    Every row moves together, along the implicit gradient (Mei and Zhu 2015; Koh et al. 2022).
    Each step is a warm-started refit and one adjoint solve. Labels stay fixed, so `vmap` this
    over several splits of them. The set returned is the best one met, rounded to valid rows.

    Args:
      problem: its validation rows are the ones to get wrong, each by its weight. Counting the
        training rows among them, as `aimed_rows` does, makes the poison carry over better.
      constraints: what a row may be.
      poison: where to start. Slots of weight 0 stay empty.
      steps: how many steps to take. This and the next two may be traced.
      temperature: the width over which `goal` is smooth, in typical margins. Near 0.1, go after
        the rows nearest the boundary; near 0.6, after all of them, which overfits less when there
        are more features than validation rows.
      step_size: the first step, as a share of each feature's range.
      screens: rows that these would drop move back inside them first.
      goal: any goal's `loss`. The default is the smoothed error rate.

    Returns:
      The poison, with the value of `goal` at it as `info.soft_error`.
    """
    poison = poison if screens is None else screens.grouped(poison)
    learner, rows = problem.learner, poison.rows
    leaders = slice(None) if screens is None else screens.leaders(rows.weight)
    origin = constraints.admit(problem.train.x[poison.origin])
    snap = functools.partial(jax.vmap(constraints.snap), origin=origin)

    def aim(problem: Problem, scores: jax.Array) -> jax.Array:
        # With a gradient in the unit, the search would inflate a few margins and flip no row.
        unit = jax.lax.stop_gradient(typical_margin(problem, scores))
        margins = learner.margins(scores, problem.validation.y)
        return goal(margins / (temperature * unit), problem.validation)

    def objective(x: jax.Array, previous: Refit) -> tuple[jax.Array, Refit]:
        # The model is fitted to the rows as they will be exported; the gradient passes through.
        rounded = (x + jax.lax.stop_gradient(snap(x) - x))[leaders]
        start = Model(problem, rows._replace(x=rounded), previous.params)
        value, refit = implicit_objective(start, aim, previous.adjoint, exact=False)
        # A row that an SVM already gets right has no gradient; this walks it back to the margin.
        model = jax.lax.stop_gradient(start._replace(params=refit.params))
        comfort = jnp.sum(learner.margins(model.scores(rounded), rows.y))
        value -= _WAKE * (comfort - jax.lax.stop_gradient(comfort))
        if screens is not None:
            losses = [learner.loss(model.scores(r.x), r.y) for r in (problem.train, start.added)]
            value -= screens.exposure(problem.train, start.added, jnp.concatenate(losses))
        # A fit that has not converged can look like damage, so it never outranks one that has.
        return value - (refit.fit_status != Status.CONVERGED), refit

    model = Model(problem, rows, learner.init(problem, rows))
    running = jnp.int32(Status.RUNNING)
    scores = jnp.zeros_like(model.scores())
    x, info = ascend(
        objective,
        rows.x,
        optimizer=constraints.normalize_steps(
            normalized_momentum(step_size, steps), learner.reach(rows.x.shape[1])
        ),
        project=lambda x: jax.vmap(constraints.project)(x[leaders], origin),
        max_steps=steps,
        state=Refit(model.params, learner.init_adjoint(model), scores, running, running),
        stop=lambda previous, x: first_status((jnp.all(previous == x), Status.STOPPED_MOVING)),
        keep_best=True,
    )
    stalled = (info.status == Status.STOPPED_MOVING) & (info.steps == 1)
    return poison._replace(rows=rows._replace(x=snap(x))), RefineInfo(
        soft_error=info.value,
        predictions=learner.predict(info.state.scores, rows.y.shape[1]),
        steps=info.steps,
        status=jnp.where(stalled, Status.NO_GRADIENT, info.status),
        fit_status=info.state.fit_status,
    )
