"""Applies a large kernel as a product of spectra, tile by tile, at a cost that hardly depends on the kernel's size.

The reference here and fourier.cl do the same float32 operations in the same order. A transform is radix 2, and leaves
its spectrum in bit-reversed order, which the inverse transform takes. Two tiles, one above the other, are transformed
together as the real and the imaginary part.
"""

import math
from functools import cached_property

import numpy as np

from runner.frames.spec import Array
from runner.keys.kinds import Size
from runner.rounding import ceil_div
from runner.stages.filters.sliding import padded

_SMALLEST_TILE, _LARGEST_TILE = 64, 256


class FourierPass:
    """A kernel, and the square tiles that it is applied to. Tiles overlap by the kernel's size less one."""

    def __init__(self, kernel: Array) -> None:
        self._kernel, self.window = kernel, Size(*kernel.shape[::-1])
        self.side = min(max(1 << (3 * max(kernel.shape)).bit_length(), _SMALLEST_TILE), _LARGEST_TILE)
        self.step = Size(*(self.side + 1 - length for length in self.window))  # The pixels that a tile makes.
        angles = [-2 * math.pi * at / self.side for at in range(self.side // 2)]
        self._twiddles = np.array([[*map(math.cos, angles)], [*map(math.sin, angles)]], np.float32)

    @property
    def table(self) -> Array:
        """The cosines, the sines, and the real and the imaginary part of the kernel's spectrum, as 32-bit words."""
        return np.concatenate([self._twiddles.ravel(), self._spectrum.ravel()]).view(np.int32)

    def tile_pairs(self, width: int, height: int) -> tuple[int, int]:
        """Returns the number of pairs of tiles across and down a plane."""
        return ceil_div(width, self.step.width), ceil_div(height, 2 * self.step.height)

    def applied(self, samples: Array, border: str) -> Array:
        (height, width), (step_x, step_y) = samples.shape, self.step
        across, down = self.tile_pairs(width, height)
        made = np.empty((2 * down * step_y, across * step_x), np.float32)
        extended = padded(samples.astype(np.float32), self.window, border)
        extended = np.pad(extended, ((0, len(made) - height), (0, made.shape[1] - width)))
        with np.errstate(all="ignore"):
            for y, x in np.ndindex(down, across):
                tops, left = (2 * y * step_y, (2 * y + 1) * step_y), x * step_x
                tiles = np.array([extended[top : top + self.side, left : left + self.side] for top in tops])
                product = _times(self._forward(self._forward(tiles).swapaxes(1, 2)), self._spectrum)
                for top, tile in zip(tops, self._inverse(self._inverse(product).swapaxes(1, 2)), strict=True):
                    made[top : top + step_y, left : left + step_x] = tile[:step_y, :step_x]
        return made[:height, :width]

    @cached_property
    def _spectrum(self) -> Array:
        """The kernel's spectrum, from `_forward` in float64. A library's transform would differ between hosts."""
        tile = np.zeros((2, self.side, self.side))
        tile[0][np.ix_(*(-np.arange(length) for length in self._kernel.shape))] = self._kernel / self.side**2
        return self._forward(self._forward(tile).swapaxes(1, 2)).astype(np.float32)

    def _forward(self, tile: Array) -> Array:
        """Transforms the columns of a real and an imaginary part."""
        for half in (self.side >> power for power in range(1, self.side.bit_length())):
            upper, lower, twiddles = self._halves(tile, half)
            tile = np.stack([upper + lower, _times(upper - lower, twiddles)], axis=2).reshape(tile.shape)
        return tile

    def _inverse(self, tile: Array) -> Array:
        for half in (1 << power for power in range(self.side.bit_length() - 1)):
            upper, lower, (cosines, sines) = self._halves(tile, half)
            turned = _times(lower, np.array([cosines, -sines]))
            tile = np.stack([upper + turned, upper - turned], axis=2).reshape(tile.shape)
        return tile

    def _halves(self, tile: Array, half: int) -> tuple[Array, Array, Array]:
        """Returns the first and the second `half` rows of each group of twice that many, and each row's twiddle."""
        groups = tile.reshape(2, -1, 2, half, self.side)
        return groups[:, :, 0], groups[:, :, 1], self._twiddles[:, :: self.side // (2 * half), None]


def _times(a: Array, b: Array) -> Array:
    return np.array([a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]])
