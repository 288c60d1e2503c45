"""Computes the mask of each box from a segmentation head's prototypes, at the size of the source frame."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from runner.frames.spec import Array, image_spec
from runner.stages.core.boxes import pixel_edges
from runner.stages.core.run_lengths import Patch, encoded

MASKS = "masks"  # The key that names the prototypes.
USUAL_PROTOTYPES = 32
_COLUMNS_AT_ONCE = 128  # So that a huge box needs no array of floats of its own size.


def channels_first(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Returns the order of axes that puts the prototypes first. Models from TensorFlow have them last."""
    return (2, 0, 1) if shape[-1] == USUAL_PROTOTYPES != shape[-3] else (0, 1, 2)


def instance_masks(
    prototypes: Array, coefficients: Array, rows: Array, placement: Array, size: tuple[int, int]
) -> Iterator[dict[str, Any]]:
    """Yields each box's mask: the pixels of the box at which its weighted sum of the prototypes is above 0.

    `rows` has the boxes in fractions of the source frame, `placement` says where the prototypes lie in that frame, and
    `size` is its width and height. The sum is interpolated bilinearly.
    """
    planes: Array = prototypes.reshape(prototypes.shape[-3:]).transpose(channels_first(prototypes.shape))
    to_planes = np.linalg.inv(placement)
    if not to_planes[0, 0]:  # A transpose lies between the two.
        planes, to_planes = planes.swapaxes(1, 2), to_planes[[1, 0, 2]]
    xs, ys = (
        ((np.arange(length) + 0.5) / length * to_planes[axis, axis] + to_planes[axis, 2]) * own - 0.5
        for axis, (length, own) in enumerate(zip(size, planes.shape[:0:-1], strict=True))
    )
    edges = pixel_edges(rows, image_spec("gray", *size), np.eye(3)).tolist()
    for weights, (left, top, right, bottom) in zip(coefficients.astype(np.float32), edges, strict=True):
        pixels = np.zeros((right - left, bottom - top), bool)
        if pixels.size:
            (across, x), (down, y) = _reach(xs[left:right], planes.shape[2]), _reach(ys[top:bottom], planes.shape[1])
            columns = _interpolated(np.einsum("k,kyx->yx", weights, planes[:, down, across]), y).T.copy()
            for at in range(0, len(x), _COLUMNS_AT_ONCE):
                pixels[at : at + _COLUMNS_AT_ONCE] = _interpolated(columns, x[at : at + _COLUMNS_AT_ONCE]) > 0
        yield encoded(Patch(left, top, pixels.T), size)


def _reach(places: Array, length: int) -> tuple[slice, Array]:
    """Returns the samples that interpolation at those places reads, and the places counted from the first of them."""
    places = places.clip(0, length - 1)
    first = int(places.min())
    return slice(first, int(places.max()) + 2), places - first


def _interpolated(rows: Array, places: Array) -> Array:
    before = places.astype(int)
    steps = np.diff(rows, axis=0, append=rows[-1:])
    made: Array = rows[before] + steps[before] * (places - before).astype(np.float32)[:, None]
    return made
