"""The one projected-ascent loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxsec.core.numerics import PyTree, dot, where
from jaxsec.core.status import Status, first_status

StopRule = Callable[[PyTree, PyTree], jax.Array]


class AscentInfo(NamedTuple):
    """How an ascent ended: the objective's value and state at the point returned, and why."""

    value: jax.Array
    steps: jax.Array
    status: jax.Array
    state: PyTree = None


class _Visit(NamedTuple):
    point: PyTree
    value: jax.Array
    state: PyTree


class _Loop(NamedTuple):
    point: PyTree
    state: PyTree
    optimizer_state: optax.OptState
    best: _Visit | None
    steps: jax.Array
    status: jax.Array


def ascend(
    objective: Callable[..., Any],
    start: PyTree,
    *,
    optimizer: optax.GradientTransformation,
    project: Callable[[PyTree], PyTree],
    max_steps: ArrayLike,
    stop: StopRule | None = None,
    state: PyTree = None,
    keep_best: bool = False,
) -> tuple[PyTree, AscentInfo]:
    """Maximise `objective` by repeating `point ← project(point + step)`.

    Args:
      objective: `point -> value`, or `(point, state) -> (value, state)` when `state` is given.
      start: any pytree. It is projected before the first step.
      optimizer: an ordinary, minimising Optax optimiser; it is fed the negated gradient.
      project: maps a point into the feasible set.
      max_steps: the step limit. It may be traced, so changing it does not recompile.
      stop: `(previous, point) -> Status`; anything but `RUNNING` ends the loop.
      state: carried from one call of the objective to the next, for warm starts.
      keep_best: return the best point that was evaluated, not the last one reached.

    Returns:
      The point and an `AscentInfo`. After a NaN the status is `NOT_FINITE` and the point is the
      best one before it or, without `keep_best`, the start.

    >>> point, info = ascend(
    ...     lambda x: -(x - 3.0) ** 2, jnp.array(0.0), optimizer=optax.sgd(0.25),
    ...     project=lambda x: jnp.clip(x, 0.0, 2.0), max_steps=10)
    >>> float(point), Status(int(info.status)).name
    (2.0, 'STEP_LIMIT')
    """
    evaluate = objective if state is not None else lambda point, _: (objective(point), None)
    start = project(start)

    def step(loop: _Loop) -> _Loop:
        (value, state), gradient = jax.value_and_grad(evaluate, has_aux=True)(
            loop.point, loop.state
        )
        updates, optimizer_state = optimizer.update(
            jax.tree.map(jnp.negative, gradient), loop.optimizer_state, loop.point
        )
        point = project(optax.apply_updates(loop.point, updates))
        best = loop.best
        if best is not None:
            visit = _Visit(loop.point, value.astype(best.value.dtype), state)
            best = where(jnp.isfinite(value) & (value > best.value), visit, best)
        stopped = Status.RUNNING if stop is None else stop(loop.point, point)
        status = first_status(
            (~jnp.isfinite(value), Status.NOT_FINITE),
            (stopped != Status.RUNNING, stopped),
            (loop.steps + 1 >= max_steps, Status.STEP_LIMIT),
        )
        return _Loop(point, state, optimizer_state, best, loop.steps + 1, status)

    lowest = jnp.array(-jnp.inf, jnp.result_type(*jax.tree.leaves(start)))
    first = _Loop(
        point=start,
        state=state,
        optimizer_state=optimizer.init(start),
        best=_Visit(start, lowest, state) if keep_best else None,
        steps=jnp.int32(0),
        status=first_status((jnp.asarray(max_steps) <= 0, Status.STEP_LIMIT)),
    )
    end = jax.lax.while_loop(lambda loop: loop.status == Status.RUNNING, step, first)
    if end.best is not None:
        return end.best.point, AscentInfo(end.best.value, end.steps, end.status, end.best.state)

    # A NaN gradient shows as a NaN value one step later, so only the last point needs a check.
    failed = (end.status == Status.NOT_FINITE) | ~jnp.isfinite(dot(end.point, end.point))
    status = jnp.where(failed, jnp.int32(Status.NOT_FINITE), end.status)
    point = where(failed, start, end.point)
    value, state = evaluate(point, end.state)
    return point, AscentInfo(value, end.steps, status, state)
