"""Plans concatenation in place: the parts of a concatenation by channel are made where it needs them."""

from collections.abc import Callable

import numpy as np

from runner.nn.graph import Graph, Layer, Tensor
from runner.nn.ops import Concat, Conv
from runner.nn.views import View, channels_last

_ALIGNMENT = 16  # In bytes. A part at any other offset would be slow to read in vectors.


def concat_places(graph: Graph, stored_type: Callable[[Layer], str]) -> dict[Tensor, View]:
    """Returns a place for each such concatenation and its parts. `stored_type` gives the type of a concatenation.

    The last is planned first. So where each adds to the one before, as in a DenseNet, all of them share one buffer.
    """
    places: dict[Tensor, View] = {}
    convolved = {layer.output for layer in graph.layers if isinstance(layer.op, Conv)}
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
    return places


def part_places(parts: list[Tensor], joined: View, axis: int) -> list[View]:
    starts = (sum(part.shape[axis] for part in parts[:at]) for at in range(len(parts)))
    return [joined.along(axis, part.shape[axis], start) for part, start in zip(parts, starts, strict=True)]


def _are_placed(parts: list[Tensor], joined: View, places: dict[Tensor, View]) -> bool:
    return list(map(places.get, parts)) == part_places(parts, joined, 1)
