"""Euclidean projections of one array onto simple convex sets."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def project_box(x: jax.Array, lower: ArrayLike, upper: ArrayLike) -> jax.Array:
    """The nearest point with `lower ≤ x ≤ upper`.

    Args:
      x: an array of any shape.
      lower, upper: numbers, or arrays that broadcast to it.
    """
    return jnp.clip(x, lower, upper)


def project_linf_ball(x: jax.Array, center: jax.Array, radius: ArrayLike) -> jax.Array:
    """The nearest point with `max|x − center| ≤ radius`.

    Args:
      x, center: arrays of one shape.
      radius: a number, or one for each coordinate.
    """
    return project_box(x, center - radius, center + radius)


def project_l2_ball(x: jax.Array, center: jax.Array, radius: ArrayLike) -> jax.Array:
    """The nearest point with `‖x − center‖ ≤ radius`. A radius of 0 gives the centre.

    Args:
      x, center: arrays of one shape. The norm is over all their axes.
      radius: a number.
    """
    offset = x - center
    length = jnp.sqrt(jnp.sum(offset**2))
    return jnp.where(length > radius, center + offset * (radius / length), x)


def project_simplex(x: jax.Array, mask: ArrayLike = True) -> jax.Array:
    """The nearest vector that is non-negative, sums to one, and is zero outside `mask`.

    It is `max(x − τ, 0)`, with τ found by sorting (Duchi et al. 2008).

    Args:
      x: `[n]`.
      mask: the coordinates that may be above zero, `[n]`.

    >>> project_simplex(jnp.array([1.0, 0.5, -1.0])).tolist()
    [0.75, 0.25, 0.0]
    """
    x = jnp.where(mask, x, -jnp.inf)
    descending = jnp.sort(x, descending=True)
    shift = jnp.max((jnp.cumsum(descending) - 1) / jnp.arange(1, x.size + 1, dtype=x.dtype))
    return jnp.maximum(x - shift, 0)
