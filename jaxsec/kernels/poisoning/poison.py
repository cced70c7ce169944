"""A set of poison rows, and the simplest way to make one."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.learner import Rows
from jaxsec.kernels.poisoning.constraints import Constraints


class Poison(NamedTuple):
    """Rows to add to a training set, and the index of the training row behind each."""

    rows: Rows
    origin: jax.Array

    def first(self, count: int) -> Poison:
        """The same slots, with all but the first `count` emptied."""
        weight = self.rows.weight
        return self._replace(rows=self.rows._replace(weight=weight * (weight.cumsum() <= count)))


def flip_labels(
    key: jax.Array,
    train: Rows,
    constraints: Constraints,
    labels: jax.Array,
    source_classes: ArrayLike = True,
) -> Poison:
    """For each of `labels`, a copy of a random training row of another class, under that label.

    This is the control that a search must beat, and a start for joint refinement. No row takes
    the same label twice until all have.

    Args:
      key: chooses the rows.
      train: the rows to copy.
      constraints: copies are moved inside their bounds.
      labels: class indices, `[slots]`.
      source_classes: masks the classes that may be copied, `[classes]`.
    """
    classes = train.y.shape[1]
    own = jnp.argmax(train.y, axis=1)
    usable = jnp.broadcast_to(source_classes, classes)[own] & (train.weight > 0)
    eligible = usable & (own != jnp.arange(classes)[:, None])
    queue = jnp.argsort(jnp.where(eligible, jax.random.uniform(key, own.shape), 2), axis=1)
    y = jax.nn.one_hot(labels, classes, dtype=train.y.dtype)
    turn = jnp.sum((jnp.cumsum(y, axis=0) - 1) * y, axis=1).astype(int)
    origin = queue[labels, turn % eligible.sum(axis=1)[labels]].astype(jnp.int32)
    return Poison(Rows(constraints.admit(train.x[origin]), y, jnp.ones_like(y[:, 0])), origin)


def flip_targets(key: jax.Array, train: Rows, constraints: Constraints, sides: jax.Array) -> Poison:
    """`flip_labels` for a numeric target: random training rows, each given an extreme value.

    Args:
      key, train, constraints: as in `flip_labels`.
      sides: `[slots]`. 1 is the highest training value, −1 the lowest, and 0 the one further from
        the row's own.
    """
    origin = jax.random.randint(key, sides.shape, 0, len(train.x), jnp.int32)
    low, high = train.y.min(), train.y.max()
    upward = jnp.where(sides[:, None] == 0, train.y[origin] < (low + high) / 2, sides[:, None] > 0)
    y = jnp.where(upward, high, low)
    return Poison(Rows(constraints.admit(train.x[origin]), y, jnp.ones_like(y[:, 0])), origin)
