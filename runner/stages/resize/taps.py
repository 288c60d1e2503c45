"""Computes the filter taps of a resize along one axis: the input samples of each output sample, and their weights."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array

_RADIUS = {"bilinear": 1, "bicubic": 2}
_OPENCV_SHARPNESS, _PILLOW_SHARPNESS = -0.75, -0.5


class AxisScaling(NamedTuple):
    """One axis of a resize: `source` samples are scaled to `scaled`, of which `kept` are computed, from `first` on.

    `scaled` and `first` have fractions only for `like`, whose first output sample may also lie just before the input.
    """

    source: int
    scaled: float
    first: float
    kept: int


class Taps(NamedTuple):
    """Output i is the sum over t of `weights[t, i] * input[starts[i] + t]`, with the input's edges repeated."""

    starts: Array
    weights: Array


def fixed_tap_count(method: str, antialias: bool) -> int | None:
    """Returns the number of taps, or None if that depends on the scale."""
    if method == "nearest":
        return 1
    return None if antialias or method == "area" else 2 * _RADIUS[method]


@lru_cache(1024)
def taps_for(method: str, antialias: bool, axis: AxisScaling) -> Taps:
    outputs = axis.first + np.arange(axis.kept, dtype=np.int64)
    if method == "nearest":
        starts = ((2 * outputs + 1) * axis.source // (2 * axis.scaled)).clip(0, axis.source - 1)
        weights = np.ones((1, axis.kept))
    elif method == "area":
        starts, weights = _coverage(outputs, axis)
    else:
        centres = ((2 * outputs + 1) * axis.source / (2 * axis.scaled)).clip(0, axis.source) - 0.5
        starts, weights = _antialiased(method, centres, axis) if antialias else _interpolating(method, centres)
    return Taps(starts.astype(np.int32), weights.astype(np.float32))


def _coverage(outputs: Array, axis: AxisScaling) -> tuple[Array, Array]:
    """Returns the starts and weights of the `area` method.

    Overlaps are counted in units in which an input sample is `scaled` wide and an output sample `source`.
    """
    left, right = outputs * axis.source, (outputs + 1) * axis.source
    starts = left // axis.scaled
    inputs = starts + np.arange((-(-right // axis.scaled) - starts).max())[:, None]
    covered = np.minimum(right, (inputs + 1) * axis.scaled) - np.maximum(left, inputs * axis.scaled)
    return starts, np.maximum(covered, 0) / axis.source


def _interpolating(method: str, centres: Array) -> tuple[Array, Array]:
    starts = np.floor(centres) - (_RADIUS[method] - 1)
    inputs = starts + np.arange(2 * _RADIUS[method])[:, None]
    return starts, _weight(method, inputs - centres, _OPENCV_SHARPNESS)


def _antialiased(method: str, centres: Array, axis: AxisScaling) -> tuple[Array, Array]:
    """Returns the starts and weights of a filter that widens with the reduction, and ignores taps beyond the edges."""
    widening = max(axis.source / axis.scaled, 1.0)
    reach = _RADIUS[method] * widening
    starts = np.maximum(np.floor(centres - reach) + 1, 0)
    ends = np.minimum(np.ceil(centres + reach), axis.source)
    inputs = starts + np.arange(int((ends - starts).max()))[:, None]
    weights = _weight(method, (inputs - centres) / widening, _PILLOW_SHARPNESS) * (inputs < ends)
    # cumsum adds in the same order on every host, which sum does not promise.
    return starts, weights / np.cumsum(weights, axis=0)[-1]


def _weight(method: str, distance: Array, a: float) -> Array:
    d = np.abs(distance)
    if method == "bilinear":
        return np.where(d < 1, 1 - d, 0)
    return np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))
