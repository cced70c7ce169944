"""Causal attention with grouped heads. Queries, keys and values are `[heads, features, tokens]`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.models.language.layers import soft_cap, transpose

Cache = tuple[jax.Array, jax.Array]
"""Keys and values, each `[rows, shared heads, slots, features]`."""

_QUERIES_AT_ONCE = 128  # so that memory grows with a text's length, not its square
_SPANS = 4  # each skips the keys that follow it, and is compiled apart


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
    # Tokens stay on the last axis, where moving the others copies whole runs.
    query = query.reshape(shared_heads, -1, features, rows, length).transpose(3, 0, 2, 1, 4)
    key = key.reshape(shared_heads, features, rows, length).transpose(2, 0, 3, 1)
    value = value.reshape(shared_heads, features, rows, length).transpose(2, 0, 1, 3)
    slots = 0 if past.cache is None else past.cache[0].shape[2]

    def attend(visible: slice, query: jax.Array, offset: jax.Array, column: jax.Array) -> jax.Array:
        keys, values, offset = key[:, :, visible], value[..., visible], offset[:, None]
        back = column - jnp.arange(visible.start, visible.stop)[:, None]
        seen = (back >= 0) & (back <= offset) & (back < (window or length))
        if past.cache is not None:
            keys = _joined(past.cache[0], keys, axis=2)
            values = _joined(past.cache[1].mT, values, axis=3)
            before = past.length - jnp.arange(slots)[:, None]
            near = before + offset < (window or slots + length)
            seen = jnp.concatenate([(before > 0) & near, seen], 1)
        scores = soft_cap(keys @ query.reshape(rows, shared_heads, features, -1), cap)
        mask = jnp.where(seen, 0, -jnp.inf).astype(scores.dtype)
        scores += jnp.tile(mask, query.shape[3])[:, None]
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(2, keepdims=True)))
        return (values @ weights / weights.sum(2, keepdims=True)).reshape(query.shape)

    span, mixed = _QUERIES_AT_ONCE * math.ceil(length / _QUERIES_AT_ONCE / _SPANS), []
    for start in range(0, length, span):
        end = min(start + span, length)
        visible = slice(max(start - (window or length), 0), end)
        columns = query[..., start:end], offsets[:, start:end], jnp.arange(start, end)
        mixed.append(_in_chunks(functools.partial(attend, visible), *columns))
    joined = jnp.concatenate(mixed, -1).transpose(1, 3, 2, 0, 4)
    return joined.reshape(-1, offsets.size), (key, value.mT)


def _joined(shared: jax.Array, own: jax.Array, axis: int) -> jax.Array:
    return jnp.concatenate([jnp.broadcast_to(shared, (len(own), *shared.shape[1:])), own], axis)


def _in_chunks(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """`function(*arrays)`, for a few entries of their last axis at a time."""
    count = arrays[0].shape[-1]
    if count <= _QUERIES_AT_ONCE:
        return function(*arrays)

    def split(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -count % _QUERIES_AT_ONCE)], "edge")
        return jnp.moveaxis(x.reshape(*x.shape[:-1], -1, _QUERIES_AT_ONCE), -2, 0)

    chunks = jax.lax.map(jax.checkpoint(lambda each: function(*each)), [*map(split, arrays)])
    return jnp.moveaxis(chunks, 0, -2).reshape(*chunks.shape[1:-1], -1)[..., :count]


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
