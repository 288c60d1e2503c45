"""Merges elementwise layers with each other, and into the last step of the convolution before them."""

from dataclasses import replace

from runner.nn.folding import is_by_channel, merged_kind
from runner.nn.graph import REAL, Graph, Layer, Tensor
from runner.nn.ops import Conv, Map, MapStep

_MOST_INPUTS = 10


def fuse(graph: Graph) -> Graph:
    """From the end, so that branches that part and meet again, as in `x * sigmoid(x)`, end up with one reader."""
    graph = graph.with_layers(replace(layer) for layer in graph.layers)
    readers = graph.readers()
    for layer in reversed(graph.layers):
        reader, *others = readers[layer.output]
        if others or reader is None or not _can_absorb(reader, layer):
            continue
        merged = _into_conv(layer, reader) if isinstance(layer.op, Conv) else _into_map(layer, reader)
        if merged is None or len(merged[1]) > _MOST_INPUTS:
            continue
        (reader.op, reader.inputs), reader.kind = merged, merged_kind(layer, reader)
        for tensor in layer.inputs:
            readers[tensor] = list(dict.fromkeys(reader if each is layer else each for each in readers[tensor]))
    return graph.with_layers(graph.layers)


def _can_absorb(reader: Layer, layer: Layer) -> bool:
    return (
        isinstance(reader.op, Map)
        and isinstance(layer.op, Map | Conv)
        and layer.output.shape == reader.output.shape
        and layer.output.dtype in (REAL, "bool")
        and not (layer.is_integral or reader.is_integral)
    )


def _into_map(first: Layer, second: Layer) -> tuple[Map, list[Tensor]]:
    assert isinstance(first.op, Map)
    inputs = list(dict.fromkeys(each for each in (*first.inputs, *second.inputs) if each is not first.output))
    places = {tensor: at for at, tensor in enumerate(inputs)} | {first.output: ~(len(first.op.steps) - 1)}
    return Map((*_steps(first, places, 0), *_steps(second, places, len(first.op.steps)))), inputs


def _into_conv(conv: Layer, then: Layer) -> tuple[Conv, list[Tensor]] | None:
    """A convolution's last step reads a number for each channel, or a tensor like its output."""
    assert isinstance(conv.op, Conv)
    others = list(dict.fromkeys(each for each in then.inputs if each is not conv.output))
    if then.output.dtype != REAL or not all(
        is_by_channel(each) or (each.value is None and each.shape == conv.output.shape) for each in others
    ):
        return None
    places = {tensor: at for at, tensor in enumerate([conv.output, *others])}
    return replace(conv.op, then=Map(_steps(then, places, 0))), conv.inputs + others


def _steps(layer: Layer, places: dict[Tensor, int], steps_before: int) -> tuple[MapStep, ...]:
    assert isinstance(layer.op, Map)
    return tuple(
        MapStep(function, tuple(at - steps_before if at < 0 else places[layer.inputs[at]] for at in args))
        for function, args in layer.op.steps
    )
