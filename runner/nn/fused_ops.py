"""Ops that fusion makes of several primitive ones. Compiled models store the primitives, and never these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from runner.frames.spec import Array
from runner.nn.functions import FUNCTIONS
from runner.nn.graph import Op, Shape
from runner.nn.ops import MapStep

MAX_ROW_LENGTH = 4096  # A kernel holds a whole row in private memory.
ROW_REDUCTIONS: dict[str, Callable[..., Array]] = {
    f"row_{name}": getattr(np, name) for name in ("sum", "mean", "max", "min")
}


@dataclass(frozen=True)
class RowMap(Op):
    """A Map whose steps may also be ROW_REDUCTIONS of one whole axis, as in softmax and layer normalisation."""

    axis: int
    steps: tuple[MapStep, ...]

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        results: list[Array] = []
        for function, args in self.steps:
            operands = [np.asarray(results[~at] if at < 0 else inputs[at], float) for at in args]
            if function in ROW_REDUCTIONS:
                results.append(ROW_REDUCTIONS[function](operands[0], self.axis, keepdims=True))
            else:
                results.append(FUNCTIONS[function].reference(*operands))
        return np.broadcast_to(results[-1], shape)


@dataclass(frozen=True)
class DotProductAttention(Op):
    """`softmax(queries @ keys * scale + bias) @ values`. The inputs come in that order, and the bias is a constant."""

    zeroes_nans: bool = False  # Whether a weight that is NaN becomes 0, as PyTorch makes those of a wholly masked row.

    def weights(self, rank: int) -> RowMap:
        """Returns the op that turns the first product, the scale and the bias into the weights of the values."""
        steps = [("mul", (0, 1)), ("add", (~0, 2)), ("row_max", (~1,)), ("sub", (~1, ~2)), ("exp", (~3,))]
        steps += [("row_sum", (~4,)), ("div", (~4, ~5))]
        steps += [("nan_to_zero", (~6,))] * self.zeroes_nans
        return RowMap(rank - 1, tuple(MapStep(*step) for step in steps))

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        queries, keys, scale, bias, values = inputs
        scores = queries.astype(float) @ keys
        return self.weights(len(shape)).evaluate([scores, scale, bias], scores.shape) @ values
