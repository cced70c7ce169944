"""A pretrained model's scaling, cropping and standardising, as a differentiable function."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxsec.core.images import channels_last, image_shape
from jaxsec.errors import InputError

_Size = tuple[int, int]  # height and width
_MODES = ("center", "squash", "border")
_INTERPOLATIONS = tuple(method.name.lower() for method in Image.Resampling)
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_HALF = 0.50002  # so that an exact half goes up in float32 too
_SLACK = 1e-4  # a white area that rounding takes past 1 must keep its gradient


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """What Pillow does to a picture in [0, 1].

    As in Pillow, a picture whose values have 8 bits is rounded to them as it is scaled, and any
    other is not. Gradients pass straight through that rounding.

    Attributes:
      size: of the result, which is cut from the centre of the scaled picture.
      scaled: the size that the picture is first scaled to.
      mode: `center` scales it to cover that size, `border` to fit inside it, and `squash` to
        equal it.
      interpolation: the name of one of Pillow's filters.
      mean, deviation: for each channel.
      floor_crop: whether an odd margin is halved downward, rather than to the even number.
      reversed_channels: whether the model takes blue, green and red, in that order.
    """

    size: _Size
    scaled: _Size
    mode: str
    interpolation: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    floor_crop: bool = False
    reversed_channels: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("mode", _MODES), ("interpolation", _INTERPOLATIONS)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(
                    f"The model's preprocessing has the {name} {value!r}, which is not "
                    f"implemented; choose from {', '.join(choices)}."
                )
        if not all(8 <= side <= 2048 for side in self.size):
            raise InputError(f"The image size is {max(self.size)}; give from 8 to 2048.")

    def __call__(self, x: jax.Array) -> jax.Array:
        """A batch of pictures in any layout, as `[rows, *size, channels]`."""
        if image_shape(x.shape[1:]) is None:
            raise InputError(f"Rows of shape {x.shape[1:]} are not pictures; the model needs them.")
        x = channels_last(x)[..., :3]
        x = x[..., ::-1] if self.reversed_channels else x
        scaled, inside = self._scaled(*x.shape[1:3]), np.ones((*self.size, 1), bool)
        levels = 255 * jax.lax.stop_gradient(x)
        eight_bits = jnp.all(abs(levels - levels.round()) < 1e-3, axis=(1, 2, 3), keepdims=True)
        for axis in (2, 1):  # Pillow's order, which matters because it clips after each
            x = self._along(axis, x, scaled[axis - 1], eight_bits)
            spare = self.size[axis - 1] - x.shape[axis]
            margins = [(0, 0)] * 4
            margins[axis] = spare // 2, spare - spare // 2
            kept = np.pad(np.ones(x.shape[axis], bool), margins[axis])
            inside &= np.expand_dims(kept, (2 - axis, 2))
            x = jnp.pad(x, margins) if spare else x
        mean, deviation = (np.array(part, x.dtype) for part in (self.mean, self.deviation))
        if self.mode == "border":
            x = jnp.where(inside, x, np.round(255 * np.array(self.mean)).astype(x.dtype) / 255)
        return (x - mean) / deviation

    def _scaled(self, height: int, width: int) -> _Size:
        if self.mode == "squash":
            return self.scaled
        if self.mode == "center" and (side := self.scaled[0]) == self.scaled[1]:
            return side * height // min(height, width), side * width // min(height, width)
        ratios = height / self.scaled[0], width / self.scaled[1]
        ratio = max(ratios) if self.mode == "border" else min(ratios)
        return round(height / ratio), round(width / ratio)

    def _along(self, axis: int, x: jax.Array, scaled: int, eight_bits: jax.Array) -> jax.Array:
        """Scales one axis, and crops it."""
        margin = max(scaled - self.size[axis - 1], 0)
        start = margin // 2 if self.floor_crop else round(margin / 2)
        stop = start + scaled - margin
        if scaled == x.shape[axis]:
            return jax.lax.slice_in_dim(x, start, stop, axis=axis)
        weights = _weights(x.shape[axis], scaled, self.interpolation)[:, start:stop]
        formula = "nhwc,hs->nswc" if axis == 1 else "nhwc,ws->nhsc"
        x = jnp.einsum(formula, x, weights.astype(x.dtype), precision="highest")
        x = jnp.where(x < -_SLACK, 0, jnp.where(x > 1 + _SLACK, 1, x))
        rounded = jnp.floor(255 * x + _HALF) / 255
        return x + jax.lax.stop_gradient(jnp.where(eight_bits, rounded - x, 0))


@functools.lru_cache(8)
def _weights(before: int, after: int, interpolation: str) -> np.ndarray:
    """`[before, after]`. Scaling is linear, so Pillow gives its own weights for the identity."""
    identity = Image.fromarray(np.eye(before, dtype=np.float32))
    return np.asarray(identity.resize((after, before), Image.Resampling[interpolation.upper()]))


def timm_preprocessing(settings: Mapping[str, Any], image_size: int | None) -> Preprocessing:
    """timm's evaluation transform for a `pretrained_cfg`, with its defaults."""
    if settings.get("crop_border_pixels"):
        raise InputError("The model sets crop_border_pixels, which is not implemented; unset it.")
    channels, height, width = settings.get("input_size") or (3, 224, 224)
    if channels != 3:
        raise InputError(f"The model takes {channels} channels; give one that takes RGB pictures.")
    if image_size is not None:
        height = width = image_size
    share = settings.get("crop_pct") or 0.875
    return Preprocessing(
        (height, width),
        (math.floor(height / share), math.floor(width / share)),
        settings.get("crop_mode") or "center",
        settings.get("interpolation") or "bicubic",
        mean=tuple(settings.get("mean") or _IMAGENET["mean"]),
        deviation=tuple(settings.get("std") or _IMAGENET["std"]),
    )
