"""Which records greedy decoding would give from their own prefix, beyond chance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jaxsec.core.statistics import Estimate, rate

FLOOR = 12.0
"""No run of fewer bits counts: one guess in 4,096 gives it."""
FALSE_POSITIVES = 0.01
_CLEAR = 0.001  # a p-value
_MARGIN = 1.5
_FENCE = 6.0


class Run(NamedTuple):
    """The tokens from `start` up to `stop`, and their summed weight."""

    bits: float
    start: int
    stop: int


def runs(marked: np.ndarray) -> np.ndarray:
    """`[runs, 2]`: where each unbroken run of marked tokens starts and stops."""
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)


def heaviest_run(marked: np.ndarray, weights: np.ndarray) -> Run:
    """The unbroken run of marked tokens with the greatest `Σ weights`.

    Where `marked` is `Reading.greedy`, greedy decoding gives that run from the true tokens before
    it, which is discoverable extraction (Carlini et al. 2023).

    Args:
      marked: `[tokens]`, Boolean.
      weights: `[tokens]`, such as each token's surprise in bits.

    >>> heaviest_run(np.array([True, True, False, True]), np.array([1.0, 2.0, 9.0, 4.0]))
    Run(bits=4.0, start=3, stop=4)
    """
    bounds, totals = runs(marked), np.append(0, np.cumsum(weights))
    if not len(bounds):
        return Run(0.0, 0, 0)
    start, stop = bounds[np.argmax(totals[bounds[:, 1]] - totals[bounds[:, 0]])].tolist()
    return Run(float(totals[stop] - totals[start]), start, stop)


def chance_of(found: int, records: int, control_found: int, control_records: int) -> float:
    """The chance of a split this uneven, if the model knew neither set: Fisher's one-sided test.

    >>> round(chance_of(3, 3, 0, 3), 2)
    0.05
    """
    from scipy.stats import hypergeom

    if not found:
        return 1.0
    return float(hypergeom.sf(found - 1, records + control_records, records, found + control_found))


def is_clear(training: np.ndarray, control: np.ndarray) -> bool:
    """Whether far more training records than control records are true than chance would give."""
    return chance_of(training.sum(), len(training), control.sum(), len(control)) < _CLEAR


def chance_level(training: np.ndarray, control: np.ndarray, *, strict: bool = False) -> float:
    """The score above which a record is extractable: the control's 99th percentile.

    It is the conformal one, which a record like the control's passes at most once in 100. Fewer
    than 99 records do not reach it, so it is then extrapolated along an exponential tail.

    A few outliers in the control, such as records that
    were trained on after all, must not hide a leak. So the level falls to a fence around the
    control's bulk if training records crowd between the two.

    If the training records do not clearly pass the percentile, those just above it are likelier
    chance than leaks, and the level is a quarter higher. A `strict` level is for a further score,
    which should add no false positives: it is then half as high again as the whole control.
    """
    ordered = np.sort(control)
    rank = min(math.ceil((1 - FALSE_POSITIVES) * (len(ordered) + 1)), len(ordered))
    median, quartile = np.quantile(ordered, [0.5, 0.75]).tolist()
    scale = float(np.mean(ordered[ordered >= quartile] - quartile))
    beyond = max(-math.log(FALSE_POSITIVES * (len(ordered) + 1)), 0.0)
    percentile = max(float(ordered[rank - 1]) + scale * beyond, FLOOR)
    fence = max(median + _FENCE * (quartile - median), _MARGIN * FLOOR)
    if fence < percentile and is_clear(*(s[s <= percentile] > fence for s in (training, control))):
        return fence
    if is_clear(training > percentile, control > percentile):
        return percentile
    return _MARGIN * max(float(ordered[-1]), percentile) if strict else 1.25 * percentile


def excess(training: np.ndarray, control: np.ndarray, weight: float = 1.0) -> Estimate:
    """The share of true training records less the control's, with Newcombe's 95% interval.

    The control's share counts `weight` times, and is 0 if it is empty. Nothing is below 0.
    """
    own = rate(training)
    chance = Estimate(*(weight * each for each in (rate(control) if len(control) else (0, 0, 0))))
    value = own.value - chance.value
    low = value - math.hypot(own.value - own.low, chance.high - chance.value)
    high = value + math.hypot(own.high - own.value, chance.value - chance.low)
    return Estimate(*(max(round(each, 12), 0.0) for each in (value, low, high)))
