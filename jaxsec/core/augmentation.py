"""The random crops and flips with which owners train on pictures."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxsec.core.images import channels_last, stored_as

_CROP_SHARE = 8


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Called as `(key, pictures[rows, …])`, it draws afresh for each picture. It is differentiable.

    Attributes:
      crop: pad with zeros by an eighth of the shorter side, and cut out a window of the old size.
      flip: mirror half of the pictures from left to right.
    """

    crop: bool = True
    flip: bool = True

    def __call__(self, key: jax.Array, x: jax.Array) -> jax.Array:
        images, (crop_key, flip_key) = channels_last(x), jax.random.split(key)
        if self.flip:
            mirrored = jax.random.bernoulli(flip_key, shape=(len(x), 1, 1, 1))
            images = jnp.where(mirrored, images[:, :, ::-1], images)
        if self.crop:
            size = images.shape[1:]
            margin = max(min(size[:2]) // _CROP_SHARE, 1)
            padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
            corners = jax.random.randint(crop_key, (len(x), 3), 0, 2 * margin + 1).at[:, 2].set(0)
            images = jax.vmap(lambda a, at: jax.lax.dynamic_slice(a, at, size))(padded, corners)
        return stored_as(images, x.shape[1:])

    def __str__(self) -> str:
        return "random " + " and ".join(["crops"] * self.crop + ["flips"] * self.flip)
