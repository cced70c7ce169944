"""Membership classifiers: logistic regression on a text's fit, or on the model's states."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxsec.core.newton import minimize
from jaxsec.core.solve import SolveInfo
from jaxsec.leakage.kernels.scores import Features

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
    """Learn to tell the texts that a surrogate was trained on from those that it was not.

    Features are standardised, and `ridge` times their number weighs half the squared weights
    against the mean loss.

    >>> fit = jnp.array([-1.0, -2.0, -5.0, -6.0])
    >>> features = Features(fit, contrast=0 * fit, state=fit[:, None])
    >>> classifier, _ = fit_classifier(features, jnp.array([True, True, False, False]))
    >>> (classifier(features) > 0).tolist()
    [True, True, False, False]
    """
    x = jnp.asarray(features.state if kind == "state" else features.fit[:, None])
    centre, spread = x.mean(0), x.std(0) + 1e-6
    x = (x - centre) / spread

    def objective(params: jax.Array) -> jax.Array:
        losses = optax.sigmoid_binary_cross_entropy(params[0] + x @ params[1:], member)
        return losses.mean() + ridge * x.shape[1] * jnp.sum(params[1:] ** 2) / 2

    params, info = minimize(objective, jnp.zeros(x.shape[1] + 1, x.dtype))
    weights = params[1:] / spread
    bias = params[0] - centre @ weights
    return (
        Classifier(bias, state=weights) if kind == "state" else Classifier(bias, weights[0])
    ), info
