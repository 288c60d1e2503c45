"""Computes which input samples (taps) a pool, a padding or a resize reads along one axis, and their weights."""

import math
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.nn.builder import checked_shape
from runner.nn.graph import ModelError
from runner.nn.ops import WindowTaps
from runner.rounding import ceil_div


class SlidingWindow(NamedTuple):
    """The geometry of a pool's or a convolution's window along one axis of `length` samples."""

    length: int
    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0  # The padding at the start, and `after` at the end.
    after: int = 0
    ceil: bool = False  # Whether `count` rounds up, as with ONNX's `ceil_mode`.

    @property
    def span(self) -> int:
        """The number of samples from the first tap to the last, dilation included."""
        return (self.size - 1) * self.dilation + 1

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of positions that the window takes, which is the length of the output."""
        if min(self.size, self.stride, self.dilation) < 1:
            raise ModelError("has a size, stride or dilation below 1")
        room = self.length + self.before + self.after - self.span
        count = (ceil_div(room, self.stride) if self.ceil else room // self.stride) + 1
        # Rounding up adds no window that would begin past the input.
        if self.ceil and (count - 1) * self.stride >= self.length + self.before:
            count -= 1
        if count < 1:
            raise ModelError(
                f"has a window of {self.span}, and its input has only {self.length} samples along that axis"
            )
        return count

    def positions(self) -> Array:
        """Returns the input position of every tap as [count, size]. Those in the padding are outside the input."""
        count, size = checked_shape((self.count, self.size))
        return np.add.outer(np.arange(count) * self.stride - self.before, np.arange(size) * self.dilation)

    def with_same_padding(self, lower: bool = False) -> "SlidingWindow":
        """Returns the window padded to give `ceil(length / stride)` outputs.

        If the padding is odd, the extra sample goes at the end, or at the start if `lower` is set.
        """
        total = max((ceil_div(self.length, self.stride) - 1) * self.stride + self.span - self.length, 0)
        return self._replace(before=(total + lower) // 2, after=total - (total + lower) // 2, ceil=False)


def border_indices(positions: Array, length: int, border: str) -> Array:
    """Returns `positions` as indices. Outside the input, that is -1 (the fill) or the sample that `border` repeats."""
    if border in ("constant", "ignore"):
        return np.where((positions >= 0) & (positions < length), positions, -1)
    if border in ("edge", "replicate"):
        return positions.clip(0, length - 1)
    if border == "wrap":
        return positions % length
    if border not in ("reflect", "reflect-even"):
        raise ModelError(f"has the unknown border '{border}'")
    repeats_edge = border == "reflect-even"
    period = max(2 * (length - 1 + repeats_edge), 1)
    return np.minimum(positions % period, period - repeats_edge - positions % period)


def pool_taps(axis: int, window: SlidingWindow, border: str, mode: str) -> WindowTaps:
    """Returns a pool's taps. In a mean, the border `ignore` counts only input samples; others count padding too."""
    positions = window.positions()
    indices = border_indices(positions, window.length, border)
    if mode == "max":
        return WindowTaps(axis, indices)
    counted = indices >= 0 if border == "ignore" else positions < window.length + window.after
    return WindowTaps(
        axis, indices, counted / (np.maximum(counted.sum(axis=1, keepdims=True), 1) if mode == "mean" else 1)
    )


def source_positions(length: int, count: int, scale: float, mapping: str, roi: tuple[float, float] = (0, 1)) -> Array:
    """Returns the input coordinate of each of a resize's `count` outputs.

    The arithmetic is in float32, because its rounding decides ties in other runtimes.
    """
    at, ratio, half = np.arange(*checked_shape([count]), dtype=np.float32), np.float32(scale), np.float32(0.5)
    if mapping == "asymmetric":
        return at / ratio
    if mapping == "tf_half_pixel_for_nn":
        return (at + half) / ratio
    if mapping == "align_corners":
        return at * (length - 1) / max(count - 1, 1)
    if mapping == "tf_crop_and_resize":
        return (roi[0] + (roi[1] - roi[0]) * (at / (count - 1) if count > 1 else at + half)) * (length - 1)
    if mapping not in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"):
        raise ModelError(f"has the unknown coordinate transformation '{mapping}'")
    if mapping == "pytorch_half_pixel" and count == 1:
        return at
    centring = (length - count / scale) / 2 if mapping == "half_pixel_symmetric" else 0
    return (at + half) / ratio - half + centring


def nearest_taps(axis: int, positions: Array, length: int, rounding: str) -> WindowTaps:
    rounded = {
        "round_prefer_floor": np.ceil(positions - 0.5),
        "round_prefer_ceil": np.floor(positions + 0.5),
        "floor": np.floor(positions),
        "ceil": np.ceil(positions),
    }
    if rounding not in rounded:
        raise ModelError(f"has the unknown rounding '{rounding}'")
    return WindowTaps(axis, rounded[rounding].clip(0, length - 1).astype(int)[:, None])


def interpolating_taps(
    axis: int, positions: Array, length: int, border: str = "edge", cubic: float | None = None, filter_scale: float = 1
) -> WindowTaps:
    """Returns the taps of a linear resize, or of a cubic one with the coefficient `cubic`.

    `filter_scale` widens the filter, for antialiasing. The border `ignore` renormalises the weights over the samples
    inside the input.
    """
    radius = math.ceil((1 if cubic is None else 2) * filter_scale)
    neighbours = np.add.outer(np.floor(positions).astype(int), np.arange(1 - radius, radius + 1))
    distance = np.abs(neighbours - positions[:, None].astype(float)) / filter_scale
    indices, weights = border_indices(neighbours, length, border), interpolation_weights(distance, cubic)
    weights = weights * (indices >= 0) if border == "ignore" else weights
    is_used = weights.any(axis=0)
    return WindowTaps(axis, indices[:, is_used], (weights / weights.sum(axis=1, keepdims=True))[:, is_used])


def interpolation_weights(distance: Array, cubic: float | None) -> Array:
    """Returns the weight of a sample at each distance: linear, or cubic with the coefficient `cubic`."""
    if cubic is None:
        return np.maximum(1 - distance, 0)
    outer = cubic * (distance - 1) * (distance - 2) ** 2 * (distance < 2)
    return np.where(distance <= 1, ((cubic + 2) * distance - (cubic + 3)) * distance**2 + 1, outer)
