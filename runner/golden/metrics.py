"""PSNR and SSIM, as FFmpeg's filters define them."""

import math
from collections.abc import Sequence

import numpy as np

from runner.frames.spec import Array

_BLOCK = 4


def psnr(squared_error: float, samples: int, peak: float) -> float:
    if not squared_error:
        return math.inf
    return 10 * math.log10(peak * peak * samples / squared_error) if math.isfinite(squared_error) else -math.inf


def ssim(actual: Sequence[Array], expected: Sequence[Array], peak: float) -> float:
    """Returns the mean SSIM over each plane's 8x8 windows, 4 pixels apart, weighted by the planes' sizes."""
    scores = [_plane_ssim(a, b, peak) for a, b in zip(actual, expected, strict=True)]
    return float(np.average(scores, weights=[plane.size for plane in actual]))


def _plane_ssim(a: Array, b: Array, peak: float) -> float:
    # FFmpeg leaves out the rows and columns that fill no block. Here they are repeated, so damage there counts.
    padding = [(0, max(2 * _BLOCK - side, -side % _BLOCK)) for side in a.shape]
    a, b = (np.pad(plane, padding, "edge").astype(np.float64) for plane in (a, b))
    sum_a, sum_b, squares, products = map(_window_sums, (a, b, a * a + b * b, a * b))
    n = 4 * _BLOCK**2
    c1, c2 = (0.01 * peak) ** 2 * n, (0.03 * peak) ** 2 * n * (n - 1)
    variances, covariance = squares * n - sum_a**2 - sum_b**2, products * n - sum_a * sum_b
    return float(
        np.mean((2 * sum_a * sum_b + c1) * (2 * covariance + c2) / ((sum_a**2 + sum_b**2 + c1) * (variances + c2)))
    )


def _window_sums(plane: Array) -> Array:
    rows = plane.reshape(-1, _BLOCK, plane.shape[1]).sum(axis=1)
    blocks = sum(rows[:, at::_BLOCK] for at in range(_BLOCK))
    assert isinstance(blocks, np.ndarray)
    sums: Array = blocks[:-1, :-1] + blocks[1:, :-1] + blocks[:-1, 1:] + blocks[1:, 1:]
    return sums
