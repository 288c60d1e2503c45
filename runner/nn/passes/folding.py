"""Folds per-channel scales and shifts, such as batch normalisation, into a neighbouring convolution's weights."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.nn.graph import REAL, Graph, Layer, Tensor, merged_kind
from runner.nn.ops import Conv, Map, MapStep, function_of


class _Affine(NamedTuple):
    """A layer that computes `x * scale + shift`, with one scale and one shift for each channel."""

    x: Tensor
    scale: Array
    shift: Array


def fold(graph: Graph) -> Graph:
    """Returns the graph with its per-channel scales and shifts folded into convolutions.

    Every tensor that remains has the same value as before. Outputs, and tensors with several readers, always remain.
    """
    return _fold_forward(_fold_backward(_multiply_before_erf(graph)))


def as_product(division: Layer) -> Layer:
    """Returns a division by a constant as a product, which is faster, and any other division as it is."""
    x, divisor = division.inputs
    if divisor.value is None or not (abs(divisor.value) > 1e-30).all():
        return division
    return replace(division, op=Map((MapStep("mul", (0, 1)),)), inputs=[x, Tensor.constant(1 / divisor.value)])


def _multiply_before_erf(graph: Graph) -> Graph:
    """Turns GELU's division by a constant into a faster product. Before Floor, say, the last bit would matter."""
    readers, layers = graph.readers(), []
    for layer in graph.layers:
        is_for_erf = all(each and function_of(each.op) == "erf" for each in readers[layer.output])
        layers.append(as_product(layer) if is_for_erf and function_of(layer.op) == "div" else layer)
    return graph.with_layers(layers)


def _fold_backward(graph: Graph) -> Graph:
    """Folds each scale or shift into the convolution before it."""
    readers, producers = graph.readers(), dict[Tensor, Layer]()
    for layer in graph.layers:
        affine = _as_affine(layer)
        previous = producers.get(affine.x) if affine else None
        if affine and previous and isinstance(previous.op, Conv) and len(readers[affine.x]) == 1:
            x, filters, bias = previous.inputs
            op, factors = previous.op, affine.scale.astype(REAL)
            if op.scale is not None:
                op = replace(op, scale=op.scale * factors)
            elif (affine.scale != 1).any():
                filters = Tensor.constant(filters.array * factors.reshape(-1, *[1] * (filters.rank - 1)))
            inputs = [x, filters, Tensor.constant(bias.array * affine.scale + affine.shift)]
            layer = Layer(merged_kind(previous, layer), op, inputs, layer.output)
        producers[layer.output] = layer
    return graph.with_layers(producers.values())


def _fold_forward(graph: Graph) -> Graph:
    """Folds each scale or shift into the convolution after it."""
    readers, producers = graph.readers(), dict[Tensor, Layer]()
    for layer in graph.layers:
        while isinstance(layer.op, Conv) and len(readers[layer.inputs[0]]) == 1:
            (x, filters, bias), previous = layer.inputs, producers.get(layer.inputs[0])
            affine = _as_affine(previous) if previous else None
            is_padded = any(
                max(padding) > 0 for padding in layer.op.padding(x.shape, filters.shape, layer.output.shape)
            )
            # A shift cannot be folded into a padded convolution, since the padding's zeros must stay unshifted.
            if not previous or not affine or (is_padded and affine.shift.any()):
                break
            grouped = filters.array.reshape(layer.op.groups, filters.shape[0] // layer.op.groups, filters.shape[1], -1)
            scale, shift = (each.reshape(layer.op.groups, 1, -1, 1) for each in (affine.scale, affine.shift))
            scaled = (grouped * scale.astype(REAL)).reshape(filters.shape)
            shifted = bias.array + (grouped.sum(axis=3, keepdims=True, dtype=float) * shift).sum(axis=2).reshape(-1)
            inputs = [affine.x, Tensor.constant(scaled), Tensor.constant(shifted)]
            layer = replace(layer, kind=merged_kind(previous, layer), inputs=inputs)
        producers[layer.output] = layer
    return graph.with_layers(producers.values())


def _as_affine(layer: Layer) -> _Affine | None:
    if not isinstance(layer.op, Map) or len(layer.inputs) != 2 or len(layer.op.steps) != 1:
        return None
    is_constant_first = layer.inputs[0].value is not None
    x, constant = layer.inputs[::-1] if is_constant_first else layer.inputs
    if not constant.is_per_channel or (x.shape, x.dtype) != (layer.output.shape, REAL):
        return None
    values = np.broadcast_to(constant.array.reshape(-1), x.shape[1]).astype(float)
    one, zero = np.ones_like(values), np.zeros_like(values)
    forms = {
        "add": (one, values),
        "mul": (values, zero),
        "sub": (-one, values) if is_constant_first else (one, -values),
    }
    if not is_constant_first and values.all():
        forms["div"] = (1 / values, zero)
    form = forms.get(layer.op.steps[0].function)
    return _Affine(x, *form) if form and np.isfinite(values).all() else None
