"""Plans concatenation in place: the parts of a concatenation by channel are computed straight into its buffer."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from runner.nn.graph import Graph, Layer, Tensor
from runner.nn.ops import Concat, Conv, ReduceWindow
from runner.nn.views import View, channels_last

_ALIGNMENT = 16  # In bytes. A part at any other offset would be slow to read in vectors.


def concat_places(graph: Graph, stored_type: Callable[[Layer], str]) -> dict[Tensor, View]:
    """Returns a place for each concatenation by channel that has a convolution among its parts, and for those parts.

    `stored_type` gives the type of a concatenation. The last one is planned first. So where each adds to the one
    before, as in a DenseNet, all of them share one buffer.
    """
    places: dict[Tensor, View] = {}
    convolved = {layer.output for layer in graph.layers if isinstance(layer.op, Conv)}
    producers = graph.producers()
    for layer in reversed(graph.layers):
        parts, joined = layer.inputs, layer.output
        if layer.op != Concat(1) or joined.rank != 4 or convolved.isdisjoint(parts) or joined in graph.outputs.values():
            continue
        dtype = stored_type(layer)
        if any(part.shape[1] * np.dtype(dtype).itemsize % _ALIGNMENT for part in parts):
            continue
        known = places.get(joined) or (parts[0] in places and places[parts[0]].along(1, joined.shape[1]))
        if not known or known.dtype != dtype or not (joined in places or _are_placed(parts, known, places)):
            known = View.new(dtype, joined.shape, channels_last(4))
        places[joined] = known
        for part, place in zip(parts, part_places(parts, known, 1), strict=True):
            places.setdefault(part, place)
        for whole, start in _split_tensors(parts, producers):
            places.setdefault(whole, known.along(1, whole.shape[1], start))
    return places


def part_places(parts: list[Tensor], joined: View, axis: int) -> list[View]:
    starts = (sum(part.shape[axis] for part in parts[:at]) for at in range(len(parts)))
    return [joined.along(axis, part.shape[axis], start) for part, start in zip(parts, starts, strict=True)]


def _split_tensors(parts: list[Tensor], producers: dict[Tensor, Layer]) -> Iterator[tuple[Tensor, int]]:
    """Yields each tensor that is split by channel into parts that are joined again in order, with its first channel."""
    joined, covered = 0, Counter[tuple[Tensor, int]]()
    for part in parts:
        layer = producers.get(part)
        if layer and isinstance(layer.op, ReduceWindow) and layer.op.mode == "take" and len(layer.op.taps) == 1:
            (taps,) = layer.op.taps
            if taps.axis == 1 and (found := taps.as_slice()) and found[1] == 1:
                covered[layer.inputs[0], joined - found[0]] += part.shape[1]
        joined += part.shape[1]
    yield from ((whole, start) for (whole, start), channels in covered.items() if channels == whole.shape[1])


def _are_placed(parts: list[Tensor], joined: View, places: dict[Tensor, View]) -> bool:
    return list(map(places.get, parts)) == part_places(parts, joined, 1)
