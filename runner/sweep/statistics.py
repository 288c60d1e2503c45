"""Intervals from ranks, which assume nothing of how timings are distributed."""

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
    """The narrowest pair of order statistics that has the confidence, or with few samples the widest there is."""
    ordered, count = sorted(samples), len(samples)

    def coverage(trimmed: int) -> float:
        return 1 - 2 * sum(math.comb(count, below) for below in range(trimmed + 1)) / 2**count

    trimmed = 0
    while coverage(trimmed + 1) >= _CONFIDENCE:
        trimmed += 1
    return Interval(ordered[trimmed], ordered[-1 - trimmed], coverage(trimmed))


def ratio_bounds(samples: Sequence[float], baseline: Sequence[float]) -> tuple[float, float]:
    """One-sided bounds on the ratio of their rates, by inverting Mann and Whitney's test."""
    ratios, m, n = sorted(new / old for new in samples for old in baseline), len(samples), len(baseline)
    spread = NormalDist().inv_cdf(_CONFIDENCE) * math.sqrt(m * n * (m + n + 1) / 12)
    trimmed = max(math.floor(m * n / 2 - spread - 0.5), 0)
    return ratios[trimmed], ratios[-1 - trimmed]
