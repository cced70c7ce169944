"""timm's ResNets in Flax, with their preprocessing inside so that ε stays in pixels."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import traverse_util

from jaxsec.core.network import Network
from jaxsec.errors import InputError
from jaxsec.models import hub, weights
from jaxsec.models.adapters.linen import from_linen
from jaxsec.models.vision.preprocessing import Preprocessing, timm_preprocessing

_ARCHITECTURES = re.compile(r"(wide_)?resnet(18|26|34|50|101|152|200)(_2)?")
_NORM_NAMES = {
    "weight": ("params", "scale"),
    "bias": ("params", "bias"),
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "var"),
}
_Layer = tuple[int, int]  # a convolution's side and its output channels


def _normalized_conv(x: jax.Array, layer: _Layer, stride: int, conv: str, norm: str) -> jax.Array:
    side, channels = layer
    x = nn.Conv(channels, (side, side), stride, side // 2, use_bias=False, name=conv)(x)
    return nn.BatchNorm(True, momentum=0.9, name=norm)(x)


class _Block(nn.Module):
    layers: tuple[_Layer, ...]
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y, strided = x, [side for side, _ in self.layers].index(3)
        for index, layer in enumerate(self.layers):
            stride = self.stride if index == strided else 1
            y = nn.relu(y) if index else y
            y = _normalized_conv(y, layer, stride, f"conv{index + 1}", f"bn{index + 1}")
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = _normalized_conv(x, (1, y.shape[-1]), self.stride, "downsample_0", "downsample_1")
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Takes pictures in [0, 1] of any size, and returns their pooled features."""

    stem: _Layer
    stages: tuple[tuple[tuple[_Layer, ...], ...], ...]
    preprocessing: Preprocessing

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(_normalized_conv(self.preprocessing(x), self.stem, 2, "conv1", "bn1"))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, blocks in enumerate(self.stages):
            for index, layers in enumerate(blocks):
                stride = 2 if stage and not index else 1
                x = _Block(layers, stride, name=f"layer{stage + 1}_{index}")(x)
        return x.mean(axis=(1, 2))


def resnet(
    source: str | os.PathLike[str], *, image_size: int | None = None, layer: str | None = None
) -> Network:
    """A timm ResNet by hub name, such as `"timm/resnet18.a1_in1k"`, or from its folder.

    Args:
      source: holds `config.json` and `model.safetensors`.
      image_size: the side that pictures are scaled to; by default the one it was trained at.
      layer: a block such as `"layer3_1"`. The default is the pooled features.
    """

    def checked(folder: Path) -> dict[str, Any]:
        if not is_plain_resnet(config := weights.read_config(folder)):
            kind = config.get("architecture") or config.get("model_type")
            raise InputError(
                f"{source} is a {kind}, and not a plain timm ResNet with average pooling; use "
                "models.pretrained."
            )
        return config

    folder = hub.locate(source, check=checked)
    config = checked(folder)
    preprocessing = timm_preprocessing(config.get("pretrained_cfg", config), image_size)
    tensors = weights.read_tensors(folder)
    try:
        module = ResNet(
            stem=_layer(tensors["conv1.weight"]),
            stages=tuple(_blocks(tensors, stage) for stage in range(1, 5)),
            preprocessing=preprocessing,
        )
    except KeyError as missing:
        raise InputError(f"{source} lacks {missing}; save it again with timm.") from None
    network, variables = from_linen(module, layer=layer), _variables(tensors)
    _check_shapes(source, module, variables)
    params = variables.pop("params")
    return dataclasses.replace(
        network,
        params=params,
        state=variables,
        name=config["architecture"],
        image_size=preprocessing.size,
    )


def is_plain_resnet(config: dict[str, Any]) -> bool:
    """Whether `resnet` implements the model that this `config.json` describes."""
    return (
        _ARCHITECTURES.fullmatch(str(config.get("architecture"))) is not None
        and config.get("global_pool", "avg") == "avg"
        and set(config.get("model_args") or ()) <= {"num_classes", "drop_rate"}
    )


def _layer(kernel: np.ndarray) -> _Layer:
    return kernel.shape[-1], len(kernel)


def _blocks(tensors: dict[str, np.ndarray], stage: int) -> tuple[tuple[_Layer, ...], ...]:
    def layers(block: int) -> tuple[_Layer, ...]:
        names = (f"layer{stage}.{block}.conv{index}.weight" for index in (1, 2, 3))
        return tuple(_layer(tensors[name]) for name in names if name in tensors)

    return tuple(filter(None, map(layers, range(len(tensors)))))


def _variables(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    flat = {}
    for name, tensor in tensors.items():
        *path, leaf = re.sub(r"\.(\d)", r"_\1", name).split(".")
        if tensor.ndim == 4:
            flat["params", *path, "kernel"] = tensor.transpose(2, 3, 1, 0)
        elif leaf in _NORM_NAMES and path != ["fc"]:
            flat[_NORM_NAMES[leaf][0], *path, _NORM_NAMES[leaf][1]] = tensor
    return jax.device_put(traverse_util.unflatten_dict(flat))


def _check_shapes(source: object, module: ResNet, variables: dict[str, Any]) -> None:
    example = jax.ShapeDtypeStruct((1, *module.preprocessing.size, 3), jnp.float32)
    needed = jax.eval_shape(functools.partial(module.init, jax.random.key(0)), example)
    wanted, found = (
        {(path, leaf.shape) for path, leaf in traverse_util.flatten_dict(tree, sep=".").items()}
        for tree in (needed, variables)
    )
    if wanted != found:
        raise InputError(
            f"The weights of {source} do not fit a plain ResNet at {min(wanted ^ found)[0]}; "
            "save it again with timm."
        )
