"""The compiler's intermediate representation: a network as layers and tensors for one frame, with every shape known."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runner.frames.spec import Array

Shape = tuple[int, ...]
HALF = "float16"
REAL = "float32"  # Stands for every type of float. Lowering decides how each tensor is stored.


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


class ModelError(Exception):
    """A problem with a model. The message is a phrase to put after the model's name, such as "has no inputs"."""


@dataclass(eq=False)
class Tensor:
    """A value in a graph: an input, a constant, or the output of a layer. Tensors compare by identity."""

    name: str
    shape: Shape
    dtype: str = REAL
    value: Array | None = None  # Set for a constant. It is never changed in place, as layers may share it.
    # For a dequantised constant: the step of which each of its values is a whole multiple. It has the same shape.
    step: Array | None = None
    is_4_bit: bool = False  # Whether it is a constant that the file stores in half of each byte of its `dtype`.

    @classmethod
    def constant(cls, value: object, name: str = "") -> "Tensor":
        array = np.asarray(value)
        if array.dtype.kind not in "fiub":
            raise ModelError(
                f"holds a tensor of {array.dtype.name}, and only floats, integers and booleans are supported"
            )
        with np.errstate(over="ignore"):
            array = array.astype(REAL, copy=False) if array.dtype.kind == "f" else array
        return cls(name, array.shape, array.dtype.name, array)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_per_channel(self) -> bool:
        """Whether it is a constant that varies along no axis but the channels."""
        return self.value is not None and self.rank > 1 and self.size == self.shape[1]

    @property
    def array(self) -> Array:
        """The value of a constant. Raises ModelError for any other tensor."""
        if self.value is None:
            raise ModelError(f"needs '{self.name}' to be a constant, and it depends on the frame")
        return self.value


class Op(ABC):
    """What a layer computes, apart from the tensors that it reads and writes.

    The subclasses are in `ops.py`, `indexing/ops.py` and `fused_ops.py`.
    """

    @abstractmethod
    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        """Returns the op's output, which has the shape `shape`, computed in plain NumPy."""


@dataclass(eq=False)
class Layer:
    """A node of a graph: one op, with its input tensors and its output."""

    kind: str  # The model's name for the operator, with any that were merged into it: "Conv + Relu".
    op: Op
    inputs: list[Tensor]
    output: Tensor

    @property
    def is_integral(self) -> bool:
        """Whether the layer computes in integers. All others compute in float32, whatever they read and write."""
        return all(tensor.dtype != REAL for tensor in (*self.inputs, self.output))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.op.evaluate(inputs, self.output.shape)).astype(self.output.dtype, copy=False)


def merged_kind(*layers: Layer) -> str:
    """Returns the `kind` of the layer that replaces `layers`, such as "Conv + Relu"."""
    return " + ".join(dict.fromkeys(kind for layer in layers for kind in layer.kind.split(" + ")))


@dataclass(eq=False)
class Graph:
    """A network's layers, with its inputs and outputs by name."""

    inputs: dict[str, Tensor]
    layers: list[Layer]  # In topological order.
    outputs: dict[str, Tensor]

    def producers(self) -> dict[Tensor, Layer]:
        """Returns the layer that makes each tensor."""
        return {layer.output: layer for layer in self.layers}

    def readers(self) -> dict[Tensor, list[Layer | None]]:
        """Returns the layers that read each tensor, each listed once. None in a list marks an output of the graph."""
        found: dict[Tensor, list[Layer | None]] = defaultdict(list)
        for layer in self.layers:
            for tensor in dict.fromkeys(layer.inputs):
                found[tensor].append(layer)
        for tensor in self.outputs.values():
            found[tensor].append(None)
        return found

    def with_layers(self, layers: Iterable[Layer]) -> "Graph":
        """Returns a graph with these inputs and outputs, and with those of `layers` that an output depends on."""
        needed, kept = set(self.outputs.values()), []
        for layer in reversed(list(layers)):
            if layer.output in needed:
                needed.update(layer.inputs)
                kept.append(layer)
        return Graph(self.inputs, kept[::-1], self.outputs)

    def evaluate(self, inputs: Mapping[Tensor, Array], overrides: Mapping[Tensor, Array] = {}) -> dict[Tensor, Array]:
        """Returns the inputs and every layer's output, computed in NumPy.

        Where a tensor is in `overrides`, later layers read that value instead of the computed one.
        """
        values = {tensor: array.astype(tensor.dtype).reshape(tensor.shape) for tensor, array in inputs.items()}
        for layer in self.layers:
            operands = [overrides.get(each, values.get(each, each.value)) for each in layer.inputs]
            values[layer.output] = layer.evaluate([np.asarray(each) for each in operands])
        return values
