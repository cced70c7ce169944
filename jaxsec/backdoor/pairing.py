"""One-to-one pairing of two groups in feature space, and the loss that it defines."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import optax

from jaxsec.core.numerics import precise

Pairing = Callable[[jax.Array, jax.Array], jax.Array]
"""`(a, b) -> partner`, a permutation: row `i` of `a` goes with row `partner[i]` of `b`."""


@precise
def squared_distances(a: jax.Array, b: jax.Array) -> jax.Array:
    """`‖a[i] − b[j]‖²` for all `i` and `j`. Entries that overflow or are NaN become very large."""
    chex.assert_rank([a, b], 2)
    # Far from the origin, the three terms below would cancel to noise.
    centre = jnp.nan_to_num(b[0])
    a, b = a - centre, b - centre
    distances = jnp.sum(a * a, axis=1)[:, None] + jnp.sum(b * b, axis=1) - 2 * a @ b.T
    large = jnp.finfo(distances.dtype).max ** 0.5
    return jnp.where(distances < large, distances, large)


def greedy_pairing(a: jax.Array, b: jax.Array) -> jax.Array:
    """Each row of `a` in turn takes the nearest free row of `b`; ties go to the lowest index.

    >>> greedy_pairing(jnp.array([[1.0], [0.0]]), jnp.array([[0.5], [9.0]])).tolist()
    [0, 1]
    """
    chex.assert_equal_shape([a, b])
    columns = jnp.arange(len(b), dtype=jnp.int32)

    def choose(penalty: jax.Array, distances: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Two plain minima vectorise, and `argmin` does not.
        distances = distances + penalty
        nearest = jnp.min(jnp.where(distances == jnp.min(distances), columns, len(b)))
        return penalty.at[nearest].set(jnp.inf), nearest

    distances = squared_distances(a, b)
    return jax.lax.scan(choose, jnp.zeros_like(distances[0]), distances)[1]


def optimal_pairing(a: jax.Array, b: jax.Array) -> jax.Array:
    """The pairing with the least sum of squared distances.

    >>> optimal_pairing(jnp.array([[1.0], [0.0]]), jnp.array([[0.5], [9.0]])).tolist()
    [1, 0]
    """
    chex.assert_equal_shape([a, b])

    # Shifting or scaling a group leaves the best pairing as it is, and the search for it is
    # several times shorter when the groups overlap.
    def standardized(group: jax.Array) -> jax.Array:
        group = group - jnp.mean(group, axis=0)
        return group / jnp.maximum(jnp.sqrt(jnp.mean(group**2)), jnp.finfo(group.dtype).tiny)

    distances = squared_distances(standardized(a), standardized(b))
    rows, columns = optax.assignment.hungarian_algorithm(distances - distances.min(axis=0))
    return jnp.zeros(len(a), jnp.int32).at[rows].set(columns.astype(jnp.int32))


def paired_loss(a: jax.Array, b: jax.Array, partner: jax.Array) -> jax.Array:
    """`Σ ‖a[i] − b[partner[i]]‖²`."""
    return jnp.sum((a - b[partner]) ** 2)


def repeat_to(rows: jax.Array, count: int) -> jax.Array:
    """`count` rows, going round `rows` as often as that takes."""
    return rows if len(rows) == count else jnp.resize(rows, (count, *rows.shape[1:]))
