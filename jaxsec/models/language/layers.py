"""The decoder's parts. Activations are `[features, tokens]`.

With the weights on the left of each product, a CPU reads them in place instead of repacking them
for every small batch of tokens.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxsec.models.language.architecture import Rope

Module = dict[str, jax.Array]
Rotation = tuple[jax.Array, jax.Array]

TRANSPOSED = "transposed"
"""The optional entry of a linear module that holds its matrix transposed, for backward passes."""

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,
    "gelu_fast": jax.nn.gelu,
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


@jax.custom_vjp
def _product(matrix: jax.Array, transposed: jax.Array, x: jax.Array) -> jax.Array:
    return matrix @ x


_product.defvjp(
    lambda matrix, transposed, x: (matrix @ x, (transposed, x)),
    lambda saved, gradient: (gradient @ saved[1].T, None, saved[0] @ gradient),
)


def linear(module: Module, x: jax.Array) -> jax.Array:
    """`weight @ x + bias`."""
    weight = module["weight"]
    y = _product(weight, module[TRANSPOSED], x) if TRANSPOSED in module else weight @ x
    return y + module["bias"][:, None] if "bias" in module else y


def normalize(module: Module, x: jax.Array, epsilon: float) -> jax.Array:
    """Layer normalisation of `x[..., features, tokens]` or, without a bias, its RMS form."""
    if "bias" in module:
        x = x - x.mean(-2, keepdims=True)
    x = x * jax.lax.rsqrt(jnp.mean(x * x, -2, keepdims=True) + epsilon) * module["scale"][:, None]
    return x + module["bias"][:, None] if "bias" in module else x


@jax.jit(static_argnums=(0, 2))
def rotation(rope: Rope, positions: jax.Array, dtype: DTypeLike) -> Rotation:
    """The cosines and sines, each `[pairs, tokens]`, of the tokens at these positions."""
    angles = np.array(rope.frequencies, dtype)[:, None] * positions.ravel()
    return rope.scale * jnp.cos(angles), rope.scale * jnp.sin(angles)


def rotate(x: jax.Array, by: Rotation | None) -> jax.Array:
    """Rotary position encoding of the leading features of `x[heads, features, tokens]`."""
    if by is None:
        return x
    cos, sin = by
    heads, _, tokens = x.shape
    turning = x[:, : 2 * len(cos)].reshape(heads, 2, len(cos), tokens)
    sign = np.array([-1, 1], x.dtype)[:, None, None]
    turned = (turning * cos + turning[:, ::-1] * sign * sin).reshape(heads, -1, tokens)
    return jnp.concatenate([turned, x[:, 2 * len(cos) :]], 1)


def soft_cap(x: jax.Array, cap: float | None) -> jax.Array:
    """`cap · tanh(x / cap)`, if there is a cap."""
    return cap * jnp.tanh(x / cap) if cap else x


def transpose(x: jax.Array) -> jax.Array:
    """`x.T`, as its own step: folded into a product, it would put the weights on the right."""
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(x).T)
