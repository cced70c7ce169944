"""One Flax decoder for the GPT-2, GPT-NeoX and Llama families, with a fixed-size KV cache."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsec.core.language import Network
from jaxsec.core.numerics import PyTree, precise
from jaxsec.models.language import layers
from jaxsec.models.language.layers import Linear, Norm

Cache = tuple[jax.Array, jax.Array]

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,
    "gelu_fast": jax.nn.gelu,
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A decoder's shape. Without rotary `frequencies`, positions are learned."""

    vocabulary: int
    context: int
    layers: int
    width: int
    inner_width: int
    heads: int
    shared_heads: int
    head_width: int
    activation: str
    epsilon: float
    tied: bool
    frequencies: tuple[float, ...] = ()
    attention_bias: bool = True
    mlp_bias: bool = True
    gated: bool = False
    rms_norm: bool = False
    parallel_residual: bool = False


class _Block(nn.Module):
    shape: Architecture

    @nn.compact
    def __call__(
        self, x: jax.Array, positions: jax.Array, cache: Cache | None
    ) -> tuple[jax.Array, Cache | None]:
        shape = self.shape
        norm = functools.partial(Norm, shape.epsilon, shape.rms_norm)
        attended, cache = self._attention(norm(name="attention_norm")(x), positions, cache)
        mlp_input = norm(name="mlp_norm")(x if shape.parallel_residual else x + attended)
        return x + attended + self._mlp(mlp_input), cache

    def _attention(
        self, x: jax.Array, positions: jax.Array, cache: Cache | None
    ) -> tuple[jax.Array, Cache | None]:
        shape = self.shape
        heads = shape.heads + 2 * shape.shared_heads
        packed = Linear(shape.width, heads * shape.head_width, shape.attention_bias, name="qkv")(x)
        packed = layers.transpose(packed).reshape(-1, len(positions), heads, shape.head_width)
        query, key, value = jnp.split(packed, (shape.heads, shape.heads + shape.shared_heads), 2)
        query, key = (layers.rotate(part, positions, shape.frequencies) for part in (query, key))
        if cache is None:
            mixed = layers.attend_to_text(query, key, value)
        else:
            mixed, cache = layers.attend_to_cache(query, key, value, cache, positions[0])
        mixed = layers.transpose(mixed.reshape(x.shape[1], -1))
        return Linear(len(mixed), shape.width, shape.attention_bias, name="mix")(mixed), cache

    def _mlp(self, x: jax.Array) -> jax.Array:
        shape, activation = self.shape, ACTIVATIONS[self.shape.activation]
        widen = functools.partial(Linear, shape.width, shape.inner_width, shape.mlp_bias)
        inner = widen(name="up")(x)
        inner = activation(widen(name="gate")(x)) * inner if shape.gated else activation(inner)
        return Linear(shape.inner_width, shape.width, shape.mlp_bias, name="down")(inner)


class Decoder(nn.Module):
    """Reads whole texts or, given a cache, one token of each."""

    shape: Architecture

    def setup(self) -> None:
        shape = self.shape
        self.tokens = Linear(shape.width, shape.vocabulary)
        if not shape.frequencies:
            self.places = self.param("places", layers.INITIALIZER, (shape.context, shape.width))
        self.blocks = [_Block(shape) for _ in range(shape.layers)]
        self.norm = Norm(shape.epsilon, shape.rms_norm)
        if not shape.tied:
            self.output = Linear(shape.width, shape.vocabulary)

    def __call__(
        self, tokens: jax.Array, positions: jax.Array, caches: list[Cache] | None = None
    ) -> tuple[jax.Array, list[Cache | None]]:
        x = self.tokens.weight[tokens]
        if not self.shape.frequencies:
            x += self.places[positions]
        x = layers.transpose(x.reshape(tokens.size, -1))
        written = []
        for index, block in enumerate(self.blocks):
            x, cache = block(x, positions, caches[index] if caches else None)
            written.append(cache)
        return self.norm(x).T.reshape(*tokens.shape, -1), written

    def head(self, hidden: jax.Array) -> jax.Array:
        output = self.tokens if self.shape.tied else self.output
        return layers.transpose(output(layers.transpose(hidden)))


@dataclasses.dataclass(frozen=True)
class _Functions:
    """A decoder as the pure functions of a `Network`. Each is traced once for each shape."""

    shape: Architecture

    def start(self, variables: PyTree, rows: int, length: int) -> list[Cache]:
        dtype = variables["params"]["tokens"]["weight"].dtype
        empty = jnp.zeros((rows, self.shape.shared_heads, length, self.shape.head_width), dtype)
        return [(empty, empty)] * self.shape.layers

    @jax.jit(static_argnums=0)
    @precise
    def step(
        self, variables: PyTree, caches: PyTree, tokens: jax.Array, position: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        hidden, caches = Decoder(self.shape).apply(
            variables, tokens[:, None], position[None], caches
        )
        return caches, hidden[:, 0]

    @precise
    def head(self, variables: PyTree, hidden: jax.Array) -> PyTree:
        return Decoder(self.shape).apply(variables, hidden, method="head")

    @jax.jit(static_argnums=0)
    @precise
    def read(self, variables: PyTree, tokens: jax.Array) -> PyTree:
        return Decoder(self.shape).apply(variables, tokens, jnp.arange(tokens.shape[1]))[0]

    def initialize(self, key: jax.Array) -> PyTree:
        def run(decoder: Decoder) -> jax.Array:
            token = jnp.zeros((1, 1), jnp.int32)
            return decoder.head(decoder(token, token[0])[0][0])

        return Decoder(self.shape).init(key, method=run)


def _with_transposes(variables: PyTree) -> PyTree:
    if layers.TRANSPOSED in variables:
        return variables
    matrices = {
        path: leaf.T
        for path, leaf in flatten_dict(variables["params"]).items()
        if path[-1] == "weight" and leaf.ndim == 2
    }
    # Without the barrier, the compiler would fold each transposition back into its product.
    return {**variables, layers.TRANSPOSED: jax.lax.optimization_barrier(unflatten_dict(matrices))}


@functools.cache  # equal architectures share their functions, and so their compiled kernels
def network(shape: Architecture) -> Network:
    """The decoder of this shape, as yet without parameters."""
    functions = _Functions(shape)
    return Network(
        params=None,
        start=functions.start,
        step=functions.step,
        head=functions.head,
        read=functions.read,
        initialize=functions.initialize,
        prepare=_with_transposes,
        context=shape.context,
    )
