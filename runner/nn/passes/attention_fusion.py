"""Finds attention in a graph of primitive ops: a product, a softmax of its scaled and masked result, and a product."""

from dataclasses import replace

import numpy as np

from runner.frames.spec import Array
from runner.nn.fused_ops import MAX_ROW_LENGTH, DotProductAttention
from runner.nn.graph import REAL, Graph, Layer, Tensor, merged_kind
from runner.nn.ops import Matmul, Permute, Reshape, function_of
from runner.nn.passes.row_fusion import row_reduction

_MAX_BIAS_ITEMS = 1 << 24


def fuse_attention(graph: Graph) -> Graph:
    """Returns the graph with DotProductAttention layers. Its Maps must still have one step each."""
    producers, readers = graph.producers(), graph.readers()
    layers = list[Layer]()
    for layer in graph.layers:
        fused = _fused(layer, producers, readers) if isinstance(layer.op, Matmul) else []
        layers += fused or [layer]
    return graph.with_layers(layers)


def _fused(last: Layer, producers: dict[Tensor, Layer], readers: dict[Tensor, list[Layer | None]]) -> list[Layer]:
    """Returns the layers that replace a product, which are none unless it is the end of attention."""
    if layer := _AttentionMatch(producers).fused(last, last, readers):
        return [layer]
    # Convolutional networks write `values @ weights.T`, which is the same with the values and the result transposed.
    (values, transposed), made = last.inputs, last.output
    swap, before = Permute((*range(made.rank - 2), made.rank - 1, made.rank - 2)), producers.get(transposed)
    if not before or before.op != swap or readers[transposed] != [last] or values.value is not None:
        return []
    first = Layer(last.kind, swap, [values], _with_swapped_axes(values))
    product = Layer(last.kind, last.op, [before.inputs[0], first.output], _with_swapped_axes(made))
    layer = _AttentionMatch(producers).fused(product, before, readers)
    return [first, layer, Layer(last.kind, swap, [layer.output], made)] if layer else []


def _with_swapped_axes(tensor: Tensor) -> Tensor:
    return replace(tensor, shape=(*tensor.shape[:-2], tensor.shape[-1], tensor.shape[-2]))


class _AttentionMatch:
    """Follows the inputs of a product backwards, and collects the layers that the fused one would replace."""

    def __init__(self, producers: dict[Tensor, Layer]) -> None:
        self._producers, self._layers = producers, list[Layer]()
        self._scale, self._bias = 1.0, np.zeros((), REAL)

    def fused(self, last: Layer, reader: Layer, readers: dict[Tensor, list[Layer | None]]) -> Layer | None:
        """Returns the layer for the product `last`, if it is attention. In the graph, `reader` reads the weights."""
        weights, values = last.inputs
        unguarded = self._without_nan_guard(guarded := self._unreshaped(weights))
        scores = self._softmax_input(unguarded)
        if not scores or not (first := self._product_under(scores, weights)):
            return None
        inside = {reader, *self._layers}
        if weights.shape[-1] > MAX_ROW_LENGTH or any(not inside >= set(readers[each.output]) for each in self._layers):
            return None
        queries, keys = map(self._unscaled, first.inputs)
        if weights.shape[:-1] != last.output.shape[:-1]:
            return None
        scale, bias = (np.array(each, REAL, ndmin=weights.rank) for each in (self._scale, self._bias))
        inputs = [queries, keys, Tensor.constant(scale), Tensor.constant(bias), values]
        op = DotProductAttention(zeroes_nans=unguarded is not guarded)
        return Layer(merged_kind(*self._layers[::-1], last), op, inputs, last.output)

    def _operands(self, tensor: Tensor, function: str) -> list[Tensor] | None:
        """Returns the inputs of the layer that makes `tensor`, if it is that function or that reduction of rows."""
        if (layer := self._producers.get(tensor)) is None or tensor.dtype != REAL:
            return None
        if function_of(layer.op) != function and row_reduction(layer) != (tensor.rank - 1, function):
            return None
        self._layers.append(layer)
        return layer.inputs[: 1 if function.startswith("row_") else None]

    def _unreshaped(self, tensor: Tensor) -> Tensor:
        """Returns the tensor as it was before any reshapes that keep its last two axes."""
        while (layer := self._producers.get(tensor)) and isinstance(layer.op, Reshape):
            if layer.inputs[0].shape[-2:] != tensor.shape[-2:]:
                break
            self._layers.append(layer)
            tensor = layer.inputs[0]
        return tensor

    def _without_nan_guard(self, weights: Tensor) -> Tensor:
        """Returns x, if the weights are `where(isnan(x), 0, x)`."""
        if choice := self._operands(weights, "select"):
            condition, zero, x = choice
            test = self._producers.get(condition)
            is_zero = zero.value is not None and not zero.value.any() and x.shape == weights.shape
            if is_zero and test and function_of(test.op) == "not_equal" and test.inputs == [x, x]:
                self._layers.append(test)
                return x
        return weights

    def _softmax_input(self, weights: Tensor) -> Tensor | None:
        quotient = self._operands(weights, "div")
        if not quotient or self._operands(quotient[1], "row_sum") != quotient[:1]:
            return None
        exponent = self._operands(quotient[0], "exp")
        difference = exponent and self._operands(exponent[0], "sub")
        return difference[0] if difference and self._operands(difference[1], "row_max") == difference[:1] else None

    def _product_under(self, scores: Tensor, weights: Tensor) -> Layer | None:
        """Gathers the constants that scale and mask the scores, and returns the product that they are applied to."""
        while layer := self._producers.get(scores := self._unreshaped(scores)):
            if isinstance(layer.op, Matmul):
                self._layers.append(layer)
                return layer if scores.shape == weights.shape else None
            if factor := _factor_of(layer):
                scores, self._scale = factor[0], self._scale * factor[1]
            elif function_of(layer.op) == "add" and (term := _constant_operand(layer)):
                if term[0].shape != scores.shape or (mask := _regrouped(term[1], scores, weights)) is None:
                    return None
                with np.errstate(over="ignore"):
                    scores, self._bias = term[0], self._bias + mask * np.float32(self._scale)
            else:
                return None
            self._layers.append(layer)
        return None

    def _unscaled(self, tensor: Tensor) -> Tensor:
        """Returns the tensor as it was before any multiplications by one number, which go into the scale."""
        while (layer := self._producers.get(tensor)) and (factor := _factor_of(layer)):
            tensor, self._scale = factor[0], self._scale * factor[1]
        return tensor


def _constant_operand(layer: Layer) -> tuple[Tensor, Array] | None:
    """Returns the computed floats and the constant that a layer with two inputs combines."""
    x, constant = sorted(layer.inputs, key=lambda each: each.value is not None)
    return (x, constant.value) if constant.value is not None and x.dtype == REAL else None


def _factor_of(layer: Layer) -> tuple[Tensor, float] | None:
    """Returns the input of a layer that multiplies it by one number, and that number."""
    function = function_of(layer.op)
    found = _constant_operand(layer) if function in ("mul", "div") else None
    if not found or found[1].size != 1 or (function == "div" and found[0] is not layer.inputs[0]):
        return None
    number = float(found[1].item())
    return (found[0], number if function == "mul" else 1 / number) if 1e-6 < abs(number) < 1e6 else None


def _regrouped(mask: Array, scores: Tensor, weights: Tensor) -> Array | None:
    """Returns the mask of `scores` as one for `weights`, a reshape of them, or None if that would be too large."""
    if scores.shape == weights.shape:
        return mask
    return np.broadcast_to(mask, scores.shape).reshape(weights.shape) if scores.size <= _MAX_BIAS_ITEMS else None
