"""Depthwise convolution on any device, as a Loop: each output channel reads one input channel."""

from dataclasses import replace

import numpy as np

from runner.compute.plan import Launch
from runner.frames.spec import Array
from runner.nn.graph import REAL
from runner.nn.kernels.convolution import Convolution
from runner.nn.kernels.loop import Loop, table_view
from runner.nn.views import View
from runner.nn.windows import border_indices


def launches(conv: Convolution) -> list[Launch]:
    items, channels, height, width = conv.out.shape
    shape = (items, conv.groups, conv.columns, height, width)

    def grouped(view: View) -> View:
        return replace(view, shape=shape, strides=(view.strides[0], conv.columns, 1, *view.strides[2:]))

    def per_channel(values: Array) -> View:
        strides = (0,) * 5 if values.size == 1 else (0, conv.columns, 1, 0, 0)
        return replace(View.of(values.astype(REAL, copy=False)), shape=shape, strides=strides)

    def taps(axis: int) -> View:
        starts = np.arange(shape[3 + axis]) * conv.stride[axis] - conv.before[axis]
        positions = np.add.outer(starts, np.arange(conv.filters.shape[2 + axis]) * conv.dilation[axis])
        indices = border_indices(positions, conv.x.shape[2 + axis], "constant")
        return table_view(indices.astype(np.int32), 3 + axis, shape)

    x = replace(conv.x, shape=shape, strides=(*conv.x.strides[:2], 0, 0, 0))
    sizes = dict(zip(("height", "width"), conv.filters.shape[2:], strict=True)) | {"zero": conv.zero}
    loop = Loop(
        "depthwise",
        grouped(conv.out),
        {"x": x, "filter": per_channel(conv.filters.reshape(channels, -1).T), "bias": per_channel(conv.bias)},
        {"tap_rows": taps(0), "tap_columns": taps(1)},
        sizes | {"row_stride": conv.x.strides[2], "column_stride": conv.x.strides[3], "channels": channels},
        conv.epilogue,
        [grouped(each) if isinstance(each, View) else per_channel(each) for each in conv.extras],
        reads=conv.depth,
    )
    return [loop.launch(conv.label, conv.device)]
