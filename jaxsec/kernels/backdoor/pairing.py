"""One-to-one pairing of two groups in feature space, and the loss that it defines."""

from __future__ import annotations

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import optax

from jaxsec.core.numerics import precise

Pairing = Callable[[jax.Array, jax.Array], jax.Array]
"""`(a, b) -> partner`, a permutation: row `i` of `a` goes with row `partner[i]` of `b`."""


@precise
def greedy_pairing(a: jax.Array, b: jax.Array) -> jax.Array:
    """Each row of `a` in turn takes the nearest free row of `b`; ties go to the lowest index.

    This is the pairing of patent JP7630464B2.

    Args:
      a, b: features, each `[count, width]`.

    Returns:
      For each row of `a`, its row of `b`.

    >>> greedy_pairing(jnp.array([[1.0], [0.0]]), jnp.array([[0.5], [9.0]])).tolist()
    [0, 1]
    """
    chex.assert_equal_shape([a, b])
    # Far from the origin, the terms of a squared distance would cancel to noise.
    a, b = _finite(a - b[0]), _finite(b - b[0])

    def choose(lengths: jax.Array, products: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The squared distance, less ‖a[i]‖², which is the same for every choice.
        nearest = jnp.argmin(lengths - 2 * products).astype(jnp.int32)
        return lengths.at[nearest].set(jnp.inf), nearest

    return jax.lax.scan(choose, jnp.sum(b * b, axis=1), a @ b.T)[1]


@precise
def optimal_pairing(a: jax.Array, b: jax.Array) -> jax.Array:
    """The pairing with the least sum of squared distances (an assignment; Kuhn 1955).

    Args:
      a, b: as in `greedy_pairing`.

    >>> optimal_pairing(jnp.array([[1.0], [0.0]]), jnp.array([[0.5], [9.0]])).tolist()
    [1, 0]
    """
    chex.assert_equal_shape([a, b])

    # Shifting or scaling a group leaves the best pairing as it is, and the search for it is
    # several times shorter when the groups overlap.
    def standardized(group: jax.Array) -> jax.Array:
        group = _finite(group - jnp.mean(group, axis=0))
        return group / jnp.maximum(jnp.sqrt(jnp.mean(group**2)), jnp.finfo(group.dtype).tiny)

    a, b = standardized(a), standardized(b)
    distances = jnp.sum(a * a, axis=1)[:, None] - 2 * a @ b.T
    rows, columns = optax.assignment.hungarian_algorithm(distances - distances.min(axis=0))
    return jnp.zeros(len(a), jnp.int32).at[rows].set(columns.astype(jnp.int32))


def paired_loss(a: jax.Array, b: jax.Array, partner: jax.Array) -> jax.Array:
    """`Σ ‖a[i] − b[partner[i]]‖²`.

    Args:
      a, b: features, each `[count, width]`.
      partner: for each row of `a`, its row of `b`.
    """
    return jnp.sum((a - b[partner]) ** 2)


def repeat_to(rows: jax.Array, count: int) -> jax.Array:
    """`count` rows, going round `rows` as often as that takes."""
    return rows if len(rows) == count else jnp.resize(rows, (count, *rows.shape[1:]))


def _finite(features: jax.Array) -> jax.Array:
    """Small enough that no distance overflows, so that even NaN gives a permutation."""
    features = features.astype(jnp.promote_types(features.dtype, jnp.float32))
    large = jnp.finfo(features.dtype).max ** 0.4
    return jnp.clip(jnp.nan_to_num(features), -large, large)
