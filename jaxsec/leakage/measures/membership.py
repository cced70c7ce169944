"""Membership inference: scores that tell training records from others, and how well they do."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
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

    `loss` is the mean log-probability (Yeom et al. 2018). `zlib` is the total over the text's
    compressed size, and `reference` is the mean less `reference_fit` (Carlini et al. 2021). `min_k`
    is the mean of the lowest `share` of the log-probabilities (Shi et al. 2024), and
    `min_k_plus_plus` the same of the standardised ones (Zhang et al. 2025).

    Args:
      reading: of `[rows, tokens]`, from `read`.
      texts: the same rows as strings.
      reference_fit: `[rows]`, each text's mean log-probability under a reference model.
      share: of each text's tokens, for the last two scores.

    Returns:
      Each score by its name, as `[rows]`.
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


def error_zone(reading: Reading, reference_log_prob: np.ndarray) -> np.ndarray:
    """The error-zone score (EZ-MIA) of each text, as `[rows]`: higher for a likelier member.

    Over the tokens that the model does not rank first, let P sum its gains in log-probability over
    the base model, and N its losses. The score is `P / (P + N)`, which orders texts as `P / N` does
    and stays finite. A text with no such token scores 1.

    Args:
      reading: of `[rows, tokens]`, from `read`.
      reference_log_prob: `[rows, tokens]`, the base model's `log_prob`.
    """
    wrong = reading.counted & ~reading.greedy
    gains = np.where(wrong, reading.log_prob - reference_log_prob, 0)
    tiny = np.finfo(np.float32).tiny
    score = (gains.clip(0).sum(1) + tiny) / (np.abs(gains).sum(1) + 2 * tiny)
    return np.where(wrong.any(1), score, 1.0)


def separation(members: np.ndarray, others: np.ndarray) -> Separation:
    """How well scores tell members from others, with DeLong's 95% interval for the area.

    `AUC = P(member's score > other's score)`, where a tie counts as half (DeLong et al. 1988). The
    true-positive rates at low false-positive rates follow Carlini et al. 2022.

    Args:
      members: `[members]`, the scores of training records.
      others: `[others]`, the scores of records that the model never saw.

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


def cross_fitted(
    rng: np.random.Generator, scores: Mapping[str, np.ndarray], member: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """The best of several scores, without the optimism of choosing it, and the two choices.

    Each half of the records gets its ranks under the score that does best on the other half.
    """
    first = np.zeros(len(member), bool)
    for side in (member, ~member):
        first[rng.permutation(np.flatnonzero(side))[::2]] = True
    ranks, chosen = np.zeros(len(member)), []
    for half in (first, ~first):
        members, others = member & ~half, ~member & ~half
        aucs = {
            name: _share_below(score[members], score[others]).sum() if others.any() else 0
            for name, score in scores.items()
        }
        chosen.append(max(aucs, key=aucs.__getitem__))
        ranks[half] = _share_below(scores[chosen[-1]][half], scores[chosen[-1]])
    return ranks, chosen


def completes(reading: Reading, *, suffix: int) -> np.ndarray:
    """Whether greedy decoding from each text's true prefix gives its last `suffix` tokens.

    It does exactly if each of them is the likeliest after the true ones, so nothing is decoded
    (Carlini et al. 2023).

    Args:
      reading: of `[rows, tokens]`, from `read`.
      suffix: how many tokens.

    Returns:
      `[rows]`, Boolean.
    """
    lengths = reading.counted.sum(1, keepdims=True)
    in_suffix = reading.counted & (np.arange(reading.counted.shape[1]) >= lengths - suffix)
    return np.all(reading.greedy | ~in_suffix, 1)


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, the share of `others` below it. A tie counts as half."""
    ordered = np.sort(others)
    places = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return places / (2 * len(others))
