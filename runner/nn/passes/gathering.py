"""Makes one gather of the slices, concatenations and transposes that reorder a tensor's rows, as Swin's shifts do."""

from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.nn.fused_ops import RowMap
from runner.nn.graph import Graph, Layer, Tensor
from runner.nn.ops import Concat, Conv, Permute, ReduceWindow, Reshape, WindowTaps


class _Reordered(NamedTuple):
    """A tensor whose rows, which run along its last axis, are all rows of `source`."""

    source: Tensor
    rows: Array  # Their numbers in `source`. Its last axis has length 1.
    is_joined: bool = False  # Whether a concatenation is among the steps. Without one, they need one copy at most.


def gather_rows(graph: Graph) -> Graph:
    """Returns the graph with one gather for each chain of such layers that includes a concatenation."""
    known, layers = dict[Tensor, _Reordered](), list[Layer]()
    for layer in graph.layers:
        made, op = layer.output, layer.op
        # Only these are known to have their rows' items adjacent in memory.
        if (isinstance(op, Conv) and made.rank == 2) or (isinstance(op, RowMap) and op.axis == made.rank - 1):
            known[made] = _Reordered(made, np.arange(made.size // made.shape[-1]).reshape(*made.shape[:-1], 1))
        elif found := _reordered(layer, known):
            known[made] = found
        # Each step of a chain gets a gather from the source, and `with_layers` drops those that nothing reads.
        layers += _as_gather(layer, known[made]) if made in known and known[made].is_joined else [layer]
    return graph.with_layers(layers)


def _reordered(layer: Layer, known: dict[Tensor, _Reordered]) -> _Reordered | None:
    op, made = layer.op, layer.output
    inputs = layer.inputs if isinstance(op, Concat) else layer.inputs[:1]
    parts = [known[each] for each in inputs if each in known and each.shape[-1:] == made.shape[-1:]]
    if len(parts) < len(inputs) or len({each.source for each in parts}) != 1:
        return None
    keeps_rows = (
        isinstance(op, Reshape)
        or (isinstance(op, Concat) and op.axis < made.rank - 1)
        or (isinstance(op, Permute) and op.order[-1] == made.rank - 1)
        or (
            isinstance(op, ReduceWindow)
            and op.mode == "take"
            and all(taps.axis < made.rank - 1 and taps.indices.min() >= 0 for taps in op.taps)
        )
    )
    if not keeps_rows:
        return None
    fill = [np.zeros((), int)] * isinstance(op, ReduceWindow)
    rows = op.evaluate([*(each.rows for each in parts), *fill], (*made.shape[:-1], 1))
    return _Reordered(parts[0].source, rows, len(parts) > 1 or parts[0].is_joined)


def _as_gather(layer: Layer, reordered: _Reordered) -> list[Layer]:
    (source, rows, _), made = reordered, layer.output
    width = made.shape[-1]
    flat, taken = (Tensor(made.name, (each.size // width, width), made.dtype) for each in (source, made))
    gather = ReduceWindow("take", (WindowTaps(0, rows.reshape(-1, 1).astype(np.int32)),))
    return [
        Layer(layer.kind, Reshape(), [source], flat),
        Layer(layer.kind, gather, [flat, Tensor.constant(np.zeros((), made.dtype))], taken),
        Layer(layer.kind, Reshape(), [taken], made),
    ]
