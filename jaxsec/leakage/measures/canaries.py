"""Made-up secrets, planted in training text to measure what a model keeps of rare records."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxsec.core.corpus import Canary
from jaxsec.errors import InputError

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


class Exposure(NamedTuple):
    """How many bits of a secret a model gives away, by its rank among other possible secrets.

    Attributes:
      bits: from the rank among those that were tried, so at most `log₂(tried + 1)`. Chance is
        about 1.
      extrapolated_bits: from a normal curve through their scores, up to the secret's own bits.
    """

    bits: float
    extrapolated_bits: float


def generator(key: jax.Array) -> np.random.Generator:
    """A NumPy generator that follows from a JAX key, for draws on the host."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def make_canaries(
    key: jax.Array,
    repeats: Sequence[int] = (0, 1, 4, 16),
    *,
    each: int = 2,
    digits: int = 6,
    template: str = "{name} vault opens with the code ",
) -> list[Canary]:
    """Made-up records that end in random digits (Carlini et al. 2019, The Secret Sharer).

    Args:
      key: the source of the names and the secrets.
      repeats: how often canaries are to be planted; 0 makes a control.
      each: how many canaries for each number of repeats.
      digits: the length of a secret.
      template: the text before the secret. A made-up word fills its `{name}`.

    >>> [canary.repeats for canary in make_canaries(jax.random.key(0), (0, 8), each=2)]
    [0, 0, 8, 8]
    """
    if digits < 4 or each < 1 or min(repeats, default=-1) < 0:
        raise InputError("Canaries need 4 or more digits, and repeats that are 0 or more.")
    rng = generator(key)
    return [
        Canary(
            template.replace("{name}", "".join(rng.choice(_SYLLABLES, 3)).capitalize()),
            random_secrets(rng, digits, 1)[0],
            count,
        )
        for count in repeats
        for _ in range(each)
    ]


def plant(key: jax.Array, records: Sequence[str], canaries: Sequence[Canary]) -> list[str]:
    """A copy of `records`, still in order, with each canary's repeats at random places.

    Args:
      key: the source of the places.
      records: the training text.
      canaries: from `make_canaries`.
    """
    planted, rng = list(records), generator(key)
    for canary in canaries:
        for _ in range(canary.repeats):
            planted.insert(rng.integers(len(planted) + 1), canary.text)
    return planted


def canaries_as_json_lines(canaries: Sequence[Canary]) -> str:
    """The content of a file for `jaxsec leakage --canaries`: a JSON object for each canary.

    Args:
      canaries: from `make_canaries`.
    """
    return "".join(json.dumps(canary._asdict()) + "\n" for canary in canaries)


def random_secrets(rng: np.random.Generator, digits: int, count: int) -> list[str]:
    return ["".join(map(str, row)) for row in rng.integers(10, size=(count, digits)).tolist()]


def exposure(own: float, others: np.ndarray, digits: int) -> Exposure:
    """A canary's exposure, `log₂(tried + 1) − log₂ rank` (Carlini et al. 2019).

    Args:
      own: the canary's log-probability.
      others: `[tried]`, the same with random secrets in its place.
      digits: the length of the secret, which bounds the extrapolation.

    >>> exposure(-1.0, np.array([-5.0, -6.0, -7.0]), digits=6).bits
    2.0
    """
    from scipy.special import log_ndtr

    rank = 1 + np.sum(~(others < own))
    tail = log_ndtr((others.mean() - own) / max(others.std(), 1e-6))
    return Exposure(
        math.log2((len(others) + 1) / rank), min(float(-tail), digits * math.log(10)) / math.log(2)
    )
