"""Keeps quantised tensors in 8 bits: convolutions, and layers that only move values, read them without dequantising."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.nn.functions import BYTE_TYPES, ROUNDINGS
from runner.nn.graph import REAL, Graph, Layer, Tensor
from runner.nn.ops import Concat, Conv, Map, MapStep, Permute, ReduceWindow, Reshape, function_of
from runner.nn.passes.folding import as_product

_MAX_DEPTH = 2**31 // (255 * 128)  # A sum of more products could overflow 32 bits.


class _Encoding(NamedTuple):
    """How the bytes of a tensor stand for floats."""

    dtype: str
    scale: float
    zero: int


class _Quantized(NamedTuple):
    stored: Tensor
    encoding: _Encoding


def fold_integers(graph: Graph) -> Graph:
    """Returns the graph with integer convolutions. Each tensor that remains has the same value, up to rounding."""
    folder = _IntegerFolder()
    for layer in graph.layers:
        folder.add(layer)
    return graph.with_layers(folder.producers.values())


class _IntegerFolder:
    """Rewrites layers in order, and remembers which float tensors are only dequantised bytes."""

    def __init__(self) -> None:
        self.producers: dict[Tensor, Layer] = {}
        self._quantized: dict[Tensor, _Quantized] = {}
        self._divisions: dict[Tensor, Layer] = {}  # As they were before rewriting.

    def add(self, layer: Layer) -> None:
        function = function_of(layer.op)
        if function == "div":
            self._divisions[layer.output] = layer
        if function == "dequantize" and (encoding := _encoding_of(layer.inputs[0].dtype, *layer.inputs[1:])):
            self._dequantize(layer.kind, _Quantized(layer.inputs[0], encoding), layer.output)
        elif function in ROUNDINGS.values() and layer.inputs[0] in self._divisions:
            self._add_rounding(layer, self._divisions[layer.inputs[0]])
        elif isinstance(layer.op, Map):
            self._emit(replace(layer, inputs=list(map(self._own_copy, layer.inputs))))
        elif isinstance(layer.op, Conv):
            self._emit(self._integer_conv(layer, layer.op) or layer)
        elif not self._move_bytes(layer):
            self._emit(layer)

    def _emit(self, layer: Layer) -> Tensor:
        self.producers[layer.output] = layer
        return layer.output

    def _dequantize(self, kind: str, quantized: _Quantized, output: Tensor) -> Tensor:
        self._quantized[output] = quantized
        stored, (_, scale, zero) = quantized
        constants = (Tensor.constant(np.full((1,) * stored.rank, each, REAL)) for each in (scale, zero))
        return self._emit(Layer(kind, Map((MapStep("dequantize", (0, 1, 2)),)), [stored, *constants], output))

    def _own_copy(self, tensor: Tensor) -> Tensor:
        """Returns a dequantised tensor as a copy for one reader, so that fusion can merge the two layers."""
        if tensor not in self._quantized:
            return tensor
        return self._dequantize(self.producers[tensor].kind, self._quantized[tensor], replace(tensor))

    def _add_rounding(self, layer: Layer, division: Layer) -> None:
        x, scale = division.inputs
        known = self._quantized.get(x)
        if known and known.encoding == _encoding_of(layer.output.dtype, scale, layer.inputs[1]):
            layer = replace(layer, op=Reshape(), inputs=[known.stored])
        elif x in self.producers:  # The network's input is still divided, as its values may fall exactly on ties.
            self._emit(as_product(self.producers[division.output]))
        self._emit(layer)

    def _integer_conv(self, layer: Layer, op: Conv) -> Layer | None:
        x, filters, bias = layer.inputs
        if x not in self._quantized or filters.step is None or filters.size > _MAX_DEPTH * filters.shape[0]:
            return None
        step = filters.step[:, *[slice(1)] * (filters.rank - 1)]
        if not step.all() or (filters.step != step).any():
            return None
        weights = np.rint(filters.array / step)
        if not -128 <= weights.min() <= weights.max() <= 127:  # As with a zero point far from the middle.
            return None
        stored, (_, scale, zero) = self._quantized[x]
        op = replace(op, zero=zero, scale=(step.reshape(-1) * scale).astype(REAL))
        return replace(layer, op=op, inputs=[stored, Tensor.constant(weights.astype(np.int8)), bias])

    def _move_bytes(self, layer: Layer) -> bool:
        """Applies a layer that only moves or picks values to their bytes. Returns whether that was possible."""
        op, is_window = layer.op, isinstance(layer.op, ReduceWindow)
        moved = layer.inputs[:1] if is_window else layer.inputs
        if not isinstance(op, Reshape | Permute | Concat | ReduceWindow) or not self._quantized.keys() >= set(moved):
            return False
        inputs, (encoding, *others) = zip(*(self._quantized[each] for each in moved), strict=True)
        if any(each != encoding for each in others):
            return False
        if isinstance(op, ReduceWindow):
            fills = {0.0: encoding.zero} | ({-np.inf: np.iinfo(encoding.dtype).min} if op.mode == "max" else {})
            if op.mode == "sum" or (fill := fills.get(layer.inputs[1].array.item())) is None:
                return False
            inputs += (Tensor.constant(np.array(fill, encoding.dtype)),)
        stored = Tensor(f"{layer.output.name}~{encoding.dtype}", layer.output.shape, encoding.dtype)
        self._emit(replace(layer, inputs=list(inputs), output=stored))
        self._dequantize(self.producers[moved[0]].kind, _Quantized(stored, encoding), layer.output)
        return True


def _encoding_of(dtype: str, scale: Tensor, zero: Tensor) -> _Encoding | None:
    """Returns the encoding of bytes that have one constant scale and zero point, or None."""
    if dtype not in BYTE_TYPES or any(each.value is None or each.size != 1 for each in (scale, zero)):
        return None
    limits, factor, shift = np.iinfo(dtype), scale.array.item(), zero.array.item()
    return _Encoding(dtype, factor, int(shift)) if 0 < factor < np.inf and limits.min <= shift <= limits.max else None
