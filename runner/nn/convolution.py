"""Expresses convolutions, transposed convolutions and matrix products as the Conv op, which has the fast kernels."""

import math
from collections.abc import Sequence

import numpy as np

from runner.frames.spec import Array
from runner.nn.builder import GraphBuilder
from runner.nn.graph import ModelError, Shape, Tensor
from runner.nn.ops import Conv
from runner.nn.windows import SlidingWindow, border_indices
from runner.rounding import ceil_div


def conv(b: GraphBuilder, x: Tensor, filters: Tensor, windows: Sequence[SlidingWindow], groups: int = 1) -> Tensor:
    """Convolves `x` over any number of spatial axes. Filters that are not constant fall back to a Matmul."""
    outputs, channels, *_ = filters.shape
    if x.rank != filters.rank or groups < 1 or x.shape[1] != channels * groups or outputs % groups:
        raise ModelError(f"cannot apply a filter of {list(filters.shape)} in {groups} group(s) to {list(x.shape)}")
    if filters.value is None:
        return _conv_by_matmul(b, x, filters, windows, groups)
    if len(windows) > 2:
        return _conv_with_first_axis_in_channels(b, x, filters, windows, groups)
    stride, dilation, before = (tuple(getattr(s, name) for s in windows) for name in ("stride", "dilation", "before"))
    inputs = [x, filters, Tensor.constant(np.zeros(outputs))]
    return b.add(Conv(stride, dilation, before, groups), inputs, (x.shape[0], outputs, *(s.count for s in windows)))


def with_bias(b: GraphBuilder, x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None or (bias.value is not None and not bias.value.any()):
        return x
    return b.map("add", x, b.reshape(bias, (-1, *[1] * (x.rank - 2))))


def matmul(b: GraphBuilder, left: Tensor, right: Tensor) -> Tensor:
    """Multiplies as `np.matmul` does. A product with a constant matrix on the right becomes a Conv."""
    rows = b.with_rank(left, 2) if left.rank == 1 else left
    columns = b.reshape(right, (-1, 1)) if right.rank == 1 else right
    if rows.shape[-1] != columns.shape[-2]:
        raise ModelError(f"cannot multiply {list(left.shape)} by {list(right.shape)}")
    if columns.rank == 2 and columns.value is not None:
        flat = conv(b, b.reshape(rows, (-1, rows.shape[-1])), b.transpose(columns, (1, 0)), [])
        result = b.reshape(flat, (*rows.shape[:-1], columns.shape[1]))
    else:
        result = b.matmul(rows, columns)
    *outer, height, width = result.shape
    sides = (length for length, factor in ((height, left), (width, right)) if factor.rank != 1)
    return b.reshape(result, (*outer, *sides))


def deconv(b: GraphBuilder, x: Tensor, filters: Tensor, windows: Sequence[SlidingWindow], groups: int = 1) -> Tensor:
    """Applies a transposed convolution.

    Each window describes the forward convolution that this one reverses, so its `length` is the length of the output.

    Outputs with the same position modulo the stride (the same phase) use the same filter taps. So one ordinary
    convolution computes a set of channels for each phase, and the phases are then interleaved.
    """
    if x.rank != filters.rank or groups < 1 or x.shape[1] != filters.shape[0] or x.shape[1] % groups:
        raise ModelError(f"cannot apply a filter of {list(filters.shape)} in {groups} group(s) to {list(x.shape)}")
    by_phase, spatial_rank = _phase_filters(filters.array, windows, groups), len(windows)
    phase_windows = []
    for length, taps, window in zip(x.shape[2:], by_phase.shape[2:], windows, strict=True):
        first, last = window.before // window.stride, (window.before + window.length - 1) // window.stride
        phase_windows.append(SlidingWindow(length, taps, before=taps - 1 - first, after=last + 1 - length))
    result = conv(b, x, Tensor.constant(by_phase), phase_windows, groups)
    strides, dims = [window.stride for window in windows], result.shape[2:]
    result = b.reshape(result, (x.shape[0], groups, *strides, filters.shape[1], *dims))
    interleaved = (axis for at in range(spatial_rank) for axis in (3 + spatial_rank + at, 2 + at))
    result = b.transpose(result, (0, 1, 2 + spatial_rank, *interleaved))
    result = b.reshape(result, (x.shape[0], -1, *np.multiply(dims, strides)))
    for axis, window in enumerate(windows, 2):
        result = b.take(result, axis, np.arange(window.length) + window.before % window.stride)
    return result


def _phase_filters(filters: Array, windows: Sequence[SlidingWindow], groups: int) -> Array:
    """Returns the filters of the ordinary convolution that computes every phase of a transposed one.

    The shape goes from [C, outputs / groups, *kernel] to [groups x phases x outputs / groups, C / groups, *taps].
    """
    spatial_rank, taps = len(windows), [ceil_div(window.span, window.stride) for window in windows]
    dilated = np.zeros((*filters.shape[:2], *(n * s.stride for n, s in zip(taps, windows, strict=True))), filters.dtype)
    dilated[:, :, *(slice(0, window.span, window.dilation) for window in windows)] = filters
    pairs = (dim for n, window in zip(taps, windows, strict=True) for dim in (n, window.stride))
    split = dilated.reshape(groups, -1, filters.shape[1], *pairs)
    tap_axes, phase_axes = range(3, 3 + 2 * spatial_rank, 2), range(4, 4 + 2 * spatial_rank, 2)
    flipped = np.flip(split, tuple(tap_axes)).transpose(0, *phase_axes, 2, 1, *tap_axes)
    return flipped.reshape(-1, len(filters) // groups, *taps)


def _unfolded(b: GraphBuilder, x: Tensor, axis: int, window: SlidingWindow) -> Tensor:
    """Replaces `axis` with two axes: the position of the window, and the tap within it."""
    return b.take(x, axis, border_indices(window.positions(), window.length, "constant"))


def _conv_with_first_axis_in_channels(
    b: GraphBuilder, x: Tensor, filters: Tensor, windows: Sequence[SlidingWindow], groups: int
) -> Tensor:
    """Convolves with one spatial axis fewer: the first one's windows join the batch, and its taps join the channels."""
    first, *rest = windows
    slices = b.transpose(_unfolded(b, x, 2, first), (0, 2, 1, *range(3, x.rank + 1)))
    slices = b.reshape(slices, (x.shape[0] * first.count, -1, *x.shape[3:]))
    result = conv(b, slices, b.reshape(filters, (filters.shape[0], -1, *filters.shape[3:])), rest, groups)
    return b.transpose(b.reshape(result, (x.shape[0], first.count, *result.shape[1:])), (0, 2, 1, *range(3, x.rank)))


def _conv_by_matmul(
    b: GraphBuilder, x: Tensor, filters: Tensor, windows: Sequence[SlidingWindow], groups: int
) -> Tensor:
    """Convolves by unfolding `x` into columns (im2col) and multiplying the filters by them."""
    dims: Shape = tuple(window.count for window in windows)
    for at, window in enumerate(windows):
        x = _unfolded(b, x, 2 + 2 * at, window)
    columns = b.transpose(x, (0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)))
    columns = b.reshape(columns, (x.shape[0], groups, -1, math.prod(dims)))
    result = b.matmul(b.reshape(filters, (groups, filters.shape[0] // groups, -1)), columns)
    return b.reshape(result, (x.shape[0], filters.shape[0], *dims))
