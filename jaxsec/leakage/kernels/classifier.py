"""Membership classifiers: logistic regression on a text's fit, or on the model's states."""

from __future__ import annotations

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.core.learner import Rows, fit, prepare
from jaxsec.core.solve import SolveInfo
from jaxsec.leakage.kernels.scores import Features
from jaxsec.models.convex.linear import Linear

Kind = Literal["fit", "state"]
KINDS: tuple[Kind, ...] = ("fit", "state")


class Classifier(NamedTuple):
    """A `Score`: the log-odds of "member". It has a weight for one of the two features."""

    bias: jax.Array
    fit: jax.Array | None = None
    state: jax.Array | None = None

    def __call__(self, features: Features) -> jax.Array:
        by_fit = 0 if self.fit is None else features.fit * self.fit
        return self.bias + by_fit + (0 if self.state is None else features.state @ self.state)


def fit_classifier(
    features: Features, member: jax.Array, kind: Kind = "fit", *, ridge: float = 0.01
) -> tuple[Classifier, SolveInfo]:
    """Learn to tell a shadow model's members from other texts (Shokri et al. 2017).

    It minimises `mean log loss + ridge · d · ‖weights‖² / 2` over the `d` standardised features.

    Args:
      features: of `[rows]` texts, as the shadow model reads them.
      member: `[rows]`, whether it was trained on each.
      kind: `"fit"` for a text's mean log-probability, or `"state"` for its mean hidden state.
      ridge: the strength of the penalty.

    Returns:
      The classifier, and how its fit ended.

    >>> fit = jnp.array([-1.0, -2.0, -5.0, -6.0])
    >>> features = Features(fit, contrast=0 * fit, state=fit[:, None])
    >>> classifier, _ = fit_classifier(features, jnp.array([True, True, False, False]))
    >>> (classifier(features) > 0).tolist()
    [True, True, False, False]
    """
    x = jnp.asarray(features.state if kind == "state" else features.fit[:, None])
    centre, spread = x.mean(0), x.std(0) + 1e-6
    x = (x - centre) / spread

    rows = Rows.from_labels(x, jnp.asarray(member, jnp.int32), 2)
    model, info = fit(prepare(Linear(ridge * x.size, "logistic"), rows, rows))
    weights = model.params.weights[0] / spread
    bias = model.params.intercept[0] - centre @ weights
    return (
        Classifier(bias, state=weights) if kind == "state" else Classifier(bias, weights[0])
    ), info
