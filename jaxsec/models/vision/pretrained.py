"""Image classifiers and backbones by hub name or folder, with their own preprocessing inside."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

import jax

from jaxsec.core.network import Activations, Network
from jaxsec.core.numerics import PyTree
from jaxsec.errors import InputError
from jaxsec.models import hub, weights
from jaxsec.models.adapters.pytorch.module import from_torch
from jaxsec.models.extras import require
from jaxsec.models.vision.resnets import is_plain_resnet, resnet


def pretrained(
    source: str | os.PathLike[str], *, image_size: int | None = None, layer: str | None = None
) -> Network:
    """An image model from transformers or timm, such as `"facebook/dinov2-small"`.

    The network takes pictures in [0, 1], of any size and layout, so ε stays in pixels. Only
    safetensors are read, and no code from the folder is run. Every model but a plain timm ResNet
    needs PyTorch, and the library that it was saved from.

    Args:
      source: a hub name, or a folder from `save_pretrained` that holds its image processor too.
      image_size: the side that pictures are scaled to; by default the one it was trained at.
      layer: the submodule whose output is the features. The default is the input of the
        classification layer or, for a backbone, its pooled output.
    """
    folder = hub.locate(source, check=lambda folder: _check(source, folder))
    _check(source, folder)
    if is_plain_resnet(config := weights.read_config(folder)):
        return resnet(folder, image_size=image_size, layer=layer)

    from jaxsec.models.vision import torch_models

    load = torch_models.from_timm if "architecture" in config else torch_models.from_transformers
    model = load(source, folder, image_size)
    inner = from_torch(
        model.module,
        factory=model.fresh,
        layer=layer,
        has_head=model.has_head,
        channels_first=True,
    )

    def forward(params: PyTree, state: PyTree, x: jax.Array, key: jax.Array | None) -> Activations:
        return inner.forward(params, state, model.preprocessing(x), key)

    size = model.preprocessing.size
    return dataclasses.replace(inner, forward=forward, name=model.name, image_size=size)


def _check(source: object, folder: Path) -> None:
    """What the settings alone rule out, so that no weights are fetched for it."""
    config = weights.read_config(folder)
    for setting in ("auto_map", "quantization_config"):
        if config.get(setting):
            need = "code of its own, which is never run" if setting == "auto_map" else "quantising"
            raise InputError(
                f"{source} sets {setting}, so it needs {need}; load it yourself and return it "
                "from MODULE:FACTORY."
            )
    if is_plain_resnet(config):
        return
    require("torch", str(source))
    library = require("timm" if "architecture" in config else "transformers", str(source))
    if library.__name__ == "transformers":
        from jaxsec.models.vision.torch_models import transformers_class

        transformers_class(source, config)
