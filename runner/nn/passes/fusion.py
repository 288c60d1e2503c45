"""Merges elementwise layers with each other, and into the epilogue of the convolution before them."""

from dataclasses import replace

from runner.nn.functions import BYTE_TYPES, ROUNDINGS
from runner.nn.graph import REAL, Graph, Layer, Tensor, merged_kind
from runner.nn.ops import Conv, Map, MapStep

# The inputs that a merged layer may have, and the constants of one number that it may have besides.
_MAX_INPUTS, _MAX_SCALARS = 10, 12


def fuse(graph: Graph) -> Graph:
    """Returns the graph with each elementwise layer merged with the layers that only it reads.

    The layers are visited last to first, so that a tensor whose branches join again, as in `x * sigmoid(x)`, has only
    one reader left by the time it is reached.
    """
    graph = graph.with_layers(replace(layer) for layer in graph.layers)
    readers = graph.readers()
    for layer in reversed(graph.layers):
        reader, *others = readers[layer.output]
        if others or reader is None or not _can_absorb(reader, layer):
            continue
        merged = _merge_into_conv(layer, reader) if isinstance(layer.op, Conv) else _merge_maps(layer, reader)
        if merged is None or _has_too_many_inputs(merged[1]):
            continue
        reader.op, reader.inputs = merged
        reader.kind = merged_kind(layer, reader)
        for tensor in layer.inputs:
            readers[tensor] = list(dict.fromkeys(reader if each is layer else each for each in readers[tensor]))
    return graph.with_layers(graph.layers)


def _has_too_many_inputs(inputs: list[Tensor]) -> bool:
    scalars = sum(each.value is not None and each.size == 1 for each in inputs)
    return len(inputs) - min(scalars, _MAX_SCALARS) > _MAX_INPUTS


def _is_quantized(layer: Layer) -> bool:
    """Returns whether the layer's last step rounds to its integer type, so that storing the result changes nothing."""
    return isinstance(layer.op, Map) and layer.op.steps[-1].function == ROUNDINGS.get(layer.output.dtype)


def _can_absorb(reader: Layer, layer: Layer) -> bool:
    return (
        isinstance(reader.op, Map)
        and isinstance(layer.op, Map | Conv)
        and layer.output.shape == reader.output.shape
        and (layer.output.dtype in (REAL, "bool") or _is_quantized(layer))
        and not (layer.is_integral or reader.is_integral)
    )


def _merge_maps(first: Layer, second: Layer) -> tuple[Map, list[Tensor]]:
    """Returns the op and the inputs of one layer that computes `first` and then `second`."""
    assert isinstance(first.op, Map)
    inputs = list(dict.fromkeys(each for each in (*first.inputs, *second.inputs) if each is not first.output))
    arg_numbers = {tensor: at for at, tensor in enumerate(inputs)} | {first.output: ~(len(first.op.steps) - 1)}
    first_steps = _renumbered_steps(first, arg_numbers, 0)
    return Map(first_steps + _renumbered_steps(second, arg_numbers, len(first_steps))), inputs


def _merge_into_conv(conv: Layer, elementwise: Layer) -> tuple[Conv, list[Tensor]] | None:
    """Returns the op and the inputs of `conv` with `elementwise` as its epilogue, or None if that is not possible.

    An epilogue can read only per-channel constants, and tensors with the shape of the convolution's output.
    """
    assert isinstance(conv.op, Conv)
    others = list(dict.fromkeys(each for each in elementwise.inputs if each is not conv.output))
    is_bytes = elementwise.output.dtype in BYTE_TYPES and _is_quantized(elementwise)
    if not (elementwise.output.dtype == REAL or is_bytes) or not all(
        each.is_per_channel or (each.value is None and each.shape == conv.output.shape) for each in others
    ):
        return None
    arg_numbers = {tensor: at for at, tensor in enumerate([conv.output, *others])}
    return replace(conv.op, epilogue=Map(_renumbered_steps(elementwise, arg_numbers, 0))), conv.inputs + others


def _renumbered_steps(layer: Layer, arg_numbers: dict[Tensor, int], steps_before: int) -> tuple[MapStep, ...]:
    """Returns the layer's steps for a merged Map, in which they follow `steps_before` others."""
    assert isinstance(layer.op, Map)
    return layer.op.renumbered([arg_numbers[each] for each in layer.inputs], steps_before)
