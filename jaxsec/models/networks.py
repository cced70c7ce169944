"""The built-in networks, which an evaluation trains on the user's data."""

from __future__ import annotations

import dataclasses
import functools

import jax
import numpy as np
from flax import linen as nn

from jaxsec.core.dataset import Dataset
from jaxsec.core.images import channels_last, image_shape
from jaxsec.core.network import Network
from jaxsec.errors import InputError
from jaxsec.models.adapters.linen import from_linen

_GRID = 4  # larger pictures are averaged down to this before the feature layer


class CNN(nn.Module):
    """Three 3×3 convolutions, each pooled, then a feature layer and a classification layer."""

    classes: int
    mean: float = 0.0
    deviation: float = 1.0
    channels: tuple[int, ...] = (32, 64, 128)
    width: int = 256

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = (channels_last(x) - self.mean) / self.deviation
        for channels in self.channels:
            x = nn.Conv(channels, (3, 3), use_bias=False)(x)
            x = nn.max_pool(x, (2, 2), (2, 2), padding="SAME")
            # Bias and ReLU commute with the pooling, and after it cost a quarter as much.
            x = nn.relu(x + self.param(f"bias_{channels}", nn.initializers.zeros, (channels,)))
        if (window := tuple(-(-side // _GRID) for side in x.shape[1:3])) != (1, 1):
            x = nn.avg_pool(x, window, window, padding="SAME")
        x = nn.relu(nn.Dense(self.width, name="features")(x.reshape(len(x), -1)))
        return nn.Dense(self.classes, name="logits")(x)


class MLP(nn.Module):
    """One hidden layer of ReLUs on flattened rows."""

    outputs: int
    width: int = 64

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.Dense(self.width, name="features")(x.reshape(len(x), -1)))
        return nn.Dense(self.outputs, name="logits")(x)


def mlp(data: Dataset, *, layer: str | None = None) -> Network:
    """An untrained `MLP` with an output for each class, or one for a numeric target.

    Args:
      data: gives the number of classes.
      layer: the path of the layer whose output is the features; by default the hidden one.
    """
    return _wrapped(MLP(len(data.classes) or 1), layer)


def cnn(data: Dataset, *, layer: str | None = None) -> Network:
    """An untrained `CNN` that fits these pictures and standardises them itself.

    Args:
      data: gives the pictures' shape and scale, and the number of classes.
      layer: as in `mlp`.
    """
    if image_shape(data.codec.shape) is None:
        raise InputError(
            f"Rows of shape {data.codec.shape} are not pictures, so the CNN cannot take them; "
            "give (height, width) or (height, width, channels), or your own model."
        )
    sample = data.train.x[:: max(len(data.train.x) // 1000, 1)].astype(np.float64)
    module = CNN(len(data.classes) or 1, float(sample.mean()), float(sample.std()) or 1.0)
    return _wrapped(module, layer)


@functools.lru_cache(16)  # equal modules then share their compilations
def _wrapped(module: nn.Module, layer: str | None) -> Network:
    return dataclasses.replace(from_linen(module, layer=layer), name=type(module).__name__.lower())
