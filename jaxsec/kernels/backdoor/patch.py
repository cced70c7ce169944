"""The visible trigger that the invisible one is compared with, and the images to stamp it on."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.images import channels_last, image_shape, stored_as
from jaxsec.errors import InputError
from jaxsec.kernels.backdoor.crafting import Bounds

_CELLS = 4


def random_patch(key: jax.Array, side: int, channels: int) -> jax.Array:
    """A `[side, side, channels]` grid of 4×4 cells, each 0 or 1 in each channel.

    It is the visible trigger of Saha et al. (2020).

    Args:
      key: chooses the cells.
      side, channels: its size in pixels, and the pictures' channels. Both are static.
    """
    cells = jax.random.permutation(key, jnp.arange(_CELLS**2 * channels) % 2)
    cell = jnp.arange(side) * min(_CELLS, side) // side
    return cells.reshape(_CELLS, _CELLS, channels)[cell[:, None], cell].astype(float)


def stamp(x: jax.Array, patch: jax.Array, bounds: Bounds = (0.0, 1.0)) -> jax.Array:
    """The pictures `x` with `patch`, scaled from [0, 1] to `bounds`, in the lower right corner.

    Args:
      x: pictures, `[count, …]`, in any layout that jaxsec reads.
      patch: `[height, width, channels]`, with the pictures' channels or one.
      bounds: the valid range of values.
    """
    picture = image_shape(x.shape[1:])
    fits = picture and patch.ndim == 3 and patch.shape[2] in (1, picture[2])
    if not (picture and fits and patch.shape[0] <= picture[0] and patch.shape[1] <= picture[1]):
        raise InputError(
            f"A patch of shape {patch.shape} does not fit rows of shape {x.shape[1:]}; give "
            "pictures, and a patch of (height, width, channels) that is no larger."
        )
    if not jnp.issubdtype(x.dtype, jnp.floating) and bounds == (0.0, 1.0):
        raise InputError(f"The images are {x.dtype}; scale them to floats, or give their bounds.")
    pixels = (bounds[0] * (1 - patch) + bounds[1] * patch).astype(x.dtype)
    height, width, _ = patch.shape
    stamped = channels_last(jnp.asarray(x)).at[:, -height:, -width:].set(pixels)
    return stored_as(stamped, x.shape[1:])


def bystanders(key: jax.Array, labels: jax.Array, target: ArrayLike, count: int) -> jax.Array:
    """`count` random rows of other classes than `target`, to `stamp` and relabel as that class.

    That is the poison of BadNets (Gu et al. 2017).

    Args:
      key: chooses the rows.
      labels, target: every training row's class, `[rows]`, and the attacker's.
      count: it is static, and at most the number of such rows.

    >>> sorted(bystanders(jax.random.key(0), jnp.array([0, 1, 1, 2]), 1, 2).tolist())
    [0, 3]
    """
    return jnp.argsort(jax.random.uniform(key, labels.shape) + (labels == target))[:count]
