"""Lowers attention: to one kernel on NVIDIA's tensor cores, and elsewhere to two products and a softmax."""

import math

import numpy as np

from runner.compute.device import power_of_two_within
from runner.compute.plan import Launch
from runner.compute.source import flags, ints
from runner.nn.fused_ops import DotProductAttention
from runner.nn.graph import HALF, REAL, Layer
from runner.nn.kernels import matmul, rows, source
from runner.nn.kernels.positions import positions
from runner.nn.lowering.placement import TensorPlacement
from runner.nn.ops import Permute
from runner.nn.views import View
from runner.rounding import ceil_div

_MAX_WARPS, _MAX_KEYS, _MAX_WIDTH, _LOCAL_BYTES = 8, 64, 128, 48 << 10


def lower_attention(placement: TensorPlacement, layer: Layer, op: DotProductAttention) -> View:
    queries, keys, scale, bias, values = map(placement.view, layer.inputs)
    rank, width, reader = layer.output.rank, queries.shape[-1], placement.readers[layer.output][0]
    # The heads are usually joined next, which needs no copy if those of a query are together.
    order = None
    if reader and isinstance(reader.op, Permute) and rank > 2:
        is_last_kept = reader.op.order[-1] == rank - 1
        order = reader.op.order if is_last_kept else (*range(rank - 3), rank - 2, rank - 3, rank - 1)
    out = placement.allocate(layer.output, order, input_is_half=True)
    label, device = placement.label, placement.device
    fits = all(each <= _MAX_WIDTH and not each % 16 for each in (width, values.shape[-1]))
    if (device.has_ptx if out.dtype == HALF else device.is_fast_at_tf32) and fits and out.is_aligned(-1, 8):
        keys = keys.transposed((*range(rank - 2), rank - 1, rank - 2))
        operands = [_in_aligned_rows(placement, each, out.dtype) for each in (queries, keys, values)]
        placement.launches.append(_on_tensor_cores(placement, layer, op, out, operands, bias))
        return out
    scores, weights = (View.new(REAL, (*out.shape[:-1], keys.shape[-1])) for _ in range(2))
    placement.launches += [
        matmul.launch(label, device, queries, keys, scores, placement.is_half),
        rows.launch(label, device, op.weights(rank), [scores, scale, bias], weights),
        matmul.launch(label, device, weights, values, out, placement.is_half),
    ]
    return out


def _in_aligned_rows(placement: TensorPlacement, view: View, dtype: str) -> View:
    return view if view.dtype == dtype and view.is_aligned(-1, 8) else placement.copied(view, dtype)


def _on_tensor_cores(
    placement: TensorPlacement, layer: Layer, op: DotProductAttention, out: View, operands: list[View], bias: View
) -> Launch:
    views, (height, width), count = [out, *operands, bias], out.shape[-2:], operands[1].shape[-2]
    table, matrices = positions(views, (-2, -1))
    key_width, blocks = operands[1].shape[-1], ceil_div(height, 16 * _MAX_WARPS)
    warps, key_bytes = ceil_div(height, 16 * blocks), (width + key_width) * np.dtype(out.dtype).itemsize + 32
    keys = min(_MAX_KEYS, power_of_two_within(_LOCAL_BYTES // 2 // key_bytes))
    defines = {"VIEWS": len(views), "WARPS": warps, "KEYS": keys, "WIDTH": width, "KEY_WIDTH": key_width}
    defines |= flags(HAS_BIAS=bool(layer.inputs[3].array.any()), ZEROES_NANS=op.zeroes_nans)
    files = "ptx.cl", "positions.cl", "attention_mma.cl"
    program = source.program(placement.device, files, 1, source.COPY, False, OUT=source.C_TYPES[out.dtype], **defines)
    strides = (*(view.strides[-2] for view in views[:-1]), *bias.broadcast(bias.shape).strides[-2:])
    scale = np.float32(layer.inputs[2].array.item())
    args = (table, *(view.memory for view in views), scale, *ints(height, count, *strides))
    items = matrices * ceil_div(height, 16 * warps) * 32 * warps
    flops = 2 * count * (math.prod(out.shape) + math.prod(operands[0].shape))
    return Launch(placement.label, program, "attention_tensor_cores", args, (items,), (32 * warps,), flops=flops)
