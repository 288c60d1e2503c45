"""Lowers a convolution layer: lays its tensors out as its algorithm needs them, and adds that algorithm's launches."""

from dataclasses import replace

import numpy as np

from runner.frames.spec import Array
from runner.nn.graph import HALF, REAL, Layer, Shape
from runner.nn.kernels.algorithms import algorithm_for, launches_for
from runner.nn.kernels.convolution import Convolution, Pair
from runner.nn.kernels.source import COPY
from runner.nn.lowering.placement import TensorPlacement
from runner.nn.ops import Conv, Map, MapStep
from runner.nn.views import View, channels_last


def lower_conv(placement: TensorPlacement, layer: Layer, op: Conv) -> View:
    x, filters, bias, *others = layer.inputs
    out = placement.allocate(layer.output, channels_last(x.rank), input_is_half=True)
    extras = (
        _as_image(placement.channels_last_view(each)) if each.value is None else each.value.astype(REAL).reshape(-1)
        for each in others
    )
    conv = Convolution(
        placement.label,
        placement.device,
        _as_image(placement.view(x)),
        _as_image(out),
        filters.array.reshape(*filters.shape[:2], *_pair(filters.shape[2:], 1)),
        bias.array,
        _pair(op.stride, 1),
        _pair(op.dilation, 1),
        _pair(op.before, 0),
        op.groups,
        op.epilogue or COPY,
        tuple(extras),
        placement.is_half,
    )
    if op.scale is not None:
        conv = _with_integer_sums(conv, op.zero, op.scale)
    has_standard_layout = (conv.is_integer or conv.x.dtype in (REAL, HALF)) and conv.x.strides[1] == 1
    if not (has_standard_layout or algorithm_for(conv).takes_any_layout):
        conv = replace(conv, x=_as_image(placement.channels_last_view(x)))
    placement.launches += launches_for(conv)
    return out


def _with_integer_sums(conv: Convolution, zero: int, scale: Array) -> Convolution:
    """Moves the scale and the bias into the epilogue. The sums then start at what subtracting `zero` would add."""
    count = len(conv.extras)
    scaling = MapStep("mul", (0, count + 1)), MapStep("add", (~0, count + 2))
    steps = (
        MapStep(function, tuple(at - len(scaling) if at < 0 else at or ~1 for at in args))
        for function, args in conv.epilogue.steps
    )
    starts = -zero * conv.filters.sum(axis=(1, 2, 3), dtype=np.int32)
    return replace(
        conv, bias=starts, zero=zero, epilogue=Map((*scaling, *steps)), extras=(*conv.extras, scale, conv.bias)
    )


def _pair(values: Shape, default: int) -> Pair:
    """Returns the values for up to two spatial axes as (vertical, horizontal), with `default` for a missing axis."""
    *_, vertical, horizontal = (default, default, *values)
    return vertical, horizontal


def _as_image(view: View) -> View:
    """Returns the view as [N, C, H, W], with length 1 for any spatial axis that it lacks."""
    strides = (view.strides[0], view.strides[1] if view.shape[1] > 1 else 1, *_pair(view.strides[2:], 0))
    return replace(view, shape=(*view.shape[:2], *_pair(view.shape[2:], 1)), strides=strides)
