"""From a data set to the pytrees that kernels take, and back to the user's own rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsec.core.dataset import Dataset, Export, folded
from jaxsec.core.learner import Rows
from jaxsec.errors import InputError
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.goal import Goal, SplitName
from jaxsec.experiment.trainer import Job
from jaxsec.kernels.poisoning.constraints import Constraints, make_constraints
from jaxsec.kernels.poisoning.poison import Poison


def rows_of(data: Dataset, split: SplitName = "train", goal: Goal | None = None) -> Rows:
    """On the host: a split as kernels take it, in JAX's current precision.

    Args:
      data: from `jaxsec.data`.
      split: `"train"`, `"validation"` or `"test"`.
      goal: gives its own rows and weights for that split. By default every row has weight 1.

    Returns:
      Rows whose `y` is one-hot, or one standardised column for a numeric target.
    """
    return jax.device_put(_on_host(data, split, goal))


def aimed_rows(data: Dataset, goal: Goal | None = None) -> Rows:
    """On the host: a goal's validation rows and then its training rows, for a search to aim at.

    The more rows it aims at, the better poison carries over to rows that it never saw.

    Args:
      data, goal: as in `rows_of`.
    """
    parts = _on_host(data, "validation", goal), _on_host(data, "train", goal)
    return jax.device_put(jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts))


def constraints_of(
    data: Dataset,
    *,
    bounds: tuple[float, float] | None = None,
    frozen: Sequence[str | int] = (),
    max_l2: float | None = None,
    max_linf: float | None = None,
) -> Constraints:
    """On the host: the valid rows of a table or an array, with whole numbers and categories.

    Args:
      data: from `jaxsec.data`.
      bounds: for every feature, in the input's units. None is each one's training range.
      frozen: columns, by name or position, that keep the values of the row behind the poison.
      max_l2, max_linf: how far a row may be from that row, in units of each feature's range.
    """
    codec = data.codec
    lower, upper = map(codec.bound, bounds) if bounds else (None, None)
    return make_constraints(
        data.train.x,
        lower=lower,
        upper=upper,
        frozen=[feature for column in frozen for feature in codec.features_of(column)],
        integer=np.flatnonzero(codec.unit).tolist(),
        one_hot=codec.one_hot,
        unit=codec.unit,
        max_l2=max_l2,
        max_linf=max_linf,
    )


def export(data: Dataset, poison: Poison | Edit) -> Export:
    """On the host: crafted rows in the input's own units, dtype, columns and label values.

    Args:
      data: the data set that they were crafted for.
      poison: from a kernel, whose empty slots are left out, or an attack's `Edit`.

    Returns:
      `arrays["x"]` and `arrays["y"]`, the `features` that a model sees when they are read back,
      and for a table its `csv`.
    """
    edit = as_edit(poison, data) if isinstance(poison, Poison) else poison
    labels = data.classes[edit.labels] if len(data.classes) else edit.labels
    return data.codec.export(edit.x, labels, data.train.position[edit.origin])


def class_index(name: Any, data: Dataset, role: str) -> int:
    """The position in `data.classes` of the class that the user named."""
    names, wanted = [str(label) for label in data.classes.tolist()], str(name).strip()
    for spell in (str, folded, lambda text: text.removesuffix(".0")):
        matches = [index for index, known in enumerate(names) if spell(known) == spell(wanted)]
        if len(matches) == 1:
            return matches[0]
    shown = ", ".join(names[:20]) + ", …" * (len(names) > 20)
    raise InputError(f"The {role} {wanted!r} is not a class; choose from {shown}.")


def targets_of(labels: np.ndarray, data: Dataset) -> np.ndarray:
    """One-hot rows, or a standardised column."""
    if len(data.classes):
        return labels[:, None] == np.arange(len(data.classes))
    return (labels[:, None] - data.train.labels.mean()) / data.train.labels.std()


def as_poison(edit: Edit, data: Dataset, slots: int) -> Poison:
    """Padded to `slots`, in JAX's current precision."""
    spare = Edit.copies(data.train, np.zeros(max(slots, 1) - len(edit.x), int))
    x, labels, origin = (np.concatenate(pair) for pair in zip(edit[:3], spare[:3], strict=True))
    rows = _floats(x, targets_of(labels, data), np.arange(len(x)) < len(edit.x))
    return Poison(rows, origin.astype(np.int32))  # type: ignore[arg-type]


def as_edit(poison: Poison, data: Dataset) -> Edit:
    """The slots in use. A numeric target becomes the nearest training value."""
    x, y, weight = (np.asarray(array, float) for array in poison.rows)
    labels = y.argmax(axis=1)
    if not len(data.classes):
        values = np.unique(data.train.labels)
        standard = targets_of(values, data)[:, 0]
        labels = values[np.searchsorted((standard[1:] + standard[:-1]) / 2, y[:, 0])]
    return Edit(x[weight > 0], labels[weight > 0], np.asarray(poison.origin)[weight > 0])


def as_training(job: Job, data: Dataset, slots: int) -> tuple[Poison, np.ndarray]:
    """A job's padded rows, and the clean rows' weights. Dropped and replaced rows have weight 0."""
    edit, count = job.edit, len(data.train.x)
    poison, places = as_poison(edit, data, slots), edit.places(data.train)
    keep = np.ones(count + len(places), bool) if job.keep is None else job.keep
    weight = np.array(poison.rows.weight)
    weight[: len(places)] = keep[places]
    clean = keep[:count].astype(weight.dtype)
    clean[places[places < count]] = 0
    return poison._replace(rows=poison.rows._replace(weight=weight)), clean  # type: ignore[arg-type]


def _on_host(data: Dataset, split: SplitName, goal: Goal | None) -> Rows:
    x, labels, weight = (goal or Goal()).rows(data, split)
    return _floats(x, targets_of(labels, data) if len(data.classes) else labels[:, None], weight)


def _floats(*arrays: np.ndarray) -> Rows:
    dtype = jax.dtypes.canonicalize_dtype(float)
    return Rows(*(array.astype(dtype, copy=False) for array in arrays))  # type: ignore[arg-type]
