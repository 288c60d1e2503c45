"""The builder through which both importers add layers to a graph."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from runner import limits
from runner.frames.spec import Array
from runner.nn.functions import FUNCTIONS
from runner.nn.graph import REAL, Layer, ModelError, Op, Shape, Tensor
from runner.nn.ops import ArgReduce, Concat, Conv, Map, MapStep, Matmul, Permute, ReduceWindow, Reshape, WindowTaps

Operand = Tensor | float


def checked_shape(dims: Iterable[int]) -> Shape:
    """Returns `dims` as a shape. Raises ModelError if one is negative, or if the tensor would be too large."""
    shape = tuple(map(int, dims))
    if min(shape, default=0) < 0 or max(math.prod(shape), *shape, 0) * 4 > limits.FRAME_BYTES:
        raise ModelError(f"would make a tensor of shape {list(shape)}")
    return shape


class GraphBuilder:
    """Collects the layers of a graph and infers their shapes. Each method returns the tensor that it computes.

    A layer that reads only constants is evaluated at once, and gives a constant instead of a layer.
    """

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._kind = self._name_prefix = ""

    def begin(self, kind: str, name_prefix: str) -> None:
        """Starts one of the model's operators: sets the kind of the next layers, and the prefix of their names."""
        self._kind, self._name_prefix = kind, name_prefix

    def add(self, op: Op, inputs: Sequence[Tensor], shape: Iterable[int], dtype: str | None = None) -> Tensor:
        output = Tensor(f"{self._name_prefix}~{len(self.layers)}", checked_shape(shape), dtype or inputs[0].dtype)
        layer = Layer(self._kind, op, list(inputs), output)
        if not output.size:
            output.value = np.empty(output.shape, output.dtype)
        elif all(each.value is not None for each in inputs):
            output.value = layer.evaluate([each.array for each in inputs])
            if isinstance(op, Reshape | Permute) and inputs[0].step is not None:
                output.step = op.evaluate([inputs[0].step], output.shape)
        elif output.dtype != REAL and not _supports_integers(op):
            raise ModelError(f"is supported for floats, not for {output.dtype}")
        else:
            self.layers.append(layer)
        return output

    def map(self, function: str, *operands: Operand, dtype: str | None = None) -> Tensor:
        """Applies one of FUNCTIONS elementwise, with broadcasting. A Python number takes the type of the tensors."""
        # The first operand of `select` is the condition, which has no bearing on the type.
        dtypes = [each.dtype for each in operands[function == "select" :] if isinstance(each, Tensor)]
        operand_dtype = REAL if REAL in dtypes or not dtypes else dtypes[0]
        tensors = [
            each if isinstance(each, Tensor) else Tensor.constant(np.array(each, operand_dtype)) for each in operands
        ]
        if function == "pow" and tensors[1].value is not None and tensors[1].size == 1 and tensors[1].value == 2:
            # Multiplying x by itself is far faster than pow(x, 2).
            function, tensors = "mul", [self.with_rank(tensors[0], max(each.rank for each in tensors))] * 2
        shape = np.broadcast_shapes(*(each.shape for each in tensors))
        op = Map((MapStep(function, tuple(range(len(tensors)))),))
        dtype = dtype or ("bool" if FUNCTIONS[function].returns_bool else operand_dtype)
        return self.add(op, [self.with_rank(each, len(shape)) for each in tensors], shape, dtype)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if dtype == x.dtype:
            return x
        return self.map("not_equal", x, 0) if dtype == "bool" else self.map("copy", x, dtype=dtype)

    def reshape(self, x: Tensor, dims: Iterable[int]) -> Tensor:
        """Reshapes `x`. One of `dims` may be -1, and is then inferred."""
        shape = list(dims)
        known = math.prod(dim for dim in shape if dim != -1)
        if shape.count(-1) == 1 and known and not x.size % known:
            shape[shape.index(-1)] = x.size // known
        if math.prod(shape) != x.size:
            raise ModelError(f"cannot reshape {list(x.shape)} to {list(map(int, shape))}")
        return x if tuple(shape) == x.shape else self.add(Reshape(), [x], shape)

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        """Prepends axes of length 1 until `x` has `rank` axes."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def transpose(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        order = tuple(normalize_axis_index(axis, x.rank) for axis in axes)
        if sorted(order) != list(range(x.rank)):
            raise ModelError(f"cannot put the axes of {list(x.shape)} in the order {list(order)}")
        return x if list(order) == sorted(order) else self.add(Permute(order), [x], (x.shape[at] for at in order))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        parts = [part for part in parts if part.size] or parts
        axis = normalize_axis_index(axis, parts[0].rank)
        if len({(part.rank, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
            raise ModelError(f"cannot join {' and '.join(str(list(part.shape)) for part in parts)} along axis {axis}")
        shape = [*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :]]
        return self.add(Concat(axis), parts, shape) if parts[1:] else parts[0]

    def window(self, mode: str, x: Tensor, taps: Iterable[WindowTaps], fill: float = 0) -> Tensor:
        """Adds a ReduceWindow, leaving out the axes whose taps would change nothing."""
        kept, shape = [], list(x.shape)
        for axis, indices, weights in taps:
            is_identity = np.array_equal(indices, np.arange(shape[axis])[:, None])
            if not is_identity or (weights is not None and (weights != 1).any()):
                if weights is not None:
                    # Whole weights keep a sum of integers exact.
                    weights = weights.astype(REAL if x.dtype == REAL or (weights % 1).any() else np.int32)
                kept.append(WindowTaps(axis, indices.astype(np.int32), weights))
                shape[axis] = len(indices)
        if not kept:
            return x
        return self.add(ReduceWindow(mode, tuple(kept)), [x, Tensor.constant(np.array(fill, x.dtype))], shape)

    def take(self, x: Tensor, axis: int, indices: Array, fill: float = 0) -> Tensor:
        """Gathers along `axis` as `np.take` does, except that an index of -1 gives `fill`."""
        taken = self.window("take", x, [WindowTaps(axis, indices.reshape(-1, 1))], fill)
        return self.reshape(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def argmax(self, x: Tensor, op: ArgReduce, dtype: str = "int64") -> Tensor:
        if x.shape[op.axis] > 2**24:  # The kernel holds the index in a float32.
            raise ModelError(f"takes an axis of at most {2**24}, not {x.shape[op.axis]}")
        return self.add(op, [x], (1 if at == op.axis else dim for at, dim in enumerate(x.shape)), dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        rank = max(a.rank, b.rank)
        a, b = self.with_rank(a, rank), self.with_rank(b, rank)
        return self.add(Matmul(), [a, b], (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def _supports_integers(op: Op) -> bool:
    if isinstance(op, Map):
        return FUNCTIONS[op.steps[0].function].supports_integers
    if isinstance(op, ReduceWindow):
        return all(taps.weights is None or taps.weights.dtype != REAL for taps in op.taps)
    return not isinstance(op, Conv | Matmul)
