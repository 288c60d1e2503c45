"""Depthwise convolution (conv_sliding.cl), vectorised over the channels."""

import numpy as np

from runner.compute.plan import Constant, Launch
from runner.compute.source import ceil_div, flags, ints, launch_of_items
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.nn.views import View

_MAX_WIDTH, _MAX_STEP = 9, 4
_BAND_ITEMS = 1 << 16
_GPU_GROUP, _GPU_LANES = 128, 4


def applies(conv: Convolution) -> bool:
    is_depthwise = conv.filters.shape[:2] == (conv.groups, 1)
    if not is_depthwise or conv.filters.shape[3] > _MAX_WIDTH or max(conv.stride[1], conv.dilation[1]) > _MAX_STEP:
        return False
    if conv.device.uses_cpu_schedules:
        return conv.groups >= source.vector_lanes(conv.device)
    views = (each for each in (conv.x, conv.out, *conv.extras) if isinstance(each, View))
    return not conv.groups % _GPU_LANES and all(view.is_aligned(1, _GPU_LANES) for view in views)


def launches(conv: Convolution, takes_largest: bool = False) -> list[Launch]:
    """With `takes_largest`, a GPU takes the largest of the bias and the samples under each filter."""
    device, (items, channels, height, width) = conv.device, conv.out.shape
    lanes = source.vector_lanes(device) if device.uses_cpu_schedules else _GPU_LANES
    run, rows_together = _choose_run(conv)
    sizes = {"HEIGHT": conv.filters.shape[2], "WIDTH": conv.filters.shape[3], "RUN": run}
    sizes |= {"STRIDE": conv.stride[1], "DILATION": conv.dilation[1]}
    args = (packed(conv, lanes), *conv.arguments(), *ints(0))
    if not device.uses_cpu_schedules:
        words = lanes * np.dtype(conv.x.dtype).itemsize // 4
        # With the stride in the source, the loads of a row need no arithmetic, which is worth a build for each.
        sizes |= {"ALIGNED": 1, "ROWS_TOGETHER": rows_together, "COLUMN_STRIDE": conv.x.strides[3]}
        sizes |= flags(LARGEST=takes_largest)
        program = conv.program("conv_sliding.cl", lanes=lanes, WORDS=f"uint{words}" if words > 1 else "uint", **sizes)
        count = items * height * ceil_div(width, run) * channels // lanes
        return [launch_of_items(device, conv.label, program, "conv_sliding", args, count, _GPU_GROUP)]
    program = conv.program("conv_sliding.cl", lanes=lanes, **sizes, **flags(WHOLE_VECTORS=not channels % lanes))
    band_rows = ceil_div(_BAND_ITEMS, width * channels)
    bands = ceil_div(items * height, band_rows)
    return [Launch(conv.label, program, "conv_sliding", (*ints(band_rows), *args), (bands,), (1,))]


def packed(conv: Convolution, lanes: int) -> Constant:
    """Returns the weights as [vector of channels, tap, lane], with the bias as a last tap."""
    with_bias = np.pad(np.c_[conv.filters.reshape(conv.groups, -1), conv.bias], ((0, -conv.groups % lanes), (0, 0)))
    return Constant.of(with_bias.reshape(-1, lanes, conv.depth + 1).swapaxes(1, 2).astype(np.float32, order="C"))


def _choose_run(conv: Convolution) -> tuple[int, int]:
    """Returns how many outputs share their loads, and how many rows of those loads a GPU has in flight."""
    width, height = conv.out.shape[3], conv.filters.shape[2]
    run = 7 if not width % 7 else 4 if width < 16 else 8
    if conv.stride[1] > 1 and not conv.device.uses_cpu_schedules:
        run = 4
    return run, height if height <= 3 else 1
