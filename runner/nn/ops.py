"""The primitive ops that both importers build graphs from, each with its NumPy reference.

Compiled models store each class's fields by position, under the names in `importers/stored_graph.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.nn.functions import FUNCTIONS
from runner.nn.graph import Op, Shape


class MapStep(NamedTuple):
    """One call of an elementwise function within a Map."""

    function: str  # A key of FUNCTIONS.
    args: tuple[int, ...]  # An input's index, or ~n for the result of step n.


@dataclass(frozen=True)
class Map(Op):
    """A sequence of elementwise steps over inputs that broadcast as in NumPy. The last step gives the result."""

    steps: tuple[MapStep, ...]

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        wide = np.float64 if any(each.dtype.kind == "f" for each in inputs) else np.int64
        results: list[Array] = []
        for function, args in self.steps:
            operands = (np.asarray(results[~at] if at < 0 else inputs[at], wide) for at in args)
            results.append(FUNCTIONS[function].reference(*operands))
        return np.broadcast_to(results[-1], shape)

    def renumbered(self, inputs: Sequence[int], steps_before: int = 0) -> tuple[MapStep, ...]:
        """Returns the steps for a Map in which they follow `steps_before` others, and input i becomes `inputs[i]`."""
        return tuple(
            MapStep(function, tuple(at - steps_before if at < 0 else inputs[at] for at in args))
            for function, args in self.steps
        )


def function_of(op: Op) -> str | None:
    """Returns the function of an op that is one elementwise step."""
    return op.steps[0].function if isinstance(op, Map) and len(op.steps) == 1 else None


@dataclass(frozen=True)
class Conv(Op):
    """A convolution over up to two spatial axes.

    The inputs are x as [N, C, *spatial], constant filters as [outputs, C / groups, *kernel], and a constant bias.
    `epilogue` is applied to the result, which is its input 0. Any further inputs of the layer are passed on to it.

    With a `scale` for each output channel, x and the filters are 8-bit integers, and the result is
    `sum((x - zero) * filters) * scale + bias`.
    """

    stride: Shape
    dilation: Shape
    before: Shape  # The padding at the start of each axis. The padding at the end follows from the output's shape.
    groups: int
    epilogue: Map | None = None
    zero: int = 0
    scale: Array | None = field(default=None, compare=False)

    def padding(self, input_shape: Shape, filter_shape: Shape, output_shape: Shape) -> list[tuple[int, int]]:
        """Returns the padding before and after each spatial axis. It is negative where input is left unread."""
        axes = zip(
            input_shape[2:], filter_shape[2:], output_shape[2:], self.stride, self.dilation, self.before, strict=True
        )
        return [(before, (n - 1) * s + (k - 1) * d + 1 - before - length) for length, k, n, s, d, before in axes]

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        x, filters, bias, *others = inputs
        x = x.astype(np.int16) - self.zero if self.zero else x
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
            gathered = padded[(slice(None), slice(None), *window)].reshape(len(x), self.groups, filters.shape[1], -1)
            total += (grouped[..., *tap].astype(float) @ gathered.astype(float)).reshape(shape)
        if self.scale is not None:
            total *= self.scale.reshape(-1, *[1] * len(self.stride))
        total += bias.reshape(-1, *[1] * len(self.stride))
        return self.epilogue.evaluate([total, *others], shape) if self.epilogue else total


@dataclass(frozen=True)
class Matmul(Op):
    """A batched matrix product of two inputs that have as many axes as the output."""

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        return inputs[0].astype(float) @ inputs[1].astype(float)


class WindowTaps(NamedTuple):
    """The input samples that a ReduceWindow reads along one axis.

    Output i combines the inputs `indices[i]`, weighted by `weights[i]` in a sum. An index of -1 reads the fill value.
    """

    axis: int
    indices: Array
    weights: Array | None = None

    def covers(self, shape: Shape) -> bool:
        """Returns whether one output reads the whole axis of such an input, with equal weights."""
        length, weights = shape[self.axis], self.weights
        is_whole = length > 1 and np.array_equal(self.indices, np.arange(length)[None])
        return is_whole and (weights is None or bool((weights == weights.item(0)).all()))

    def as_sliding(self, length: int) -> tuple[int, int] | None:
        """Returns the stride and the padding before, if adjacent taps slide evenly over an input of that length."""
        starts = self.indices.max(axis=1) - self.indices.argmax(axis=1)
        stride = int(starts[1] - starts[0]) if len(starts) > 1 else 1
        positions = np.add.outer(starts[0] + stride * np.arange(len(starts)), np.arange(self.indices.shape[1]))
        is_even = np.array_equal(self.indices, np.where((positions >= 0) & (positions < length), positions, -1))
        return (stride, -int(starts[0])) if is_even and stride > 0 else None

    def as_slice(self) -> tuple[int, int] | None:
        """Returns the start and the step of single taps that are evenly spaced and never read the fill."""
        steps = set(np.diff(self.indices[:, 0]).tolist())
        is_slice = self.indices.shape[1] == 1 and len(steps) < 2 and self.indices.min() >= 0
        return (int(self.indices[0, 0]), max(steps, default=1)) if is_slice else None


@dataclass(frozen=True, eq=False)
class ReduceWindow(Op):
    """An op in which each output combines a few input samples, one axis after another.

    Pools, reductions, resizes, slices, padding and gathers are all expressed this way. `mode` is "sum" (weighted),
    "max", "min", or "take" (a single tap). The second input is the fill value.
    """

    mode: str
    taps: tuple[WindowTaps, ...]

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        x, fill = inputs
        for axis, indices, weights in self.taps:
            rows = np.moveaxis(x, axis, -1)
            gathered = np.concatenate([rows, np.broadcast_to(fill, (*rows.shape[:-1], 1))], axis=-1)[..., indices]
            if weights is not None:
                reduced = (gathered * weights.astype(float if weights.dtype.kind == "f" else int)).sum(axis=-1)
            else:
                reduced = gathered.max(axis=-1) if self.mode == "max" else gathered.min(axis=-1)
            x = np.moveaxis(reduced, -1, axis)
        return x


@dataclass(frozen=True)
class ArgReduce(Op):
    """Argmax, or argmin if `smallest` is set. The axis is kept with length 1, and a NaN wins over any number."""

    axis: int
    smallest: bool = False
    last: bool = False  # Whether a tie goes to the last index instead of the first.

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
    """A transposition: axis i of the output is axis `order[i]` of the input."""

    order: Shape

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        return inputs[0].transpose(self.order)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        return np.concatenate(inputs, self.axis)
