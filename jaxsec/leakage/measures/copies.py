"""Near-copies: control records that are training records with small changes."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxsec.leakage.measures.surprise import NgramCounts, ngram_keys

_SHINGLE = 5  # characters; one changed letter spoils this many shingles
_RARE = 10
_CHUNK = 1024


def near_copies(training: Sequence[str], control: Sequence[str]) -> list[tuple[int, int]]:
    """The pairs `(training index, control index)` that are nearly the same text.

    Records from one template are alike without being copies, so a pair must pass two tests on
    shingles of five characters (Broder 1997). The training record holds 80% of the control
    record's shingles, or all but one edit's. It also holds over half of the rare ones, which fewer
    than ten records have, and five of those at least.
    """
    from scipy.sparse import csr_array

    owners, keys = map(np.concatenate, zip(*_shingles(control), strict=True))
    known, places, holders = np.unique(keys, return_inverse=True, return_counts=True)
    numbers = NgramCounts(known, np.arange(1, len(known) + 1))
    for _, keys in _shingles(training):
        holders += np.bincount(numbers.of(keys), minlength=len(known) + 1)[1:]
    rare = holders[places] < _RARE
    index = csr_array(
        (np.ones(rare.sum()), (places[rare] + 1, owners[rare])), (len(known) + 1, len(control))
    )
    needed = np.maximum(index.sum(0) // 2 + 1, _SHINGLE)
    pairs: list[tuple[int, int]] = []
    for rows, keys in _shingles(training):
        held = csr_array(
            (np.ones(len(rows)), (rows, numbers.of(keys))), (len(training), len(known) + 1)
        )
        shared = (held @ index).tocoo()
        close = shared.data >= needed[shared.col]
        pairs += zip(shared.row[close].tolist(), shared.col[close].tolist(), strict=True)
    return [pair for pair in pairs if _holds_most(training[pair[0]], control[pair[1]])]


def _holds_most(text: str, copy: str) -> bool:
    ((owners, keys),) = _shingles([text, copy])
    missing = ~np.isin(keys[owners == 1], keys[owners == 0])
    return missing.sum() <= max(0.2 * len(missing), _SHINGLE + 1)


def _shingles(texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For a part of the texts at a time: each one's distinct shingles, and whose each is."""
    for first in range(0, len(texts), _CHUNK):
        encoded = (text.casefold().encode("utf-32-le") for text in texts[first : first + _CHUNK])
        letters = [np.frombuffer(each, np.uint32) for each in encoded]
        ends = np.cumsum([len(each) for each in letters])[:-1]
        keys = [np.unique(each) for each in np.split(ngram_keys(letters, [_SHINGLE])[0], ends)]
        owners = np.repeat(first + np.arange(len(keys)), [len(each) for each in keys])
        yield owners, np.concatenate(keys)
