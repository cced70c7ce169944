"""Data sets from folders of class folders, with each picture as a viewer shows it."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from jaxsec.core.dataset import Dataset
from jaxsec.data.arrays import MAX_VALUES, from_arrays
from jaxsec.data.class_folders import labelled_files
from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TURNED = (5, 6, 7, 8)  # the orientations that swap width and height
_DEPTHS = (8, 10, 12, 14, 16)  # what cameras and scanners store in 16 bits
_DEEP_COLOUR = re.compile(r"(RGBA?);16([BLN])")
_SMALL_FILE = 20_000  # bytes; threads only slow the reading of these


class _Header(NamedTuple):
    size: tuple[int, int]
    grey: bool
    transparent: bool
    brightest: int | None  # of a 16-bit image


def read_folders(root: Path, seed: int, image_size: int | None = None) -> Dataset:
    """`root/CLASS/FILE`, or the same under a folder for each split.

    Rows are in the order of their paths. Images become RGB, or grey if all are, and take the
    commonest size, or `image_size` squared if they are at least that large.
    """
    listed, remarks = labelled_files(root)
    paths = [path for files in listed.values() for path in files]
    headers = list(_each(_header, paths))
    size = Counter(header.size for header in headers).most_common(1)[0][0]
    if image_size is not None and min(size) >= image_size:
        size = image_size, image_size
    grey = all(header.grey for header in headers)
    shape = (len(paths), size[1], size[0], *(() if grey else (3,)))
    cure = "scale them as they are read with --image-size, or use fewer"
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{len(paths):,} images of {size[0]}×{size[1]} hold {math.prod(shape):,} values and "
            f"the limit is {MAX_VALUES:,}; {cure}."
        )
    require_memory(9 * math.prod(shape), "Reading the images", cure)
    # One depth for them all, so that a dark picture stays darker than a bright one.
    brightest = max(header.brightest or 0 for header in headers)
    depth = next(depth for depth in _DEPTHS if brightest < 2**depth)
    pixels = _each(lambda path: _pixels(path, size, grey, depth), paths)
    rows = np.fromiter(pixels, (np.uint8, shape[1:]), len(paths))

    parts = np.split(rows, np.cumsum([len(files) for files in listed.values()])[:-1])
    pairs: dict[str, Any] = {
        split: (x, np.array(list(files.values())))
        for (split, files), x in zip(listed.items(), parts, strict=True)
    }
    data = from_arrays(
        *pairs.pop("train"), **pairs, seed=seed, name=root.resolve().name, pixels=True
    )
    names = {
        split: tuple(path.relative_to(root).as_posix() for path in files)
        for split, files in listed.items()
    }
    return dataclasses.replace(
        data,
        notes=(_describe(headers, size, grey, depth), *remarks, *data.notes),
        file_names=dict.fromkeys(data.drawn, names["train"]) | names,
    )


def _describe(headers: list[_Header], size: tuple[int, int], grey: bool, depth: int) -> str:
    note = f"{len(headers):,} images were read as {size[0]}×{size[1]} {'grey' if grey else 'RGB'}"
    note += ", in the order of their paths."
    if resized := sum(header.size != size for header in headers):
        note += f" {resized:,} of another size were scaled and cropped to fit."
    if deep := sum(header.brightest is not None for header in headers):
        note += f" {deep:,} stored in 16 bits were read with {2**depth - 1:,} as white."
    if transparent := sum(header.transparent for header in headers):
        note += f" {transparent:,} with transparency were laid on a plain background."
    return note


def _each(read: Callable[[Path], Any], paths: list[Path]) -> Iterator[Any]:
    if not paths[0].is_file() or paths[0].stat().st_size < _SMALL_FILE:
        yield from map(read, paths)
    else:
        with ThreadPoolExecutor(4) as pool:
            yield from pool.map(read, paths)


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}); repair or remove it.") from None


def _header(path: Path) -> _Header:
    with _opened(path) as image:
        if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
            raise ValueError("it has 32 bits a pixel; save such images as arrays in an .npz file")
        deep = _sixteen_bits(image, path)
        # This reads XMP too. Pillow turns a TIFF by itself.
        turned = image.format != "TIFF" and _orientation(image) in _TURNED
        width, height = image.size[::-1] if turned else image.size
        grey = Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA")
        brightest = None if deep is None else int(np.atleast_3d(deep)[..., :3].max())
        return _Header((width, height), grey, image.has_transparency_data, brightest)


def _orientation(image: Image.Image) -> int | None:
    return image.getexif().get(ExifTags.Base.Orientation)


def _sixteen_bits(image: ImageFile.ImageFile, path: Path) -> np.ndarray | None:
    """The stored values, if they have 16 bits. Call it before anything loads the image."""
    if image.mode.startswith("I"):
        return np.asarray(image)
    if not image.tile or not _DEEP_COLOUR.search(str(image.tile[0].args)):
        return None

    # Pillow keeps only the high byte of a colour. Read in the other byte order, it keeps the low.
    def swapped(args: Any) -> Any:
        if not isinstance(args, str):
            return swapped(args[0]), *args[1:]
        return args[:-1] + ("L" if args.endswith("B") else "B")

    with _opened(path) as low:
        low.tile = [tile._replace(args=swapped(tile.args)) for tile in low.tile]
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low)


def _pixels(path: Path, size: tuple[int, int], grey: bool, depth: int) -> np.ndarray:
    with _opened(path) as file:
        file.draft(None, (4 * max(size),) * 2)  # a JPEG can be decoded at a fraction of its size
        image: Image.Image = file
        if (deep := _sixteen_bits(file, path)) is not None:
            white = [2**depth - 1] * 3 + [2**16 - 1] if file.mode == "RGBA" else 2**depth - 1
            image = Image.fromarray(np.round(deep / white * 255).astype(np.uint8))
            if (orientation := _orientation(file)) is not None:
                image.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            image = _on_a_background(image.convert("RGBA"))
        image = image.convert("L" if grey else "RGB")
        return np.asarray(image if image.size == size else ImageOps.fit(image, size))


def _on_a_background(image: Image.Image) -> Image.Image:
    """On white, unless that would hide all of it."""
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.min(shown.getextrema()) < 240:
        return shown
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
