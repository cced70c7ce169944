"""Winograd's F(4×4, 3×3): a 3×3 convolution in a quarter of the multiplications.

Images are cut into overlapping 6×6 tiles. In a transformed basis the convolution becomes 36
independent matrix products over the channels, which is the one thing a CPU does at full speed.
"""

import jax
import jax.numpy as jnp
import numpy as np

_OUT, _IN = 4, 6
_POINTS = np.array([0, 1, -1, 0.5, -2])  # with infinity; these keep float32 error near 1e-6


def _evaluation(terms: int) -> np.ndarray:
    """Evaluates a polynomial of `terms` coefficients at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _in_two_dimensions(matrix: np.ndarray) -> np.ndarray:
    return np.kron(matrix, matrix)


_FROM_IMAGE = _in_two_dimensions(np.linalg.inv(_evaluation(_IN)).T)
_FROM_KERNEL = _in_two_dimensions(_evaluation(3))
_FROM_OUTPUT = _in_two_dimensions(_evaluation(_OUT))


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`[n, h, w, c]` with `[3, 3, c, k]`, at stride 1 and with one pixel of zero padding."""
    count, height, width, _ = x.shape
    weights = _transform(_FROM_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    products = _transform(_FROM_IMAGE, _tiles(x, _IN)) @ weights
    tiles = _transform(_FROM_OUTPUT.T, products)
    rows, columns = -(-height // _OUT), -(-width // _OUT)
    image = tiles.reshape(_OUT, _OUT, count, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return image.reshape(count, rows * _OUT, columns * _OUT, -1)[:, :height, :width]


def input_gradient(kernel: jax.Array, slope: jax.Array) -> jax.Array:
    """The gradient of `convolve(x, kernel)` in `x`, given the gradient in its output."""
    return convolve(slope, kernel[::-1, ::-1].swapaxes(2, 3))


def correlate(x: jax.Array, slope: jax.Array) -> jax.Array:
    """The gradient of `convolve(x, kernel)` in its kernel, given the gradient in its output."""
    inputs = _transform(_FROM_IMAGE, _tiles(x, _IN))
    outputs = _transform(_FROM_OUTPUT, _tiles(slope, _OUT))
    kernel = _transform(_FROM_KERNEL.T, jnp.einsum("ptc,ptk->pck", inputs, outputs))
    return kernel.reshape(3, 3, *kernel.shape[1:])


def _transform(matrix: np.ndarray, stack: jax.Array) -> jax.Array:
    flat = jnp.asarray(matrix, stack.dtype) @ stack.reshape(len(stack), -1)
    return flat.reshape(len(matrix), *stack.shape[1:])


def _tiles(x: jax.Array, size: int) -> jax.Array:
    """`[size², tiles, channels]`: a `size`×`size` window centred on each 4×4 block."""
    count, height, width, channels = x.shape
    rim = (size - _OUT) // 2
    rows, columns = (-(-side // _OUT) + rim for side in (height, width))
    margins = (rim, rows * _OUT - height - rim), (rim, columns * _OUT - width - rim)
    x = jnp.pad(x, ((0, 0), *margins, (0, 0)))
    tiles = x.reshape(count, rows, _OUT, columns, _OUT, channels).transpose(2, 4, 0, 1, 3, 5)
    if rim:  # a window is its own block and the start of the next; a gather is ten times slower
        tiles = jnp.concatenate([tiles[:, :, :, :-1], tiles[: 2 * rim, :, :, 1:]], axis=0)
        tiles = jnp.concatenate([tiles[:, :, :, :, :-1], tiles[:, : 2 * rim, :, :, 1:]], axis=1)
    return tiles.reshape(size * size, -1, channels)
