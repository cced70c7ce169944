"""Two stored forms of a positive-definite matrix. Each solves for the rows of a right-hand side."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve


class Cholesky(NamedTuple):
    """Cheap to make: for a matrix that is used once or twice."""

    lower: jax.Array

    def solve(self, b: jax.Array) -> jax.Array:
        return cho_solve((self.lower, True), b.T).T


class Inverse(NamedTuple):
    """Cheap to apply: for a matrix that is used many times."""

    matrix: jax.Array

    def solve(self, b: jax.Array) -> jax.Array:
        return b @ self.matrix


Factor = Cholesky | Inverse


def factorize(matrix: jax.Array, *, reused: bool) -> Factor:
    """The form of `matrix` that suits how often it will be used."""
    factor = Cholesky(jax.lax.linalg.cholesky(matrix, symmetrize_input=False))
    return Inverse(factor.solve(jnp.eye(len(matrix), dtype=matrix.dtype))) if reused else factor


def solve_small(matrix: jax.Array, b: jax.Array) -> jax.Array:
    """`matrix⁻¹ b`. Two-class models make the matrix 1×1, which needs no LAPACK call."""
    return b / matrix[0] if len(matrix) == 1 else jnp.linalg.solve(matrix, b)
