"""The unrolled estimator: differentiate through a network's whole training."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.ascent import ascend
from jaxsec.core.learner import Rows
from jaxsec.core.optimizers import normalized_momentum
from jaxsec.core.status import Status, first_status
from jaxsec.core.trainee import Trainee
from jaxsec.poisoning.constraints import Constraints
from jaxsec.poisoning.gauss_newton import mean_loss
from jaxsec.poisoning.objectives import smoothed_errors
from jaxsec.poisoning.poison import Poison
from jaxsec.poisoning.screens import Screens

NetworkObjective = Callable[[Trainee, Rows], jax.Array]
_WIDTH = 0.5  # in logits


def network_error(trained: Trainee, validation: Rows) -> jax.Array:
    """A smooth error rate or, for a numeric target, the mean loss."""
    if validation.y.shape[1] == 1:
        return mean_loss(trained, validation)
    outputs = trained.outputs(validation.x)
    margins = jnp.sum(outputs * validation.y, axis=1, keepdims=True) - outputs
    return jnp.average(smoothed_errors(margins, validation.y, _WIDTH), weights=validation.weight)


def unrolled(
    key: jax.Array,
    trainee: Trainee,
    train: Rows,
    added: Rows,
    validation: Rows,
    objective: NetworkObjective = network_error,
) -> tuple[jax.Array, Trainee]:
    """`objective` after training on `train` and `added`, and the trained network.

    It is differentiable in `added`, in memory that grows as the square root of the steps.
    """
    trained, _ = trainee.train(key, train, added, checkpoint=True)
    return objective(trained, validation), trained


class UnrolledInfo(NamedTuple):
    """The objective after one more training on the poison that was returned, and the status."""

    value: jax.Array
    status: jax.Array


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
) -> tuple[Poison, UnrolledInfo]:
    """Raise `network_error` by moving every poison row together, with a new seed at each step.

    Steps shrink from `step_size`, a share of each feature's range, to reach zero at step
    `horizon`, which is `steps` unless the search is to be continued. With `screens`, rows that
    those would drop move back inside them first.
    """
    poison = poison if screens is None else screens.grouped(poison)
    rows = poison.rows
    leaders = slice(None) if screens is None else screens.leaders(rows.weight)
    origin = constraints.admit(train.x[poison.origin])
    snap = functools.partial(jax.vmap(constraints.snap), origin=origin)

    def objective(x: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The network trains on the rows as they will be exported; the gradient passes through.
        added = rows._replace(x=(x + jax.lax.stop_gradient(snap(x) - x))[leaders])
        value, trained = unrolled(jax.random.fold_in(key, step), trainee, train, added, validation)
        if screens is not None:
            fixed = jax.lax.stop_gradient(trained)
            losses = [fixed.losses(fixed.outputs(part.x), part.y) for part in (train, added)]
            value -= screens.exposure(train, added, jnp.concatenate(losses))
        return value, step + 1

    rule = normalized_momentum(step_size, steps if horizon is None else horizon)
    x, info = ascend(
        objective,
        rows.x,
        optimizer=constraints.normalize_steps(rule),
        project=lambda x: jax.vmap(constraints.project)(x[leaders], origin),
        max_steps=steps,
        state=jnp.int32(0),
        stop=lambda previous, x: first_status((jnp.all(previous == x), Status.STOPPED_MOVING)),
    )
    stalled = (info.status == Status.STOPPED_MOVING) & (info.steps == 1)
    status = jnp.where(stalled, Status.NO_GRADIENT, info.status)
    return poison._replace(rows=rows._replace(x=snap(x))), UnrolledInfo(info.value, status)
