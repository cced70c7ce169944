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


def rate(outcomes: np.ndarray, weight: np.ndarray | None = None) -> Estimate:
    """The weighted mean of `[rows]` or `[seeds, rows]`, with an interval that covers both.

    For values in [0, 1] the rows' part is Wilson's, at Kish's effective number of rows.
    """
    values, weight = _weighted(outcomes, weight)
    each, count = values.mean(axis=0), weight.sum() ** 2 / np.sum(weight**2)
    share = float(np.average(each, weights=weight))
    if not 0 <= values.min() <= values.max() <= 1:
        spread = np.average((each - share) ** 2, weights=weight)
        half = _with_seeds(_Z * math.sqrt(spread / max(count - 1, 1)), values, weight)
        return Estimate(share, share - half, share + half)
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = _Z * math.sqrt((share * (1 - share) + pull / 4) / count) / (1 + pull)
    half = _with_seeds(half, values, weight)
    return Estimate(share, float(max(centre - half, 0.0)), float(min(centre + half, 1.0)))


def paired_difference(
    first: np.ndarray, second: np.ndarray, weight: np.ndarray | None = None
) -> Estimate:
    """`rate(first) − rate(second)` over the same rows and seeds, by Agresti and Min's interval.

    That adds half a row with each of the four outcomes, here as heavy as the heaviest row. So a
    rare class that happened not to change still leaves room for doubt.
    """
    values, weight = _weighted(np.asarray(first, float) - second, weight)
    each, heaviest = values.mean(axis=0), weight.max()
    total = weight.sum() + 2 * heaviest
    centre = float(each @ weight / total)
    spread = np.sum((weight * (each - centre)) ** 2) + heaviest**2 * (1 + 2 * centre**2)
    half = _with_seeds(_Z * math.sqrt(spread) / total, values, weight)
    value, most = float(np.average(each, weights=weight)), max(1.0, float(np.abs(each).max()))
    return Estimate(value, max(centre - half, -most), min(centre + half, most))


def over_seeds(values: np.ndarray, weight: np.ndarray | None = None) -> Estimate:
    """The mean of `[seeds, rows]` where the rows are all that matter, so only seeds are sampled."""
    values, weight = _weighted(values, weight)
    mean = float(np.average(values.mean(axis=0), weights=weight))
    half = _with_seeds(0.0, values, weight)
    return Estimate(mean, max(mean - half, min(mean, -1.0)), min(mean + half, max(mean, 1.0)))


def _weighted(values: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    values = np.atleast_2d(np.asarray(values, float))
    weight = np.ones(values.shape[1]) if weight is None else np.asarray(weight, float)
    return values[:, weight > 0], weight[weight > 0]


def _with_seeds(half: float, values: np.ndarray, weight: np.ndarray) -> float:
    """Widens half an interval by Student's for the mean over seeds."""
    if (seeds := len(values)) == 1:
        return float(half)
    from scipy.special import stdtrit

    error = np.average(values, axis=1, weights=weight).std(ddof=1) / math.sqrt(seeds)
    return math.hypot(half, stdtrit(seeds - 1, 0.975) * error)
