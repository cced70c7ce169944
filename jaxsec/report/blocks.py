"""The parts of a report's page. They hold plain data, so they are stored in its JSON too."""

import base64
import dataclasses
import io
from typing import Any, Literal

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
    """`lines` joins marked points and `trace` unmarked ones; `agreement` scatters about y = x."""

    style: Literal["lines", "trace", "agreement"]
    x_label: str
    y_label: str
    series: list[Series]
    block: Literal["chart"] = "chart"


@dataclasses.dataclass(frozen=True)
class Gallery:
    images: list[str]  # PNG files in base 64
    captions: list[str]
    group: int = 1  # how many images stay side by side
    block: Literal["gallery"] = "gallery"


@dataclasses.dataclass(frozen=True)
class HeatMap:
    corner: str
    rows: list[str]
    columns: list[str]
    values: list[list[float | None]]
    block: Literal["heat_map"] = "heat_map"

    def shade(self, value: float) -> float:
        """From 0 at the lowest value, or at zero if that is lower, to 1 at the highest."""
        known = [0, *(cell for row in self.values for cell in row if cell is not None)]
        return (value - min(known)) / ((max(known) - min(known)) or 1)


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    text: str
    content: Table | Chart | Gallery | HeatMap
    in_terminal: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Section":
        content = dict(fields["content"])
        if "series" in content:
            content["series"] = [Series(**series) for series in content["series"]]
        kinds = {kind.block: kind for kind in (Table, Chart, Gallery, HeatMap)}  # type: ignore[attr-defined]
        block = kinds[content["block"]](**content)
        return cls(fields["title"], fields["text"], block, fields["in_terminal"])


def points(rate: float, interval: list[float]) -> str:
    """A rate and its interval in percentage points, for a table."""
    return f"{100 * rate:z.1f} ({100 * interval[0]:z.1f} to {100 * interval[1]:z.1f})"


def png(image: np.ndarray) -> bytes:
    """A uint8 image `[height, width, 1 or 3 or 4]` as a PNG file."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(file, "PNG")
    return file.getvalue()


def gallery(images: np.ndarray, captions: list[str], group: int = 1) -> Gallery:
    """A gallery of images `[count, height, width, 1 or 3 or 4]` with values in [0, 1]."""
    pixels = np.round(255 * np.clip(images, 0, 1)).astype(np.uint8)
    return Gallery([base64.b64encode(png(image)).decode() for image in pixels], captions, group)
