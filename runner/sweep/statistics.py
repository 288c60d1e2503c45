"""Confidence intervals from ranks, which assume nothing about how timings are distributed."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

_CONFIDENCE = 0.95


class Interval(NamedTuple):
    low: float
    high: float
    confidence: float


def median_interval(samples: Sequence[float]) -> Interval:
    """Returns a confidence interval for the median.

    It is the narrowest pair of order statistics with 95% confidence, or the whole range if there are too few samples.
    """
    ordered, count = sorted(samples), len(samples)

    def coverage(trimmed: int) -> float:
        return 1 - 2 * sum(math.comb(count, below) for below in range(trimmed + 1)) / 2**count

    trimmed = 0
    while coverage(trimmed + 1) >= _CONFIDENCE:
        trimmed += 1
    return Interval(ordered[trimmed], ordered[-1 - trimmed], coverage(trimmed))


def ratio_bounds(samples: Sequence[float], baseline: Sequence[float]) -> tuple[float, float]:
    """Returns one-sided 95% bounds on the ratio of `samples` to `baseline`, by inverting the Mann-Whitney test."""
    ratios, m, n = sorted(new / old for new in samples for old in baseline), len(samples), len(baseline)
    spread = NormalDist().inv_cdf(_CONFIDENCE) * math.sqrt(m * n * (m + n + 1) / 12)
    trimmed = max(math.floor(m * n / 2 - spread - 0.5), 0)
    return ratios[trimmed], ratios[-1 - trimmed]
