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


def soft_error(problem: Problem, scores: jax.Array, temperature: ArrayLike = 0.3) -> jax.Array:
    """A smooth stand-in for the error rate, in (0, 1).

    A loss rewards making a few rows very wrong; this rewards making many rows just wrong. Margins
    are measured against their own root mean square, so one temperature suits every learner.
    """
    rows = problem.validation
    margins = problem.learner.margins(scores, rows.y)
    rivals = rows.y < 0.5
    nearest = jnp.min(margins, axis=1, where=rivals, initial=jnp.inf)
    mean_square = jnp.average(nearest**2, weights=rows.weight)
    width = temperature * jnp.sqrt(mean_square + jnp.finfo(scores.dtype).eps ** 2)
    threat = jax.nn.logsumexp(-margins / width, axis=1, where=rivals)
    return jnp.average(jax.nn.sigmoid(threat), weights=rows.weight)
