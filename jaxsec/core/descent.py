"""The one minibatch trainer, for every network that an evaluation trains."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxsec.core.numerics import PyTree, dot, take, where
from jaxsec.core.status import Status, first_status

BatchLoss = Callable[[PyTree, PyTree, jax.Array, PyTree], tuple[jax.Array, PyTree]]
"""`(params, state, key, batch) -> (loss, state)`. `state` is what trains without a gradient."""
Checkpoint = bool | Literal["steps"]
"""What a gradient through training keeps: everything, √steps runs, or the run at every step."""


class Training(NamedTuple):
    """A run in progress. Pass it back to `descend` to go on."""

    params: PyTree
    state: PyTree
    optimizer_state: optax.OptState
    step: jax.Array

    @classmethod
    def start(
        cls, params: PyTree, optimizer: optax.GradientTransformation, state: PyTree = None
    ) -> Training:
        return cls(params, state, optimizer.init(params), jnp.int32(0))


class DescentInfo(NamedTuple):
    """The loss before each step, and `STEP_LIMIT` or, if training diverged, `NOT_FINITE`."""

    losses: jax.Array
    status: jax.Array


def shuffled_batches(key: jax.Array, rows: int, batch_size: int, steps: int) -> jax.Array:
    """Row indices `[steps, batch_size]` from one shuffled pass over the rows after another.

    Args:
      key: decides the order.
      rows, batch_size, steps: counts, which are static.
    """
    passes = -(-steps * batch_size // rows)
    order = jax.vmap(lambda k: jax.random.permutation(k, rows))(jax.random.split(key, passes))
    return order.ravel()[: steps * batch_size].reshape(steps, batch_size)


def descend(
    key: jax.Array,
    loss: BatchLoss,
    training: Training,
    data: PyTree,
    batches: jax.Array,
    *,
    optimizer: optax.GradientTransformation,
    checkpoint: Checkpoint = False,
) -> tuple[Training, DescentInfo]:
    """Take one optimiser step for each row of `batches`, on those rows of `data`.

    A step's key comes from `key` and the step's number, so a run that is cut into several calls
    gives the same result as one call.

    Args:
      key: for dropout, and whatever else `loss` draws.
      loss: `(params, state, key, batch) -> (loss, state)`.
      training: from `Training.start`, or from an earlier call.
      data: a pytree with the rows on each leaf's first axis. The result is differentiable in it.
      batches: row indices, `[steps, batch_size]`.
      optimizer: the one that `training` was started with.
      checkpoint: True makes that gradient's memory grow as the square root of the steps (Chen et
        al. 2016). `"steps"` is faster, and keeps the weights of every step.

    >>> key, optimizer = jax.random.key(0), optax.sgd(0.5)
    >>> loss = lambda mean, state, key, x: (jnp.mean((x - mean) ** 2), state)
    >>> end, info = descend(
    ...     key, loss, Training.start(0.0, optimizer), jnp.array([1.0, 3.0]),
    ...     shuffled_batches(key, 2, 2, 3), optimizer=optimizer)
    >>> float(end.params), info.losses.tolist()
    (2.0, [5.0, 1.0, 1.0])
    """

    def step(now: Training, rows: jax.Array) -> tuple[Training, jax.Array]:
        (value, state), gradient = jax.value_and_grad(loss, has_aux=True)(
            now.params, now.state, jax.random.fold_in(key, now.step), take(data, rows)
        )
        updates, optimizer_state = optimizer.update(gradient, now.optimizer_state, now.params)
        params = optax.apply_updates(now.params, updates)
        return Training(params, state, optimizer_state, now.step + 1), value

    scan = _checkpointed_scan if checkpoint is True else jax.lax.scan
    each = jax.checkpoint(step, prevent_cse=False) if checkpoint == "steps" else step
    end, losses = scan(each, training, batches)
    finite = jnp.isfinite(jnp.sum(losses) + dot(end.params, end.params))
    status = first_status((finite, Status.STEP_LIMIT), (True, Status.NOT_FINITE))
    return end, DescentInfo(losses, status)


def _checkpointed_scan(
    step: Callable[[Training, jax.Array], tuple[Training, jax.Array]],
    training: Training,
    batches: jax.Array,
) -> tuple[Training, jax.Array]:
    steps = len(batches)
    length = math.isqrt(max(steps - 1, 0)) + 1
    segments = jnp.arange(-(-steps // length) * length).reshape(-1, length)

    @jax.checkpoint
    def padded_step(now: Training, index: jax.Array) -> tuple[Training, jax.Array]:
        moved, value = step(now, batches[index % steps])
        return (where(index < steps, moved, now) if steps % length else moved), value

    segment = jax.checkpoint(lambda now, indices: jax.lax.scan(padded_step, now, indices))
    end, losses = jax.lax.scan(segment, training, segments)
    return end, losses.ravel()[:steps]
