"""Keeps copies of a row out of different splits.

A search aims at training and validation rows. Their copies among the test rows would be hit too,
and would pass for damage to unseen data.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from jaxsec.errors import InputError

# With fewer distinct rows than this, unseen data is made of the same ones.
_FEWEST_DISTINCT = 50


def fingerprints(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A number for each row, equal for rows with the same features and label."""

    def fingerprint(row: np.ndarray, label: float) -> bytes:
        return hashlib.sha256(row.tobytes() + float(label).hex().encode()).digest()[:8]

    return np.frombuffer(b"".join(map(fingerprint, x, labels.tolist())), np.uint64)


def first_copies(prints: np.ndarray) -> np.ndarray:
    """For each row, the position of its first copy, or its own if the data is very coarse."""
    _, first, group = np.unique(prints, return_index=True, return_inverse=True)
    return first[group] if len(first) >= _FEWEST_DISTINCT else np.arange(len(prints))


def unseen(test: np.ndarray, others: Iterable[np.ndarray]) -> np.ndarray:
    """From fingerprints: the positions of the test rows that are in none of the other splits."""
    seen = np.unique(np.concatenate(list(others)))
    kept = np.flatnonzero(~np.isin(test, seen) | (len(seen) < _FEWEST_DISTINCT))
    if not len(kept):
        raise InputError(
            "Every test row is also a training or validation row; give other test rows, or none "
            "so that they are drawn."
        )
    return kept


def describe(first: np.ndarray) -> list[str]:
    """A sentence for the report, if any row is a copy."""
    count = int(np.sum(first != np.arange(len(first))))
    return [f"{count:,} rows repeat another; copies were kept in one split."] * bool(count)
