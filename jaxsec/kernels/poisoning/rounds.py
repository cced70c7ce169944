"""Rounds: climb from fresh initial points, retrain on each, keep the best, and begin again."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.core.learner import Model, Problem, Rows, fit
from jaxsec.core.mapping import map_points
from jaxsec.core.numerics import PyTree, concatenate, take
from jaxsec.core.solve import SolveInfo
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.kernels.poisoning.ascent import ascend_label, ascend_point
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.estimators import Delta, Estimator, influence
from jaxsec.kernels.poisoning.objectives import Objective, validation_loss
from jaxsec.kernels.poisoning.points import Points, initial_points
from jaxsec.kernels.poisoning.poison import Poison
from jaxsec.kernels.poisoning.settings import AscentSettings, PointRecipe


@dataclasses.dataclass(frozen=True)
class RoundSettings:
    """What one round does. It is static: pass it through `static_argnames` or a closure.

    Attributes:
      estimator: predicts Δ, and gives the gradient that points climb.
      points: the initial points.
      ascent: how each climbs.
      label_ascent: let labels move too.
      shortlist: retrain only this many candidates, the best predicted; None retrains all.
      keep: how many candidates join the training set in a round.
      threshold: if set, a candidate joins only when its predicted and retrained Δ differ by this
        much or more, which is when the gradient function needs refreshing.
      retrain_chunk: how many retrainings to batch with `vmap`. On a CPU, 1 is the fastest.
      checks: also retrain on this many initial points and candidates, from the whole range of
        predictions. They never join the training set, and show how well the estimator predicts.
    """

    estimator: Estimator = influence
    points: PointRecipe = dataclasses.field(default_factory=PointRecipe)
    ascent: AscentSettings = dataclasses.field(default_factory=AscentSettings)
    label_ascent: bool = False
    shortlist: int | None = None
    keep: int = 1
    threshold: float | None = None
    retrain_chunk: int = 1
    checks: int = 0

    def __post_init__(self) -> None:
        if self.keep < 1 or (self.shortlist is not None and self.shortlist < 1):
            raise InputError("keep and shortlist count candidates; give each as 1 or more.")


class RoundState(NamedTuple):
    """The poison so far, which fills its slots in order, and a warm start for the next fit."""

    poison: Poison
    params: PyTree


class RoundInfo(NamedTuple):
    """One entry for each candidate, then the round's own solves.

    A candidate that was not retrained has `retrained` NaN and `retrain_status` `RUNNING`.
    `checked` holds the kind, and the predicted and retrained Δ, of each of the settings' checks.
    """

    kind: jax.Array
    predicted: jax.Array
    retrained: jax.Array
    ascent_status: jax.Array
    retrain_status: jax.Array
    fit_status: jax.Array
    estimator_status: jax.Array
    checked: tuple[jax.Array, jax.Array, jax.Array]


def retrain(
    model: Model,
    x: jax.Array,
    y: jax.Array,
    slot: ArrayLike = -1,
    objective: Objective = validation_loss,
) -> tuple[jax.Array, SolveInfo]:
    """The true Δ of one row, from a warm-started retraining. Batch it with `map_points`.

    Args:
      model: from `fit`.
      x, y: the row, `[features]`, and its one-hot label, `[classes]`.
      slot: where it goes in `model.added`. That must be empty; Δ is NaN if it is not.
      objective: Δ is the change in this.
    """
    problem = model.problem
    poisoned, info = fit(problem, model.added.with_row(slot, x, y), model.params)
    delta = objective(problem, poisoned.scores()) - objective(problem, model.scores())
    return jnp.where(model.added.weight[slot] == 0, delta, jnp.nan), info


def start_rounds(problem: Problem, budget: int) -> RoundState:
    """The state before the first round: `budget` empty slots.

    Args:
      problem: from `prepare`.
      budget: how many rows may be added. It is static.
    """
    rows = problem.train.empty(budget)
    return RoundState(
        Poison(rows, jnp.zeros(budget, jnp.int32)), problem.learner.init(problem, rows)
    )


def run_round(
    key: jax.Array,
    problem: Problem,
    constraints: Constraints,
    state: RoundState,
    settings: RoundSettings,
    mesh: Mesh | None = None,
) -> tuple[RoundState, RoundInfo]:
    """One round of patent JP7517448B2, with the gradient function computed afresh.

    Args:
      key: draws the initial points.
      problem, constraints: the learner with its data, and what a row may be.
      state: from `start_rounds`, or from the round before.
      settings, mesh: what the round does, and the devices that it uses. Both are static.
    """
    model, fitted = fit(problem, state.poison.rows, state.params)
    delta, solved = settings.estimator(model)
    train = problem.train
    starts = initial_points(key, train, constraints.lower, constraints.upper, settings.points)
    slot = jnp.minimum(jnp.sum(model.added.weight > 0), len(model.added.x) - 1)

    def measure(shared: PyTree, point: Points) -> tuple[jax.Array, jax.Array]:
        change, info = retrain(shared[0], point.x, point.y, shared[1])
        return change, info.status

    reach = problem.learner.reach(train.x.shape[1])
    poison, info = climb_and_keep(
        starts,
        train,
        constraints,
        state.poison,
        delta,
        measure,
        (model, slot),
        settings,
        reach,
        mesh,
    )
    info = info._replace(fit_status=fitted.status, estimator_status=solved.status)
    return RoundState(poison, model.params), info


def climb_and_keep(
    starts: Points,
    train: Rows,
    constraints: Constraints,
    poison: Poison,
    delta: Delta,
    measure: Callable[[PyTree, Points], tuple[jax.Array, jax.Array]],
    model: PyTree,
    settings: RoundSettings,
    reach: ArrayLike = jnp.inf,
    mesh: Mesh | None = None,
) -> tuple[Poison, RoundInfo]:
    """What a round does for any model. `measure(model, point)` gives the true Δ and a status."""

    def climb(shared: PyTree, start: Points) -> tuple[Points, jax.Array, jax.Array]:
        delta, constraints, train_x, reach = shared
        arguments = delta, constraints, start.x, start.y, constraints.admit(train_x[start.origin])
        if settings.label_ascent:
            (x, y), info = ascend_label(*arguments, settings.ascent, reach)
        else:
            (x, info), y = ascend_point(*arguments, settings.ascent, reach), start.y
        return start._replace(x=x, y=y), info.value, info.status

    shared = delta, constraints, train.x, reach
    candidates, predicted, ascent_status = map_points(climb, mesh=mesh)(shared, starts)
    shortlist = jnp.argsort(-predicted)[: settings.shortlist]  # NaN sorts last
    checks, foretold = _spread(starts, candidates, predicted, delta, settings.checks)
    retrained = map_points(measure, mesh=mesh, chunk_size=settings.retrain_chunk)(
        model, concatenate(take(candidates, shortlist), checks)
    )
    measured, status = take(retrained, slice(len(shortlist)))
    found, found_status = take(retrained, slice(len(shortlist), None))

    usable = jnp.isfinite(measured) & (status == Status.CONVERGED)
    if settings.threshold is not None:
        usable &= jnp.abs(predicted[shortlist] - measured) >= settings.threshold
    best_first = shortlist[jnp.argsort(jnp.where(usable, -measured, jnp.inf))]
    return _append(poison, take(candidates, best_first), usable.sum(), settings.keep), RoundInfo(
        kind=candidates.kind,
        predicted=predicted,
        retrained=jnp.full_like(predicted, jnp.nan).at[shortlist].set(measured),
        ascent_status=ascent_status,
        retrain_status=jnp.zeros_like(ascent_status).at[shortlist].set(status),
        fit_status=jnp.int32(Status.RUNNING),
        estimator_status=jnp.int32(Status.RUNNING),
        checked=(
            checks.kind,
            foretold,
            jnp.where(found_status == Status.CONVERGED, found, jnp.nan),
        ),
    )


def _spread(
    starts: Points, candidates: Points, predicted: jax.Array, delta: Delta, count: int
) -> tuple[Points, jax.Array]:
    """`count` of the points before and after ascent, at even ranks, with their predicted Δ."""
    if not count:
        return take((candidates, predicted), slice(0))
    before = map_points(lambda delta, point: delta(point.x, point.y))(delta, starts)
    points, values = concatenate((starts, before), (candidates, predicted))
    ranks = ((jnp.arange(count) + 0.5) * len(values) / count).astype(int)
    return take((points, values), jnp.argsort(values)[ranks])


def run_rounds(
    key: jax.Array,
    problem: Problem,
    constraints: Constraints,
    budget: int,
    settings: RoundSettings = RoundSettings(),
    *,
    rounds: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[Poison, RoundInfo]:
    """Build up to `budget` poison rows, in as many rounds as that takes unless `rounds` is given.

    The `RoundInfo` gains a leading axis of rounds. With a `threshold`, slots may stay empty.

    Args:
      key, problem, constraints, settings, mesh: as in `run_round`.
      budget, rounds: counts, which are static.
    """
    one_round = functools.partial(run_round, settings=settings, mesh=mesh)
    state, info = jax.lax.scan(
        lambda state, index: one_round(jax.random.fold_in(key, index), problem, constraints, state),
        start_rounds(problem, budget),
        jnp.arange(rounds or -(-budget // settings.keep)),
    )
    return state.poison, info


def _append(poison: Poison, best_first: Points, usable: jax.Array, keep: int) -> Poison:
    """Fill the next `keep` slots from the first `usable` candidates, repeating them if need be."""
    rank = jnp.arange(len(poison.origin)) - jnp.sum(poison.rows.weight > 0)
    joins = (rank >= 0) & (rank < keep) & (usable > 0)
    chosen = take(best_first, rank % jnp.maximum(usable, 1))
    new = Poison(Rows(chosen.x, chosen.y, jnp.ones_like(poison.rows.weight)), chosen.origin)
    return jax.tree.map(lambda a, b: jnp.where(joins, a.T, b.T).T, new, poison)
