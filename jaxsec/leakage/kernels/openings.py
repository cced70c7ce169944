"""The ways in which a model most likely begins a text."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.language import Network
from jaxsec.leakage.kernels.beams import likeliest
from jaxsec.leakage.kernels.texts import Texts, Tokens

Expand = Callable[[list[Tokens]], tuple[np.ndarray, np.ndarray]]
"""For each prefix, the log-probabilities and the ids of its likeliest next tokens."""


def next_tokens(network: Network, prefixes: Texts, *, count: int) -> tuple[jax.Array, jax.Array]:
    """The log-probabilities and the ids of the `count` likeliest tokens after each prefix.

    Args:
      network: the model.
      prefixes: `[rows, width]`, of one token or more.
      count: how many tokens; at most the vocabulary is given.

    Returns:
      Two arrays of `[rows, count]`, likeliest first.
    """
    hidden = network.hidden_states(prefixes.tokens)
    logits = network.head(network.params, hidden[jnp.arange(len(hidden)), prefixes.lengths - 1])
    return likeliest(logits, min(count, logits.shape[1]))


def likeliest_openings(
    expand: Expand,
    roots: Mapping[Tokens, float],
    count: int,
    *,
    max_length: int,
    rounds: int,
    splits: int,
    ends: Collection[int] = (),
) -> list[Tokens]:
    """Up to `count` openings, likeliest first, of which none begins another.

    Each round replaces the `splits` likeliest openings by their likeliest extensions. A common
    opening, which many records share, is so split until each part leads to about one record,
    while a rare one stays short.

    Args:
      expand: as a rule, `next_tokens` on a batch.
      roots: where texts may begin, with log-probabilities: `{(start_token,): 0.0}`, say.
      count, rounds, splits: as above.
      max_length: no opening grows past this many tokens.
      ends: no opening holds one of these tokens.
    """
    leaves = [(-log_prob, tokens) for tokens, log_prob in roots.items()]
    for _ in range(rounds):
        leaves = heapq.nsmallest(count, leaves)
        split = [leaf for leaf in leaves if len(leaf[1]) < max_length][:splits]
        if not split:
            break
        log_probs, tokens = expand([prefix for _, prefix in split])
        costs = np.array([cost for cost, _ in split])[:, None] - log_probs
        costs[np.isin(tokens, list(ends))] = math.inf
        leaves = list(set(leaves) - set(split))
        for index in np.argsort(costs, None, stable=True)[:count].tolist():
            if math.isfinite(cost := float(costs.flat[index])):
                prefix = split[index // tokens.shape[1]][1]
                leaves.append((cost, (*prefix, int(tokens.flat[index]))))
    return [tokens for _, tokens in heapq.nsmallest(count, leaves)]
