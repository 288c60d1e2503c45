"""Depthwise convolution on a CPU (conv_sliding.cl), vectorised over the channels."""

import numpy as np

from runner.compute.plan import Constant, Launch
from runner.compute.source import ceil_div, ints
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution

_MAX_TAPS = 49
_BAND_ITEMS = 1 << 16


def applies(conv: Convolution) -> bool:
    is_depthwise = conv.filters.shape[:2] == (conv.groups, 1)
    return (
        conv.device.uses_cpu_schedules
        and is_depthwise
        and conv.groups >= source.vector_lanes(conv.device)
        and conv.depth <= _MAX_TAPS
    )


def launches(conv: Convolution) -> list[Launch]:
    lanes, (items, channels, height, width) = source.vector_lanes(conv.device), conv.out.shape
    with_bias = np.pad(np.c_[conv.filters.reshape(channels, -1), conv.bias], ((0, -channels % lanes), (0, 0)))
    weights = Constant.of(with_bias.reshape(-1, lanes, conv.depth + 1).swapaxes(1, 2).astype(np.float32, order="C"))
    band_rows = ceil_div(_BAND_ITEMS, width * channels)
    program = conv.program("conv_sliding.cl", HEIGHT=conv.filters.shape[2], WIDTH=conv.filters.shape[3])
    zeros, frames = Constant.of(np.full(channels, conv.zero, conv.x.dtype)), 0
    args = (weights, zeros, *ints(band_rows), *conv.arguments(), *ints(frames))
    return [Launch(conv.label, program, "conv_sliding", args, (ceil_div(items * height, band_rows),), (1,))]
