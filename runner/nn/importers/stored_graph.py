"""Converts a Graph to and from the form that a compiled model stores: JSON values, and arrays that they refer to."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from runner.frames.spec import Array
from runner.nn import ops
from runner.nn.graph import Graph, Layer, Op, Tensor
from runner.nn.indexing import ops as indexing

# Each type by the name that compiled models store it under. These names, and the order of each type's fields, are part
# of the stored format, so a name here stays as it is when its class is renamed.
_TYPES: dict[str, Any] = {
    "Map": ops.Map,
    "Step": ops.MapStep,
    "Conv": ops.Conv,
    "Matmul": ops.Matmul,
    "Window": ops.ReduceWindow,
    "Taps": ops.WindowTaps,
    "Argmax": ops.ArgReduce,
    "Reshape": ops.Reshape,
    "Transpose": ops.Permute,
    "Concat": ops.Concat,
    "Gather": indexing.Gather,
    "Scatter": indexing.Scatter,
    "Ranking": indexing.Ranking,
    "Interpolation": indexing.Interpolation,
    "Suppression": indexing.Suppression,
}
_STORED_NAMES = {cls: name for name, cls in _TYPES.items()}


def encode(graph: Graph) -> tuple[dict[str, Any], dict[str, Array]]:
    """Returns the graph as JSON values, and its arrays by the names that those values use."""
    arrays: dict[str, Array] = {}
    numbers: dict[Tensor, int] = {}

    def number(tensor: Tensor) -> int:
        return numbers.setdefault(tensor, len(numbers))

    def to_json(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if isinstance(value, Op):
            return {_STORED_NAMES[type(value)]: [to_json(getattr(value, each.name)) for each in fields(value)]}  # type: ignore[arg-type]
        if isinstance(value, tuple):
            items = list(map(to_json, value))
            return {_STORED_NAMES[type(value)]: items} if type(value) is not tuple else items
        return value.item() if isinstance(value, np.generic) else value

    inputs, outputs = ({name: number(each) for name, each in named.items()} for named in (graph.inputs, graph.outputs))
    layers = [
        [each.kind, to_json(each.op), list(map(number, each.inputs)), number(each.output)] for each in graph.layers
    ]
    tensors = [[each.name, to_json(each.shape), each.dtype, to_json(each.value)] for each in numbers]
    return {"inputs": inputs, "outputs": outputs, "layers": layers, "tensors": tensors}, arrays


def decode(stored: Mapping[str, Any], arrays: Mapping[str, Array]) -> Graph:
    def from_json(value: Any) -> Any:
        if isinstance(value, dict):
            ((kind, content),) = value.items()
            return arrays[content] if kind == "array" else _TYPES[kind](*from_json(content))
        return tuple(map(from_json, value)) if isinstance(value, list) else value

    tensors = [Tensor(*from_json(each)) for each in stored["tensors"]]
    layers = [
        Layer(kind, from_json(op), [tensors[at] for at in reads], tensors[writes])
        for kind, op, reads, writes in stored["layers"]
    ]
    inputs, outputs = ({name: tensors[at] for name, at in stored[side].items()} for side in ("inputs", "outputs"))
    return Graph(inputs, layers, outputs)
