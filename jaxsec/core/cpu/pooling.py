"""Max-pooling as whole-array operations. XLA runs its gradient one element at a time on a CPU."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsec.core.cpu.bilinear import OUTPUT, bilinear


def taps(x: jax.Array, window: Any, strides: Any) -> list[jax.Array]:
    """For each place in the window, its value in every window."""
    reach = np.subtract(x.shape, window) // strides * strides + 1
    return [
        lax.slice(x, place, (place + reach).tolist(), strides)
        for place in itertools.product(*map(range, window))
    ]


@dataclasses.dataclass(frozen=True)
class Pooling:
    """Takes from each window the value at a given place. Those places stand in for a kernel."""

    shape: tuple[int, ...]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    def taps(self, x: jax.Array, fill: float) -> list[jax.Array]:
        return taps(jnp.pad(x, self.padding, constant_values=fill), self.window, self.strides)

    def compute(self, slot: int, first: jax.Array, second: jax.Array, on_cpu: bool) -> jax.Array:
        if slot != OUTPUT:
            return _spread(first, second, self.shape, self.window, self.strides, self.padding)
        parts = (jnp.where(second == i, tap, 0) for i, tap in enumerate(self.taps(first, 0)))
        return functools.reduce(jnp.add, parts)

    def narrowed(self) -> "Pooling":
        return self


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def max_pool(pooling: Pooling, x: jax.Array) -> jax.Array:
    geometry = pooling.window, pooling.strides, pooling.padding
    return lax.platform_dependent(
        x,
        cpu=lambda x: functools.reduce(jnp.maximum, pooling.taps(x, -np.inf)),
        default=lambda x: lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, *geometry),
    )


@max_pool.defjvp
def _max_pool_tangent(pooling: Pooling, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    largest = max_pool(pooling, *primals)
    winner = jnp.zeros(largest.shape, jnp.int8)
    for place, tap in reversed(list(enumerate(pooling.taps(primals[0], -np.inf)))):
        winner = jnp.where(tap == largest, place, winner)  # ties go to the first, as in XLA
    return largest, bilinear(tangents[0], winner, product=pooling, slot=OUTPUT)


def _spread(
    winner: jax.Array, slope: jax.Array, shape: Any, window: Any, strides: Any, padding: Any
) -> jax.Array:
    """Each window's slope, at the place of its winner."""
    zero, before = jnp.zeros((), slope.dtype), np.array([low for low, _ in padding])

    def placed(part: jax.Array, start: np.ndarray, gaps: np.ndarray) -> jax.Array:
        after = shape - start - part.shape - gaps * np.subtract(part.shape, 1)
        return lax.pad(
            part, zero, list(zip(start.tolist(), after.tolist(), gaps.tolist(), strict=True))
        )

    if window == strides:  # windows do not overlap, so one broadcast fills them all
        odd, even = range(1, 2 * slope.ndim, 2), range(0, 2 * slope.ndim, 2)
        places = np.arange(np.prod(window), dtype=np.int8).reshape(window)
        won = jnp.expand_dims(winner, odd) == np.expand_dims(places, tuple(even))
        spread = jnp.where(won, jnp.expand_dims(slope, odd), zero)
        return placed(spread.reshape(np.multiply(slope.shape, window)), -before, 0 * before)
    parts = (
        placed(jnp.where(winner == index, slope, zero), place - before, np.subtract(strides, 1))
        for index, place in enumerate(itertools.product(*map(range, window)))
    )
    return functools.reduce(jnp.add, parts)
