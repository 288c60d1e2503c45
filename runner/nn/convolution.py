"""Convolutions and matrix products of every kind, in terms of the one Conv that has fast kernels."""

import math
from collections.abc import Sequence

import numpy as np

from runner.frames.spec import Array
from runner.nn.builder import GraphBuilder
from runner.nn.graph import ModelError, Shape, Tensor
from runner.nn.ops import Conv
from runner.nn.windows import Slide, within


def conv(b: GraphBuilder, x: Tensor, filters: Tensor, slides: Sequence[Slide], groups: int = 1) -> Tensor:
    outputs, channels, *_ = filters.shape
    if x.rank != filters.rank or groups < 1 or x.shape[1] != channels * groups or outputs % groups:
        raise ModelError(f"cannot apply a filter of {list(filters.shape)} in {groups} group(s) to {list(x.shape)}")
    if filters.value is None:
        return _by_matmul(b, x, filters, slides, groups)
    if len(slides) > 2:
        return _with_first_axis_in_channels(b, x, filters, slides, groups)
    stride, dilation, before = (tuple(getattr(s, name) for s in slides) for name in ("stride", "dilation", "before"))
    inputs = [x, filters, Tensor.constant(np.zeros(outputs))]
    return b.add(Conv(stride, dilation, before, groups), inputs, (x.shape[0], outputs, *(s.count for s in slides)))


def with_bias(b: GraphBuilder, x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None or (bias.value is not None and not bias.value.any()):
        return x
    return b.map("add", x, b.reshape(bias, (-1, *[1] * (x.rank - 2))))


def matmul(b: GraphBuilder, left: Tensor, right: Tensor) -> Tensor:
    """As NumPy's."""
    rows = b.with_rank(left, 2) if left.rank == 1 else left
    columns = b.reshape(right, (-1, 1)) if right.rank == 1 else right
    if rows.shape[-1] != columns.shape[-2]:
        raise ModelError(f"cannot multiply {list(left.shape)} by {list(right.shape)}")
    if columns.rank == 2 and columns.value is not None:
        flat = conv(b, b.reshape(rows, (-1, rows.shape[-1])), b.transpose(columns, (1, 0)), [])
        made = b.reshape(flat, (*rows.shape[:-1], columns.shape[1]))
    else:
        made = b.matmul(rows, columns)
    *outer, height, width = made.shape
    return b.reshape(made, (*outer, *[height][left.rank == 1 :], *[width][right.rank == 1 :]))


def deconv(b: GraphBuilder, x: Tensor, filters: Tensor, slides: Sequence[Slide], groups: int = 1) -> Tensor:
    """Each slide is that of the convolution that this one reverses, so its `length` is this one's output.

    Outputs that lie alike between two strides meet the same taps. So one ordinary convolution makes a set of
    channels for each such phase, and those are then interleaved.
    """
    if x.rank != filters.rank or groups < 1 or x.shape[1] != filters.shape[0] or x.shape[1] % groups:
        raise ModelError(f"cannot apply a filter of {list(filters.shape)} in {groups} group(s) to {list(x.shape)}")
    by_phase, space = _phase_filters(filters.array, slides, groups), len(slides)
    dense = []
    for had, taps, slide in zip(x.shape[2:], by_phase.shape[2:], slides, strict=True):
        first, last = slide.before // slide.stride, (slide.before + slide.length - 1) // slide.stride
        dense.append(Slide(had, taps, before=taps - 1 - first, after=last + 1 - had))
    made = conv(b, x, Tensor.constant(by_phase), dense, groups)
    strides, sides = [slide.stride for slide in slides], made.shape[2:]
    made = b.reshape(made, (x.shape[0], groups, *strides, filters.shape[1], *sides))
    interleaved = (axis for at in range(space) for axis in (3 + space + at, 2 + at))
    made = b.transpose(made, (0, 1, 2 + space, *interleaved))
    made = b.reshape(made, (x.shape[0], -1, *np.multiply(sides, strides)))
    for axis, slide in enumerate(slides, 2):
        made = b.take(made, axis, np.arange(slide.length) + slide.before % slide.stride)
    return made


def _phase_filters(filters: Array, slides: Sequence[Slide], groups: int) -> Array:
    """From [C, outputs / groups, *kernel] to [groups x phases x outputs / groups, C / groups, *taps]."""
    space, taps = len(slides), [-(-slide.span // slide.stride) for slide in slides]
    spread = np.zeros((*filters.shape[:2], *(n * s.stride for n, s in zip(taps, slides, strict=True))), filters.dtype)
    spread[:, :, *(slice(0, slide.span, slide.dilation) for slide in slides)] = filters
    pairs = (side for n, slide in zip(taps, slides, strict=True) for side in (n, slide.stride))
    split = spread.reshape(groups, -1, filters.shape[1], *pairs)
    tap_axes, phase_axes = range(3, 3 + 2 * space, 2), range(4, 4 + 2 * space, 2)
    turned = np.flip(split, tuple(tap_axes)).transpose(0, *phase_axes, 2, 1, *tap_axes)
    return turned.reshape(-1, len(filters) // groups, *taps)


def _unfolded(b: GraphBuilder, x: Tensor, axis: int, slide: Slide) -> Tensor:
    """The axis becomes two: the window, and the tap in it."""
    return b.take(x, axis, within(slide.positions(), slide.length, "constant"))


def _with_first_axis_in_channels(
    b: GraphBuilder, x: Tensor, filters: Tensor, slides: Sequence[Slide], groups: int
) -> Tensor:
    first, *rest = slides
    layers = b.transpose(_unfolded(b, x, 2, first), (0, 2, 1, *range(3, x.rank + 1)))
    layers = b.reshape(layers, (x.shape[0] * first.count, -1, *x.shape[3:]))
    made = conv(b, layers, b.reshape(filters, (filters.shape[0], -1, *filters.shape[3:])), rest, groups)
    return b.transpose(b.reshape(made, (x.shape[0], first.count, *made.shape[1:])), (0, 2, 1, *range(3, x.rank)))


def _by_matmul(b: GraphBuilder, x: Tensor, filters: Tensor, slides: Sequence[Slide], groups: int) -> Tensor:
    sides: Shape = tuple(slide.count for slide in slides)
    for at, slide in enumerate(slides):
        x = _unfolded(b, x, 2 + 2 * at, slide)
    columns = b.transpose(x, (0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)))
    columns = b.reshape(columns, (x.shape[0], groups, -1, math.prod(sides)))
    made = b.matmul(b.reshape(filters, (groups, filters.shape[0] // groups, -1)), columns)
    return b.reshape(made, (x.shape[0], filters.shape[0], *sides))
