"""Finds the `Preprocessing` that equals a transformers image processor, by trying it."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from jaxsec.errors import InputError, users_code
from jaxsec.models import weights
from jaxsec.models.vision.preprocessing import Preprocessing

_TOLERANCE = 2.5 / 255  # each of two roundings can fall either way


def processor_preprocessing(
    source: object, folder: Path, config: Any, image_size: int | None
) -> Preprocessing:
    """The processor saved in `folder`. With `image_size`, all of its lengths are scaled alike."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    settings = weights.read_optional(folder / "processor_config.json").get("image_processor")
    if not (settings := settings or weights.read_optional(folder / "preprocessor_config.json")):
        raise InputError(
            f"{source} has no preprocessor_config.json, so its pictures' size and scale are "
            "unknown; save its image processor there too, with save_pretrained."
        )
    if settings.get("auto_map"):
        raise InputError(f"The image processor of {source} is its own code, which is never run.")
    with users_code(f"The image processor of {source} fails", "save it again"):
        processor = AutoImageProcessor.from_pretrained(
            folder, config=config, backend="pil", trust_remote_code=False, local_files_only=True
        )
        found = _match(processor)
    if found is None:
        raise InputError(
            f"The {type(processor).__name__} of {source} does more than scale, crop and "
            "standardise to one size; put the steps inside a module of MODULE:FACTORY."
        )
    if image_size is None:
        return found
    height, width = (
        new * image_size // old for new, old in zip(found.scaled, found.size, strict=True)
    )
    return dataclasses.replace(found, size=(image_size, image_size), scaled=(height, width))


def _match(processor: Any) -> Preprocessing | None:
    def process(pixels: np.ndarray) -> np.ndarray:
        batch = processor(Image.fromarray(pixels), return_tensors="np")["pixel_values"]
        return batch[0].transpose(1, 2, 0)

    noise = np.random.default_rng(0).integers(0, 256, (45, 67, 3), dtype=np.uint8)
    expected = process(noise)
    black, white = (process(np.full_like(noise, value)) for value in (0, 255))
    centre = len(black) // 2, black.shape[1] // 2
    deviation = 1 / (white[centre] - black[centre]).astype(float)
    if process(noise.swapaxes(0, 1).copy()).shape != expected.shape:
        return None
    for scaled, mode in _scalings(processor):
        candidate = Preprocessing(
            expected.shape[:2],
            scaled,
            mode,
            Image.Resampling(processor.resample).name.lower(),
            mean=tuple((-black[centre] * deviation).tolist()),
            deviation=tuple(deviation.tolist()),
            floor_crop=True,
            reversed_channels=bool(getattr(processor, "do_flip_channel_order", False)),
        )
        ours = jax.jit(candidate)(noise[None] / np.float32(255))[0]
        if np.max(np.abs(np.asarray(ours) - expected) * deviation) < _TOLERANCE:
            return candidate
    return None


def _scalings(processor: Any) -> Iterator[tuple[tuple[int, int], str]]:
    """What processors mean by their `size`: itself, or the share of a larger one that is kept."""
    size = processor.size
    if not (side := size.get("shortest_edge") or size.get("height")):
        return
    sides = side, size.get("width") or side
    modes = ("center", "squash") if size.get("shortest_edge") else ("squash",)
    for share in dict.fromkeys((getattr(processor, "crop_pct", None) or 1, 1, 224 / 256)):
        for mode in modes:
            yield (int(sides[0] / share), int(sides[1] / share)), mode
