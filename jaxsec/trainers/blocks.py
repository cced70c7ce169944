"""Sends any number of rows through a network, in blocks of one size that compile once."""

from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsec.core.images import rows_at_once
from jaxsec.core.network import FeatureFunction, Network
from jaxsec.kernels.features import features_of

_CHUNKS = 8
_features_of = jax.jit(features_of, static_argnames=("feature_fn", "mesh"))


def logits(network: Network, x: jax.Array) -> jax.Array:
    return network.run(x).output


def in_blocks(
    function: FeatureFunction,
    network: Network,
    x: np.ndarray,
    shape: tuple[int, ...],
    mesh: Mesh | None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> np.ndarray:
    """`function(network, x)` as float32 `[rows, width]`, for flat rows that have this `shape`."""
    size, blocks = _CHUNKS * rows_at_once(shape, network), []
    with jax.enable_x64(False):
        for start in range(0, max(len(x), 1), size):
            progress(start, len(x))
            block = np.zeros((size, x.shape[1]), np.float32)
            block[: len(x) - start] = x[start : start + size]
            result = _features_of(function, network, block.reshape(size, *shape), mesh)
            blocks.append(np.asarray(result, np.float32))
    return np.concatenate(blocks)[: len(x)]
