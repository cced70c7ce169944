"""A network's features of many rows, and gradients through them, in bounded memory."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
from jax.sharding import Mesh

from jaxsec.core.cpu.fastpath import fast_gradients
from jaxsec.core.images import rows_at_once
from jaxsec.core.mapping import map_points
from jaxsec.core.network import FeatureFunction
from jaxsec.core.numerics import PyTree


def features_of(
    feature_fn: FeatureFunction, params: PyTree, x: jax.Array, mesh: Mesh | None = None
) -> jax.Array:
    """`feature_fn(params, x)` as `[rows, width]`, on the fast path, in chunks, on every device.

    Args:
      feature_fn, params: a function of its weights and a batch, such as `Network.features`.
      x: any number of rows, `[rows, …]`.
      mesh: the devices to use. It is static, like `feature_fn`.
    """
    return _in_chunks(functools.partial(_flat, feature_fn), params, x, mesh)(params, x)


def pull_back(
    feature_fn: FeatureFunction,
    params: PyTree,
    x: jax.Array,
    slope: Callable[[jax.Array, PyTree], jax.Array],
    extra: PyTree,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The features of `x`, and the gradient in `x` given `slope(features, extra)` in the features.

    Each chunk goes forward and back at once, so memory does not grow with the number of images.
    """

    def chunk(params: PyTree, rows: tuple[jax.Array, PyTree]) -> tuple[jax.Array, jax.Array]:
        features, backward = jax.vjp(functools.partial(_flat, feature_fn, params), rows[0])
        return features, backward(slope(features, rows[1]).astype(features.dtype))[0]

    return _in_chunks(chunk, params, x, mesh)(params, (x, extra))


def _flat(feature_fn: FeatureFunction, params: PyTree, x: jax.Array) -> jax.Array:
    return fast_gradients(feature_fn)(params, x).reshape(len(x), -1)


def _in_chunks(
    function: Callable[[PyTree, PyTree], PyTree], params: PyTree, x: jax.Array, mesh: Mesh | None
) -> Callable[[PyTree, PyTree], PyTree]:
    size = rows_at_once(x.shape[1:], params)
    return map_points(function, mesh=mesh, chunk_size=size, batched=True)
