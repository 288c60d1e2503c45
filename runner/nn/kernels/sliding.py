"""Depthwise convolution (conv_sliding.cl), vectorised over the channels."""

import numpy as np

from runner.compute.plan import Constant, Launch
from runner.compute.source import ceil_div, flags, ints, launch_of_items
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution

_MAX_WIDTH, _MAX_STEP = 9, 4
_BAND_ITEMS = 1 << 16
_GPU_GROUP, _GPU_LANES = 128, 4


def applies(conv: Convolution) -> bool:
    is_depthwise = conv.filters.shape[:2] == (conv.groups, 1)
    if not is_depthwise or conv.filters.shape[3] > _MAX_WIDTH or max(conv.stride[1], conv.dilation[1]) > _MAX_STEP:
        return False
    if conv.device.uses_cpu_schedules:
        return conv.groups >= source.vector_lanes(conv.device)
    return not conv.groups % _GPU_LANES


def launches(conv: Convolution) -> list[Launch]:
    device, (items, channels, height, width) = conv.device, conv.out.shape
    lanes = source.vector_lanes(device) if device.uses_cpu_schedules else _GPU_LANES
    with_bias = np.pad(np.c_[conv.filters.reshape(channels, -1), conv.bias], ((0, -channels % lanes), (0, 0)))
    weights = Constant.of(with_bias.reshape(-1, lanes, conv.depth + 1).swapaxes(1, 2).astype(np.float32, order="C"))
    run, rows_together = _choose_run(conv)
    sizes = {
        "HEIGHT": conv.filters.shape[2],
        "WIDTH": conv.filters.shape[3],
        "RUN": run,
        "ROWS_TOGETHER": rows_together,
    }
    sizes |= {"STRIDE": conv.stride[1], "DILATION": conv.dilation[1]}
    is_aligned = conv.x.is_aligned(1, lanes) and conv.has_aligned_epilogue(lanes)
    sizes |= flags(WHOLE_VECTORS=not channels % lanes, ALIGNED=is_aligned and not device.uses_cpu_schedules)
    program = conv.program("conv_sliding.cl", lanes=lanes, **sizes)
    args = (weights, *conv.arguments(), *ints(0))
    if not device.uses_cpu_schedules:
        count = items * height * ceil_div(width, run) * channels // lanes
        return [launch_of_items(device, conv.label, program, "conv_sliding", args, count, _GPU_GROUP)]
    band_rows = ceil_div(_BAND_ITEMS, width * channels)
    bands = ceil_div(items * height, band_rows)
    return [Launch(conv.label, program, "conv_sliding", (*ints(band_rows), *args), (bands,), (1,))]


def _choose_run(conv: Convolution) -> tuple[int, int]:
    """Returns how many outputs share their loads, and how many rows of those loads a GPU has in flight."""
    width, height = conv.out.shape[3], conv.filters.shape[2]
    run = 7 if not width % 7 else 4 if width < 16 else 8
    if conv.stride[1] > 1 and not conv.device.uses_cpu_schedules:
        run = 4
    return run, height if height <= 3 else 1
