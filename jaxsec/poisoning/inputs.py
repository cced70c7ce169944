"""A data set and a configuration, as the pytrees that kernels take."""

import jax
import numpy as np

from jaxsec.core.dataset import Dataset, Split
from jaxsec.core.learner import Rows
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.constraints import Constraints, make_constraints


def rows_of(split: Split, data: Dataset) -> Rows:
    """In the precision now in force. Classes are one-hot, and a numeric target is standardised."""
    x = split.x.astype(jax.dtypes.canonicalize_dtype(float))
    y = targets_of(split.labels, data)
    return jax.device_put(Rows(x, y.astype(x.dtype), np.ones_like(x[:, 0])))  # type: ignore[arg-type]


def targets_of(labels: np.ndarray, data: Dataset) -> np.ndarray:
    if len(data.classes):
        return labels[:, None] == np.arange(len(data.classes))
    return (labels[:, None] - data.train.labels.mean()) / data.train.labels.std()


def labels_of(y: np.ndarray, data: Dataset) -> np.ndarray:
    """The user's own label values. A numeric target becomes the nearest training value."""
    if len(data.classes):
        return data.classes[y.argmax(axis=1)]
    values = np.unique(data.train.labels)
    standard = targets_of(values, data)[:, 0]
    return values[np.searchsorted((standard[1:] + standard[:-1]) / 2, y[:, 0])]


def constraints_of(data: Dataset, config: Config) -> Constraints:
    codec = data.codec
    lower, upper = map(codec.bound, config.bounds) if config.bounds else (None, None)
    return make_constraints(
        data.train.x,
        lower=lower,
        upper=upper,
        frozen=[feature for column in config.frozen for feature in codec.features_of(column)],
        integer=np.flatnonzero(codec.unit).tolist(),
        one_hot=codec.one_hot,
        unit=codec.unit,
        max_l2=config.max_l2,
        max_linf=config.max_linf,
    )
