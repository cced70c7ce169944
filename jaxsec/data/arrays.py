"""Data sets from arrays, in memory or in an `.npz` file."""

import dataclasses
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxsec.core.dataset import Dataset, Export, Split
from jaxsec.core.images import channels_last, image_shape
from jaxsec.data import copies
from jaxsec.data.labels import (
    as_labels,
    class_indices,
    describe_splits,
    draw_splits,
    find_classes,
    in_form_of,
)
from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

MAX_VALUES = 500_000_000
"""The most numbers in one data set: 4 GB in float64."""
_SUFFIXES = {"train": "train", "validation": "val", "test": "test"}
_Pair = tuple[ArrayLike, ArrayLike]


@dataclasses.dataclass(frozen=True)
class ArrayCodec:
    """Rows of any shape, flattened. uint8 is scaled to [0, 1]; everything else is as given."""

    shape: tuple[int, ...]
    dtype: np.dtype
    value_range: tuple[float, float]  # of the training features, for display
    label_form: np.ndarray  # the input's labels with no rows: a vector, a column or one-hot
    one_hot: tuple[()] = ()
    is_table: bool = False

    @property
    def scale(self) -> int:
        return 255 if self.dtype == np.uint8 else 1

    @property
    def unit(self) -> np.ndarray:
        return np.full(math.prod(self.shape), 0.0 if self.dtype.kind == "f" else 1 / self.scale)

    def encode(self, x: np.ndarray) -> np.ndarray:
        flat = x.reshape(len(x), math.prod(self.shape))
        return flat if flat.dtype.kind == "f" else flat / self.scale

    def features_of(self, column: str | int) -> list[int]:
        if not str(column).isdecimal():
            raise InputError(
                f"Arrays have no column {column!r}; give a feature's position, from 0."
            )
        return [int(column)]

    def bound(self, value: float) -> np.ndarray:
        if self.dtype == np.uint8 and not 0 <= value <= 1:
            raise InputError(
                f"uint8 data is scaled to [0, 1], so {value:g} is no bound; give bounds on that "
                "scale."
            )
        if self.dtype.kind == "b":
            value = np.clip(value, 0, 1)
        elif self.dtype != np.uint8:
            limits = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
            value = min(max(value, float(limits.min)), float(limits.max))
        return np.full(math.prod(self.shape), float(value))

    def export(self, x: np.ndarray, labels: np.ndarray, origin: np.ndarray) -> Export:
        values = x if self.dtype.kind == "f" else np.round(x * self.scale)
        rows = values.astype(self.dtype).reshape(len(x), *self.shape)
        features = self.encode(rows).astype(float)
        arrays = {"x": rows, "y": in_form_of(self.label_form, labels)}
        return Export(arrays, labels, features, images=self._images(features))

    def _images(self, features: np.ndarray) -> np.ndarray | None:
        """The rows as pictures, if their shape suggests that they are."""
        if image_shape(self.shape) is None:
            return None
        low, high = self.value_range
        return channels_last(((features - low) / ((high - low) or 1)).reshape(-1, *self.shape))


def from_arrays(
    x: ArrayLike,
    y: ArrayLike,
    *,
    validation: _Pair | None = None,
    test: _Pair | None = None,
    seed: int = 0,
    name: str = "arrays",
    regression: bool = False,
) -> Dataset:
    """A data set from rows `x` of any shape and their labels `y`.

    A split that is not given, as `(x, y)`, is drawn from those rows, stratified, by `seed`. Float
    arrays are used as given, uint8 is scaled to [0, 1], and integer features stay integers. With
    `regression`, `y` is one numeric target.

    >>> data = from_arrays(np.arange(40.0).reshape(20, 2), ["no", "yes"] * 10)
    >>> len(data.train.x), len(data.test.x), data.classes.tolist()
    (12, 4, ['no', 'yes'])
    """
    offered = {"train": (x, y), "validation": validation, "test": test}
    given = {split: _checked(split, *pair) for split, pair in offered.items() if pair is not None}
    rows, labels = given["train"]
    for split, (other, _) in given.items():
        if other.shape[1:] != rows.shape[1:]:
            raise InputError(
                f"The {split} rows have shape {other.shape[1:]} and the training rows "
                f"{rows.shape[1:]}; make them the same."
            )
        if (other.dtype == np.uint8) != (rows.dtype == np.uint8):
            raise InputError(
                f"The {split} rows are {other.dtype} and the training rows {rows.dtype}, and only "
                "uint8 is scaled; use one type."
            )
    encoded = sum(x.nbytes if x.dtype.kind == "f" else 8 * x.size for x, _ in given.values())
    require_memory(encoded, "Splitting the rows", "use a sample")
    classes = find_classes(labels, "y", regression)
    scale = 255 if rows.dtype == np.uint8 else 1
    value_range = float(rows.min()) / scale, float(rows.max()) / scale
    codec = ArrayCodec(rows.shape[1:], rows.dtype, value_range, np.asarray(y)[:0])

    missing = [split for split in offered if split not in given]
    indices = {s: class_indices(y, classes, f"The {s} split") for s, (_, y) in given.items()}
    common = np.result_type(*(x.dtype for x, _ in given.values()))
    prints = {
        split: copies.fingerprints(x.astype(common, copy=False), indices[split])
        for split, (x, _) in given.items()
    }
    first = copies.first_copies(prints["train"])
    remarks = copies.describe(first) if missing else []
    sources = {split: (split, np.arange(len(x))) for split, (x, _) in given.items()}
    for split, position in draw_splits(labels, first, missing, seed, not regression).items():
        sources[split] = "train", position
    (source, position), others = sources["test"], (sources[s] for s in ("train", "validation"))
    fresh = copies.unseen(prints[source][position], (prints[s][at] for s, at in others))
    if shared := len(position) - len(fresh):
        sources["test"] = source, position[fresh]
        remarks.append(f"{shared:,} test rows are in another split too, and were left out.")
    splits = {
        split: Split(codec.encode(given[source][0][at]), indices[source][at], at)
        for split, (source, at) in sources.items()
    }
    reading = {"f": "Features were used as given.", "b": "Features were used as 0 and 1."}.get(
        rows.dtype.kind,
        "uint8 features were divided by 255."
        if scale > 1
        else "Integer features were used as given.",
    )
    sizes = {split: len(rows.x) for split, rows in splits.items()}
    notes = reading, *remarks, describe_splits(sizes, missing, seed, not regression)
    return Dataset(name, **splits, classes=classes, codec=codec, notes=notes, drawn=tuple(missing))


def read_npz(path: Path, seed: int, regression: bool = False) -> Dataset:
    """`x` and `y`, or `x_train` and `y_train`; optionally `x_val`, `y_val`, `x_test`, `y_test`."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > 8 * MAX_VALUES:
            raise InputError(
                f"{path.name} unpacks to {size / 1e9:.1f} GB and the limit is "
                f"{8 * MAX_VALUES / 1e9:.0f} GB; use a sample."
            )
        require_memory(2 * size, f"Reading {path.name}", "use a sample")
        with np.load(path, allow_pickle=False) as file:
            keys = {key.lower(): key for key in file.files}
            pairs = {}
            for split, suffix in _SUFFIXES.items():
                names = (
                    ("x", "y")
                    if split == "train" and "x_train" not in keys
                    else (f"x_{suffix}", f"y_{suffix}")
                )
                if all(name in keys for name in names):
                    pairs[split] = file[keys[names[0]]], file[keys[names[1]]]
                elif split == "train" or any(name in keys for name in names):
                    raise InputError(
                        f"{path.name} holds {', '.join(file.files) or 'nothing'}; it needs x and "
                        "y, or "
                        "x_train and y_train, and both x and y of any other split."
                    )
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(
            f"Cannot read {path.name} ({error}); save plain arrays with numpy.savez."
        ) from None
    x, y = pairs.pop("train")
    return from_arrays(x, y, **pairs, seed=seed, name=path.name, regression=regression)


def _checked(split: str, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    rows, labels = np.asarray(x), as_labels(np.asarray(y), f"The {split} split's y")
    if rows.dtype.kind not in "biuf" or rows.ndim < 2 or not rows.size:
        raise InputError(
            f"The {split} split's x is {rows.dtype} of shape {rows.shape}; give numbers, shaped "
            "(rows, features)."
        )
    if rows.size > MAX_VALUES:
        raise InputError(
            f"The {split} split has {rows.size:,} values and the limit is {MAX_VALUES:,}; use a "
            "sample."
        )
    if len(rows) != len(labels):
        raise InputError(
            f"The {split} split has {len(rows):,} rows in x and {len(labels):,} in y; make them "
            "equal."
        )
    finite = np.isfinite(rows).reshape(len(rows), -1).all(axis=1)
    if not finite.all():
        raise InputError(
            f"Row {np.argmin(finite)} of the {split} split's x holds NaN or infinity; fill it in "
            "or drop the row."
        )
    return rows, labels
