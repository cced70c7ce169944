"""Data and networks from flags. A sweep asks for the same ones many times, so they are kept."""

import functools
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsec.errors import InputError

if TYPE_CHECKING:
    from jaxsec.core import Network
    from jaxsec.core.language import LanguageModel
    from jaxsec.data import Dataset


@functools.lru_cache(1)
def dataset(source: str, **options: Any) -> "Dataset":
    from jaxsec import data

    return data.load(source, **options)


def names_a_factory(model: str) -> bool:
    return re.fullmatch(r".+:[^\W\d][\w.]*", model) is not None and not Path(model).is_dir()


@functools.lru_cache(2)
def network(name: str, data: "Dataset", layer: str | None, image_size: int | None) -> "Network":
    from jaxsec import models
    from jaxsec.core.suitability import suited_to

    if name not in ("mlp", "cnn") and not names_a_factory(name):
        return suited_to(models.pretrained(name, image_size=image_size, layer=layer), data)
    check_image_size(data, image_size)
    if name in ("mlp", "cnn"):
        return getattr(models, name)(data, layer=layer)
    os.environ.setdefault("KERAS_BACKEND", "jax")
    sys.path.append(str(Path.cwd()))  # as with `python -m`
    return suited_to(models.from_factory(name, data, layer=layer), data)


def check_image_size(data: "Dataset", image_size: int | None) -> None:
    """For a model that scales nothing itself: refuse a size that reading did not bring about."""
    if image_size is not None and not (
        data.file_names and data.codec.shape[:2] == (image_size, image_size)
    ):
        raise InputError(
            "--image-size scales down the images of class folders, and sets a pretrained model's "
            f"size; {data.name} has rows of shape {data.codec.shape}, so drop it."
        )


@functools.lru_cache(2)
def language_model(name: str) -> "LanguageModel":
    from jaxsec.models import language

    return language.load(name)


def forget() -> None:
    """Files may change between commands."""
    dataset.cache_clear()
    network.cache_clear()
    language_model.cache_clear()
