"""The unrolled estimator: differentiate through a network's training, or the last part of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxsec.core.descent import Checkpoint
from jaxsec.core.learner import Rows
from jaxsec.core.numerics import take
from jaxsec.core.optimizers import by_mean_size, normalized_momentum
from jaxsec.core.status import Status, first_status
from jaxsec.core.trainee import Trainee
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.gauss_newton import mean_loss
from jaxsec.kernels.poisoning.objectives import GoalLoss, smoothed_error
from jaxsec.kernels.poisoning.poison import Poison
from jaxsec.kernels.poisoning.screens import Screens

NetworkObjective = Callable[[Trainee, Rows], jax.Array]
_WIDTH = 0.35  # in logits
_MEMORY = 0.8  # of the moving averages over steps
_REALLOCATIONS = 4


def network_error(trained: Trainee, validation: Rows, goal: GoalLoss = smoothed_error) -> jax.Array:
    """A goal's loss, smooth over a third of a logit. For a numeric target it is the mean loss.

    Args:
      trained: from `Trainee.train`.
      validation: the rows to get wrong, each by its weight.
      goal: any goal's `loss`. The default is the smoothed error rate.
    """
    if validation.y.shape[1] == 1:
        return mean_loss(trained, validation)
    outputs = trained.outputs(validation.x)
    margins = jnp.sum(outputs * validation.y, axis=1, keepdims=True) - outputs
    return goal(margins / _WIDTH, validation)


def unrolled(
    key: jax.Array,
    trainee: Trainee,
    train: Rows,
    added: Rows,
    validation: Rows,
    objective: NetworkObjective = network_error,
) -> tuple[jax.Array, Trainee]:
    """`objective` after a whole training, differentiable in the added rows through every step.

    This is back-gradient optimisation (Muñoz-González et al. 2017), in memory that grows as the
    square root of the steps.

    Args:
      key: decides the first weights, the order of the rows and the dropout.
      trainee: the network, and how it is trained.
      train, added: the clean rows, and the poison.
      validation, objective: the result is `objective(trained, validation)`.

    Returns:
      That value, and the trained network.
    """
    trained, _ = trainee.train(key, train, added, checkpoint=True)
    return objective(trained, validation), trained


class UnrolledInfo(NamedTuple):
    """The goal's loss, as a moving average over the last steps' trainings, and the status."""

    value: jax.Array
    status: jax.Array


class Slope(NamedTuple):
    """The goal's loss after one training, and its gradients in the poison's rows and weights."""

    value: jax.Array
    x: jax.Array
    weight: jax.Array


class Search(NamedTuple):
    """A search between steps. The poison's rows are not yet rounded."""

    poison: Poison
    optimizer_state: optax.OptState
    worth: jax.Array  # for each row, a moving average of what more of it would gain
    step: jax.Array
    info: UnrolledInfo


class Bilevel(NamedTuple):
    """What a search works on. Its methods are the steps of `refine_unrolled`.

    From the host, several devices can each take a `slope` for one `advance`.
    """

    trainee: Trainee
    train: Rows
    validation: Rows
    constraints: Constraints
    screens: Screens | None
    goal: GoalLoss

    def begin(self, poison: Poison) -> Search:
        poison = poison if self.screens is None else self.screens.grouped(poison)
        x, _, weight = poison.rows
        info = UnrolledInfo(jnp.zeros((), x.dtype), jnp.int32(Status.STEP_LIMIT))
        state = self._optimizer(0.0, 1).init(x)
        return Search(self._moved(poison, x), state, jnp.zeros_like(weight), jnp.int32(0), info)

    def slope(self, key: jax.Array, poison: Poison, last: int, checkpoint: Checkpoint) -> Slope:
        """Through the `last` steps of the training that `key` decides."""
        trainee, train, rows = self.trainee, self.train, self.rounded(poison).rows
        run = trainee.start(key, train, rows)
        if before := max(len(run.batches) - last, 0):
            run, _ = trainee.advance(run, train, rows, before)

        def objective(x: jax.Array, weight: jax.Array) -> jax.Array:
            added = Rows(x[self._leaders(poison)], rows.y, weight)
            end, _ = trainee.advance(
                run, train, added, len(run.batches) - before, checkpoint=checkpoint
            )
            value = network_error(trainee.at(end), self.validation, self.goal)
            if self.screens is None:
                return value
            held = jax.lax.stop_gradient(trainee.at(end))
            losses = [held.losses(held.outputs(part.x), part.y) for part in (train, added)]
            return value - self.screens.exposure(train, added, jnp.concatenate(losses))

        value, gradients = jax.value_and_grad(objective, (0, 1))(rows.x, rows.weight)
        return Slope(value, *gradients)

    def advance(
        self,
        search: Search,
        slopes: Slope,
        step_size: ArrayLike,
        horizon: ArrayLike,
        reallocate: ArrayLike = 0.0,
    ) -> Search:
        """One step along the mean of `slopes`, which have a leading axis of seeds."""
        poison, step = search.poison, search.step + 1
        # A rare training has a gradient that is huge, or not finite, and must not drown the rest.
        x, weight = (
            jnp.nan_to_num(by_mean_size(g), posinf=0, neginf=0).mean(0) for g in slopes[1:]
        )
        rule = self._optimizer(step_size, horizon)
        updates, state = rule.update(-x, search.optimizer_state, poison.rows.x)
        moved = self._moved(poison, poison.rows.x + updates)
        worth = _MEMORY * search.worth + (1 - _MEMORY) * weight
        value = search.info.value
        value += (slopes.value.mean() - value) * jnp.maximum(1 / step, 1 - _MEMORY)
        never_moved = (search.step == 0) | (search.info.status == Status.NO_GRADIENT)
        is_blind = ~jnp.isfinite(slopes.x).all(axis=(1, 2)).any()
        has_failed = is_blind | ~jnp.isfinite(value) | (search.info.status == Status.NOT_FINITE)
        status = first_status(
            (has_failed, Status.NOT_FINITE),
            (never_moved & jnp.all(moved.rows.x == poison.rows.x), Status.NO_GRADIENT),
            (True, Status.STEP_LIMIT),
        )
        period = jnp.maximum(jnp.asarray(horizon) // (_REALLOCATIONS + 1), 4)
        due = (step % period == 0) & (step + period <= horizon) & (self.screens is None)
        source = _successors(worth, poison.rows.weight > 0, due * reallocate)
        state = jax.tree.map(lambda leaf: leaf[source] if leaf.ndim else leaf, state)
        info = UnrolledInfo(value.astype(x.dtype), status)
        return Search(take(moved, source), state, worth[source], step, info)

    def rounded(self, poison: Poison) -> Poison:
        """As it will be exported. Gradients are taken there, and applied before rounding."""
        x = jax.vmap(self.constraints.snap)(poison.rows.x, self._origin(poison))
        return poison._replace(rows=poison.rows._replace(x=x))

    def _optimizer(self, step_size: ArrayLike, horizon: ArrayLike) -> optax.GradientTransformation:
        return self.constraints.normalize_steps(normalized_momentum(step_size, horizon))

    def _origin(self, poison: Poison) -> jax.Array:
        return self.constraints.admit(jnp.asarray(self.train.x)[poison.origin])

    def _leaders(self, poison: Poison) -> jax.Array | slice:
        return slice(None) if self.screens is None else self.screens.leaders(poison.rows.weight)

    def _moved(self, poison: Poison, x: jax.Array) -> Poison:
        x = jax.vmap(self.constraints.project)(x[self._leaders(poison)], self._origin(poison))
        return poison._replace(rows=poison.rows._replace(x=x))


def _successors(worth: jax.Array, used: jax.Array, share: ArrayLike) -> jax.Array:
    """For each slot, the one to copy: itself, or one of the best if it is in the worst `share`."""
    order, count = jnp.argsort(jnp.where(used, worth, jnp.inf)), used.sum()
    rank = jnp.argsort(order)
    return jnp.where(rank + 1 <= share * count, order[count - 1 - rank], jnp.arange(len(used)))


def refine_unrolled(
    key: jax.Array,
    trainee: Trainee,
    train: Rows,
    validation: Rows,
    constraints: Constraints,
    poison: Poison,
    *,
    steps: ArrayLike = 40,
    step_size: ArrayLike = 0.3,
    horizon: ArrayLike | None = None,
    screens: Screens | None = None,
    goal: GoalLoss = smoothed_error,
    last: int | None = None,
    reallocate: ArrayLike = 0.0,
    checkpoint: Checkpoint = True,
) -> tuple[Poison, UnrolledInfo]:
    """Bilevel poisoning of a network: `max over poison of the mean over seeds of network_error`.

    Every row moves together, along the gradient through training with a new seed at each step
    (Muñoz-González et al. 2017; truncated as in Shaban et al. 2019).

    Args:
      key: the source of those seeds.
      trainee, train: the network with its training, and the clean rows.
      validation: the rows to get wrong, each by its weight.
      constraints: what a row may be.
      poison: where to start. Slots of weight 0 stay empty.
      steps: how many steps to take. This, the next two and `reallocate` may be traced.
      step_size: the first step, as a share of each feature's range.
      horizon: the step at which that has shrunk to zero: `steps`, unless the search will go on.
      screens: rows that these would drop move back inside them first.
      goal: any goal's `loss`.
      last: differentiate only this many of the training's last steps; None is all of them.
      reallocate: four times in the search, this share of the rows, those whose weights have the
        lowest gradient, become copies of the highest. With 0, every slot keeps its label.
      checkpoint: as in `descend`.
    """
    problem = Bilevel(trainee, train, validation, constraints, screens, goal)
    last, horizon = last or trainee.steps(len(train.x)), steps if horizon is None else horizon

    def step(index: jax.Array, search: Search) -> Search:
        slope = problem.slope(jax.random.fold_in(key, index), search.poison, last, checkpoint)
        return problem.advance(search, take(slope, None), step_size, horizon, reallocate)

    end = jax.lax.fori_loop(0, steps, step, problem.begin(jax.tree.map(jnp.asarray, poison)))
    return problem.rounded(end.poison), end.info
