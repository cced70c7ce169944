"""The Hessian of a ridge-penalised linear model, factorised in the smaller of two spaces.

With `Dᵢ = RᵢRᵢᵀ` the curvature of row i's loss in its scores, the Hessian is
`Σ Dᵢ ⊗ x̃ᵢx̃ᵢᵀ + strength·I`, where `x̃ = [x, 1]` and the intercept has no penalty.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.models.convex.factors import Factor, factorize, solve_small


class Affine(NamedTuple):
    """The parameters of `scores = x @ weights.T + intercept`."""

    weights: jax.Array  # [outputs, features]
    intercept: jax.Array  # [outputs]


class PrimalHessian(NamedTuple):
    """A factor with a row for each parameter."""

    factor: Factor

    def solve(self, b: Affine, blocks: tuple[jax.Array, ...]) -> Affine:
        joined = jnp.column_stack(b)
        solution = self.factor.solve(joined.ravel()).reshape(joined.shape)
        return Affine(solution[:, :-1], solution[:, -1])


class DualHessian(NamedTuple):
    """A factor with a row for each training score, applied by Woodbury's identity."""

    factor: Factor
    root: jax.Array  # [rows, outputs, outputs]
    strength: jax.Array
    intercept_response: jax.Array  # [outputs, rows·outputs]
    intercept_curvature: jax.Array  # [outputs, outputs]

    def solve(self, b: Affine, blocks: tuple[jax.Array, ...]) -> Affine:
        scores = jnp.concatenate([x @ b.weights.T for x in blocks])
        projected = jnp.sum(self.root * scores[:, :, None], axis=1).ravel()
        unexplained = b.intercept - jnp.sum(self.intercept_response * projected, axis=1)
        intercept = solve_small(self.intercept_curvature, unexplained)
        dual = self.factor.solve(projected)
        dual += self.strength * jnp.sum(intercept[:, None] * self.intercept_response, axis=0)
        pull = jnp.sum(self.root * dual.reshape(len(scores), 1, -1), axis=2).T
        weights, start = b.weights, 0
        for x in blocks:
            weights -= pull[:, start : start + len(x)] @ x
            start += len(x)
        return Affine(weights / self.strength, intercept)


Hessian = PrimalHessian | DualHessian


def _intercept_penalty(root: jax.Array) -> jax.Array:
    """Curvature that keeps the intercept's block invertible.

    A softmax ignores the sum of its intercepts, which the objective pins at zero. The tiny
    diagonal covers a start at which every row is saturated.
    """
    outputs = root.shape[1]
    return float(outputs > 1) + jnp.finfo(root.dtype).eps * jnp.eye(outputs, dtype=root.dtype)


def primal_hessian(
    x: jax.Array, root: jax.Array, strength: jax.Array, *, reused: bool
) -> PrimalHessian:
    """For more rows than features."""
    x = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
    outputs, width = root.shape[1], x.shape[1]
    curvature = jnp.sum(root[:, :, None] * root[:, None], axis=-1)
    matrix = jnp.einsum("abin,nj->aibj", jnp.einsum("nab,ni->abin", curvature, x), x)
    is_intercept = jnp.arange(width, dtype=x.dtype) == width - 1
    penalty = jnp.kron(jnp.eye(outputs, dtype=x.dtype), jnp.diag(strength * ~is_intercept))
    penalty += jnp.kron(_intercept_penalty(root), jnp.diag(is_intercept))
    return PrimalHessian(factorize(matrix.reshape(penalty.shape) + penalty, reused=reused))


def dual_hessian(
    gram: jax.Array, root: jax.Array, strength: jax.Array, *, reused: bool
) -> DualHessian:
    """For more features than rows, from the rows' inner products."""
    rows, outputs, _ = root.shape
    flat = root.transpose(1, 0, 2).reshape(outputs, rows * outputs)
    coupling = jnp.sum(flat[:, :, None] * flat[:, None], axis=0)
    matrix = coupling * jnp.kron(gram, jnp.ones((outputs, outputs), gram.dtype))
    factor = factorize(matrix + strength * jnp.eye(len(matrix), dtype=gram.dtype), reused=reused)
    response = factor.solve(flat)
    curvature = strength * jnp.sum(response[:, None] * flat, axis=-1) + _intercept_penalty(root)
    return DualHessian(factor, root, jnp.asarray(strength), response, curvature)
