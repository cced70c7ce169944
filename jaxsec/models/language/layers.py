"""The decoder's parts. Activations are `[features, tokens]`.

With the weights on the left of each product, a CPU reads them in place instead of repacking them
for every small batch of tokens.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

INITIALIZER = nn.initializers.normal(0.02)
TRANSPOSED = "transposed"
"""The optional collection that holds each matrix transposed, for backward passes."""


@jax.custom_vjp
def _product(matrix: jax.Array, transposed: jax.Array, x: jax.Array) -> jax.Array:
    return matrix @ x


_product.defvjp(
    lambda matrix, transposed, x: (matrix @ x, (transposed, x)),
    lambda saved, gradient: (gradient @ saved[1].T, None, saved[0] @ gradient),
)


class Linear(nn.Module):
    inputs: int
    outputs: int
    use_bias: bool = False

    def setup(self) -> None:
        self.weight = self.param("weight", INITIALIZER, (self.outputs, self.inputs))
        if self.use_bias:
            self.bias = self.param("bias", nn.initializers.zeros, (self.outputs,))

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.has_variable(TRANSPOSED, "weight"):
            y = _product(self.weight, self.get_variable(TRANSPOSED, "weight"), x)
        else:
            y = self.weight @ x
        return y + self.bias[:, None] if self.use_bias else y


class Norm(nn.Module):
    """Layer normalisation or, with `rms`, its form without mean or bias."""

    epsilon: float
    rms: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if not self.rms:
            x = x - x.mean(0)
        x = x * jax.lax.rsqrt(jnp.mean(x * x, 0) + self.epsilon)
        x = x * self.param("weight", nn.initializers.ones, x.shape[:1])[:, None]
        return (
            x if self.rms else x + self.param("bias", nn.initializers.zeros, x.shape[:1])[:, None]
        )


def rotate(x: jax.Array, positions: jax.Array, frequencies: tuple[float, ...]) -> jax.Array:
    """Rotary position encoding of the leading features of `x[rows, length, heads, features]`."""
    if not frequencies:
        return x
    angles = positions[:, None, None] * np.array(frequencies, x.dtype)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(x, (len(frequencies), 2 * len(frequencies)), -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], -1)


def attend_to_text(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Causal attention within whole texts, each array `[rows, length, heads, features]`."""
    rows, length, shared_heads, features = key.shape
    grouped = query.reshape(rows, length, shared_heads, -1, features) * features**-0.5
    scores = jnp.einsum("rthgf,rshf->rhgts", grouped, key)
    weights = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf))
    return jnp.einsum("rhgts,rshf->rthgf", weights, value).reshape(query.shape)


def attend_to_cache(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    cache: tuple[jax.Array, jax.Array],
    position: jax.Array,
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """One token's attention to itself and to the slots before `position`, and the new cache.

    The token's own key and value are not read back from the cache, so a caller who drops the new
    cache pays for no copy of it.
    """
    keys, values = cache  # [rows, shared heads, slots, features]
    rows, shared_heads, slots, features = keys.shape
    grouped = query.reshape(rows, shared_heads, -1, features) * features**-0.5
    key, value = key.swapaxes(1, 2), value.swapaxes(1, 2)
    past = jnp.einsum("rhgf,rhsf->rhgs", grouped, keys)
    past = jnp.where(jnp.arange(slots) < position, past, -jnp.inf)
    own = jnp.sum(grouped * key, -1, keepdims=True)
    top = jax.lax.stop_gradient(jnp.maximum(past.max(-1, keepdims=True), own))
    past, own = jnp.exp(past - top), jnp.exp(own - top)
    mixed = jnp.einsum("rhgs,rhsf->rhgf", past, values) + own * value
    mixed /= past.sum(-1, keepdims=True) + own
    # Made to depend on the reads, the writes happen in place. Otherwise XLA copies the cache.
    after_reads = 0 * mixed[:, :, :1]
    keys = jax.lax.dynamic_update_slice_in_dim(keys, key + after_reads, position, 2)
    values = jax.lax.dynamic_update_slice_in_dim(values, value + after_reads, position, 2)
    return mixed.reshape(query.shape), (keys, values)


def transpose(x: jax.Array) -> jax.Array:
    """`x.T`, as its own step: folded into a product, it would put the weights on the right."""
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(x).T)
