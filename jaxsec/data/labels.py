"""Class labels in any of their usual forms, and splits stratified by them."""

import numpy as np

from jaxsec.errors import InputError

MAX_CLASSES = 1000
_SHARES = {"train": 0.6, "validation": 0.2, "test": 0.2}


def as_labels(y: np.ndarray, name: str) -> np.ndarray:
    """One label a row, from a vector, a column or one-hot rows."""
    if y.dtype.kind in "OS":
        y = y.astype(str)
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise InputError(f"{name} holds NaN or infinity; drop the rows that have no label.")
    if y.ndim == 2 and y.shape[1] == 1:
        return y[:, 0]
    if (
        y.ndim == 2
        and y.dtype.kind in "biuf"
        and np.all((y == 1).sum(1) == 1)
        and np.isin(y, (0, 1)).all()
    ):
        return y.argmax(axis=1)
    if y.ndim != 1:
        raise InputError(f"{name} has shape {y.shape} and is not one-hot; give one label a row.")
    return y


def in_form_of(example: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Undoes `as_labels`, so that the result can be joined to labels like `example`."""
    if example.ndim == 1:
        return labels
    if example.shape[1] == 1:
        return labels[:, None]
    return (labels[:, None] == np.arange(example.shape[1])).astype(example.dtype)


def find_classes(train_labels: np.ndarray, name: str, regression: bool = False) -> np.ndarray:
    """The distinct labels, sorted as scikit-learn sorts them. A numeric target has none."""
    classes = np.unique(train_labels)
    if regression:
        if classes.dtype.kind not in "iuf" or len(classes) < 2:
            raise InputError(f"{name} is not numbers that vary; regression needs such a target.")
        return classes[:0]
    if len(classes) < 2:
        found = f"only the class {classes[0]}" if len(classes) else "only empty cells"
        raise InputError(f"{name} has {found}; a classifier needs two classes or more.")
    measured = classes.dtype.kind == "f" and np.any(classes % 1)  # fractions are seldom classes
    if len(classes) > (20 if measured else min(MAX_CLASSES, max(20, len(train_labels) / 2))):
        raise InputError(
            f"{name} has {len(classes):,} distinct values in {len(train_labels):,} rows, too many "
            f"to be classes; choose up to {MAX_CLASSES:,} class labels, or --regression."
        )
    return classes


def class_indices(labels: np.ndarray, classes: np.ndarray, name: str) -> np.ndarray:
    """Each label's position among `classes` or, if there are none, its own value."""
    if not len(classes):
        return labels
    unknown = labels[~np.isin(labels, classes)]
    if len(unknown):
        raise InputError(
            f"{name} has the class {unknown[0]}, which no training row has; add some or drop it."
        )
    return np.searchsorted(classes, labels)


def draw_splits(
    labels: np.ndarray, first_copy: np.ndarray, missing: list[str], seed: int, stratified: bool
) -> dict[str, np.ndarray]:
    """Positions of the training rows and of each `missing` split, stratified by label.

    Each row goes where its `first_copy` does. Every class keeps a training row, however small it
    is; scikit-learn's splitters refuse those.
    """
    if seed < 0:
        raise InputError(f"The seed is {seed}; give 0 or more.")
    labels = labels if stratified else np.zeros(len(labels))
    generator = np.random.default_rng(seed)
    assigned = np.zeros(len(labels), int)
    whole = sum(_SHARES[name] for name in ("train", *missing))
    owed = np.zeros(len(missing))  # rounding is carried over, so small classes still add up
    distinct = first_copy == np.arange(len(labels))
    for label in np.unique(labels):
        rows = generator.permutation(np.flatnonzero(distinct & (labels == label)))
        size = len(rows)
        for index, name in enumerate(missing):
            owed[index] += size * _SHARES[name] / whole
            count = int(np.clip(round(owed[index]), 0, len(rows) - 1))
            assigned[rows[:count]], rows = index + 1, rows[count:]
            owed[index] -= count
    assigned = assigned[first_copy]
    splits = {name: np.flatnonzero(assigned == i) for i, name in enumerate(("train", *missing))}
    for name, rows in splits.items():
        if not len(rows):
            raise InputError(f"{len(labels)} rows are too few to spare any for {name}; give more.")
    return splits


def describe_splits(sizes: dict[str, int], missing: list[str], seed: int, stratified: bool) -> str:
    """A sentence for the report."""
    counts = ", ".join(f"{sizes[name]:,} {name}" for name in _SHARES)
    if not missing:
        return f"The splits were used as given: {counts} rows."
    how = "at random, stratified by class," if stratified else "at random"
    return (
        f"The {' and '.join(missing)} rows were drawn {how} with seed {seed}: {counts} rows. "
        "splits.npz lists them."
    )
