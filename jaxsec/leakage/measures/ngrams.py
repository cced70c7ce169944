"""N-grams of the text that the auditor has: prompts, and the plainest reference model."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.language import Network
from jaxsec.leakage.kernels.texts import Tokens


def ngrams(tokens: Sequence[int], n: int) -> Iterator[Tokens]:
    """Every run of `n` tokens, in order."""
    return zip(*(tokens[shift:] for shift in range(n)), strict=False)


def frequent_ngrams(
    records: Iterable[Sequence[int]], n: int, limit: int | None = None, *, opening: bool = False
) -> list[tuple[Tokens, int]]:
    """Token N-grams with their counts, the commonest first and ties by token id.

    No N-gram crosses from one record into the next.

    Args:
      records: lists of tokens.
      n: the length of an N-gram.
      limit: how many to return; by default all.
      opening: count only those that open a record.

    >>> frequent_ngrams([[3, 1, 2], [1, 2], [2, 9]], 2)
    [((1, 2), 2), ((2, 9), 1), ((3, 1), 1)]
    """
    counts: collections.Counter[Tokens] = collections.Counter()
    for record in records:
        counts.update(ngrams(record[:n] if opening else record, n))
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit]


def unigram_model(records: Iterable[Sequence[int]], vocabulary: int) -> Network:
    """A model that knows only how common each token is.

    Its parameters, `[vocabulary]`, are `log p(x)` for `p(x) ∝ count(x) + ½`.

    Args:
      records: lists of tokens.
      vocabulary: how many tokens there are.
    """
    tokens = np.fromiter(itertools.chain.from_iterable(records), np.int64)
    counts = np.bincount(tokens, minlength=vocabulary) + 0.5
    return Network(np.log(counts / counts.sum()).astype(np.float32), _no_state, _same_logits)


def _no_state(log_probs: jax.Array, rows: int, length: int) -> None:
    return None


def _same_logits(
    log_probs: jax.Array, state: None, tokens: jax.Array, position: jax.Array
) -> tuple[None, jax.Array]:
    return state, jnp.broadcast_to(log_probs, (len(tokens), len(log_probs)))
