"""A two-dimensional convolution and its gradients, each in the form that a CPU runs fastest."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsec.core.cpu import winograd
from jaxsec.core.cpu.bilinear import INPUT, KERNEL, OUTPUT, bilinear
from jaxsec.core.cpu.pooling import taps
from jaxsec.core.cpu.rewriting import rewritten

_WINOGRAD_CHANNELS = 16  # with fewer, the transforms cost more than they save
_MOST_PATCHES, _MOST_TAPS = 16, 49
_FEW_CHANNELS, _FULL_FILTERS, _BAND = 4, 32, 4
_FEW_PIXELS, _MANY_WEIGHTS = 600, 128 * 256
_Function = Callable[[jax.Array, jax.Array], jax.Array]


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Of `[rows, height, width, channels]` with `[height, width, channels, filters]`."""

    input_shape: tuple[int, ...]
    kernel_shape: tuple[int, ...]
    window_strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: tuple[int, ...]
    rhs_dilation: tuple[int, ...]
    feature_group_count: int
    batch_group_count: int
    precision: Any
    filters_first: bool  # whether the kernel is stored as PyTorch stores it
    narrow: bool = False

    def narrowed(self) -> "Convolution":
        return dataclasses.replace(self, narrow=True, precision=None)

    def compute(self, slot: int, first: jax.Array, second: jax.Array, on_cpu: bool) -> jax.Array:
        if not on_cpu:
            dtype = jnp.bfloat16 if self.narrow else first.dtype
            result = self._derived(self._plain, slot)(first.astype(dtype), second.astype(dtype))
            return result.astype(first.dtype)
        # XLA itself widens narrow operands on a CPU.
        operands = [a.astype(jnp.promote_types(a.dtype, jnp.float32)) for a in (first, second)]
        if self.narrow:
            operands = [lax.reduce_precision(a, exponent_bits=8, mantissa_bits=7) for a in operands]
        return self._fastest(slot)(*operands).astype(first.dtype)

    def _fastest(self, slot: int) -> _Function:
        if self._suits_winograd():
            return (winograd.input_gradient, winograd.correlate, winograd.convolve)[slot]
        if method := self._by_products(slot):
            return self._derived(method, slot)
        if self._is_depthwise() and slot != INPUT:
            convolve = self._derived(self._depthwise, slot)
            return lambda *operands: _fenced(convolve(*operands))
        if slot == OUTPUT:
            return self._plain
        # Inside a loop XLA tunes only channels-last convolutions, which JAX's gradients are not.
        return rewritten(self._derived(self._plain, slot), _on_cpu)

    def _is_dense(self) -> bool:
        return {*self.rhs_dilation, self.batch_group_count, self.feature_group_count} == {1}

    def _is_depthwise(self) -> bool:
        return (
            {*self.rhs_dilation, self.batch_group_count} == {1}
            and 1 < self.feature_group_count == self.input_shape[3] == self.kernel_shape[3]
            and math.prod(self.kernel_shape[:2]) <= _MOST_TAPS
        )

    def _is_mostly_kernel(self) -> bool:
        """With few pixels and many weights, even rearranging the kernel costs too much."""
        pixels = math.prod(self.input_shape[:3]) // math.prod(self.window_strides)
        return pixels < _FEW_PIXELS and math.prod(self.kernel_shape[2:]) >= _MANY_WEIGHTS

    def _suits_winograd(self) -> bool:
        return (
            self._is_dense()
            and (self.kernel_shape[:2], self.padding) == ((3, 3), ((1, 1), (1, 1)))
            and {*self.window_strides, *self.lhs_dilation} == {1}
            and min(self.kernel_shape[2:]) >= _WINOGRAD_CHANNELS
            and min(self.input_shape[1:3]) >= 4
            and not self._is_mostly_kernel()
        )

    def _by_products(self, slot: int) -> _Function | None:
        """A form that is one matrix product, if that beats XLA's convolution."""
        if not self._is_dense():
            return None
        (tall, wide, depth, filters), spread = self.kernel_shape, set(self.lhs_dilation) != {1}
        places = tall * wide
        # Given an image smaller than the kernel, XLA swaps the two onto a slow path.
        tiny = math.prod(self.input_shape[1:3]) < places
        narrow = not spread and min(self.window_strides) > 1 and depth <= _WINOGRAD_CHANNELS
        if places > 1 and (tall, wide) == self.window_strides:
            return self._by_tiles
        if places <= _MOST_PATCHES and (places == 1 or tiny or narrow or self._is_mostly_kernel()):
            return self._by_patches
        # XLA's own is fastest only where it has many filters, or channels, to fill its vectors.
        starved = filters < _FULL_FILTERS or slot == KERNEL or (slot, depth) == (INPUT, 1)
        if starved and not spread and depth <= _FEW_CHANNELS and places <= _MOST_TAPS:
            return self._by_bands
        return None

    def _derived(self, convolve: _Function, slot: int) -> _Function:
        def input_gradient(kernel: jax.Array, slope: jax.Array) -> jax.Array:
            x = jnp.zeros_like(slope, shape=self.input_shape)
            return jax.linear_transpose(lambda x: convolve(x, kernel), x)(slope)[0]

        def kernel_gradient(x: jax.Array, slope: jax.Array) -> jax.Array:
            kernel = jnp.zeros_like(slope, shape=self.kernel_shape)
            return jax.linear_transpose(lambda kernel: convolve(x, kernel), kernel)(slope)[0]

        return {INPUT: input_gradient, KERNEL: kernel_gradient, OUTPUT: convolve}[slot]

    def _plain(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        options = {name: getattr(self, name) for name in _OPTIONS}
        layout = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, kernel, dimension_numbers=layout, **options)

    def _padded(self, x: jax.Array) -> jax.Array:
        edges = zip(self.padding, self.lhs_dilation, strict=True)
        spread = [(0, 0, 0), *((low, high, gap - 1) for (low, high), gap in edges), (0, 0, 0)]
        return lax.pad(x, jnp.zeros((), x.dtype), spread)

    def _taps(self, x: jax.Array) -> list[jax.Array]:
        return taps(self._padded(x), (1, *self.kernel_shape[:2], 1), (1, *self.window_strides, 1))

    def _by_patches(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        # The patches follow the order in which a large kernel is stored, so that it stays put.
        if self.filters_first and (self._is_mostly_kernel() or kernel.shape[:2] == (1, 1)):
            patches, kernel = jnp.stack(self._taps(x), axis=-1), kernel.transpose(3, 2, 0, 1)
            flat = patches.reshape(-1, kernel[0].size), kernel.reshape(len(kernel), -1)
            return jnp.einsum("pi,fi->pf", *flat).reshape(*patches.shape[:3], -1)
        return _product(jnp.concatenate(self._taps(x), axis=-1), kernel)

    def _by_tiles(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        """Windows that do not overlap, as in a vision transformer's first layer."""
        x, (tall, wide) = self._padded(x), self.window_strides
        rows, columns = x.shape[1] // tall, x.shape[2] // wide
        tiles = x[:, : rows * tall, : columns * wide].reshape(len(x), rows, tall, columns, -1)
        return _product(tiles.swapaxes(2, 3).reshape(len(x), rows, columns, -1), kernel)

    def _by_bands(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        """Several outputs of a row in one product, which is wide however few the channels."""
        (rows, _, width, channels), (tall, wide, _, filters) = self.input_shape, self.kernel_shape
        (down, across), (left, right) = self.window_strides, self.padding[1]
        block = max(_BAND // across, 2)
        columns = (left + width + right - wide) // across + 1
        blocks, step, span = -(-columns // block), block * across, (block - 1) * across + wide
        reach = -(-span // step) if blocks > 1 else 1
        step = step if blocks > 1 else span
        margins = self.padding[0], (left, (blocks + reach - 1) * step - left - width)
        x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *((*m, 0) for m in margins), (0, 0, 0)])
        x = x.reshape(rows, x.shape[1], -1, step * channels)
        parts = taps(x, (1, tall, reach, 1), (1, down, 1, 1))
        ends = [min(step, span - i * step) * channels for i in range(reach)] * tall
        bands = jnp.concatenate([p[..., :end] for p, end in zip(parts, ends, strict=True)], -1)
        shifted = [
            jnp.pad(kernel, ((0, 0), (i * across, span - wide - i * across), (0, 0), (0, 0)))
            for i in range(block)
        ]
        matrix = jnp.concatenate(shifted, axis=-1).reshape(-1, block * filters)
        product = bands.reshape(-1, len(matrix)) @ matrix
        return product.reshape(rows, -1, blocks * block, filters)[:, :, :columns]

    def _depthwise(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        weights = jnp.unstack(kernel.reshape(-1, 1, 1, 1, kernel.shape[-1]))
        return functools.reduce(jnp.add, map(jnp.multiply, self._taps(x), weights))


def _fenced(x: jax.Array) -> jax.Array:
    """`x`, through a step that keeps a later sum from claiming, and storing, each of its taps."""
    digits = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, digits.nexp, digits.nmant)


def _product(patches: jax.Array, kernel: jax.Array) -> jax.Array:
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*patches.shape[:-1], -1)


_OPTIONS = [field.name for field in dataclasses.fields(Convolution)][2:-2]


def convolve(x: jax.Array, kernel: jax.Array, options: dict[str, Any]) -> jax.Array:
    """`lax.conv_general_dilated` with these options, in any layout."""
    return _channels_last(
        lambda product, *both: bilinear(*both, product=product, slot=OUTPUT), x, kernel, options
    )


def _on_cpu(name: str, inputs: list[Any], options: dict[str, Any]) -> jax.Array | None:
    if name != "conv_general_dilated":
        return None
    return _channels_last(lambda p, *both: p._fastest(OUTPUT)(*both), inputs[0], inputs[1], options)


def _channels_last(
    run: Callable[..., jax.Array], x: jax.Array, kernel: jax.Array, options: dict[str, Any]
) -> jax.Array:
    (x_batch, x_channel, *x_space), (k_out, k_in, *k_space), out = options["dimension_numbers"]
    x = jnp.transpose(x, (x_batch, *x_space, x_channel))
    kernel = jnp.transpose(kernel, (*k_space, k_in, k_out))
    geometry = {name: options[name] for name in _OPTIONS}
    product = Convolution(x.shape, kernel.shape, **geometry, filters_first=k_out == 0)
    return run(product, x, kernel).transpose(np.argsort([out[0], *out[2:], out[1]]))
