"""The trainer of convex models: Newton's method with a line search, over any pytree."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.numerics import PyTree, add_scaled, dot, epsilon, precise, where
from jaxsec.core.solve import SolveInfo, solve
from jaxsec.core.status import Status, first_status

Objective = Callable[[PyTree], jax.Array]
HessianSolver = Callable[[PyTree, PyTree], tuple[PyTree, SolveInfo]]

_SUFFICIENT_DECREASE = 1e-4
_SHRINK = 0.3
_SHORTEST_STEP = 1e-12


class _Trial(NamedTuple):
    length: jax.Array
    accepted: jax.Array


def hessian_product(objective: Objective, params: PyTree) -> Callable[[PyTree], PyTree]:
    """`v -> ∇²objective(params)·v`, without forming the matrix."""
    return jax.linearize(jax.grad(objective), params)[1]


@precise
def minimize(
    objective: Objective,
    start: PyTree,
    *,
    solve_hessian: HessianSolver | None = None,
    rtol: float | None = None,
    max_steps: ArrayLike = 200,
) -> tuple[PyTree, SolveInfo]:
    """Minimise a twice-differentiable `objective`.

    The fit has converged when the Newton decrement `gᵀH⁻¹g` is at most `rtol·|objective|`, a
    test that does not depend on how the features are scaled.

    Args:
      objective: `params -> scalar`.
      start: where to begin; a nearby solution makes this a warm start.
      solve_hessian: `(params, b) -> (H⁻¹b, SolveInfo)`. The default is conjugate gradients.
      rtol: defaults to a little above the rounding error of the parameters' type.
      max_steps: the limit on Newton steps.

    >>> params, info = minimize(lambda w: jnp.cosh(w - 2.0), jnp.array(0.0))
    >>> round(float(params), 3), Status(int(info.status)).name
    (2.0, 'CONVERGED')
    """
    rounding = 8 * epsilon(start)
    tolerance = rounding**0.75 / 10 if rtol is None else max(rtol, rounding)

    def conjugate_gradients(params: PyTree, b: PyTree) -> tuple[PyTree, SolveInfo]:
        return solve(hessian_product(objective, params), b, rtol=1e-2)

    def step(loop: tuple[PyTree, SolveInfo]) -> tuple[PyTree, SolveInfo]:
        params, info = loop
        value, gradient = jax.value_and_grad(objective)(params)
        direction, solved = (solve_hessian or conjugate_gradients)(params, gradient)
        # Without positive curvature there is no Newton step, but downhill is still known.
        direction = where(dot(gradient, direction) > 0, direction, gradient)
        decrement = dot(gradient, direction)
        size = jnp.abs(value) + rounding

        def shrink(trial: _Trial) -> _Trial:
            length = trial.length * _SHRINK
            needed = value - _SUFFICIENT_DECREASE * length * decrement + rounding * size
            return _Trial(length, objective(add_scaled(params, -length, direction)) <= needed)

        trial = jax.lax.while_loop(
            lambda trial: ~trial.accepted & (trial.length > _SHORTEST_STEP),
            shrink,
            _Trial(jnp.full_like(value, 1 / _SHRINK), jnp.array(False)),
        )
        relative = decrement / size
        status = first_status(
            (~jnp.isfinite(relative), Status.NOT_FINITE),
            ((relative <= tolerance) & (solved.status > Status.STEP_LIMIT), solved.status),
            (relative <= tolerance, Status.CONVERGED),
            (~trial.accepted, Status.NO_PROGRESS),
            (info.steps + 1 >= max_steps, Status.STEP_LIMIT),
        )
        moved = where(trial.accepted, add_scaled(params, -trial.length, direction), params)
        return moved, SolveInfo(status, info.steps + 1, relative.astype(info.residual.dtype))

    unknown = jnp.array(jnp.inf, jnp.result_type(*jax.tree.leaves(start)))
    first = start, SolveInfo(jnp.int32(Status.RUNNING), jnp.int32(0), unknown)
    return jax.lax.while_loop(lambda loop: loop[1].status == Status.RUNNING, step, first)
