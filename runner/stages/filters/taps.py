"""Turns a convolution's kernel into passes of taps, and applies those in NumPy as the reference."""

import math
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.keys.kinds import Size
from runner.stages.filters.sliding import padded

_SEPARABLE_WITHIN = 2.0**-22  # Of the largest weight. This allows for a kernel that was saved in float32.
_LARGEST_WHOLE_WEIGHT = 4096


class Pass(NamedTuple):
    """A sum of terms in float32, in their order, starting from 0.

    A term is a weight times the sample at its row and column of the window. In the first `pairs` terms, the sample on
    the opposite side of the window's centre is added to that first, which saves a symmetric kernel half its products.
    """

    window: Size
    columns: Array
    rows: Array
    weights: Array
    pairs: int

    @classmethod
    def of(cls, kernel: Array) -> "Pass":
        weights = kernel.astype(np.float32).ravel()
        half = len(weights) // 2
        is_paired = (weights == weights[::-1]) & (np.arange(len(weights)) < half)
        paired = np.flatnonzero(is_paired & (weights != 0))
        places = np.r_[paired, np.flatnonzero(~is_paired & ~is_paired[::-1] & (weights != 0))]
        rows, columns = np.divmod(places, kernel.shape[1])
        return cls(Size(*kernel.shape[::-1]), columns, rows, weights[places], len(paired))

    @property
    def table(self) -> Array:
        """The column, the row and the weight of each term, as 32-bit words."""
        return np.c_[self.columns, self.rows, self.weights.view(np.int32)].astype(np.int32).ravel()

    def applied(self, samples: Array, border: str) -> Array:
        (height, width), total = samples.shape, np.zeros(samples.shape, np.float32)
        extended = padded(samples.astype(np.float32), self.window, border)
        with np.errstate(all="ignore"):
            for term, (x, y, weight) in enumerate(zip(self.columns, self.rows, self.weights, strict=True)):
                values = extended[y : y + height, x : x + width]
                if term < self.pairs:
                    values = (
                        values + extended[self.window.height - 1 - y :, self.window.width - 1 - x :][:height, :width]
                    )
                total += weight * values
        return total


def passes_of(kernel: Array) -> tuple[Pass, ...]:
    """Returns a vertical and a horizontal pass if they do the kernel's work with fewer taps, and else a single pass."""
    if np.count_nonzero(kernel) > sum(kernel.shape):
        # The row and the column through the largest weight are the factors, if the kernel has any.
        y, x = np.unravel_index(abs(kernel).argmax(), kernel.shape)
        # Dividing by the row's smallest weight keeps a kernel of whole numbers, such as a binomial one, exact.
        smallest = np.where(kernel[y], abs(kernel[y]), np.inf).argmin()
        if abs(kernel[y, x]) <= abs(kernel[y, smallest]) * _LARGEST_WHOLE_WEIGHT:
            x = x if (kernel[y] / kernel[y, smallest] % 1).any() else smallest
        column, row = kernel[:, [x]], kernel[[y]] / kernel[y, x]
        if abs(column * row - kernel).max() <= abs(kernel).max() * _SEPARABLE_WITHIN:
            return Pass.of(column), Pass.of(row)
    return (Pass.of(kernel),)


def gaussian(sigma: float, reach: int) -> Array:
    """Returns a row of weights out to `reach` times sigma on each side, with the length that OpenCV would choose."""
    radius = round(2 * reach * sigma + 1) // 2
    weights = [math.exp(-0.5 * (at / sigma) ** 2) for at in range(-radius, radius + 1)]
    return np.array([weights]) / math.fsum(weights)
