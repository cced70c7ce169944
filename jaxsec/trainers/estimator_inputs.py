"""Rows and labels in the form in which an estimator's owner has them."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.errors import InputError
from jaxsec.experiment.edit import Edit


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """One way to feed an estimator. Each call gives fresh copies, which it is free to change.

    Attributes:
      form: `"features"` are jaxsec's own. A table's `"seen columns"` or `"all columns"` are a
        frame. An `"array"` has the input's shape, type and units, and `"flat"` is that as rows.
      indices: whether labels are class indices, and not the data's own values.
    """

    data: Dataset
    form: str
    indices: bool = False

    @property
    def left_out(self) -> list[str]:
        """The columns that it is given, but that are no features, so that poison has none."""
        if self.form != "all columns":
            return []
        names = self._frames.at(np.zeros(0, int)).columns
        return [repr(name) for place, name in enumerate(names) if place not in self._frames.seen]

    def rows(self, x: np.ndarray) -> Any:
        """For a split's `x`, the input's very rows. For others, the rows with those features."""
        if self._frames is None:
            return self.crafted(x)
        for split in (self.data.train, self.data.validation, self.data.test):
            if np.array_equal(x, split.x):
                return self._given(self._frames.at(split.position))
        return self._given(self._frames.of(x, as_exported=False))

    def crafted(self, x: np.ndarray) -> Any:
        """The rows with these features, as they are exported."""
        if self._frames is not None:
            return self._given(self._frames.of(x))
        if self.form == "features":
            return np.array(x)
        codec: Any = self.data.codec
        values = np.round(x * codec.scale) if codec.dtype.kind != "f" else x
        return values.astype(codec.dtype).reshape(len(x), *self._shape)

    def training(self, edit: Edit | None = None, keep: np.ndarray | None = None) -> tuple[Any, Any]:
        """The clean rows and then the edit's, less those that a defence dropped."""
        train = self.data.train
        edit = edit or Edit.nothing(train)
        edited, kept = edit.applied(self.data), slice(None) if keep is None else keep
        labels = self.to_labels(edited.labels[kept])
        if self._frames is None:
            return self.crafted(edited.x[kept]), labels
        import pandas as pd

        parts = [self._frames.at(train.position)]
        parts += [self._frames.of(edit.x)] if len(edit.x) else []
        frame = pd.concat(parts, ignore_index=True).iloc[kept].reset_index(drop=True)
        return self._given(frame), labels

    def to_labels(self, indices: np.ndarray) -> np.ndarray:
        as_they_are = self.indices or not len(self.data.classes)
        return indices.copy() if as_they_are else self.data.classes[indices]

    def from_labels(self, labels: Any, rows: int, name: str = "The estimator") -> np.ndarray:
        """Class indices, or standardised values of a numeric target."""
        labels, classes, targets = np.ravel(labels), self.data.classes, self.data.train.labels
        if len(classes):
            known = self.to_labels(np.arange(len(classes))).tolist()
            places = {label: index for index, label in enumerate(known)}
            read = np.array([places.get(label, np.nan) for label in labels.tolist()])
        else:
            read = (labels.astype(float) - targets.mean()) / targets.std()
        if len(read) != rows or not np.isfinite(read).all():
            wanted = "one of the labels that it was fitted on" if len(classes) else "a number"
            raise InputError(f"{name} predicts something else; return {wanted} for each row.")
        return read

    @functools.cached_property
    def _frames(self) -> Any:
        return self.data.codec.frames if self.form.endswith("columns") else None  # type: ignore[attr-defined]

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.data.codec.shape if self.form == "array" else self.data.train.x.shape[1:]

    def _given(self, frame: Any) -> Any:
        seen = self._frames.seen if self.form == "seen columns" else slice(None)
        return self._frames.as_given(frame.iloc[:, seen].copy())


def ways_to_feed(model: Any, data: Dataset, on_features: bool) -> list[Inputs]:
    """The first that the estimator can be fitted on is used. XGBoost takes only class indices."""
    if on_features:
        return [Inputs(data, "features", indices=True)]
    if data.codec.is_table:
        forms = ["seen columns", "all columns"][: 1 + bool(Inputs(data, "all columns").left_out)]
        forms = forms[::-1] if _counts_columns(model) else forms
    else:
        forms = ["flat", "array"][: 1 + (len(data.codec.shape) > 1)]
    are_indices = data.classes.tolist() == list(range(len(data.classes)))
    ways = itertools.product([False, True][: 2 - are_indices], forms)
    return [Inputs(data, form, indices) for indices, form in ways]


def _counts_columns(model: Any) -> bool:
    """Whether a ColumnTransformer picks columns by their places, which leaving one out moves."""
    from sklearn.compose import ColumnTransformer

    parts = model.get_params().values() if hasattr(model, "get_params") else ()
    first = next((part for part in parts if isinstance(part, ColumnTransformer)), None)
    picks = [columns for *_, columns in first.transformers] if first else []
    ends = [[p.start, p.stop] if isinstance(p, slice) else np.ravel(p).tolist() for p in picks]
    return any(isinstance(end, int) for each in ends for end in each)
