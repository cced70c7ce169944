"""Shares the poison evenly among several source classes."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from jaxsec.errors import InputError


def even_shares(total: int, sources: int) -> list[int]:
    """`total` split as evenly as it can be, with the remainder going to the first.

    Args:
      total, sources: how many images there are, and how many classes share them.

    >>> even_shares(8, 3)
    [3, 3, 2]
    """
    return [total // sources + (source < total % sources) for source in range(sources)]


def deal(costs: jax.Array, total: int) -> jax.Array:
    """Sources take turns to pick the cheapest row that is still free, until `total` are taken.

    Args:
      costs: `[sources, rows]`: distances for closest first, or random numbers.
      total: it is static.

    Returns:
      Row indices. Source `s` gets `result[s::sources]`, so the counts are those of `even_shares`.

    >>> deal(jnp.array([[0.0, 1.0, 2.0], [0.0, 2.0, 1.0]]), 3).tolist()
    [0, 2, 1]
    """
    if total > costs.shape[1]:
        raise InputError(f"Cannot deal {total} of {costs.shape[1]} rows; ask for fewer.")
    costs = jnp.nan_to_num(costs)

    def pick(taken: jax.Array, turn: jax.Array) -> tuple[jax.Array, jax.Array]:
        row = jnp.argmin(jnp.where(taken, jnp.inf, costs[turn % len(costs)]))
        return taken.at[row].set(True), row

    return jax.lax.scan(pick, jnp.zeros(costs.shape[1], bool), jnp.arange(total))[1]
