"""The decoder's parts. Activations are `[features, tokens]`.

With the weights on the left of each product, a CPU reads them in place instead of repacking them
for every small batch of tokens.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.models.language.architecture import Rope

Module = dict[str, jax.Array]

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


def rotate(x: jax.Array, positions: jax.Array, rope: Rope | None) -> jax.Array:
    """Rotary position encoding of `x[heads, features, tokens]`, at `positions[tokens]`."""
    if rope is None:
        return x
    pairs = len(rope.frequencies)
    angles = np.array(rope.frequencies, x.dtype)[:, None] * positions
    # Without the barrier, each head would compute the sines again.
    cos, sin = jax.lax.optimization_barrier(
        (rope.scale * jnp.cos(angles), rope.scale * jnp.sin(angles))
    )
    first, second, rest = jnp.split(x, (pairs, 2 * pairs), 1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], 1)


def soft_cap(x: jax.Array, cap: float | None) -> jax.Array:
    """`cap · tanh(x / cap)`, if there is a cap."""
    return cap * jnp.tanh(x / cap) if cap else x


def transpose(x: jax.Array) -> jax.Array:
    """`x.T`, as its own step: folded into a product, it would put the weights on the right."""
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(x).T)
