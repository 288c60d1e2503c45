"""Lowers a convolution layer: lays its tensors out as its algorithm needs them, and adds that algorithm's launches."""

from dataclasses import replace

import numpy as np

from runner.nn.graph import HALF, REAL, Layer, Shape
from runner.nn.kernels.algorithms import algorithm_for, launches_for
from runner.nn.kernels.convolution import Convolution, Pair
from runner.nn.kernels.source import COPY
from runner.nn.ops import Conv
from runner.nn.placement import TensorPlacement
from runner.nn.views import View, channels_last


def lower_conv(placement: TensorPlacement, layer: Layer, op: Conv) -> View:
    x, filters, bias, *others = layer.inputs
    stores_half = placement.is_half and None not in placement.readers[layer.output]
    out = View.new(HALF if stores_half else REAL, layer.output.shape, channels_last(x.rank))
    source = placement.view(x)
    extras = [
        _as_image(placement.dense_channels_last(each))
        if each.value is None
        else np.resize(each.array.astype(REAL), out.shape[1])
        for each in others
    ]
    kernel = _pair(filters.shape[2:], 1)
    conv = Convolution(
        placement.label,
        placement.device,
        _as_image(source),
        _as_image(out),
        filters.array.reshape(*filters.shape[:2], *kernel),
        bias.array,
        _pair(op.stride, 1),
        _pair(op.dilation, 1),
        _pair(op.before, 0),
        op.groups,
        op.epilogue or COPY,
        tuple(extras),
        placement.is_half,
    )
    has_standard_layout = conv.x.dtype in (REAL, HALF) and conv.x.strides[1] == 1
    if not (has_standard_layout or algorithm_for(conv).takes_any_layout):
        conv = replace(conv, x=_as_image(placement.dense_channels_last(x)))
    placement.launches += launches_for(conv)
    return out


def _pair(values: Shape, default: int) -> Pair:
    """Returns the values for up to two spatial axes as (vertical, horizontal), with `default` for a missing axis."""
    *_, vertical, horizontal = (default, default, *values)
    return vertical, horizontal


def _as_image(view: View) -> View:
    """Returns the view as [N, C, H, W], with length 1 for any spatial axis that it lacks."""
    strides = (view.strides[0], view.strides[1] if view.shape[1] > 1 else 1, *_pair(view.strides[2:], 0))
    return replace(view, shape=(*view.shape[:2], *_pair(view.shape[2:], 1)), strides=strides)
