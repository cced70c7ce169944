"""Which rows are pictures, and which way up they are stored."""

import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np

from jaxsec.core.network import Network
from jaxsec.core.numerics import PyTree

_Array = TypeVar("_Array", np.ndarray, jax.Array)
_CHANNELS = (1, 3, 4)
_PIXELS_IN_CACHE = 25 * 32 * 32
_PIXELS_ON_ACCELERATOR = 64 * 224 * 224


def image_shape(shape: Sequence[int]) -> tuple[int, int, int] | None:
    """`(height, width, channels)` of rows of this shape, or None if they are not pictures.

    Pictures are `(h, w)`, `(h, w, c)`, `(c, h, w)`, or a flat square of 8×8 or more.
    """
    if len(shape) == 1 and (side := math.isqrt(shape[0])) >= 8 and side**2 == shape[0]:
        return side, side, 1
    if len(shape) == 2:
        return shape[0], shape[1], 1
    if len(shape) == 3 and _channels_first(shape):
        return shape[1], shape[2], shape[0]
    return (shape[0], shape[1], shape[2]) if len(shape) == 3 and shape[2] in _CHANNELS else None


def channels_last(x: _Array) -> _Array:
    """A batch of pictures as `[rows, height, width, channels]`."""
    if x.ndim == 4 and _channels_first(x.shape[1:]):
        return x.transpose(0, 2, 3, 1)
    return x.reshape(len(x), *image_shape(x.shape[1:]))  # type: ignore[misc]


def stored_as(images: _Array, shape: Sequence[int]) -> _Array:
    """Undoes `channels_last`, for rows that had this shape."""
    if len(shape) == 3 and _channels_first(shape):
        return images.transpose(0, 3, 1, 2)
    return images.reshape(len(images), *shape)


def rows_at_once(shape: Sequence[int], model: PyTree = None) -> int:
    """How many rows to send through a network together. On a CPU they should stay in its cache.

    A `Network` anywhere in `model` that scales pictures up counts them at that size.
    """
    parts = jax.tree.leaves(model, is_leaf=lambda part: isinstance(part, Network))
    scaled = [part.image_size for part in parts if isinstance(part, Network) and part.image_size]
    values = max([math.prod(shape), *(3 * math.prod(size) for size in scaled)])
    pixels = _PIXELS_IN_CACHE if jax.default_backend() == "cpu" else _PIXELS_ON_ACCELERATOR
    return int(np.clip(3 * pixels // values, 2, 1024))


def _channels_first(shape: Sequence[int]) -> bool:
    return shape[0] in _CHANNELS and shape[2] not in _CHANNELS
