"""Invisible triggers that are the same for every image, and poison that teaches them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.core.ascent import ascend
from jaxsec.core.images import image_shape, stored_as
from jaxsec.core.network import FeatureFunction
from jaxsec.core.numerics import PyTree, with_gradient
from jaxsec.core.optimizers import decaying_sign
from jaxsec.core.status import Status, first_status
from jaxsec.errors import InputError
from jaxsec.kernels.backdoor.crafting import Bounds, within
from jaxsec.kernels.features import pull_back

_COLOUR = 1, -1, 1, 0  # opacity is left alone
_STRIPE = 4


class SearchInfo(NamedTuple):
    """The objective at the end, and how the search ended. `STEP_LIMIT` is normal."""

    value: jax.Array
    status: jax.Array


def pattern(name: Literal["checkerboard", "stripes"], shape: tuple[int, ...]) -> jax.Array:
    """A pattern of ±1, after Turner et al. (2019) and Barni et al. (2019).

    The checkerboard is `(−1)^(row + column)`, times (+1, −1, +1) over RGB. Stripes lie across the
    picture with a period of 8 pixels. They are weaker, but outlast JPEG and smooth resizing.

    Args:
      name: which. It is static.
      shape: of one picture, in any layout that jaxsec reads, and of the result. It is static.

    >>> pattern("checkerboard", (2, 2)).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    if name not in ("checkerboard", "stripes"):
        raise InputError(f"There is no pattern {name!r}; choose from checkerboard, stripes.")
    row, column, channel = np.indices(_picture(shape))
    wave = row + column if name == "checkerboard" else row // _STRIPE
    return jnp.asarray(stored_as(((-1.0) ** wave * np.take(_COLOUR, channel))[None], shape)[0])


def hardest(logits: jax.Array, label: ArrayLike, count: int) -> jax.Array:
    """The `count` rows whose class a model is least sure of, hardest first.

    A model must find something else to tell them by, so they teach a trigger best.

    Args:
      logits: `[rows, classes]`.
      label: their true class, or one for each.
      count: it is static.

    >>> hardest(jnp.array([[3.0, 0.0], [-1.0, 0.0], [1.0, 0.0]]), 0, 2).tolist()
    [1, 2]
    """
    return jnp.argsort(_lead(logits, jnp.broadcast_to(label, len(logits))))[:count]


def grade(
    logits_fn: FeatureFunction,
    params: PyTree,
    x: jax.Array,
    label: ArrayLike,
    trigger: jax.Array,
    amplitudes: jax.Array,
    epsilon: ArrayLike,
    *,
    toward: ArrayLike | None = None,
    bounds: Bounds = (0.0, 1.0),
    steps: ArrayLike = 10,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, SearchInfo]:
    """`xᵢ + aᵢ · trigger + δᵢ`, where δᵢ, within `ε − aᵢ`, moves the image away from its class.

    A strong pattern is learnt quickly, and a faint one teaches the model to notice faint ones.
    δ leaves little else to tell the class by (Turner et al. 2019). It is drawn at half the
    resolution, since noise as fine as the pattern would hide a faint one.

    Args:
      logits_fn, params: a clean model, as `logits_fn(params, batch)`.
      x, label: images `[count, …]` of the target class, and that class.
      trigger: within ±1, in the shape of one image.
      amplitudes: a, `[count]`, rising from the hardest image, as by `jnp.geomspace`. ε caps them.
      epsilon, bounds: the largest change to any value, and the valid range.
      toward: the class to move toward, or one for each image; by default, whichever is nearest.
      steps: how many projected steps to take.
      mesh: the devices to use. It is static, like `logits_fn`.

    Returns:
      The poison, and the mean lead in logits of `toward`, or of the other classes.
    """
    amplitudes = jnp.minimum(amplitudes, epsilon).reshape(-1, *[1] * (x.ndim - 1)).astype(x.dtype)
    left, picture = epsilon - amplitudes, _picture(x.shape[1:])
    sign, labels = (-1, label) if toward is None else (1, toward)
    labels = jnp.broadcast_to(labels, len(x))

    def moved(coarse: jax.Array) -> jax.Array:
        step = jax.image.resize(coarse, (len(x), *picture), "linear")
        return x + left * stored_as(step, x.shape[1:])

    def objective(coarse: jax.Array) -> jax.Array:
        images = moved(coarse)
        value, gradient = _mean_lead(logits_fn, params, jnp.clip(images, *bounds), labels, mesh)
        return sign * with_gradient(value, gradient, images)

    start = jnp.zeros((len(x), -(-picture[0] // 2), -(-picture[1] // 2), picture[2]), x.dtype)
    coarse, info = _signed_ascent(objective, start, 1.0, steps)
    return within(moved(coarse) + amplitudes * trigger, x, epsilon, bounds), info


def universal_trigger(
    logits_fn: FeatureFunction,
    params: PyTree,
    x: jax.Array,
    target: ArrayLike,
    epsilon: ArrayLike,
    *,
    bounds: Bounds = (0.0, 1.0),
    steps: ArrayLike = 20,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, SearchInfo]:
    """The one δ within ±ε that most raises the mean lead of `target` on `x + δ`.

    It is a targeted universal perturbation (Moosavi-Dezfooli et al. 2017).

    Args:
      logits_fn, params: a clean model, as `logits_fn(params, batch)`.
      x, target: source images `[count, …]`, and the class that they should be read as.
      epsilon, bounds: the largest change to any value, and the valid range.
      steps: how many sign steps to take.
      mesh: the devices to use. It is static, like `logits_fn`.

    Returns:
      δ in the shape of one image, and that lead in logits.
    """
    labels = jnp.broadcast_to(target, len(x))

    def objective(delta: jax.Array) -> jax.Array:
        value, gradient = _mean_lead(logits_fn, params, jnp.clip(x + delta, *bounds), labels, mesh)
        return with_gradient(value, gradient.sum(axis=0), delta)

    return _signed_ascent(objective, jnp.zeros_like(x[0]), epsilon, steps)


def _picture(shape: tuple[int, ...]) -> tuple[int, int, int]:
    if (picture := image_shape(shape)) is None:
        raise InputError(f"Rows of shape {shape} are not pictures; a pattern needs pictures.")
    return picture


def _lead(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The log-odds of each row's label, whose gradient does not fade as a loss's does."""
    own = labels[:, None] == jnp.arange(logits.shape[1])
    return jnp.sum(logits, axis=1, where=own) - jax.nn.logsumexp(logits, axis=1, where=~own)


def _mean_lead(
    logits_fn: FeatureFunction, params: PyTree, x: jax.Array, labels: jax.Array, mesh: Mesh | None
) -> tuple[jax.Array, jax.Array]:
    slope = jax.grad(lambda logits, labels: _lead(logits, labels).sum())
    logits, gradient = pull_back(logits_fn, params, jax.lax.stop_gradient(x), slope, labels, mesh)
    return _lead(logits, labels).mean(), gradient


def _signed_ascent(
    objective: Callable[[jax.Array], jax.Array],
    start: jax.Array,
    radius: ArrayLike,
    steps: ArrayLike,
) -> tuple[jax.Array, SearchInfo]:
    radius = jnp.asarray(radius)
    point, info = ascend(
        objective,
        start,
        optimizer=optax.chain(optax.trace(0.7), decaying_sign(radius / 2, steps)),
        project=lambda point: jnp.clip(point, -radius, radius).astype(start.dtype),
        max_steps=steps,
    )
    stuck = ~point.any() & (radius > 0) & jnp.greater(steps, 0)
    status = jnp.maximum(info.status, first_status((stuck, Status.NO_GRADIENT)))
    return point, SearchInfo(info.value, status)
