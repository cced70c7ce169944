"""Data sets from arrays, in memory or in an `.npz` file."""

from __future__ import annotations

import dataclasses
import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxsec.core.dataset import Dataset, Export, Split
from jaxsec.core.images import channels_last, image_shape
from jaxsec.data import copies, npz
from jaxsec.data.array_values import are_pixels, whole_features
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
_Pair = tuple[ArrayLike, ArrayLike]


@dataclasses.dataclass(frozen=True)
class ArrayCodec:
    """Rows of any shape, flattened. uint8 pixels are scaled to [0, 1]; the rest is as given."""

    shape: tuple[int, ...]
    dtype: np.dtype
    scale: int  # what the values were divided by
    unit: np.ndarray
    value_range: tuple[float, float]  # of the training features
    label_form: np.ndarray  # the input's labels with no rows: a vector, a column or one-hot
    one_hot: tuple[()] = ()
    is_table: bool = False

    def encode(self, x: np.ndarray) -> np.ndarray:
        flat = x.reshape(len(x), math.prod(self.shape))
        return flat if flat.dtype.kind == "f" else flat / self.scale

    def read(self, path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
        path = Path(path)
        pairs, _ = npz.read_pairs(path)
        if len(pairs) > 1:
            raise InputError(f"{path.name} holds several splits; give only x and y.")
        x, labels = _checked(path.name, *pairs["train"])
        if x.shape[1:] != self.shape:
            raise InputError(
                f"The rows of {path.name} have shape {x.shape[1:]} and the data's {self.shape}; "
                "make them the same."
            )
        as_bytes = x.dtype == np.uint8 and self.value_range[1] <= 1 < x.max()
        if x.dtype.kind == "f" if self.scale > 1 else as_bytes:
            raise InputError(
                f"The rows of {path.name} are {x.dtype} and the data's {self.dtype}, so their "
                "scales may differ; use one type."
            )
        return self.encode(x), labels

    def matching(self, column: str, value: str, position: np.ndarray) -> np.ndarray:
        raise InputError(
            f"Arrays and images have no column {column!r}, and where: needs a table; choose the "
            "rows with class:NAME or rows:FILE."
        )

    def features_of(self, column: str | int) -> list[int]:
        if not str(column).isdecimal():
            raise InputError(
                f"Arrays have no column {column!r}; give a feature's position, from 0."
            )
        return [int(column)]

    def bound(self, value: float) -> np.ndarray:
        if self.scale > 1 and not 0 <= value <= 1:
            raise InputError(
                f"uint8 data is scaled to [0, 1], so {value:g} is no bound; give bounds on that "
                "scale."
            )
        if self.dtype.kind == "b":
            value = np.clip(value, 0, 1)
        elif self.scale == 1:
            limits = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
            value = min(max(value, float(limits.min)), float(limits.max))
        return np.full(math.prod(self.shape), float(value))

    def export(self, x: np.ndarray, labels: np.ndarray, origin: np.ndarray) -> Export:
        values = np.where(self.unit > 0, np.round(x * self.scale) + 0, x)  # + 0 mends −0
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
    pixels: bool | None = None,
) -> Dataset:
    """A data set from rows `x` of any shape and their labels `y`.

    Numbers are used as given, and features that are whole stay whole.

    Args:
      x, y: `[rows, …]`, and a vector, a column or one-hot rows of any label values.
      validation, test: each as `(x, y)`. One that is not given is drawn from those rows.
      seed: of that draw, which is stratified by class.
      name: for the report.
      regression: `y` is one numeric target.
      pixels: whether uint8 holds pixels, to be scaled to [0, 1]. By default its shape and values
        must make that clear.

    >>> data = from_arrays(np.arange(40.0).reshape(20, 2), ["no", "yes"] * 10)
    >>> len(data.train.x), len(data.test.x), data.classes.tolist()
    (12, 4, ['no', 'yes'])
    """
    offered = {"train": (x, y), "validation": validation, "test": test}
    given = {
        split: _checked(f"The {split} split", *pair)
        for split, pair in offered.items()
        if pair is not None
    }
    rows, labels = given["train"]
    scale = 1
    if rows.dtype == np.uint8 and (are_pixels(rows) if pixels is None else pixels):
        scale = 255
    for split, (other, _) in given.items():
        if other.shape[1:] != rows.shape[1:]:
            raise InputError(
                f"The {split} rows have shape {other.shape[1:]} and the training rows "
                f"{rows.shape[1:]}; make them the same."
            )
        if (other.dtype == np.uint8) != (rows.dtype == np.uint8):
            raise InputError(
                f"The {split} rows are {other.dtype} and the training rows {rows.dtype}, so "
                "their scales may differ; use one type."
            )
    encoded = sum(x.nbytes if x.dtype.kind == "f" else 8 * x.size for x, _ in given.values())
    require_memory(encoded, "Splitting the rows", "use a sample")
    classes = find_classes(labels, "y", regression)
    value_range = float(rows.min()) / scale, float(rows.max()) / scale
    whole = np.ones(rows[0].size, bool)
    if rows.dtype.kind == "f":
        whole = whole_features([x.astype(rows.dtype, copy=False) for x, _ in given.values()])
    label_form = np.asarray(y)[:0]
    codec = ArrayCodec(rows.shape[1:], rows.dtype, scale, whole / scale, value_range, label_form)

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
    sizes = {split: len(rows.x) for split, rows in splits.items()}
    notes = _describe(codec), *remarks, describe_splits(sizes, missing, seed, not regression)
    three = splits["train"], splits["validation"], splits["test"]
    return Dataset(name, *three, classes, codec, notes, tuple(missing))


def read_npz(path: Path, seed: int, regression: bool = False) -> Dataset:
    """`x` and `y`, or `x_train` and `y_train`; optionally `x_val`, `y_val`, `x_test`, `y_test`."""
    pairs, unused = npz.read_pairs(path)
    data = from_arrays(
        *pairs["train"],
        validation=pairs.get("validation"),
        test=pairs.get("test"),
        seed=seed,
        name=path.name,
        regression=regression,
    )
    remarks = [f"These arrays of {path.name} were not used: {', '.join(unused)}."] * bool(unused)
    return dataclasses.replace(data, notes=(*remarks, *data.notes))


def _describe(codec: ArrayCodec) -> str:
    if codec.scale > 1:
        return "uint8 features were divided by 255."
    if codec.dtype.kind != "f":
        return "Integer features were used as given."
    whole = np.count_nonzero(codec.unit)
    return "Features were used as given." + f" {whole:,} are whole, and stay so." * bool(whole)


def _checked(name: str, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    rows, labels = np.asarray(x), as_labels(np.asarray(y), f"{name}'s y")
    if rows.dtype.kind not in "biuf" or rows.ndim < 2 or not rows.size:
        raise InputError(
            f"{name}'s x is {rows.dtype} of shape {rows.shape}; give numbers, shaped "
            "(rows, features)."
        )
    if rows.size > MAX_VALUES:
        raise InputError(
            f"{name} has {rows.size:,} values and the limit is {MAX_VALUES:,}; use a sample."
        )
    if len(rows) != len(labels):
        raise InputError(
            f"{name} has {len(rows):,} rows in x and {len(labels):,} in y; make them equal."
        )
    finite = np.isfinite(rows).reshape(len(rows), -1).all(axis=1)
    if not finite.all():
        raise InputError(
            f"Row {np.argmin(finite)} of {name.replace('The ', 'the ')}'s x holds NaN or infinity; "
            "fill it in or drop the row."
        )
    return rows, labels
