"""Data and networks from flags. A sweep asks for the same ones many times, so they are kept."""

import functools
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

    if name not in ("mlp", "cnn") and not names_a_factory(name):
        return models.resnet(name, image_size=image_size, layer=layer)
    if image_size is not None:
        raise InputError("--image-size is for a ResNet; drop it.")
    if name in ("mlp", "cnn"):
        return getattr(models, name)(data, layer=layer)
    sys.path.append(str(Path.cwd()))  # as with `python -m`
    return models.from_factory(name, data, layer=layer)


@functools.lru_cache(2)
def language_model(name: str) -> "LanguageModel":
    from jaxsec.models import language

    return language.load(name)


def forget() -> None:
    """Files may change between commands."""
    dataset.cache_clear()
    network.cache_clear()
    language_model.cache_clear()
