"""Where the search for poison starts: training rows, relabelled rows and paired rows."""

import dataclasses
import enum
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.learner import Rows
from jaxsec.errors import InputError


class Kind(enum.IntEnum):
    """How an initial point was made."""

    OWN_LABEL = 0
    OTHER_LABEL = 1
    PAIRED = 2


class Points(NamedTuple):
    """Candidate rows. `origin` is the index of the training row that each was made from."""

    x: jax.Array
    y: jax.Array
    origin: jax.Array
    kind: jax.Array


@dataclasses.dataclass(frozen=True)
class PointRecipe:
    """Which initial points to make. One draw of every kind gives 2C² − C points for C classes.

    Attributes:
      own_label: one random row of each class.
      other_labels: under how many other labels each of those rows is repeated; None is all.
      paired: two mixtures for each pair of classes.
      mix: λ, the weight of the first row in a mixture.
      draws: how many times to draw new rows and do all this.
      cap: the most points to make; a random subset is kept, and `skipped` counts the rest.
    """

    own_label: bool = True
    other_labels: int | None = None
    paired: bool = True
    mix: float = 0.5
    draws: int = 1
    cap: int | None = None

    def __post_init__(self) -> None:
        if not (self.own_label or self.paired or self.other_labels != 0):
            raise InputError("Every kind of initial point is switched off; switch one on.")
        if not 0 <= self.mix <= 1:
            raise InputError(f"mix is {self.mix}; give a weight from 0 to 1.")
        if self.draws < 1 or (self.cap is not None and self.cap < 1):
            raise InputError("draws and cap count initial points; give each as 1 or more.")
        if self.other_labels is not None and self.other_labels < 0:
            raise InputError(f"other_labels is {self.other_labels}; give 0 or more.")

    def counts(self, classes: int) -> dict[Kind, int]:
        """How many points of each kind there are before the cap."""
        others = classes - 1 if self.other_labels is None else min(self.other_labels, classes - 1)
        return {
            Kind.OWN_LABEL: self.draws * classes * self.own_label,
            Kind.OTHER_LABEL: self.draws * classes * others,
            Kind.PAIRED: self.draws * classes * (classes - 1) * self.paired,
        }

    def size(self, classes: int) -> int:
        """How many points are made."""
        total = sum(self.counts(classes).values())
        return min(total, self.cap or total)

    def skipped(self, classes: int) -> int:
        """How many points the cap leaves out."""
        return sum(self.counts(classes).values()) - self.size(classes)


def pair_points(
    first: jax.Array, second: jax.Array, lower: jax.Array, upper: jax.Array, mix: float = 0.5
) -> tuple[jax.Array, jax.Array]:
    """The two paired points of rows x₁ and x₂ with features in [a, b]; both take either label.

    They are `a + λ(b−x₁) + (1−λ)(x₂−a)`, labelled as x₁, and its mirror image in the range,
    `a + λ(x₁−a) + (1−λ)(b−x₂)`, labelled as x₂.
    """
    one = lower + mix * (upper - first) + (1 - mix) * (second - lower)
    return one, lower + upper - one


def draw_rows(uniform: jax.Array, eligible: jax.Array) -> jax.Array:
    """The row that a uniform number in [0, 1) picks among those that are `eligible`."""
    seen = jnp.cumsum(eligible)
    return jnp.argmax(seen > jnp.floor(uniform * seen[-1]))


def initial_points(
    key: jax.Array,
    train: Rows,
    lower: jax.Array,
    upper: jax.Array,
    recipe: PointRecipe = PointRecipe(),
) -> Points:
    """Make the initial points of `recipe` from the training rows.

    >>> train = Rows.from_labels(jnp.eye(3), jnp.arange(3), classes=3)
    >>> points = initial_points(jax.random.key(0), train, jnp.zeros(3), jnp.ones(3))
    >>> jnp.bincount(points.kind).tolist()
    [3, 6, 6]
    """
    classes = train.y.shape[1]
    counts = recipe.counts(classes)
    total = sum(counts.values())
    # All the randomness comes from one call: each call costs compilation time.
    shape = recipe.draws, classes, classes + 1
    noise, lottery = jnp.split(
        jax.random.uniform(key, (math.prod(shape) + total,)), [math.prod(shape)]
    )
    noise = noise.reshape(shape)
    of_class = (jnp.argmax(train.y, axis=1) == jnp.arange(classes)[:, None]) & (train.weight > 0)
    drawn = jax.vmap(jax.vmap(draw_rows), (0, None))(noise[..., 0], of_class).ravel()

    draw, own, other, kind = _layout(classes, recipe.draws, counts)
    label = jnp.asarray(np.where(kind == Kind.OTHER_LABEL, other, own))
    if 0 < counts[Kind.OTHER_LABEL] < recipe.draws * classes * (classes - 1):
        # Only some of the other labels are used, so shuffle which.
        shuffled = 1 + jnp.argsort(noise[..., 2:], axis=-1)
        shift = shuffled[draw, own, np.maximum((other - own) % classes - 1, 0)]
        label = jnp.where(kind == Kind.OTHER_LABEL, (own + shift) % classes, label)

    plan = draw * classes + own, draw * classes + other, label, kind, own < other
    if recipe.skipped(classes):
        kept = jnp.sort(jnp.argsort(lottery)[: recipe.cap])
        plan = jax.tree.map(lambda column: jnp.asarray(column)[kept], plan)
    own_slot, other_slot, label, kinds, comes_first = plan
    origin = drawn[own_slot]
    row, partner = (jnp.clip(train.x[i], lower, upper) for i in (origin, drawn[other_slot]))
    paired = jnp.where(
        comes_first[:, None],
        pair_points(row, partner, lower, upper, recipe.mix)[0],
        pair_points(partner, row, lower, upper, recipe.mix)[1],
    )
    x = jnp.where((kinds == Kind.PAIRED)[:, None], paired, row)
    y = jax.nn.one_hot(label, classes, dtype=train.y.dtype)
    return Points(x, y, origin.astype(jnp.int32), jnp.asarray(kinds, jnp.int32))


def random_point(
    key: jax.Array,
    train: Rows,
    lower: jax.Array,
    upper: jax.Array,
    recipe: PointRecipe = PointRecipe(),
) -> Points:
    """One initial point, with each kind as likely as it is common in `recipe`. `vmap` it over keys.

    Classes are as likely as they are common in `train`, and every row of it may be drawn.
    """
    classes = train.y.shape[1]
    counts = np.array(list(recipe.counts(classes).values()))
    noise = jax.random.uniform(key, (3,))
    kind = jnp.sum(noise[0] >= np.cumsum(counts)[:-1] / counts.sum()).astype(jnp.int32)
    # Sorted by class, the rows of all other classes are one range. The sort is not batched.
    labels = jnp.argmax(train.y, axis=1)
    order, sizes = jnp.argsort(labels), jnp.bincount(labels, length=classes)
    origin = (noise[1] * len(labels)).astype(jnp.int32)
    own = labels[origin]
    offset = (noise[2] * (len(labels) - sizes[own])).astype(jnp.int32)
    partner = order[(jnp.cumsum(sizes)[own] + offset) % len(labels)]
    row, other = (jnp.clip(train.x[index], lower, upper) for index in (origin, partner))
    x = jnp.where(kind == Kind.PAIRED, pair_points(row, other, lower, upper, recipe.mix)[0], row)
    return Points(x, train.y[jnp.where(kind == Kind.OTHER_LABEL, partner, origin)], origin, kind)


def _layout(classes: int, draws: int, counts: dict[Kind, int]) -> np.ndarray:
    """For each point: its draw, its row's class, the other class involved, and its kind."""
    return np.array(
        [
            (draw, own, (own + shift + (kind != Kind.OWN_LABEL)) % classes, kind)
            for kind, count in counts.items()
            for draw in range(draws)
            for own in range(classes)
            for shift in range(count // (draws * classes))
        ]
    ).T
