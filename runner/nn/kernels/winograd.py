"""A 3x3 convolution in a quarter of the multiplications: the transforms of winograd.cl around a 1x1 convolution."""

from dataclasses import replace

import numpy as np

from runner.compute.plan import Launch
from runner.compute.source import parts_of
from runner.frames.spec import Array
from runner.nn.graph import REAL
from runner.nn.kernels import source, strips
from runner.nn.kernels.convolution import Convolution
from runner.nn.views import View, channels_last

_SIDE, _POINTS = 4, 36
_LEAST_CHANNELS = 32  # With fewer, the transforms cost more than they save.
_SPREAD = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_ADDED_TO_ALL = 7  # The point (1, 1), which every pixel of a patch takes once. So it carries the bias.


def applies(conv: Convolution) -> bool:
    is_plain = conv.filters.shape[2:] == (3, 3) and conv.stride == conv.dilation == (1, 1) and conv.groups == 1
    is_large = min(conv.filters.shape[:2]) >= _LEAST_CHANNELS and min(conv.out.shape[2:]) >= _SIDE
    return conv.device.uses_cpu_schedules and is_plain and is_large


def launches(conv: Convolution) -> list[Launch]:
    (columns, channels), (items, _, height, width) = conv.filters.shape[:2], conv.out.shape
    down, across = parts_of(height, _SIDE), parts_of(width, _SIDE)
    given, made = (
        View.new(REAL, (items, _POINTS * each, down, across), channels_last(4)) for each in (channels, columns)
    )
    bias = np.zeros((_POINTS, columns), REAL)
    bias[_ADDED_TO_ALL] = conv.bias
    shape_alone = np.broadcast_to(np.float32(0), (_POINTS * columns, channels, 1, 1))
    products = replace(conv, x=given, out=made, filters=shape_alone, bias=bias.reshape(-1), before=(0, 0))
    products = replace(products, groups=_POINTS, then=source.COPY, extras=())
    (product,) = strips.launches(products, lambda: _spread(conv.filters).reshape(shape_alone.shape))
    geometry, x, out, *extras = conv.arguments()
    sizes = (items * down,), (1,)
    inwards = replace(products, x=conv.x).program("winograd.cl", INWARDS=1)
    return [
        Launch(conv.label, inwards, "winograd_in", (geometry, x, given.memory), *sizes),
        product,
        Launch(conv.label, conv.program("winograd.cl"), "winograd_out", (made.memory, geometry, out, *extras), *sizes),
    ]


def _spread(filters: Array) -> Array:
    """[point, outputs, channels], flat in the last two."""
    return np.kron(_SPREAD, _SPREAD).astype(REAL) @ filters.reshape(-1, 9).T
