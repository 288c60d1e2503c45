"""ONNX's operators whose result has a length that depends on the frame, and If, which may choose such a result.

`indexing/padding.py` explains how such a result is held.
"""

import math

from numpy.lib.array_utils import normalize_axis_index

from runner.nn import compounds
from runner.nn.graph import ModelError, Tensor
from runner.nn.importers.onnx_nodes import Subgraph
from runner.nn.importers.onnx_operators import Context, operator
from runner.nn.indexing import compounds as indexing
from runner.nn.indexing.padding import NOT_ROW_BY_ROW


@operator("NonMaxSuppression")
def _non_max_suppression(
    c: Context,
    boxes: Tensor,
    scores: Tensor,
    most_per_class: Tensor | None = None,
    most_overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    b = c.b
    if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ModelError(f"cannot pair boxes of {list(boxes.shape)} with scores of {list(scores.shape)}")
    if any(each in b.used_rows and b.used_rows[each].axis != axis for each, axis in ((boxes, 1), (scores, 2))):
        raise ModelError(NOT_ROW_BY_ROW)
    first, second = compounds.split(b, b.filled(boxes), 2, [2, 2])
    if center_point_box:
        corners = [b.map(side, first, b.map("mul", second, 0.5)) for side in ("sub", "add")]
    else:
        corners = [b.map(side, first, second) for side in ("min", "max")]
    scores = b.filled(scores)
    if least_score:
        scores = b.map("select", b.map("less", b.reshape(least_score, ()), scores), scores, math.nan)
    overlap = b.reshape(most_overlap or Tensor.constant(0.0), (1,))
    shape = (*scores.shape[:2], min(max(most_per_class.array.item(), 0) if most_per_class else 0, scores.shape[2]))
    kept, positions = b.suppressed([b.concat(corners, 2), scores, overlap], shape)
    item, label, _ = _unravelled(c, positions, shape)
    columns = item, label, b.cast(indexing.take_along(b, kept, positions, 0), "int64")
    return b.concat([compounds.unsqueeze(b, each, [1]) for each in columns], 1)


@operator("NonZero")
def _non_zero(c: Context, x: Tensor) -> Tensor:
    indices = _unravelled(c, c.b.true_positions(x), x.shape or (1,))
    return c.b.transpose(c.b.concat([compounds.unsqueeze(c.b, each, [1]) for each in indices], 1), (1, 0))


@operator("Compress")
def _compress(c: Context, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (c.b.reshape(x, (x.size,)), 0) if axis is None else (x, normalize_axis_index(axis, x.rank))
    flags = condition if condition.size <= x.shape[axis] else compounds.slice_axis(c.b, condition, 0, 0, x.shape[axis])
    return indexing.take_rows(c.b, x, c.b.true_positions(flags), axis)


def _unravelled(c: Context, positions: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """Returns the index along each axis of `shape`, as int64, for positions in the flattened array."""
    quotients = (c.b.map("div", positions, math.prod(shape[at + 1 :]), dtype="int64") for at in range(len(shape)))
    return [compounds.remainder(c.b, each, length) for each, length in zip(quotients, shape, strict=True)]


@operator("If")
def _if(c: Context, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    """Adds the branch that is taken. If that depends on the frame's values, it adds both, and selects the results."""
    if condition.value is not None:
        return c.outputs_of(then_branch if condition.value.item() else else_branch)
    b, results, condition = c.b, [], c.b.reshape(condition, ())
    for first, second in zip(c.outputs_of(then_branch), c.outputs_of(else_branch), strict=True):
        larger = max(first, second, key=lambda each: each.size)
        if larger in b.used_rows and not min(first.size, second.size):
            # torchvision gives an empty list in place of suppressing no boxes.
            results.append(b.emptied(larger, b.map("equal", condition, larger is second)))
        elif first.shape == second.shape:
            results.append(b.map("select", condition, first, second))
        else:
            shapes = f"{list(first.shape)} and {list(second.shape)}"
            raise ModelError(f"depends on the frame's values, and its branches make different shapes: {shapes}")
    return results
