"""One decoder for every family, with a fixed-size KV cache.

A block is compiled apart from the rest. Outside `jax.jit`, a model of any depth therefore compiles
one block and calls it for each layer, where a scan over layers would copy every weight.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.language import Network
from jaxsec.core.numerics import PyTree, precise
from jaxsec.models.language import layers, rating
from jaxsec.models.language.architecture import Architecture, Rope, Shapes
from jaxsec.models.language.attention import Cache, Past, attend_to_cache, attend_to_text
from jaxsec.models.language.layers import Module, Rotation, linear, transpose

_INITIAL_DEVIATION = 0.02


@jax.jit(static_argnums=(0, 1))
@precise
def _block(
    shape: Architecture,
    window: int | None,
    block: dict[str, Module],
    x: jax.Array,
    rotation: Rotation | None,
    offsets: jax.Array | None,
    past: Past,
) -> tuple[jax.Array, Cache]:
    """One layer, on whole texts or, without `offsets`, on one token of each row of the cache."""

    def norm(name: str, x: jax.Array) -> jax.Array:
        if name not in block:
            return x
        groups = x.reshape(-1, len(block[name]["scale"]), x.shape[-1])
        return layers.normalize(block[name], groups, shape.epsilon).reshape(x.shape)

    packed = linear(block["qkv"], norm("attention_norm", x))
    packed = packed.reshape(-1, shape.head_width, x.shape[1])
    query, key, value = jnp.split(packed, (shape.heads, shape.heads + shape.shared_heads))
    query = layers.rotate(norm("query_norm", query), rotation)
    query *= shape.score_scale or shape.head_width**-0.5
    key = layers.rotate(norm("key_norm", key), rotation)
    limits = window, shape.score_cap
    if offsets is None:
        mixed, cache = attend_to_cache(query, key, value, past, *limits)
    else:
        mixed, cache = attend_to_text(query, key, value, offsets, past, *limits)
    attended = x + norm("attention_output_norm", linear(block["mix"], mixed))

    inner = linear(block["up"], norm("mlp_norm", x if shape.parallel_residual else attended))
    activated = layers.ACTIVATIONS[shape.activation](inner[: shape.inner_width])
    if shape.gated:
        activated *= inner[shape.inner_width :]
    return attended + norm("mlp_output_norm", linear(block["down"], activated)), cache


@dataclasses.dataclass(frozen=True)
class _Decoder:
    """A decoder as the pure functions of a `Network`."""

    shape: Architecture

    def start(self, params: PyTree, rows: int, length: int) -> list[Cache]:
        dtype = params["tokens"]["weight"].dtype
        empty = jnp.zeros((rows, self.shape.shared_heads, length, self.shape.head_width), dtype)
        return [(empty, empty)] * len(self.shape.layers)

    @jax.jit(static_argnums=0)
    def step(
        self, params: PyTree, caches: list[Cache], tokens: jax.Array, position: jax.Array
    ) -> tuple[list[Cache], jax.Array]:
        reach = caches[0][0].shape[2]
        x, written = zip(*self._run(params, tokens, None, caches, position, reach), strict=True)
        return list(written), self._finish(params["norm"], x[-1], tokens.shape)

    @precise
    def head(self, params: PyTree, hidden: jax.Array) -> jax.Array:
        output = params["tokens" if self.shape.tied else "output"]
        return layers.soft_cap(transpose(linear(output, transpose(hidden))), self.shape.logit_cap)

    @jax.jit(static_argnums=0)
    @precise
    def rate(self, params: PyTree, hidden: jax.Array, tokens: jax.Array) -> tuple[jax.Array, ...]:
        matrix = params["tokens" if self.shape.tied else "output"]["weight"]
        return rating.rate(matrix, transpose(hidden), tokens, self.shape.logit_cap)

    def read(self, params: PyTree, tokens: jax.Array) -> jax.Array:
        return self.read_after(params, None, 0, tokens, None)

    def read_prefix(self, params: PyTree, tokens: jax.Array) -> list[Cache]:
        offsets = jnp.arange(len(tokens))[None]
        return [cache for _, cache in self._run(params, tokens[None], offsets, None, 0, 0)]

    def read_after(
        self,
        params: PyTree,
        prefix: list[Cache] | None,
        prefix_length: ArrayLike,
        tokens: jax.Array,
        offsets: Any,
    ) -> jax.Array:
        reach = tokens.shape[1] if prefix is None and offsets is None else 0
        if offsets is None:
            offsets = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
        outputs = self._run(params, tokens, jnp.asarray(offsets), prefix, prefix_length, reach)
        ((x, _),) = collections.deque(outputs, 1)  # only the last is kept in memory
        return self._finish(params["norm"], x, tokens.shape)

    def initialize(self, key: jax.Array) -> PyTree:
        def modules(key: jax.Array, shapes: Shapes) -> dict[str, Module]:
            return {
                name: {leaf: _initial(key, leaf, size) for leaf, size in module.items()}
                for key, (name, module) in zip(
                    jax.random.split(key, len(shapes)), shapes.items(), strict=True
                )
            }

        outer, *inner = jax.random.split(key, 1 + len(self.shape.layers))
        blocks = [modules(key, self.shape.block_shapes()) for key in inner]
        return {**modules(outer, self.shape.outer_shapes()), "blocks": blocks}

    def _run(
        self,
        params: PyTree,
        tokens: jax.Array,
        offsets: jax.Array | None,
        caches: list[Cache] | None,
        past_length: ArrayLike,
        reach: int,
    ) -> Iterator[tuple[jax.Array, Cache]]:
        """Each layer's output and cache. `reach` is the length that the texts may come to."""
        length = jnp.asarray(past_length, jnp.int32)
        positions = length if offsets is None else length + offsets
        x = self._embed(params, tokens, positions)
        rotations: dict[Rope | None, Rotation | None] = {None: None}
        for index, (rope, window) in enumerate(self.shape.layers):
            if rope and rope.long_frequencies and reach > self.shape.context:
                rope = rope._replace(frequencies=rope.long_frequencies)
            if rope not in rotations:
                rotations[rope] = layers.rotation(rope, positions, x.dtype)
            block, past = params["blocks"][index], Past(caches[index] if caches else None, length)
            x, cache = _block(self.shape, window, block, x, rotations[rope], offsets, past)
            yield x, cache

    @jax.jit(static_argnums=0)
    def _embed(self, params: PyTree, tokens: jax.Array, positions: jax.Array) -> jax.Array:
        x = params["tokens"]["weight"][tokens] * self.shape.embedding_scale
        if self.shape.learned_positions:
            x += params["places"]["weight"][positions]
        return transpose(x.reshape(tokens.size, -1))

    @jax.jit(static_argnums=(0, 3))
    def _finish(self, norm: Module, x: jax.Array, texts: tuple[int, ...]) -> jax.Array:
        return layers.normalize(norm, x, self.shape.epsilon).T.reshape(*texts, -1)


def _initial(key: jax.Array, leaf: str, size: tuple[int, ...]) -> jax.Array:
    if leaf == "weight":
        return _INITIAL_DEVIATION * jax.random.normal(key, size, jnp.float32)
    return jnp.full(size, leaf == "scale", jnp.float32)


def _with_transposes(params: PyTree) -> PyTree:
    def prepare(module: Module) -> Module:
        if "weight" not in module or layers.TRANSPOSED in module:
            return module
        # Without the barrier, the compiler would fold the transposition back into its product.
        return {**module, layers.TRANSPOSED: jax.lax.optimization_barrier(module["weight"].T)}

    output = "output" if "output" in params else "tokens"
    blocks = [{name: prepare(each) for name, each in block.items()} for block in params["blocks"]]
    return {**params, output: prepare(params[output]), "blocks": blocks}


@functools.cache  # equal architectures share their functions, and so their compiled kernels
def network(shape: Architecture) -> Network:
    """The decoder of this shape, as yet without parameters."""
    decoder = _Decoder(shape)
    return Network(
        params=None,
        start=decoder.start,
        step=decoder.step,
        head=decoder.head,
        read=decoder.read,
        initialize=decoder.initialize,
        prepare=_with_transposes,
        context=shape.context,
        read_prefix=decoder.read_prefix,
        read_after=decoder.read_after,
        rate=decoder.rate,
    )
