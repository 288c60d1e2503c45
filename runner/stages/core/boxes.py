"""Finds where the boxes of a record lie in an image. Boxes are given in fractions of the source frame."""

from typing import Any

import numpy as np

from runner import limits
from runner.errors import Place, RunnerError
from runner.frames.frames import Origin, Record
from runner.frames.placements import transformed
from runner.frames.results import Item
from runner.frames.spec import Array, ImageSpec
from runner.keys.kinds import LARGEST_NUMBER
from runner.keys.model import Keys
from runner.stages.core.run_lengths import Patch, decoded, is_mask

Box = dict[str, Any]
COORDINATES = ("cx", "cy", "w", "h")
_IDENTITY = np.eye(3)


def frame_error(origin: Origin, problem: str, place: Place | None) -> RunnerError:
    """Returns the error of a host stage that cannot handle one frame's values."""
    return RunnerError(f"for {origin.description}, {problem}", place)


def boxes_in(item: Item, keys: Keys, key: str | None) -> tuple[list[Box], Array]:
    """Returns a record's boxes, and a row of cx, cy, w and h for each. Raises RunnerError if it has no such list."""

    def wrong(problem: str) -> RunnerError:
        return frame_error(item.origin, problem, keys.place(key))

    boxes = item.fields.get("boxes") if isinstance(item, Record) else None
    if not isinstance(boxes, list):
        raise wrong("the value is not a record with a list of 'boxes'")
    if len(boxes) > limits.BOXES:
        raise wrong(f"there are {len(boxes)} boxes, and the limit is {limits.BOXES}")
    try:
        rows = np.array([[box[name] for name in COORDINATES] for box in boxes], float).reshape(len(boxes), 4)
    except (LookupError, TypeError, ValueError, OverflowError):
        rows = np.array([np.nan])
    if not (abs(rows) < LARGEST_NUMBER).all():  # Larger numbers could overflow when the boxes are moved.
        raise wrong("a box lacks one of the numbers cx, cy, w and h, which are fractions of the source frame")
    return boxes, rows


def mask_of(box: Box, to_source: Array, size: tuple[int, int], origin: Origin, place: Place) -> Patch | None:
    """Returns a box's mask in an image's pixels, or None if it has none. Raises RunnerError if it is malformed."""
    try:
        return decoded(box["mask"], to_source, size) if is_mask(box.get("mask")) else None
    except ValueError as error:
        raise frame_error(origin, str(error), place) from None


def key_point(point: Any) -> tuple[Any, Any, Any]:
    """Returns the x, the y and any score of `{x, y, score}` or `[x, y, score]`."""
    if isinstance(point, dict):
        return point["x"], point["y"], point.get("score")
    x, y, *rest = point
    return x, y, rest[0] if rest else None


def pixel_edges(rows: Array, image: ImageSpec, placement: Array, grow: float = 0) -> Array:
    """Returns the left, top, right and bottom edge of each box in an image's pixels, cut off at its borders.

    `placement` says where the image lies in the source frame. `grow` adds that fraction to each width and height.
    """
    size = np.array([image.width, image.height])
    placed = rows if (placement == _IDENTITY).all() else transformed(rows, np.linalg.inv(placement))
    centres, half = placed[:, :2], abs(placed[:, 2:]) * (1 + grow) / 2
    edges = np.minimum(np.maximum(np.array([centres - half, centres + half]) * size, 0), size)
    return np.concatenate(np.rint(edges).astype(np.int64), axis=1)
