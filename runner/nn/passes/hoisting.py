"""Moves elementwise layers in front of the reshapes and transposes that follow a convolution.

Folding and fusion can then merge them into it. Every product with a matrix of weights is such a convolution.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.nn.graph import Graph, Layer, Shape, Tensor
from runner.nn.ops import Conv, Map, Permute, Reshape

_MAX_ITEMS_COPIED = 1 << 25


class _Rearranged(NamedTuple):
    """How a tensor comes from a convolution's output, or from an elementwise function of that."""

    convolution: int  # Its position in the graph.
    base: Tensor
    layers: tuple[Layer, ...] = ()

    @property
    def steps(self) -> list[object]:
        return [self.base.shape, *((layer.op, layer.output.shape) for layer in self.layers)]


def hoist(graph: Graph) -> Graph:
    """Returns the graph with those layers moved. Every tensor that remains has the same value as before."""
    known, layers = dict[Tensor, _Rearranged](), list[Layer]()
    for position, layer in enumerate(graph.layers):
        moved = None
        if isinstance(layer.op, Conv):
            known[layer.output] = _Rearranged(position, layer.output)
        elif isinstance(layer.op, Reshape | Permute) and (source := known.get(layer.inputs[0])):
            known[layer.output] = source._replace(layers=(*source.layers, layer))
        elif isinstance(layer.op, Map):
            sources = [known[each] for each in layer.inputs if each in known and each.shape == layer.output.shape]
            # Only the latest convolution can take the other inputs into its epilogue.
            moved = sources and _moved(layer, max(sources, key=lambda each: each.convolution), known)
        layers += moved or [layer]
    return graph.with_layers(layers)


def _moved(layer: Layer, source: _Rearranged, known: dict[Tensor, _Rearranged]) -> list[Layer] | None:
    """Returns layers that apply `layer` in the shape of `source.base` and rearrange its result, if that is possible."""
    if not source.layers:
        known[layer.output] = source._replace(base=layer.output)
        return None
    before, inputs = list[Layer](), list[Tensor]()
    for tensor in layer.inputs:
        if tensor.value is not None:
            if (constant := _by_channel(tensor, source)) is None:
                return None
            inputs.append(constant)
        elif tensor in known and known[tensor].steps == source.steps:
            inputs.append(known[tensor].base)
        elif tensor.shape == layer.output.shape:
            before += _undone(tensor, source)
            inputs.append(before[-1].output)
        else:
            return None
    made = _in_shape(layer.output, source.base.shape)
    base, after = made, list[Layer]()
    for step in source.layers:
        output = layer.output if step is source.layers[-1] else _in_shape(layer.output, step.output.shape)
        after.append(replace(step, inputs=[made], output=output))
        made = output
    known[layer.output] = _Rearranged(source.convolution, base, tuple(after))
    return [*before, replace(layer, inputs=inputs, output=base), *after]


def _in_shape(tensor: Tensor, shape: Shape) -> Tensor:
    """Returns a new tensor for the same values in another arrangement.

    Its name differs, since `outputs` finds the tensors of a compiled model by name.
    """
    return replace(tensor, name=f"{tensor.name.removesuffix('~moved')}~moved", shape=shape)


def _undone(tensor: Tensor, source: _Rearranged) -> list[Layer]:
    """Returns the layers that bring a tensor back to the arrangement of `source.base`."""
    layers = []
    for step in reversed(source.layers):
        op = Permute(tuple(np.argsort(step.op.order).tolist())) if isinstance(step.op, Permute) else step.op
        output = _in_shape(tensor, step.inputs[0].shape)
        layers.append(Layer(step.kind, op, [tensor], output))
        tensor = output
    return layers


def _by_channel(constant: Tensor, source: _Rearranged) -> Tensor | None:
    """Returns the constant as one number, or as one for each channel of `source.base`, or None if it is neither."""
    if constant.size == 1:
        return Tensor.constant(constant.array.reshape((1,) * source.base.rank))
    values = np.broadcast_to(constant.array, source.layers[-1].output.shape)
    if values.size > _MAX_ITEMS_COPIED:
        return None
    for layer in _undone(constant, source):
        values = layer.op.evaluate([values], layer.output.shape)
    first = values[:1, :, *[slice(1)] * (values.ndim - 2)]
    is_repeated = all(axis == 1 or not values.strides[axis] or dim == 1 for axis, dim in enumerate(values.shape))
    return Tensor.constant(first.copy()) if is_repeated or (values == first).all() else None
