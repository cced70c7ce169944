"""What a poisoner wants to raise: functions of a model's scores on the validation rows."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.learner import Problem, Rows

Objective = Callable[[Problem, jax.Array], jax.Array]
GoalLoss = Callable[[jax.Array, Rows], jax.Array]
"""`(margins[rows, classes], rows) -> scalar`, such as a goal's `loss`. A margin is the lead of a
row's own class over another, in units over which the loss should be smooth."""


def validation_loss(problem: Problem, scores: jax.Array) -> jax.Array:
    """The mean of the learner's own loss. Δ is the change in this.

    Args:
      problem: its validation rows count by their weights.
      scores: a model's decision values on them, `[rows, outputs]`.
    """
    rows = problem.validation
    return jnp.average(problem.learner.loss(scores, rows.y), weights=rows.weight)


def soft_error(problem: Problem, scores: jax.Array, width: ArrayLike = 1.0) -> jax.Array:
    """The error rate, with its step smoothed over margins of about `width`. It lies in (0, 1).

    A loss rewards making a few rows very wrong; this rewards making many rows just wrong.

    Args:
      problem, scores: as in `validation_loss`.
      width: in the units of the scores.
    """
    rows = problem.validation
    return smoothed_error(problem.learner.margins(scores, rows.y) / width, rows)


def smoothed_error(margins: jax.Array, rows: Rows) -> jax.Array:
    """The weighted mean of `sigmoid(log Σ exp(−margin))`, where the sum is over rival classes."""
    wrong = jax.nn.sigmoid(jax.nn.logsumexp(-margins, axis=1, where=rows.y < 0.5))
    return jnp.average(wrong, weights=rows.weight)


def typical_margin(problem: Problem, scores: jax.Array) -> jax.Array:
    """The root mean square of each row's lead over its nearest rival class: a unit for `width`.

    Every row counts, whatever its weight: the few rows that a goal aims at end near no margin.
    """
    rows = problem.validation
    margins = problem.learner.margins(scores, rows.y)
    nearest = jnp.min(margins, axis=1, where=rows.y < 0.5, initial=jnp.inf)
    return jnp.sqrt(jnp.mean(nearest**2) + jnp.finfo(scores.dtype).eps ** 2)
