"""The parts of a report's page. They hold plain data, so they are stored in its JSON too."""

import base64
import dataclasses
import io
from typing import Literal

import numpy as np


@dataclasses.dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    block: Literal["table"] = "table"


@dataclasses.dataclass(frozen=True)
class Series:
    """Points with a name and, optionally, an interval around each `y`."""

    name: str
    x: list[float]
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None


@dataclasses.dataclass(frozen=True)
class Chart:
    """`lines` joins each series' points; `agreement` scatters them about the line y = x."""

    style: Literal["lines", "agreement"]
    x_label: str
    y_label: str
    series: list[Series]
    block: Literal["chart"] = "chart"


@dataclasses.dataclass(frozen=True)
class Gallery:
    images: list[str]  # PNG files in base 64
    captions: list[str]
    block: Literal["gallery"] = "gallery"


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    text: str
    content: Table | Chart | Gallery
    in_terminal: bool = False


def gallery(images: np.ndarray, captions: list[str]) -> Gallery:
    """A gallery of images `[count, height, width, 1 or 3 or 4]` with values in [0, 1]."""
    from PIL import Image

    encoded = []
    for image in np.round(255 * np.clip(images, 0, 1)).astype(np.uint8):
        file = io.BytesIO()
        Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(file, "PNG")
        encoded.append(base64.b64encode(file.getvalue()).decode())
    return Gallery(encoded, captions)
