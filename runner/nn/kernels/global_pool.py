"""Pools whole images on a GPU (global_pool.cl), where a work item for each output would leave most of the GPU idle."""

import math

import numpy as np

from runner.compute.device import DeviceInfo, power_of_two_within
from runner.compute.plan import Launch, regroupable
from runner.compute.source import ints
from runner.nn.graph import HALF, REAL
from runner.nn.kernels import loops, source
from runner.nn.ops import ReduceWindow
from runner.nn.views import View
from runner.rounding import ceil_div

_GROUP, _LANES, _PIXELS_PER_WORK_ITEM = 256, 8, 12
_MAX_PIXELS = 1 << 16  # A larger image has enough rows to pool those in parallel first.


def applies(op: ReduceWindow, x: View) -> bool:
    """Returns whether this kernel can run `op`, which must have taps along the two spatial axes."""
    is_whole = x.dtype in (REAL, HALF) and all(each.covers(x.shape) for each in op.taps) and op.mode != "take"
    is_aligned = x.is_aligned(1, _LANES) and not x.shape[1] % _LANES
    return is_whole and is_aligned and bool(x.pixel_stride) and math.prod(x.shape[2:]) <= _MAX_PIXELS


def launch(label: str, device: DeviceInfo, op: ReduceWindow, x: View, out: View) -> Launch:
    """Returns the launch that pools `x` into `out`, which must have adjacent channels."""
    assert x.pixel_stride is not None
    (items, channels), pixels = x.shape[:2], math.prod(x.shape[2:])
    weight = np.float32(math.prod(each.weights.item(0) for each in op.taps if each.weights is not None))
    sizes = ints(x.offset, x.pixel_stride, pixels, items, channels, out.pitch, out.offset, out.strides[0])
    defines = loops.combining_defines(op.mode) | {"IN": source.C_TYPES[x.dtype], "OUT": source.C_TYPES[out.dtype]}
    defines |= {"ALIGNED": "1"} if out.is_aligned(1, _LANES) else {}

    def launch_within(most: int) -> Launch:
        group = device.group_size(most)
        across = min(power_of_two_within(max(group * _PIXELS_PER_WORK_ITEM // pixels, 2)), 32, group)
        program = source.program(
            device, ["global_pool.cl"], _LANES, source.COPY, False, GROUP=group, ACROSS=across, **defines
        )
        count = items * ceil_div(channels // _LANES, across) * group
        return Launch(label, program, "global_pool", (x.memory, out.memory, weight, *sizes), (count,), (group,))

    return regroupable(launch_within, _GROUP)
