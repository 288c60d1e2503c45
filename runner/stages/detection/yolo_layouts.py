"""The shapes of YOLO's outputs, and advice on which one a tensor is likely to have."""

from functools import lru_cache

import numpy as np

from runner.frames.spec import Array
from runner.rounding import ceil_div
from runner.stages.detection.instance_masks import USUAL_PROTOTYPES

SHAPES = {
    "v2": "[anchors * (5 + classes), height, width]",
    "v5": "[boxes, 5 + classes]",
    "v8": "[4 + classes, boxes]",
    "v10": "[boxes, 6]",
    "yolox": "[cells, 5 + classes]",
}
END_TO_END_FIELDS, USUAL_END_TO_END_BOXES, MOST_END_TO_END_BOXES = 6, 300, 1000
MASKS_ADVICE = "it looks like a segmentation head: add 'masks', with the name of the network's output of prototypes"
_STRIDES = ((8, 16, 32), (8, 16, 32, 64))
_V5_ANCHORS = 3


def strides_by_cells(size: tuple[int, int]) -> dict[int, tuple[int, ...]]:
    """Returns the numbers of cells that an image of that size may have, each with the strides of its grids."""
    width, height = size
    return {sum(ceil_div(width, each) * ceil_div(height, each) for each in strides): strides for strides in _STRIDES}


@lru_cache(16)
def grid_cells(size: tuple[int, int], count: int) -> Array:
    """Returns the `count` cells of an image of that size, as rows of column, row and stride."""
    levels = []
    for stride in strides_by_cells(size)[count]:
        rows, columns = np.indices((ceil_div(size[1], stride), ceil_div(size[0], stride))).reshape(2, -1)
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)]))
    return np.concatenate(levels, axis=1)


def likely_layout(shape: tuple[int, ...], size: tuple[int, int] | None) -> str | None:
    """Returns the layout that tensors of that shape usually have, from a network whose input has `size`."""
    while len(shape) > 2 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) != 2 or min(shape) < 5:
        return "v2" if len(shape) == 3 and shape[0] > 5 else None
    rows, columns = shape
    if columns > rows:
        return "v8"
    if size and rows in strides_by_cells(size):
        return "yolox"
    is_v5 = size and rows % _V5_ANCHORS == 0 and rows // _V5_ANCHORS in strides_by_cells(size)
    is_short = rows == USUAL_END_TO_END_BOXES or (rows <= MOST_END_TO_END_BOXES and columns == END_TO_END_FIELDS)
    return "v10" if is_short and not is_v5 else "v5"


def layout_advice(layout: str) -> str:
    what = "the boxes of an end-to-end model" if layout == "v10" else SHAPES[layout]
    return f"it looks like {what}: try 'layout: {layout}'"


def extras_advice(extras: int, task: str | None) -> str | None:
    """Says what a head is likely to be if so many numbers follow its scores. `task` is from the model's metadata."""
    if task == "obb":
        return "the model makes oriented boxes, which are not supported"
    if task == "segment" or (extras == USUAL_PROTOTYPES and task != "pose"):
        return MASKS_ADVICE
    for fields in (3, 2) if task == "pose" else (3,):
        if extras > 0 and extras % fields == 0:
            return f"it looks like a pose head: try 'keypoints: {extras // fields}'"
    return None
