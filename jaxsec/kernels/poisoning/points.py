"""Where the search for poison starts: training rows, relabelled rows and paired rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.learner import Rows
from jaxsec.kernels.poisoning.settings import Kind, PointRecipe


class Points(NamedTuple):
    """Candidate rows. `origin` is the index of the training row that each was made from."""

    x: jax.Array
    y: jax.Array
    origin: jax.Array
    kind: jax.Array


def pair_points(
    first: jax.Array, second: jax.Array, lower: jax.Array, upper: jax.Array, mix: float = 0.5
) -> tuple[jax.Array, jax.Array]:
    """The two paired points of rows x₁ and x₂ with features in [a, b]; both take either label.

    They are `a + λ(b−x₁) + (1−λ)(x₂−a)`, labelled as x₁, and its mirror image in the range,
    `a + λ(x₁−a) + (1−λ)(b−x₂)`, labelled as x₂ (patent JP7517448B2, with the leading `a` added).

    Args:
      first, second: x₁ and x₂, `[…, features]`.
      lower, upper: a and b, `[features]`.
      mix: λ, from 0 to 1.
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
    """Make the initial points of `recipe` from the training rows (patent JP7517448B2).

    Args:
      key: chooses the rows.
      train: the rows to draw from.
      lower, upper: each feature's bounds, `[features]`.
      recipe: which kinds, and how many. It is static.

    Returns:
      `recipe.size(classes)` points.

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

    Args:
      key, train, lower, upper, recipe: as in `initial_points`.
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
