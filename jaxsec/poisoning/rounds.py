"""Rounds: climb from fresh initial points, retrain on each, keep the best, and begin again."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.core.learner import Model, Problem, Rows, fit
from jaxsec.core.mapping import map_points
from jaxsec.core.numerics import PyTree, take
from jaxsec.core.solve import SolveInfo
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.poisoning.constraints import Constraints
from jaxsec.poisoning.estimators import Estimator, influence
from jaxsec.poisoning.objectives import Objective, validation_loss
from jaxsec.poisoning.points import PointRecipe, Points, initial_points
from jaxsec.poisoning.poison import Poison
from jaxsec.poisoning.search import AscentSettings, ascend_label, ascend_point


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
    """

    estimator: Estimator = influence
    points: PointRecipe = dataclasses.field(default_factory=PointRecipe)
    ascent: AscentSettings = dataclasses.field(default_factory=AscentSettings)
    label_ascent: bool = False
    shortlist: int | None = None
    keep: int = 1
    threshold: float | None = None
    retrain_chunk: int = 1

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
    """

    kind: jax.Array
    predicted: jax.Array
    retrained: jax.Array
    ascent_status: jax.Array
    retrain_status: jax.Array
    fit_status: jax.Array
    estimator_status: jax.Array


def retrain(
    model: Model,
    x: jax.Array,
    y: jax.Array,
    slot: ArrayLike = -1,
    objective: Objective = validation_loss,
) -> tuple[jax.Array, SolveInfo]:
    """The true Δ of one row, from a warm-started retraining. Batch it with `map_points`.

    The row goes into `slot` of `model.added`, which must be empty; Δ is NaN if it is not.
    """
    problem = model.problem
    poisoned, info = fit(problem, model.added.with_row(slot, x, y), model.params)
    delta = objective(problem, poisoned.scores()) - objective(problem, model.scores())
    return jnp.where(model.added.weight[slot] == 0, delta, jnp.nan), info


def start_rounds(problem: Problem, budget: int) -> RoundState:
    """The state before the first round: `budget` empty slots."""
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
    """One round, with the gradient function computed afresh from the poison so far."""
    model, fitted = fit(problem, state.poison.rows, state.params)
    delta, solved = settings.estimator(model)
    starts = initial_points(
        key, problem.train, constraints.lower, constraints.upper, settings.points
    )

    def climb(shared: PyTree, start: Points) -> tuple[Points, jax.Array, jax.Array]:
        delta, constraints, train_x, reach = shared
        arguments = delta, constraints, start.x, start.y, constraints.admit(train_x[start.origin])
        if settings.label_ascent:
            (x, y), info = ascend_label(*arguments, settings.ascent, reach)
        else:
            (x, info), y = ascend_point(*arguments, settings.ascent, reach), start.y
        return start._replace(x=x, y=y), info.value, info.status

    shared = delta, constraints, problem.train.x, problem.learner.reach(problem.train.x.shape[1])
    candidates, predicted, ascent_status = map_points(climb, mesh=mesh)(shared, starts)

    ranked = jnp.argsort(-predicted)  # NaN sorts last
    shortlist = ranked[: settings.shortlist]
    filled = jnp.sum(model.added.weight > 0)
    measured, retrain_info = map_points(
        lambda shared, point: retrain(shared[0], point.x, point.y, shared[1]),
        mesh=mesh,
        chunk_size=settings.retrain_chunk,
    )((model, jnp.minimum(filled, len(model.added.x) - 1)), take(candidates, shortlist))

    usable = jnp.isfinite(measured) & (retrain_info.status == Status.CONVERGED)
    if settings.threshold is not None:
        usable &= jnp.abs(predicted[shortlist] - measured) >= settings.threshold
    best_first = shortlist[jnp.argsort(jnp.where(usable, -measured, jnp.inf))]
    poison = _append(state.poison, take(candidates, best_first), usable.sum(), settings.keep)
    info = RoundInfo(
        kind=candidates.kind,
        predicted=predicted,
        retrained=jnp.full_like(predicted, jnp.nan).at[shortlist].set(measured),
        ascent_status=ascent_status,
        retrain_status=jnp.zeros_like(ascent_status).at[shortlist].set(retrain_info.status),
        fit_status=fitted.status,
        estimator_status=solved.status,
    )
    return RoundState(poison, model.params), info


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
