"""Winograd's F(4x4, 3x3) on a CPU, which computes a 3x3 convolution in a quarter of the multiplications.

It takes three launches: the input transform of winograd.cl, a grouped 1x1 convolution, and the output transform.
"""

from dataclasses import replace

import numpy as np

from runner.compute.plan import Launch
from runner.frames.spec import Array
from runner.nn.graph import REAL
from runner.nn.kernels import source, strips
from runner.nn.kernels.convolution import Convolution
from runner.nn.views import View, channels_last
from runner.rounding import ceil_div

_SIDE, _POINTS = 4, 36  # The side of an output patch, and the points in a transformed 6x6 input patch.
_MIN_CHANNELS = 32  # With fewer, the transforms cost more than they save.
_FILTER_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_BIAS_POINT = 7  # The point (1, 1) is added once to every output pixel of a patch, so it can carry the bias.


def applies(conv: Convolution) -> bool:
    is_plain = conv.filters.shape[2:] == (3, 3) and conv.stride == conv.dilation == (1, 1) and conv.groups == 1
    is_large = min(conv.filters.shape[:2]) >= _MIN_CHANNELS and min(conv.out.shape[2:]) >= _SIDE
    return conv.device.uses_cpu_schedules and is_plain and is_large and not conv.is_integer


def launches(conv: Convolution) -> list[Launch]:
    (columns, channels), (items, _, height, width) = conv.filters.shape[:2], conv.out.shape
    down, across = ceil_div(height, _SIDE), ceil_div(width, _SIDE)
    patches_in, patches_out = (
        View.new(REAL, (items, _POINTS * each, down, across), channels_last(4)) for each in (channels, columns)
    )
    bias = np.zeros((_POINTS, columns), REAL)
    bias[_BIAS_POINT] = conv.bias
    placeholder = np.broadcast_to(np.float32(0), (_POINTS * columns, channels, 1, 1))
    products = replace(conv, x=patches_in, out=patches_out, filters=placeholder, bias=bias.reshape(-1), before=(0, 0))
    products = replace(products, groups=_POINTS, epilogue=source.COPY, extras=())
    (product,) = strips.launches(products, lambda: _transform_filters(conv.filters).reshape(placeholder.shape))
    geometry, x, out, *extras = conv.arguments()
    sizes = (items * down,), (1,)
    input_transform = replace(products, x=conv.x).program("winograd.cl", INWARDS=1)
    output_transform = conv.program("winograd.cl")
    return [
        Launch(conv.label, input_transform, "winograd_in", (geometry, x, patches_in.memory), *sizes),
        product,
        Launch(conv.label, output_transform, "winograd_out", (patches_out.memory, geometry, out, *extras), *sizes),
    ]


def _transform_filters(filters: Array) -> Array:
    """Returns the filters in the Winograd domain, as [36 points, outputs x channels]."""
    return np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).astype(REAL) @ filters.reshape(-1, 9).T
