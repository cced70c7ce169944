"""The kernel matrix of a two-class SVM, as an operator in the primal or the dual space.

Both forms multiply by `K` and solve with `K[free, free] + damping·I`. Vectors have an entry for
each clean row and then one for each added row; solutions are zero outside `free`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.models.convex.factors import Factor, factorize

_SMALLEST_GATHER = 96


class _PrimalSystem(NamedTuple):
    factor: Factor
    x: jax.Array
    free: jax.Array
    damping: jax.Array

    def solve(self, b: jax.Array) -> jax.Array:
        explained = self.factor.solve((b * self.free) @ self.x) @ self.x.T
        return self.free * (b - explained) / self.damping


class _DualSystem(NamedTuple):
    factor: Factor
    free: jax.Array

    def solve(self, b: jax.Array) -> jax.Array:
        return self.factor.solve(b * self.free)


System = _PrimalSystem | _DualSystem


class PrimalGram(NamedTuple):
    """`K = x xᵀ`, never formed: systems have a row for each feature."""

    x: jax.Array

    def diagonal(self) -> jax.Array:
        return jnp.sum(self.x**2, axis=1)

    def times(self, v: jax.Array) -> jax.Array:
        return self.x @ (v @ self.x)

    def system(self, free: jax.Array, damping: jax.Array, *, reused: bool) -> System:
        identity = jnp.eye(self.x.shape[1], dtype=self.x.dtype)
        matrix = (self.x.T * free) @ self.x + damping * identity
        return _PrimalSystem(factorize(matrix, reused=reused), self.x, free, damping)

    def solve(self, free: jax.Array, damping: jax.Array, b: jax.Array) -> jax.Array:
        return self.system(free, damping, reused=False).solve(b)


class DualGram(NamedTuple):
    """`K` in three blocks, so that moving the added rows never copies the large clean one."""

    clean: jax.Array  # [clean, clean]
    cross: jax.Array  # [added, clean]
    added: jax.Array  # [added, added]

    def diagonal(self) -> jax.Array:
        return jnp.concatenate([jnp.diagonal(self.clean), jnp.diagonal(self.added)])

    def times(self, v: jax.Array) -> jax.Array:
        old, new = jnp.split(v, [len(self.clean)])
        return jnp.concatenate(
            [old @ self.clean + new @ self.cross, self.cross @ old + self.added @ new]
        )

    def system(self, free: jax.Array, damping: jax.Array, *, reused: bool) -> System:
        whole = jnp.block([[self.clean, self.cross.T], [self.cross, self.added]])
        matrix = whole * (free[:, None] & free) + damping * jnp.eye(len(free), dtype=whole.dtype)
        return _DualSystem(factorize(matrix, reused=reused), free)

    def solve(self, free: jax.Array, damping: jax.Array, b: jax.Array) -> jax.Array:
        """Factorise only the margin vectors, gathered into the smallest size that holds them."""
        rows = len(self.clean)
        sizes = gather_sizes(rows)

        def whole() -> jax.Array:
            return self.system(free, damping, reused=False).solve(b)

        if not sizes:
            return whole()
        order = jnp.argsort(~free[:rows])

        def gathered(size: int) -> jax.Array:
            old = order[:size]
            part = DualGram(self.clean[old[:, None], old], self.cross[:, old], self.added)
            kept = jnp.concatenate([old, jnp.arange(rows, len(free), dtype=old.dtype)])
            solution = part.system(free[kept], damping, reused=False).solve(b[:, kept])
            return jnp.zeros_like(b).at[:, kept].set(solution)

        branches = [functools.partial(gathered, size) for size in sizes]
        return jax.lax.switch(jnp.sum(free[:rows].sum() > jnp.array(sizes)), [*branches, whole])


Gram = PrimalGram | DualGram


def gather_sizes(rows: int) -> list[int]:
    """The sizes, ascending, at which margin vectors among `rows` clean rows are gathered."""
    return [rows >> shift for shift in (4, 3, 2, 1) if rows >> shift >= _SMALLEST_GATHER]
