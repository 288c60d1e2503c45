"""A network for one frame, with every shape known."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runner.frames.spec import Array

Shape = tuple[int, ...]
HALF = "float16"
REAL = "float32"  # Stands for every type of float. How one is stored is settled when the graph is lowered.


class ModelError(Exception):
    """What is wrong with a model, as a phrase that follows its name."""


@dataclass(eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: str = REAL
    value: Array | None = None  # Set for a constant. It is never changed in place, as layers may share it.

    @classmethod
    def constant(cls, value: object, name: str = "") -> "Tensor":
        array = np.asarray(value)
        if array.dtype.kind not in "fiub":
            raise ModelError(
                f"holds a tensor of {array.dtype.name}, and only floats, integers and truths are supported"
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
    def array(self) -> Array:
        if self.value is None:
            raise ModelError(f"needs '{self.name}' to be a constant, and it depends on the frame")
        return self.value


class Op(ABC):
    @abstractmethod
    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        """The op in plain NumPy, for an output of `shape`."""


@dataclass(eq=False)
class Layer:
    kind: str  # What the model calls it, and what has been merged into it.
    op: Op
    inputs: list[Tensor]
    output: Tensor

    @property
    def is_integral(self) -> bool:
        """Whether it computes in integers. All other layers compute in float32, whatever they read and write."""
        return all(tensor.dtype != REAL for tensor in (*self.inputs, self.output))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.op.evaluate(inputs, self.output.shape)).astype(self.output.dtype, copy=False)


@dataclass(eq=False)
class Graph:
    inputs: dict[str, Tensor]
    layers: list[Layer]  # Each after those that it reads.
    outputs: dict[str, Tensor]

    def readers(self) -> dict[Tensor, list[Layer | None]]:
        """Each layer once, and None for a tensor that is an output."""
        found: dict[Tensor, list[Layer | None]] = defaultdict(list)
        for layer in self.layers:
            for tensor in dict.fromkeys(layer.inputs):
                found[tensor].append(layer)
        for tensor in self.outputs.values():
            found[tensor].append(None)
        return found

    def with_layers(self, layers: Iterable[Layer]) -> "Graph":
        """Without those that no output needs."""
        needed, kept = set(self.outputs.values()), []
        for layer in reversed(list(layers)):
            if layer.output in needed:
                needed.update(layer.inputs)
                kept.append(layer)
        return Graph(self.inputs, kept[::-1], self.outputs)

    def evaluate(self, inputs: Mapping[Tensor, Array], instead: Mapping[Tensor, Array] = {}) -> dict[Tensor, Array]:
        """Every layer's output. Later layers read the values in `instead`, where it has them."""
        values = {tensor: array.astype(tensor.dtype).reshape(tensor.shape) for tensor, array in inputs.items()}
        for layer in self.layers:
            read = [instead.get(each, values.get(each, each.value)) for each in layer.inputs]
            values[layer.output] = layer.evaluate([np.asarray(each) for each in read])
        return values
