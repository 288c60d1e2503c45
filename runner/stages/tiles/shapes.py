"""Moves the key points and masks of the boxes that were found in tiles to the source frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runner.errors import Place
from runner.frames.frames import Origin
from runner.frames.placements import transformed_points
from runner.frames.spec import Array
from runner.stages.core.boxes import Box, key_point, mask_of
from runner.stages.core.run_lengths import encoded, united


class FoundBox(NamedTuple):
    box: Box
    to_source: Array  # The matrix from fractions of its tile to fractions of the source frame.


def moved_points(found: FoundBox) -> Box:
    """Returns the field `keypoints`, or no field if the box has none in a form that `draw` would take."""
    try:
        points = found.box["keypoints"]
        places = np.array([key_point(point)[:2] for point in points], float).reshape(len(points), 2)
    except (LookupError, TypeError, ValueError, OverflowError):
        return {}
    moved = zip(points, transformed_points(places, found.to_source).astype(np.float32).tolist(), strict=True)
    return {
        "keypoints": [old | {"x": x, "y": y} if isinstance(old, dict) else [x, y, *old[2:]] for old, (x, y) in moved]
    }


def joined_mask(parts: Sequence[FoundBox], size: tuple[int, int], origin: Origin, place: Place) -> Box:
    """Returns the field `mask` of an object in a source frame of `size`, or no field if its boxes have none."""
    patches = (mask_of(box, np.linalg.inv(to_source), size, origin, place) for box, to_source in parts if "mask" in box)
    found = [patch for patch in patches if patch]
    return {"mask": encoded(united(found), size)} if found else {}
