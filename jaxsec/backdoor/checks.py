"""Tries a model on a few images before any long work."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.network import Network
from jaxsec.core.trainee import Trainee
from jaxsec.errors import InputError, users_code

MAX_EMBEDDING_VALUES = 500_000_000
_initialized = jax.jit(Trainee.initialized)


def check_model(key: jax.Array, network: Network, data: Dataset) -> None:
    """Raise an `InputError` unless the features are finite and have a gradient in the input."""
    x = data.train.x[:5].reshape(-1, *data.codec.shape)
    problem = f"{network.name} gives no features with a gradient for rows of shape {x.shape[1:]}"
    with users_code(problem, "check that it is JAX code for such rows"):
        if network.params is None:
            network = _initialized(Trainee(network), key, x).network
        features, gradient = jax.device_get(_probe(network, x, len(data.train.x)))
    if not math.isfinite(np.sum(features) + np.sum(gradient)):
        raise InputError(f"The features of {network.name} or their gradient hold NaN; check it.")
    if not gradient.any():
        raise InputError(
            f"The features of {network.name} have no gradient in the input, so nothing can be "
            "crafted; remove rounding and stop_gradient, or choose another layer."
        )


@jax.jit(static_argnames="rows")
def _probe(network: Network, x: jax.Array, rows: int) -> tuple[jax.Array, jax.Array]:
    embedding = jax.eval_shape(network.embed, x)
    if rows * embedding.shape[1] > MAX_EMBEDDING_VALUES:
        raise InputError(
            f"{rows:,} embeddings of width {embedding.shape[1]:,} pass the limit "
            f"of {MAX_EMBEDDING_VALUES:,} values; pool the features, or use fewer images."
        )
    features = jax.eval_shape(network.forward, network.params, network.state, x, None).features
    if features.shape[:1] != x.shape[:1]:
        raise InputError(
            f"The features of {len(x)} rows have shape {features.shape}; return a row of "
            "features for each row of a batch."
        )
    if not jnp.issubdtype(features.dtype, jnp.floating):
        return jnp.zeros(()), jnp.zeros(())
    features, backward = jax.vjp(network.features, x)
    # Uneven weights, because features that are normalised have a constant sum.
    slope = jnp.sin(1.0 + jnp.arange(features.size)).reshape(features.shape)
    return features, backward(slope.astype(features.dtype))[0]
