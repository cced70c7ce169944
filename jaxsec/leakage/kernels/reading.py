"""How a model reads given texts: the one pass behind every score of a finished text."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.core.language import Network
from jaxsec.leakage.kernels.scores import Features
from jaxsec.leakage.kernels.texts import Texts


class Reading(NamedTuple):
    """What a model made of each token after the first: `[rows, width − 1]`, 0 where not `counted`.

    Attributes:
      log_prob: of the token.
      standardized: `log_prob` less its expectation under the model, in standard deviations.
      greedy: whether the token was the likeliest.
      counted: whether the token is real.
      state: `[rows, hidden width]`, the mean of the states that the tokens were predicted from.
    """

    log_prob: Any
    standardized: Any
    greedy: Any
    counted: Any
    state: Any

    @property
    def fit(self) -> Any:
        """Each text's mean log-probability."""
        return self.log_prob.sum(-1) / self.counted.sum(-1).clip(1)

    def features(self) -> Features:
        """What a classifier sees of these texts."""
        fit = self.fit.astype(self.state.dtype)
        return Features(fit, 0 * fit, self.state)


def read(network: Network, texts: Texts) -> Reading:
    """Score every token of `texts` with the unperturbed model."""
    counted = texts.predicted()
    hidden = network.hidden_states(texts.tokens[:, :-1])
    logits = network.head(network.params, hidden.reshape(counted.size, -1))
    shifted = logits - logits.max(-1, keepdims=True)
    own = jnp.take_along_axis(shifted, texts.tokens[:, 1:].reshape(-1, 1), -1)[:, 0]
    weights = jnp.exp(shifted)
    total = weights.sum(-1)
    finite = jnp.maximum(shifted, -1e4)  # a banned token's −inf has no weight
    mean = jnp.sum(weights * finite, -1) / total
    variance = jnp.sum(weights * finite**2, -1) / total - mean**2

    def by_text(values: jax.Array) -> jax.Array:
        return jnp.where(counted, values.reshape(counted.shape), jnp.zeros((), values.dtype))

    state = jnp.sum(hidden, 1, where=counted[..., None]) / counted.sum(-1, keepdims=True).clip(1)
    return Reading(
        log_prob=by_text(own - jnp.log(total)),
        standardized=by_text((own - mean) * jax.lax.rsqrt(jnp.maximum(variance, 1e-12))),
        greedy=by_text(own == 0),
        counted=counted,
        state=state,
    )
