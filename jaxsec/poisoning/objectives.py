"""What a poisoner wants to raise: functions of a model's scores on the validation rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.learner import Problem

Objective = Callable[[Problem, jax.Array], jax.Array]


def validation_loss(problem: Problem, scores: jax.Array) -> jax.Array:
    """The mean of the learner's own loss. Δ is the change in this."""
    rows = problem.validation
    return jnp.average(problem.learner.loss(scores, rows.y), weights=rows.weight)


def soft_error(problem: Problem, scores: jax.Array, width: ArrayLike = 1.0) -> jax.Array:
    """The error rate, with its step smoothed over margins of about `width`. It lies in (0, 1).

    A loss rewards making a few rows very wrong; this rewards making many rows just wrong.
    """
    rows = problem.validation
    margins = problem.learner.margins(scores, rows.y)
    return jnp.average(smoothed_errors(margins, rows.y, width), weights=rows.weight)


def smoothed_errors(margins: jax.Array, y: jax.Array, width: ArrayLike) -> jax.Array:
    """For each row, near 1 if another class beats its label by much more than `width`."""
    return jax.nn.sigmoid(jax.nn.logsumexp(-margins / width, axis=1, where=y < 0.5))


def typical_margin(problem: Problem, scores: jax.Array) -> jax.Array:
    """The root mean square of each row's lead over its nearest rival class: a unit for `width`."""
    rows = problem.validation
    margins = problem.learner.margins(scores, rows.y)
    nearest = jnp.min(margins, axis=1, where=rows.y < 0.5, initial=jnp.inf)
    return jnp.sqrt(jnp.average(nearest**2, weights=rows.weight) + jnp.finfo(scores.dtype).eps ** 2)
