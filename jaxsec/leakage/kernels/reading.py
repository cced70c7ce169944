"""How a model reads given texts: the one pass behind every score of a finished text."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.core.language import Network
from jaxsec.leakage.kernels.scores import Features
from jaxsec.leakage.kernels.texts import Texts


class TokenScores(NamedTuple):
    """What a model made of each token, given the true ones before it.

    Attributes:
      log_prob: of the token.
      standardized: `log_prob` less its expectation under the model, in standard deviations.
      greedy: whether the token was the likeliest.
    """

    log_prob: Any
    standardized: Any
    greedy: Any


class Reading(NamedTuple):
    """What a model made of each token after the first: `[rows, width − 1]`, 0 where not `counted`.

    Attributes:
      log_prob, standardized, greedy: as in `TokenScores`.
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


def score_tokens(network: Network, hidden: jax.Array, tokens: jax.Array) -> TokenScores:
    """Score `tokens[count]` under the predictions from the states `hidden[count, width]`."""
    logits = network.head(network.params, hidden)
    shifted = logits - logits.max(-1, keepdims=True)
    own = jnp.take_along_axis(shifted, tokens[:, None], -1)[:, 0]
    weights = jnp.exp(shifted)
    total = weights.sum(-1)
    finite = jnp.maximum(shifted, -1e4)  # a banned token's −inf has no weight
    mean = jnp.sum(weights * finite, -1) / total
    variance = jnp.sum(weights * finite**2, -1) / total - mean**2
    standardized = (own - mean) * jax.lax.rsqrt(jnp.maximum(variance, 1e-12))
    return TokenScores(own - jnp.log(total), standardized, own == 0)


def read(network: Network, texts: Texts) -> Reading:
    """Score every token of `texts` by teacher forcing.

    `log_prob[i, t] = log p(xₜ₊₁ | x₀ … xₜ)`. `standardized` is `(log_prob − μ) / σ`, where μ and σ
    are the mean and deviation of `log p(x)` for x drawn from the model (Zhang et al. 2025,
    Min-K%++).

    Args:
      network: the model.
      texts: `[rows, width]`. The first token of each is given, not scored.

    Returns:
      A `Reading` of `[rows, width − 1]`.
    """
    counted = texts.predicted()
    hidden = network.hidden_states(texts.tokens[:, :-1])
    scores = score_tokens(network, hidden.reshape(counted.size, -1), texts.tokens[:, 1:].ravel())
    log_prob, standardized, greedy = (
        jnp.where(counted, each.reshape(counted.shape), jnp.zeros((), each.dtype))
        for each in scores
    )
    state = jnp.sum(hidden, 1, where=counted[..., None]) / counted.sum(-1, keepdims=True).clip(1)
    return Reading(log_prob, standardized, greedy, counted, state)
