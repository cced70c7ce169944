"""Secrets that match a pattern, and whether greedy decoding gives them whole."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.language import Tokenizer
from jaxsec.leakage.measures.extraction import runs


class SecretCounts(NamedTuple):
    """Which distinct secrets of one side are extracted, and which of its records have one."""

    secrets: np.ndarray
    records: np.ndarray


def find_secrets(patterns: Sequence[re.Pattern[str]], text: str) -> tuple[str, ...]:
    """The distinct matches in `text`: of each pattern's first group, if it has one."""
    found = (match[min(each.groups, 1)] for each in patterns for match in each.finditer(text))
    return tuple(dict.fromkeys(filter(None, (secret and secret.strip() for secret in found))))


def extracted_secrets(
    tokenizer: Tokenizer, tokens: np.ndarray, greedy: np.ndarray, secrets: Sequence[str]
) -> tuple[str, ...]:
    """The secrets that lie within a run of greedy tokens, and not in the text before it."""
    if not secrets:
        return ()
    bounds = runs(greedy)
    written = tokenizer.decode([tokens[start:stop].tolist() for start, stop in bounds])
    whole, extracted = "\0".join(written), []
    for secret in filter(whole.__contains__, secrets):
        start = next(
            start for (start, _), run in zip(bounds, written, strict=True) if secret in run
        )
        if secret not in tokenizer.decode([tokens[:start].tolist()])[0]:
            extracted.append(secret)
    return tuple(extracted)


def count_secrets(
    held: Sequence[tuple[str, ...]], extracted: Sequence[tuple[str, ...]], members: int
) -> tuple[SecretCounts, SecretCounts]:
    """The counts of the training records and of the control, which follows the first `members`.

    The control's are those that no training record has. A secret that many records hold, such as
    a help desk's address, is boilerplate: it counts as a secret, and marks no record.
    """
    sides = range(members), range(members, len(held))
    ours, theirs = (collections.Counter(s for row in side for s in held[row]) for side in sides)
    common = {s for s, count in theirs.items() if count > max(2, 0.05 * len(sides[1]))}
    common |= {s for s, count in ours.items() if count > max(3, 0.25 * len(sides[0]))}

    def counts(side: range, own: set[str]) -> SecretCounts:
        found, private = {s for row in side for s in extracted[row]}, own - common
        return SecretCounts(
            np.array([secret in found for secret in own], bool),
            np.array([not private.isdisjoint(extracted[row]) for row in side]),
        )

    return counts(sides[0], set(ours)), counts(sides[1], theirs.keys() - ours.keys())
