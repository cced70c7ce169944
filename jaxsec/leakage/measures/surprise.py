"""How surprising each token is, given the other records. Boilerplate is not surprising."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ORDER = 4
SPAN = 8
"""How many tokens in a row count as the same text."""
_ORDERS = (*range(1, ORDER + 1), SPAN)
_PRIOR = 4.0  # the weight of the order below, in counts
_HEAVIEST = 8.0  # bits; any model can finish a rare word, and that is no secret
_COMMON = 3  # a span that the other records hold this often is boilerplate
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHUNK = 1024


def ngram_keys(records: Sequence[np.ndarray], orders: Sequence[int]) -> np.ndarray:
    """`[orders, tokens]`: a 64-bit hash of the N-gram that ends at each token of the records.

    No N-gram crosses from one record into the next: each record is padded at its start.
    """
    lengths = np.array([len(record) for record in records])
    tokens = np.concatenate(records).astype(np.uint64) + np.uint64(1)
    offsets = np.arange(len(tokens)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    key, keys = np.ones(len(tokens), np.uint64), []
    for back in range(max(orders)):
        key = (key + np.roll(tokens, back) * (offsets >= back)) * _MULTIPLIER
        key ^= key >> np.uint64(29)
        if back + 1 in orders:
            keys.append(key)
    return np.stack(keys)


class NgramCounts(NamedTuple):
    """How often each N-gram occurs in some records, by its sorted hash."""

    keys: np.ndarray
    counts: np.ndarray
    records: int = 0
    tokens: int = 0

    def of(self, keys: np.ndarray) -> np.ndarray:
        """The count of each of `keys`, in their shape."""
        if not len(self.keys):
            return np.zeros(keys.shape, self.counts.dtype)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.counts[places] * (self.keys[places] == keys)

    def joined(self, other: "NgramCounts") -> "NgramCounts":
        keys = np.concatenate([self.keys, other.keys])
        order = np.argsort(keys, kind="stable")  # merges the two sorted runs in linear time
        keys, counts = keys[order], np.concatenate([self.counts, other.counts])[order]
        firsts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        totals = np.add.reduceat(counts, firsts, dtype=counts.dtype)
        return NgramCounts(
            keys[firsts], totals, self.records + other.records, self.tokens + other.tokens
        )


def count_ngrams(records: Sequence[np.ndarray], orders: Sequence[int] = _ORDERS) -> NgramCounts:
    """Count the N-grams of one record or more, a part of them at a time."""
    if len(records) > _CHUNK:
        halves = records[: len(records) // 2], records[len(records) // 2 :]
        return functools.reduce(NgramCounts.joined, (count_ngrams(h, orders) for h in halves))
    keys = ngram_keys(records, orders)
    distinct, counts = np.unique(keys, return_counts=True)
    return NgramCounts(distinct, counts.astype(np.int32), len(records), keys.shape[1])


class Surprise(NamedTuple):
    """Each token's surprise in `bits`, and its `weight` in a run."""

    bits: np.ndarray
    weight: np.ndarray


def surprise(record: np.ndarray, counts: NgramCounts, vocabulary: int, *, own: bool) -> Surprise:
    """The surprise of each token under an interpolated 4-gram model.

    `pₙ(x) = (c(context, x) + 4 pₙ₋₁(x)) / (c(context) + 4)`, from a uniform `p₀`. A token's bits
    are `−log₂ max(p₁, p₄)`, so that one departure from a template is no secret by itself. It weighs
    that much, up to 8 bits. It weighs nothing if it ends a span that is common in the other
    records, or if it is in a 4-gram that came earlier in its own record, from where any model can
    copy it.

    Args:
      record: `[tokens]`.
      counts: from `count_ngrams`.
      vocabulary: how many tokens there are.
      own: whether `record` is among those that were counted, and must be left out.
    """
    keys = ngram_keys([record], _ORDERS)
    _, firsts, places, repeats = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    places = places.reshape(keys.shape)
    others = counts.of(keys) - own * repeats[places]
    chances = [np.full(len(record), 1 / vocabulary)]
    seen = np.full(len(record), counts.tokens - own * len(record))
    for order in range(ORDER):
        chances.append((others[order] + _PRIOR * chances[-1]) / (seen + _PRIOR))
        seen = np.append(counts.records - own, others[order])[:-1]
    bits = -np.log2(np.maximum(chances[1], chances[-1]))
    again = firsts[places[ORDER - 1]] < (ORDER - 1) * len(record) + np.arange(len(record))
    copied = np.convolve(np.append(again, False), np.ones(ORDER))[ORDER - 1 : -1] > 0
    return Surprise(bits, np.where(copied | (others[-1] >= _COMMON), 0, bits.clip(max=_HEAVIEST)))
