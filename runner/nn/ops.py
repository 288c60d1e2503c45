"""The operators that both importers build on, each with its NumPy reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.nn.functions import FUNCTIONS
from runner.nn.graph import Op, Shape


class MapStep(NamedTuple):
    function: str
    args: tuple[int, ...]  # An input's index, or ~n for the result of step n.


@dataclass(frozen=True)
class Map(Op):
    """Elementwise steps over inputs that broadcast as in NumPy. The last step is the result."""

    steps: tuple[MapStep, ...]

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        wide = np.float64 if any(each.dtype.kind == "f" for each in inputs) else np.int64
        results: list[Array] = []
        for function, args in self.steps:
            operands = (np.asarray(results[~at] if at < 0 else inputs[at], wide) for at in args)
            results.append(FUNCTIONS[function].reference(*operands))
        return np.broadcast_to(results[-1], shape)


@dataclass(frozen=True)
class Conv(Op):
    """Of [N, C, *space] with up to two spatial axes, by a constant filter [outputs, C / groups, *kernel] and bias.

    `then` maps the result, as its input 0, with any further inputs.
    """

    stride: Shape
    dilation: Shape
    before: Shape  # The padding at the start of each axis. The output's shape settles that at the end.
    groups: int
    then: Map | None = None

    def padding(self, given: Shape, kernel: Shape, made: Shape) -> list[tuple[int, int]]:
        """At both ends of each spatial axis. It is negative where input goes unread."""
        axes = zip(given[2:], kernel[2:], made[2:], self.stride, self.dilation, self.before, strict=True)
        return [(before, (n - 1) * s + (k - 1) * d + 1 - before - had) for had, k, n, s, d, before in axes]

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        x, filters, bias, *others = inputs
        padded = np.pad(
            x, [(0, 0), (0, 0), *((max(a, 0), max(b, 0)) for a, b in self.padding(x.shape, filters.shape, shape))]
        )
        grouped = filters.reshape(self.groups, -1, *filters.shape[1:])
        total = np.zeros(shape)
        for tap in np.ndindex(filters.shape[2:]):
            starts = (at * d + max(-before, 0) for at, d, before in zip(tap, self.dilation, self.before, strict=True))
            window = (
                slice(at, at + (n - 1) * s + 1, s) for at, n, s in zip(starts, shape[2:], self.stride, strict=True)
            )
            met = padded[(slice(None), slice(None), *window)].reshape(len(x), self.groups, filters.shape[1], -1)
            total += (grouped[..., *tap].astype(float) @ met.astype(float)).reshape(shape)
        total += bias.reshape(-1, *[1] * len(self.stride))
        return self.then.evaluate([total, *others], shape) if self.then else total


@dataclass(frozen=True)
class Matmul(Op):
    """Of two inputs with as many axes as the output."""

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        return inputs[0].astype(float) @ inputs[1].astype(float)


class WindowTaps(NamedTuple):
    """Along `axis`, output i is made of the inputs `indices[i]`. An index of -1 stands for the fill."""

    axis: int
    indices: Array
    weights: Array | None = None


@dataclass(frozen=True, eq=False)
class ReduceWindow(Op):
    """Pools, reductions, resizes, slices, padding and gathers: each output combines a few inputs, axis by axis.

    `mode` is sum (by weights), max, min, or take (one tap). The second input is the fill.
    """

    mode: str
    taps: tuple[WindowTaps, ...]

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        x, fill = inputs
        for axis, indices, weights in self.taps:
            rows = np.moveaxis(x, axis, -1)
            met = np.concatenate([rows, np.broadcast_to(fill, (*rows.shape[:-1], 1))], axis=-1)[..., indices]
            if weights is not None:
                made = (met * weights.astype(float)).sum(axis=-1)
            else:
                made = met.max(axis=-1) if self.mode == "max" else met.min(axis=-1)
            x = np.moveaxis(made, -1, axis)
        return x


@dataclass(frozen=True)
class ArgReduce(Op):
    """Keeps its axis, with length 1. A NaN wins."""

    axis: int
    smallest: bool = False
    last: bool = False  # Which of equals wins.

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        x = np.flip(inputs[0], self.axis) if self.last else inputs[0]
        found = (np.argmin if self.smallest else np.argmax)(x, self.axis, keepdims=True)
        return x.shape[self.axis] - 1 - found if self.last else found


@dataclass(frozen=True)
class Reshape(Op):
    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        return inputs[0].reshape(shape)


@dataclass(frozen=True)
class Permute(Op):
    order: Shape

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        return inputs[0].transpose(self.order)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        return np.concatenate(inputs, self.axis)
