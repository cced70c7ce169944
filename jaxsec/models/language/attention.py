"""Causal attention with grouped heads. Queries, keys and values are `[heads, features, tokens]`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.models.language.layers import soft_cap, transpose

Cache = tuple[jax.Array, jax.Array]
"""Keys and values, each `[rows, shared heads, slots, features]`."""

_QUERIES_AT_ONCE = 256


class Past(NamedTuple):
    """What came before the tokens in hand: the first `length` slots of a `cache`."""

    cache: Cache | None
    length: jax.Array


def attend_to_text(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    offsets: jax.Array,
    past: Past,
    window: int | None,
    cap: float | None,
) -> tuple[jax.Array, Cache]:
    """Each token's attention to its own text, and to a past of one row that all texts share.

    `offsets[rows, length]` is each token's index within its text. Returns `[features, tokens]`,
    and these tokens' keys and values.
    """
    rows, length = offsets.shape
    shared_heads, features, _ = key.shape
    own = tuple(x.reshape(*x.shape[:2], rows, length).transpose(2, 0, 3, 1) for x in (key, value))
    keys, values = own
    slots = 0
    if past.cache is not None:
        slots = past.cache[0].shape[2]
        keys, values = (
            jnp.concatenate([jnp.broadcast_to(old, (rows, *old.shape[1:])), new], 2)
            for old, new in zip(past.cache, own, strict=True)
        )
    query = query.reshape(shared_heads, -1, features, rows, length).transpose(4, 3, 0, 1, 2)

    def attend(query: jax.Array, offset: jax.Array, column: jax.Array) -> jax.Array:
        back = column - jnp.arange(length)
        past_back = offset[:, None] + past.length - jnp.arange(slots)
        seen = jnp.concatenate(
            [
                (past_back > offset[:, None]) & (past_back < (window or jnp.inf)),
                (back >= 0) & (back <= offset[:, None]) & (back < (window or jnp.inf)),
            ],
            1,
        )
        scores = soft_cap(jnp.einsum("rhgf,rhsf->rhgs", query, keys), cap)
        weights = jax.nn.softmax(jnp.where(seen[:, None, None], scores, -jnp.inf))
        return jnp.einsum("rhgs,rhsf->rhgf", weights, values)

    columns = query, offsets.T, jnp.arange(length)
    if length <= _QUERIES_AT_ONCE:
        mixed = jax.vmap(attend)(*columns)
    else:
        mixed = jax.lax.map(lambda each: attend(*each), columns, batch_size=_QUERIES_AT_ONCE)
    return transpose(mixed.swapaxes(0, 1).reshape(offsets.size, -1)), (own[0], own[1])


def attend_to_cache(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    past: Past,
    window: int | None,
    cap: float | None,
) -> tuple[jax.Array, Cache]:
    """The attention of one token a row to itself and to its row's past, and the new cache.

    The token's own key and value are not read back from the cache, so a caller who drops the new
    cache pays for no copy of it.
    """
    assert past.cache is not None
    keys, values = past.cache
    rows, shared_heads, slots, features = keys.shape
    query, key, value = (
        transpose(x.reshape(-1, rows)).reshape(rows, shared_heads, -1, features)
        for x in (query, key, value)
    )
    back = past.length - jnp.arange(slots)
    earlier = soft_cap(jnp.einsum("rhgf,rhsf->rhgs", query, keys), cap)
    earlier = jnp.where((back > 0) & (back < (window or slots)), earlier, -jnp.inf)
    own = soft_cap(jnp.sum(query * key, -1, keepdims=True), cap)
    top = jax.lax.stop_gradient(jnp.maximum(earlier.max(-1, keepdims=True), own))
    earlier, own = jnp.exp(earlier - top), jnp.exp(own - top)
    mixed = jnp.einsum("rhgs,rhsf->rhgf", earlier, values) + own * value
    mixed /= earlier.sum(-1, keepdims=True) + own
    # Made to depend on the reads, the writes happen in place. Otherwise XLA copies the cache.
    after_reads = 0 * mixed[:, :, :1]
    keys = jax.lax.dynamic_update_slice_in_dim(keys, key + after_reads, past.length, 2)
    values = jax.lax.dynamic_update_slice_in_dim(values, value + after_reads, past.length, 2)
    return transpose(mixed.reshape(rows, -1)), (keys, values)
