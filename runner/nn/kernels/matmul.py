"""Plans the launch of a product of two computed matrices, in tiles unless they are very small."""

import math

from runner.compute.device import DeviceInfo, power_of_two_within
from runner.compute.plan import Launch, regroupable
from runner.compute.source import flags, ints
from runner.nn.kernels import loops, source
from runner.nn.kernels.positions import positions
from runner.nn.views import View
from runner.rounding import ceil_div

_MIN_SIDE = 8
_CPU_BLOCK_ROWS, _CPU_DEPTH = 240, 128
_GPU_GROUP, _GPU_DEPTH = 256, 16
_PARAMETERS = (
    "__global const int *positions, __global OUT *out, __global const A *a, __global const B *b, int rows, "
    "int columns, int depth, int out_down, int out_across, int a_down, int a_across, int b_down, int b_across"
)


def launch(label: str, device: DeviceInfo, left: View, right: View, out: View, is_half: bool) -> Launch:
    views, (rows, columns), depth = (out, left, right), out.shape[-2:], left.shape[-1]
    if min(rows, columns) < _MIN_SIDE:
        return loops.matmul(left, right, out).launch(label, device)
    table, count = positions(views, (-2, -1))
    strides = (stride for view in views for stride in view.strides[-2:])
    args = (table, *(view.memory for view in views), *ints(rows, columns, depth, *strides))
    lanes, types = source.vector_lanes(device), (source.C_TYPES[view.dtype] for view in views)
    defines = dict(zip(("OUT", "A", "B"), types, strict=True), MATMUL_PARAMETERS=_PARAMETERS, VIEWS="3")

    def tiled(file: str, height: int, width: int, group: int, **sizes: int) -> Launch:
        files = (*["ptx.cl"] * device.has_ptx, "positions.cl", file)
        program = source.program(device, files, lanes, source.COPY, False, **defines, **sizes)
        items = count * ceil_div(rows, height) * ceil_div(columns, width) * group
        return Launch(label, program, "matmul_tiles", args, (items,), (group,), flops=2 * math.prod(out.shape) * depth)

    def launch_within(max_group: int) -> Launch:
        side = power_of_two_within(math.isqrt(device.group_size(max_group)))
        is_faster = device.has_ptx if is_half else device.is_fast_at_tf32
        kind = flags(TENSOR_CORES=is_faster and side * side == _GPU_GROUP, IS_HALF=is_half)
        return tiled("matmul_gpu.cl", 4 * side, 4 * side, side * side, SIDE=side, DEPTH=_GPU_DEPTH, **kind)

    if not device.uses_cpu_schedules:
        return regroupable(launch_within, _GPU_GROUP)
    sizes = {"ROWS": 12 if device.avx512f else 6, "BLOCK_ROWS": _CPU_BLOCK_ROWS, "DEPTH": _CPU_DEPTH}
    return tiled("matmul_cpu.cl", _CPU_BLOCK_ROWS, 2 * lanes, 1, **sizes)
