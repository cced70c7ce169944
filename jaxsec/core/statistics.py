"""95% intervals for rates, in NumPy on the host."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


def rate(outcomes: np.ndarray) -> Estimate:
    """The share of true outcomes, with Wilson's interval."""
    count, share = len(outcomes), float(np.mean(outcomes))
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = _Z * math.sqrt((share * (1 - share) + pull / 4) / count) / (1 + pull)
    return Estimate(share, max(centre - half, 0.0), min(centre + half, 1.0))


def paired_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """`rate(first) − rate(second)` over the same rows, with Agresti and Min's interval."""
    gained, lost = int(np.sum(first & ~second)), int(np.sum(~first & second))
    count = len(first) + 2
    centre = (gained - lost) / count
    half = _Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    return Estimate((gained - lost) / len(first), max(centre - half, -1.0), min(centre + half, 1.0))


def over_seeds(values: np.ndarray) -> Estimate:
    """The mean of `[seeds, rows]`. Its interval covers the sampling of both rows and seeds."""
    from scipy.special import stdtrit

    seeds, rows = values.shape
    variance = _Z**2 * values.mean(axis=0).var() / max(rows - 1, 1)
    if seeds > 1:
        variance += stdtrit(seeds - 1, 0.975) ** 2 * values.mean(axis=1).var(ddof=1) / seeds
    mean, half = float(values.mean()), math.sqrt(variance)
    return Estimate(mean, mean - half, mean + half)
