"""Data sets from folders of class folders."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from jaxsec.core.dataset import Dataset
from jaxsec.data.arrays import MAX_VALUES, from_arrays
from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TURNED = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


class _Header(NamedTuple):
    size: tuple[int, int]
    grey: bool


def read_folders(root: Path, seed: int) -> Dataset:
    """`root/CLASS/FILE`, or the same under `train/` and optionally `val/` and `test/`.

    Rows are in the order of their paths. Images become RGB, or grey if all are, and take the
    commonest size.
    """
    children = {child.name.lower(): child for child in _visible(root) if child.is_dir()}
    folders = {
        split: children[name]
        for split, names in _SPLIT_NAMES.items()
        for name in names
        if name in children
    }
    listed = {
        split: _labelled_files(folder)
        for split, folder in (folders if "train" in folders else {"train": root}).items()
    }
    paths = [path for files in listed.values() for path in files]
    headers = list(map(_header, paths))
    size, usual = Counter(header.size for header in headers).most_common(1)[0]
    grey = all(header.grey for header in headers)
    shape = (len(paths), size[1], size[0], *(() if grey else (3,)))
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{len(paths):,} images of {size[0]}×{size[1]} hold {math.prod(shape):,} values and "
            f"the limit is {MAX_VALUES:,}; use fewer or smaller images."
        )
    require_memory(9 * math.prod(shape), "Reading the images", "use fewer or smaller ones")
    with ThreadPoolExecutor(1 if math.prod(size) < 128**2 else None) as pool:
        pixels = pool.map(lambda path: _pixels(path, size, grey), paths)
        rows = np.fromiter(pixels, (np.uint8, shape[1:]), len(paths))
    parts = np.split(rows, np.cumsum([len(files) for files in listed.values()])[:-1])
    pairs = {
        split: (x, np.array(list(files.values())))
        for (split, files), x in zip(listed.items(), parts, strict=True)
    }
    validation, test, name = pairs.get("validation"), pairs.get("test"), root.resolve().name
    data = from_arrays(*pairs["train"], validation=validation, test=test, seed=seed, name=name)
    note = f"{len(paths):,} images were read as {size[0]}×{size[1]} {'grey' if grey else 'RGB'}"
    note += ", in the order of their paths."
    if usual < len(paths):
        note += f" {len(paths) - usual:,} of another size were scaled and cropped to fit."
    return dataclasses.replace(data, notes=(note, *data.notes))


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _images_under(folder: Path) -> Iterator[Path]:
    for path in _visible(folder):
        if path.suffix.lower() in _SUFFIXES:
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _images_under(path)


def _labelled_files(folder: Path) -> dict[Path, str]:
    files = {
        path: child.name
        for child in _visible(folder)
        if child.is_dir()
        for path in _images_under(child)
    }
    if not files:
        raise InputError(f"{folder} has no class folders of images; use {folder}/CLASS/image.png.")
    return files


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}); repair or remove it.") from None


def _header(path: Path) -> _Header:
    with _opened(path) as image:
        if image.mode in ("I", "F"):
            raise ValueError("it has 32 bits a pixel; save such images as arrays in an .npz file")
        turned = "exif" in image.info and image.getexif().get(0x0112) in _TURNED
        width, height = image.size[::-1] if turned else image.size
        return _Header((width, height), Image.getmodebase(image.mode) == "L" and image.mode != "P")


def _pixels(path: Path, size: tuple[int, int], grey: bool) -> np.ndarray:
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # Pillow would clip these at 255, not scale them
            image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
        image = image.convert("L" if grey else "RGB")
        return np.asarray(image if image.size == size else ImageOps.fit(image, size))
