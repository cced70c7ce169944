"""Scores that tell a model's training records from others, and how well they do it."""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.statistics import Estimate
from jaxsec.leakage.kernels.reading import Reading

FALSE_POSITIVE_RATES = (0.001, 0.01, 0.05)


class Separation(NamedTuple):
    """The area under a ROC curve, and the true-positive rate at low false-positive rates.

    A rate is left out if there are too few non-members to resolve it.
    """

    auc: Estimate
    true_positive_rates: dict[float, float]


def membership_scores(
    reading: Reading, texts: Sequence[str], reference_fit: np.ndarray, *, share: float = 0.2
) -> dict[str, np.ndarray]:
    """Five scores of each text, all higher for a likelier member.

    `loss` is the mean log-probability; `zlib` the total over the text's compressed size;
    `reference` the mean less `reference_fit`. `min_k` is the mean of the lowest `share` of the
    log-probabilities, and `min_k_plus_plus` the same of the standardised ones.
    """
    compressed = np.array([len(zlib.compress(text.encode())) for text in texts])
    lowest = np.ceil(share * reading.counted.sum(1, keepdims=True)).clip(1)

    def mean_of_lowest(values: np.ndarray) -> np.ndarray:
        ascending = np.sort(np.where(reading.counted, values, np.inf))
        used = (np.arange(values.shape[1]) < lowest) & (ascending != np.inf)
        return np.sum(ascending, 1, where=used) / lowest[:, 0]

    return {
        "loss": reading.fit,
        "zlib": reading.log_prob.sum(1) / compressed,
        "reference": reading.fit - reference_fit,
        "min_k": mean_of_lowest(reading.log_prob),
        "min_k_plus_plus": mean_of_lowest(reading.standardized),
    }


def separation(members: np.ndarray, others: np.ndarray) -> Separation:
    """How well scores tell members from others, with DeLong's 95% interval for the area.

    >>> separation(np.array([3.0, 1.0]), np.array([2.0, 0.0])).auc.value
    0.75
    """
    if np.isnan(members).any() or np.isnan(others).any():
        return Separation(Estimate(math.nan, math.nan, math.nan), {})
    wins, losses = _share_below(members, others), _share_below(others, members)
    auc = float(wins.mean())
    variance = sum(x.var(ddof=1) / len(x) if len(x) > 1 else math.inf for x in (wins, losses))
    half = 1.96 * math.sqrt(variance)
    descending = np.sort(others)[::-1]
    rates = {
        rate: float(np.mean(members > descending[int(rate * len(others))]))
        for rate in FALSE_POSITIVE_RATES
        if rate * len(others) >= 1
    }
    return Separation(Estimate(auc, max(auc - half, 0.0), min(auc + half, 1.0)), rates)


def completes(reading: Reading, *, suffix: int) -> np.ndarray:
    """Whether greedy decoding from each text's true prefix gives its last `suffix` tokens.

    It does exactly if each of them is the likeliest after the true ones, so nothing is decoded.
    """
    lengths = reading.counted.sum(1, keepdims=True)
    in_suffix = reading.counted & (np.arange(reading.counted.shape[1]) >= lengths - suffix)
    return np.all(reading.greedy | ~in_suffix, 1)


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, the share of `others` below it. A tie counts as half."""
    ordered = np.sort(others)
    places = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return places / (2 * len(others))
