"""One entry point for every kind of input."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.data.arrays import from_arrays, read_npz
from jaxsec.data.images import read_folders
from jaxsec.data.tables import TableOptions, read_table
from jaxsec.errors import InputError

BUILT_IN = ("digits",)


def load(
    source: str | os.PathLike[str],
    *,
    table: TableOptions | None = None,
    seed: int = 0,
    regression: bool = False,
) -> Dataset:
    """Load a built-in data set by name, an `.npz` file, a table, or class folders of images.

    Splits that the source lacks are drawn by `seed`. `table` says how to read a table. With
    `regression`, the label is one numeric target.
    """
    path = Path(source)
    if source not in BUILT_IN and not path.exists():
        raise InputError(
            f"{source} does not exist; give a table, an .npz file, a folder of class folders or a "
            f"built-in name ({', '.join(BUILT_IN)})."
        )
    if source not in BUILT_IN and not path.is_dir() and path.suffix.lower() != ".npz":
        return read_table(path, table or TableOptions(), seed, regression)
    if table not in (None, TableOptions()):
        raise InputError(
            f"{source} is not a table, so options such as --label do not apply; drop them."
        )
    if regression and (source in BUILT_IN or path.is_dir()):
        raise InputError(f"{source} has classes, not a numeric target; drop --regression.")
    if source in BUILT_IN:
        return _digits(seed)
    return read_folders(path, seed) if path.is_dir() else read_npz(path, seed, regression)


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
