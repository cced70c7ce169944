"""The unrolled estimator: differentiate through a network's training, or the last part of it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.ascent import ascend
from jaxsec.core.descent import Checkpoint, Training
from jaxsec.core.learner import Rows
from jaxsec.core.optimizers import normalized_momentum
from jaxsec.core.status import Status, first_status
from jaxsec.core.trainee import Trainee
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.gauss_newton import mean_loss
from jaxsec.kernels.poisoning.objectives import GoalLoss, smoothed_error
from jaxsec.kernels.poisoning.poison import Poison
from jaxsec.kernels.poisoning.screens import Screens

NetworkObjective = Callable[[Trainee, Rows], jax.Array]
_WIDTH = 0.5  # in logits


def network_error(trained: Trainee, validation: Rows, goal: GoalLoss = smoothed_error) -> jax.Array:
    """A goal's loss, over margins of half a logit. For a numeric target it is the mean loss.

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


class _Search(NamedTuple):
    step: jax.Array
    begun: Training  # up to where unrolling starts
    average: jax.Array  # of the values before the last
    last: jax.Array


def refine_unrolled(
    key: jax.Array,
    trainee: Trainee,
    train: Rows,
    validation: Rows,
    constraints: Constraints,
    poison: Poison,
    *,
    steps: ArrayLike = 40,
    step_size: ArrayLike = 0.15,
    horizon: ArrayLike | None = None,
    screens: Screens | None = None,
    goal: GoalLoss = smoothed_error,
    last: int | None = None,
    refresh: ArrayLike = 1,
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
      poison: where to start. Labels stay fixed, and slots of weight 0 stay empty.
      steps: how many steps to take. This, the next two and `refresh` may be traced.
      step_size: the first step, as a share of each feature's range.
      horizon: the step at which that has shrunk to zero: `steps`, unless the search will go on.
      screens: rows that these would drop move back inside them first.
      goal: any goal's `loss`.
      last: differentiate only this many of the training's last steps; None is all of them.
      refresh: the steps before those are trained afresh once in this many steps of the search.
      checkpoint: as in `descend`.
    """
    poison = poison if screens is None else screens.grouped(poison)
    rows, total = poison.rows, trainee.steps(len(train.x))
    last = min(last or total, total)
    leaders = slice(None) if screens is None else screens.leaders(rows.weight)
    origin = constraints.admit(train.x[poison.origin])
    snap = functools.partial(jax.vmap(constraints.snap), origin=origin)
    start = jax.jit(Trainee.start)  # traced once

    def objective(x: jax.Array, now: _Search) -> tuple[jax.Array, _Search]:
        # The network trains on the rows as they will be exported; the gradient passes through.
        added = rows._replace(x=(x + jax.lax.stop_gradient(snap(x) - x))[leaders])
        fixed = jax.lax.stop_gradient(added)
        run = start(trainee, jax.random.fold_in(key, now.step), train, fixed)
        if last < total:
            begun = jax.lax.cond(
                now.step % refresh == 0,
                lambda: trainee.advance(run, train, fixed, total - last)[0].training,
                lambda: now.begun,
            )
            run = run._replace(training=begun)
        trained = trainee.at(trainee.advance(run, train, added, last, checkpoint=checkpoint)[0])
        value = network_error(trained, validation, goal)
        if screens is not None:
            held = jax.lax.stop_gradient(trained)
            losses = [held.losses(held.outputs(part.x), part.y) for part in (train, added)]
            value -= screens.exposure(train, added, jnp.concatenate(losses))
        average = now.average + (now.last - now.average) / jnp.clip(now.step, 1, 4)
        return value, _Search(now.step + 1, run.training, average, value.astype(average.dtype))

    shapes = jax.eval_shape(start, trainee, key, train, rows).training
    zero = jnp.zeros((), rows.x.dtype)
    rule = normalized_momentum(step_size, steps if horizon is None else horizon)
    x, info = ascend(
        objective,
        rows.x,
        optimizer=constraints.normalize_steps(rule),
        project=lambda x: jax.vmap(constraints.project)(x[leaders], origin),
        max_steps=steps,
        state=_Search(jnp.int32(0), jax.tree.map(jnp.zeros_like, shapes), zero, zero),
        stop=lambda previous, x: first_status((jnp.all(previous == x), Status.STOPPED_MOVING)),
    )
    stalled = (info.status == Status.STOPPED_MOVING) & (info.steps == 1)
    status = jnp.where(stalled, Status.NO_GRADIENT, info.status)
    # The average leaves out the ascent's closing evaluation, so that it is never compiled.
    return poison._replace(rows=rows._replace(x=snap(x))), UnrolledInfo(info.state.average, status)
