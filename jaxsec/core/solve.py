"""Matrix-free linear solves that say whether they converged."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.numerics import PyTree, add_scaled, dot, precise, where, zeros_like
from jaxsec.core.status import Status, first_status

LinearMap = Callable[[PyTree], PyTree]


class SolveInfo(NamedTuple):
    """How a solve or a fit ended. `residual` is relative, and comparable with the tolerance."""

    status: jax.Array
    steps: jax.Array
    residual: jax.Array


class _Loop(NamedTuple):
    x: PyTree
    residual: PyTree
    direction: PyTree
    alignment: jax.Array
    info: SolveInfo


@precise
def solve(
    matvec: LinearMap,
    b: PyTree,
    *,
    damping: ArrayLike = 0.0,
    rtol: ArrayLike = 1e-5,
    max_steps: ArrayLike = 1000,
    start: PyTree = None,
    precondition: LinearMap = lambda residual: residual,
) -> tuple[PyTree, SolveInfo]:
    """Solve `(A + damping·I) x = b` by conjugate gradients, for a symmetric `A` over pytrees.

    The status is `CONVERGED` once the recurrence's `‖b − A x‖ ≤ rtol·‖b‖`. On meeting curvature
    that is not positive the status is `INDEFINITE`, and `x` is the last iterate, never NaN.
    The method is that of Hestenes and Stiefel (1952).

    Args:
      matvec: `v -> A v`.
      b: any pytree. `x` has its form.
      damping, rtol, max_steps: as above. They may be traced.
      start: a first guess at `x`; by default zero.
      precondition: `r -> M⁻¹ r`, for a positive-definite `M` that is like `A`.

    >>> x, info = solve(lambda v: jnp.array([2.0, 4.0]) * v, jnp.array([1.0, 1.0]))
    >>> x.round(4).tolist(), Status(int(info.status)).name
    ([0.5, 0.25], 'CONVERGED')
    """
    scale = jnp.sqrt(dot(b, b))

    def apply(v: PyTree) -> PyTree:
        return add_scaled(matvec(v), damping, v)

    def progress(residual: PyTree, steps: jax.Array, curvature: jax.Array) -> SolveInfo:
        relative = jnp.sqrt(dot(residual, residual)) / jnp.where(scale > 0, scale, 1)
        status = first_status(
            (~jnp.isfinite(relative + curvature), Status.NOT_FINITE),
            (relative <= rtol, Status.CONVERGED),
            (curvature <= 0, Status.INDEFINITE),
            (steps >= max_steps, Status.STEP_LIMIT),
        )
        return SolveInfo(status, steps, relative)

    def step(loop: _Loop) -> _Loop:
        preconditioned = precondition(loop.residual)
        alignment = dot(loop.residual, preconditioned)
        direction = add_scaled(preconditioned, alignment / loop.alignment, loop.direction)
        product = apply(direction)
        curvature = dot(direction, product)
        length = alignment / curvature
        x, residual = where(
            curvature > 0,
            (add_scaled(loop.x, length, direction), add_scaled(loop.residual, -length, product)),
            (loop.x, loop.residual),
        )
        info = progress(residual, loop.info.steps + 1, curvature)
        return _Loop(x, residual, direction, alignment, info)

    x, residual = zeros_like(b), b
    if start is not None:
        # The best multiple of a warm start is never worse than zero, however stale it is.
        product = apply(start)
        curvature = dot(start, product)
        length = jnp.where(curvature > 0, dot(start, b) / curvature, 0)
        x, residual = add_scaled(x, length, start), add_scaled(b, -length, product)
    one = jnp.ones_like(scale)
    first = _Loop(x, residual, zeros_like(b), one, progress(residual, jnp.int32(0), one))
    end = jax.lax.while_loop(lambda loop: loop.info.status == Status.RUNNING, step, first)
    return end.x, end.info


def direct_info(solution: PyTree) -> SolveInfo:
    """The outcome of a solve by factorisation, which fails by giving NaN."""
    size = dot(solution, solution)
    status = first_status((jnp.isfinite(size), Status.CONVERGED), (True, Status.NOT_FINITE))
    return SolveInfo(status, jnp.int32(1), 0 * size)


def worst(info: SolveInfo) -> SolveInfo:
    """One outcome for a batch of solves."""
    return jax.tree.map(jnp.max, info)
