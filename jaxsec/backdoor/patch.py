"""The visible trigger that the invisible one is compared with."""

import jax
import jax.numpy as jnp

from jaxsec.backdoor.crafting import Bounds
from jaxsec.core.images import channels_last, stored_as

_CELLS = 4


def random_patch(key: jax.Array, side: int, channels: int) -> jax.Array:
    """A `[side, side, channels]` grid of 4×4 cells, each 0 or 1 in each channel."""
    cells = jax.random.permutation(key, jnp.arange(_CELLS**2 * channels) % 2)
    cell = jnp.arange(side) * min(_CELLS, side) // side
    return cells.reshape(_CELLS, _CELLS, channels)[cell[:, None], cell].astype(float)


def stamp(x: jax.Array, patch: jax.Array, bounds: Bounds = (0.0, 1.0)) -> jax.Array:
    """The pictures `x` with `patch`, scaled from [0, 1] to `bounds`, in the lower right corner."""
    pixels = (bounds[0] * (1 - patch) + bounds[1] * patch).astype(x.dtype)
    height, width, _ = patch.shape
    stamped = channels_last(jnp.asarray(x)).at[:, -height:, -width:].set(pixels)
    return stored_as(stamped, x.shape[1:])
