"""How likely given tokens are, from one slice of the vocabulary at a time.

A batch's whole logits take hundreds of megabytes. A slice's stay in the processor's cache.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.models.language.layers import soft_cap

_LOGITS_AT_ONCE = 1024


class _Slice(NamedTuple):
    """A slice's highest logit, and under its own softmax the mean and variance of the logits."""

    own: jax.Array
    top: jax.Array
    log_total: jax.Array
    mean: jax.Array
    variance: jax.Array


def rate(
    matrix: jax.Array, x: jax.Array, tokens: jax.Array, cap: float | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`Network.rate`, for the logits `matrix[vocabulary, width] @ x[width, rows]`."""

    def summarize(start: ArrayLike, size: int) -> _Slice:
        logits = soft_cap(jax.lax.dynamic_slice_in_dim(matrix, start, size) @ x, cap)
        place = tokens - start
        own = jnp.take_along_axis(logits, place[None].clip(0, size - 1), 0)[0]
        top = jax.lax.stop_gradient(logits.max(0))
        shifted = logits - top
        weights = jnp.exp(shifted)
        total = weights.sum(0)
        weighted = weights * shifted
        mean = weighted.sum(0) / total
        return _Slice(
            own=jnp.where((place >= 0) & (place < size), own, -jnp.inf),
            top=top,
            log_total=jnp.log(total),
            mean=mean,
            variance=jnp.sum(weighted * shifted, 0) / total - mean**2,
        )

    size = min(_LOGITS_AT_ONCE, len(matrix))
    starts, rest = jnp.arange(len(matrix) // size) * size, len(matrix) % size
    slices = jax.lax.map(lambda start: summarize(start, size), starts)
    if rest:
        last = summarize(len(matrix) - rest, rest)
        slices = jax.tree.map(lambda *each: jnp.vstack(each), slices, last)

    top = slices.top.max(0)
    own, tops = slices.own.max(0) - top, slices.top - top
    log_total = jax.nn.logsumexp(tops + slices.log_total, 0)
    shares, means = jnp.exp(tops + slices.log_total - log_total), tops + slices.mean
    mean = jnp.sum(shares * means, 0)
    variance = jnp.sum(shares * (slices.variance + (means - mean) ** 2), 0)
    return own - log_total, (own - mean) * jax.lax.rsqrt(jnp.maximum(variance, 1e-12)), own == 0
