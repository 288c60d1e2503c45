"""Lowers the pools that have a faster kernel than the general one for windows."""

import numpy as np

from runner.compute.plan import Launch
from runner.nn.functions import BYTE_TYPES
from runner.nn.graph import HALF, REAL, Layer
from runner.nn.kernels import global_pool, sliding
from runner.nn.kernels.convolution import Convolution
from runner.nn.kernels.source import COPY
from runner.nn.lowering.placement import TensorPlacement
from runner.nn.ops import ReduceWindow
from runner.nn.views import View


def pool_launches(placement: TensorPlacement, layer: Layer, op: ReduceWindow, x: View, out: View) -> list[Launch]:
    """Returns the launches that make `out`, or none unless the layer is a global pool or an overlapping max pool."""
    device, fill = placement.device, layer.inputs[1].value
    if len(x.shape) != 4 or [each.axis for each in op.taps] != [2, 3]:
        return []
    if not device.uses_cpu_schedules and global_pool.applies(op, x):
        return [global_pool.launch(placement.label, device, op, x, out)]
    if op.mode != "max" or fill is None or not (x.dtype in BYTE_TYPES or (x.dtype in (REAL, HALF) and fill == -np.inf)):
        return []
    down, across = (each.as_sliding(x.shape[each.axis]) for each in op.taps)
    if not (down and across and out.pixel_stride and x.strides[1] == out.strides[1] == 1):
        return []
    # A max pool runs on the kernel of depthwise convolutions, which then ignores the filters' values.
    channels, sides = x.shape[1], [each.indices.shape[1] for each in op.taps]
    conv = Convolution(
        placement.label,
        device,
        x,
        out,
        filters=np.zeros((channels, 1, *sides), REAL),
        bias=np.full(channels, -np.inf, REAL),
        stride=(down[0], across[0]),
        dilation=(1, 1),
        before=(down[1], across[1]),
        groups=channels,
        epilogue=COPY,
        extras=(),
        is_half=placement.is_half,
        zero=fill.item() if x.dtype in BYTE_TYPES else 0,
    )
    shares_loads = sides[1] > across[0]
    return sliding.launches(conv, takes_largest=True) if shares_loads and sliding.applies(conv) else []
