"""Depthwise convolution (conv_sliding.cl), vectorised over the channels."""

import numpy as np

from runner.compute.plan import Constant, Launch
from runner.compute.source import flags, ints, launch_of_items
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.nn.views import View
from runner.rounding import ceil_div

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
    """With `takes_largest`, it takes the largest of the bias and the samples under each filter."""
    return [(_cpu_launch if conv.device.uses_cpu_schedules else _gpu_launch)(conv, takes_largest)]


def _sizes(conv: Convolution) -> dict[str, int]:
    height, width = conv.filters.shape[2:]
    return {"HEIGHT": height, "WIDTH": width, "STRIDE": conv.stride[1], "DILATION": conv.dilation[1]}


def _cpu_launch(conv: Convolution, takes_largest: bool) -> Launch:
    (items, channels, height, width), lanes = conv.out.shape, source.vector_lanes(conv.device)
    defines = _sizes(conv) | flags(WHOLE_VECTORS=not channels % lanes, LARGEST=takes_largest)
    program = conv.program("conv_sliding.cl", lanes=lanes, RUN=_run_length(width), **defines)
    band_rows = ceil_div(_BAND_ITEMS, width * channels)
    args = (*ints(band_rows), packed(conv, lanes), *conv.arguments(), *ints(0))
    return Launch(conv.label, program, "conv_sliding", args, (ceil_div(items * height, band_rows),), (1,))


def _gpu_launch(conv: Convolution, takes_largest: bool) -> Launch:
    (items, channels, height, width), filter_rows = conv.out.shape, conv.filters.shape[2]
    run, words = 4 if conv.stride[1] > 1 else _run_length(width), _GPU_LANES * np.dtype(conv.x.dtype).itemsize // 4
    program = conv.program(
        "conv_sliding.cl",
        lanes=_GPU_LANES,
        RUN=run,
        ROWS_TOGETHER=filter_rows if filter_rows <= 3 else 1,
        WORDS=f"uint{words}" if words > 1 else "uint",
        # With these in the source, the loads of a row need no arithmetic, which is worth a build for each.
        COLUMN_STRIDE=conv.x.strides[3],
        VECTORS=channels // _GPU_LANES,
        **_sizes(conv),
        **flags(ALIGNED=True, LARGEST=takes_largest),
    )
    args = (packed(conv, channels), *conv.arguments(), *ints(0))
    count = items * height * ceil_div(width, run) * channels // _GPU_LANES
    return launch_of_items(conv.device, conv.label, program, "conv_sliding", args, count, _GPU_GROUP)


def packed(conv: Convolution, lanes: int) -> Constant:
    """Returns the weights as [vector of channels, tap, lane], with the bias as a last tap."""
    with_bias = np.pad(np.c_[conv.filters.reshape(conv.groups, -1), conv.bias], ((0, -conv.groups % lanes), (0, 0)))
    return Constant.of(with_bias.reshape(-1, lanes, conv.depth + 1).swapaxes(1, 2).astype(np.float32, order="C"))


def _run_length(width: int) -> int:
    """Returns how many neighbouring outputs share their loads."""
    return 7 if not width % 7 else 4 if width < 16 else 8
