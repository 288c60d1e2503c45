"""Adds the launches of the ops that make or use computed positions."""

import math

import numpy as np

from runner.compute.plan import Argument, Buffer, Launch, Program, regroupable
from runner.compute.source import ints, launch_of_items
from runner.nn.graph import HALF, REAL, Layer, Tensor
from runner.nn.indexing.ops import SAMPLE_TAPS, Gather, Interpolation, Ranking, Scatter, Suppression
from runner.nn.kernels import source
from runner.nn.kernels.loop import Loop, table_view
from runner.nn.lowering.placement import TensorPlacement
from runner.nn.views import View, channels_last
from runner.rounding import ceil_div

_GPU_GROUP = 256
# The values that one work item ranks. Long runs cost the least in all, and a GPU needs many work items.
_CPU_RUN, _GPU_RUN = 65536, 16
_COMBINERS = {"add": "SUM", "mul": "PRODUCT", "min": "SMALLER", "max": "LARGER"}
_BORDERS = {
    "constant": {},
    "edge": {"EDGE": "1"},
    "reflect": {"REPEATS_EDGE": "0"},
    "reflect-even": {"REPEATS_EDGE": "1"},
}


def lower_indexing(placement: TensorPlacement, layer: Layer) -> View:
    """Adds the launches of a layer whose op is in `indexing/ops.py`, and returns the view of its output."""
    op, inputs = layer.op, [placement.view(each) for each in layer.inputs]
    if isinstance(op, Gather):
        return _gather(placement, op, layer.output, *inputs)
    if isinstance(op, Scatter):
        return _scatter(placement, op, layer.output, *inputs)
    if isinstance(op, Interpolation):
        return _sample(placement, op, layer.output, *inputs)
    if isinstance(op, Ranking):
        return _ranking(placement, op, layer.output, *inputs)
    assert isinstance(op, Suppression)
    return _suppression(placement, op, layer.output, *(_dense_floats(placement, each) for each in inputs))


def _gather(placement: TensorPlacement, op: Gather, tensor: Tensor, x: View, positions: View) -> View:
    out = placement.allocate(tensor, None, x.dtype == HALF)
    operands, tables = {"x": x.along(op.axis, 1).broadcast(out.shape)}, {"position": positions.broadcast(out.shape)}
    scalars = {"length": x.shape[op.axis], "stride": x.strides[op.axis]}
    placement.add_loop(Loop("gather", out, operands, tables, scalars))
    return out


def _scatter(placement: TensorPlacement, op: Scatter, tensor: Tensor, x: View, positions: View, updates: View) -> View:
    out, axis = placement.allocate(tensor, x.order), op.axis
    operands = {"x": x.broadcast(out.shape), "updates": updates.along(axis, 1).broadcast(out.shape)}
    tables = {
        "positions": positions.along(axis, 1).broadcast(out.shape),
        "own": table_view(np.arange(out.shape[axis], dtype=np.int32)[:, None], axis, out.shape),
    }
    count = positions.shape[axis]
    scalars = {"count": count, "position_stride": positions.strides[axis], "update_stride": updates.strides[axis]}
    defines = {"COMBINE": _COMBINERS[op.combiner]} if op.combiner else {}
    placement.add_loop(Loop("scatter", out, operands, tables, scalars, defines=defines, reads=count.bit_length()))
    return out


def _sample(placement: TensorPlacement, op: Interpolation, tensor: Tensor, x: View, points: View) -> View:
    # The channels of one point share its indices and weights, so they are computed as one vector.
    out, rank = placement.allocate(tensor, channels_last(tensor.rank)), points.shape[-1]
    points = points if points.dtype == REAL else _dense_floats(placement, points)
    scalars = {"point_stride": points.strides[-1]}
    for at in range(3):
        length, stride = (x.shape[~at], x.strides[~at]) if at < rank else (1, 0)
        scalars |= {f"length{at}": length, f"stride{at}": stride}
    for at in range(rank):
        x = x.along(2 + at, 1)
    tables = {"point": points.along(-1, 1).transposed((0, rank + 1, *range(1, rank + 1))).broadcast(out.shape)}
    taps = SAMPLE_TAPS[op.mode]
    defines = {"RANK": str(rank), "TAPS": str(taps), **_BORDERS[op.border]}
    placement.add_loop(
        Loop("sample", out, {"x": x.broadcast(out.shape)}, tables, scalars, defines=defines, reads=taps**rank)
    )
    return out


def _ranking(placement: TensorPlacement, op: Ranking, tensor: Tensor, x: View) -> View:
    device, (rows, length), wanted = placement.device, x.shape, tensor.shape[1]
    program = source.program(device, ["ranking.cl"], 1, source.COPY, "float" not in x.dtype, IN=source.C_TYPES[x.dtype])
    row_args = (x.memory, *ints(x.pitch, x.offset, *x.strides, op.smallest, rows, length, wanted))

    def new_lists(span: int) -> View:
        return View.new("int32", (rows, ceil_div(length, span) * min(wanted, span)))

    span = _CPU_RUN if device.uses_cpu_schedules else _GPU_RUN
    lists = new_lists(span)
    _add_launch(placement, program, "rank_runs", (*row_args, *ints(span), lists.memory), rows * ceil_div(length, span))
    while span < length:
        joined = new_lists(2 * span)
        args = (*row_args, *ints(span), joined.memory, lists.memory)
        _add_launch(placement, program, "merge_runs", args, math.prod(joined.shape))
        lists, span = joined, 2 * span
    return lists


def _suppression(
    placement: TensorPlacement, op: Suppression, tensor: Tensor, corners: View, scores: View, overlap: View
) -> View:
    out, (items, classes, boxes) = View.new("int32", tensor.shape), scores.shape
    program = source.program(placement.device, ["suppression.cl"], 1, source.COPY, False, MAX_GROUP=_GPU_GROUP)
    inputs = (arg for view in (corners, scores, overlap) for arg in (view.memory, *ints(view.pitch)))
    args = (*inputs, *ints(classes, boxes, op.most, out.shape[2]), Buffer(4 * items * classes * boxes), out.memory)
    device, label = placement.device, placement.label

    def launch_within(max_group: int) -> Launch:
        group = device.group_size(max_group)
        return Launch(label, program, "suppress", args, (items * classes * group,), (group,))

    placement.launches.append(regroupable(launch_within, _max_group(placement)))
    return out


def _max_group(placement: TensorPlacement) -> int:
    return 1 if placement.device.uses_cpu_schedules else _GPU_GROUP


def _add_launch(
    placement: TensorPlacement, program: Program, kernel: str, args: tuple[Argument, ...], items: int
) -> None:
    launch = launch_of_items(placement.device, placement.label, program, kernel, args, items, _max_group(placement))
    placement.launches.append(launch)


def _dense_floats(placement: TensorPlacement, view: View) -> View:
    """Returns a float32 view with the same values that fills its buffer. Copies the values if it has to."""
    return view if view.dtype == REAL and view.fills_its_buffer() else placement.copied(view, REAL)
