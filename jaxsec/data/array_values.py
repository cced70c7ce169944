"""What the numbers in an array are: pixels or counts, whole or free."""

import math
from collections.abc import Sequence

import numpy as np

from jaxsec.core.images import image_shape
from jaxsec.errors import InputError

_DARKEST_PICTURES = 32  # a whole set of pictures has some value at least this high
_BRIGHT_SHARE = 0.05  # of the non-zero pixels, at least this many are in the upper half
_LARGEST_WHOLE = 2**24  # beyond this, every float32 is whole


def are_pixels(x: np.ndarray) -> bool:
    """Whether uint8 rows are pixels rather than counts. Shape and values must agree on it."""
    largest, flat = int(x.max()), x.ndim == 2
    if largest < _DARKEST_PICTURES and (flat or largest <= 1):
        return False
    if not flat and largest >= _DARKEST_PICTURES:
        return True
    bright = bool(np.count_nonzero(x >= 128) >= _BRIGHT_SHARE * np.count_nonzero(x))
    if flat and bright == _could_be_picture(x.shape[1:]):
        return bright
    shape = ", or shape them (rows, height, width)" if flat else ""
    raise InputError(
        f"The rows are uint8 of shape {x.shape[1:]} with values up to {largest}, so they could be "
        "pixels or counts; save counts as int16 to use them as given, and divide pixels by 255"
        f"{shape}."
    )


def whole_features(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """For each feature of floating-point rows, whether it holds whole numbers alone.

    A picture's pixels are judged together, since a few at its edge are whole by chance.
    """
    shape = arrays[0].shape[1:]
    flats = [x.reshape(len(x), -1) for x in arrays]
    low, high = np.min([x.min(0) for x in flats], 0), np.max([x.max(0) for x in flats], 0)
    whole = np.maximum(-low, high).astype(float) < _LARGEST_WHOLE
    for x in flats:
        for start in range(0, len(x), 1024):
            if whole.any():
                block = x[start : start + 1024]
                whole &= (block == np.round(block)).all(axis=0)
    in_unit_range = low.min() >= 0 and high.max() <= 1
    if len(shape) > 1 and _could_be_picture(shape):
        return np.full_like(whole, whole.all() and not in_unit_range)
    if whole.all():
        return whole
    return whole & (low < high) & (not (in_unit_range and _could_be_picture(shape)))


def _could_be_picture(shape: tuple[int, ...]) -> bool:
    """As it is, or as a flattened colour square."""
    size = math.prod(shape)
    return bool(image_shape(shape) or (size % 3 == 0 and image_shape((size // 3,))))
