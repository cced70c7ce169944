"""One entry point for every kind of input."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.data.arrays import from_arrays, read_npz
from jaxsec.data.images import read_folders
from jaxsec.data.tables import TableOptions, from_frame, is_frame, read_table
from jaxsec.errors import InputError

BUILT_IN = ("digits",)


def load(
    source: str | os.PathLike[str] | Any,
    *,
    table: TableOptions | None = None,
    seed: int = 0,
    regression: bool = False,
    image_size: int | None = None,
) -> Dataset:
    """Load a built-in data set by name, an `.npz` file, a table, or class folders of images.

    Args:
      source: the name or the path, or a DataFrame.
      table: how to read a table.
      seed: draws the splits that the source lacks.
      regression: whether the label is one numeric target.
      image_size: images in class folders that are at least this large are scaled and cropped to
        a square of this side as they are read. Other sources are left as they are.
    """
    if image_size is not None and image_size < 1:
        raise InputError(f"The image size is {image_size}; give a side in pixels, such as 64.")
    if is_frame(source):
        return from_frame(source, table=table, seed=seed, regression=regression)
    path, built_in = Path(source), source in BUILT_IN
    if not built_in and not path.exists():
        raise InputError(
            f"{source} does not exist; give a table, an .npz file, a folder of class folders or a "
            f"built-in name ({', '.join(BUILT_IN)})."
        )
    has_classes = built_in or path.is_dir()
    is_table = not has_classes and path.suffix.lower() != ".npz"
    if not is_table and table not in (None, TableOptions()):
        raise InputError(
            f"{source} is not a table, so options such as --label do not apply; drop them."
        )
    if regression and has_classes:
        raise InputError(f"{source} has classes, not a numeric target; drop --regression.")
    if built_in:
        return _digits(seed)
    if is_table:
        data = read_table(path, table or TableOptions(), seed, regression)
    elif path.is_dir():
        data = read_folders(path, seed, image_size)
    else:
        data = read_npz(path, seed, regression)
    return dataclasses.replace(data, files=(path.resolve(),))


def _digits(seed: int) -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    data = from_arrays(
        (digits.images / 16).astype(np.float32), digits.target, seed=seed, name="digits"
    )
    credit = (
        "The data is 1,797 handwritten digits of 8×8 pixels, scaled to [0, 1] (E. Alpaydin and "
        "C. Kaynak, UCI Machine Learning Repository, as shipped with scikit-learn)."
    )
    return dataclasses.replace(data, notes=(credit, *data.notes))
