"""Computes the mask of each box from a segmentation head's prototypes, at the size of the source frame."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from runner.frames.placements import keeps_axes, moved_centres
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
    fill = (
        _upright_filler(planes, to_planes, size)
        if keeps_axes(to_planes)
        else partial(_fill_warped, planes, to_planes, size)
    )
    edges = pixel_edges(rows, image_spec("gray", *size), np.eye(3)).tolist()
    for weights, (left, top, right, bottom) in zip(coefficients.astype(np.float32), edges, strict=True):
        pixels = np.zeros((right - left, bottom - top), bool)
        if pixels.size:
            fill(pixels, weights, left, top)
        yield encoded(Patch(left, top, pixels.T), size)


def _upright_filler(planes: Array, to_planes: Array, size: tuple[int, int]) -> Callable[[Array, Array, int, int], None]:
    """Returns a function that fills the columns x rows of a box's mask, and interpolates one axis at a time."""
    if not to_planes[0, 0]:  # A transpose lies between the two.
        planes, to_planes = planes.swapaxes(1, 2), to_planes[[1, 0, 2]]
    xs, ys = (
        ((np.arange(length) + 0.5) / length * to_planes[axis, axis] + to_planes[axis, 2]) * own - 0.5
        for axis, (length, own) in enumerate(zip(size, planes.shape[:0:-1], strict=True))
    )

    def fill(pixels: Array, weights: Array, left: int, top: int) -> None:
        across, x = _reach(xs[left : left + pixels.shape[0]], planes.shape[2])
        down, y = _reach(ys[top : top + pixels.shape[1]], planes.shape[1])
        columns = _interpolated(np.einsum("k,kyx->yx", weights, planes[:, down, across]), y).T.copy()
        for at in range(0, len(x), _COLUMNS_AT_ONCE):
            pixels[at : at + _COLUMNS_AT_ONCE] = _interpolated(columns, x[at : at + _COLUMNS_AT_ONCE]) > 0

    return fill


def _fill_warped(
    planes: Array, to_planes: Array, size: tuple[int, int], pixels: Array, weights: Array, left: int, top: int
) -> None:
    """Fills the columns x rows of a box's mask pixel by pixel, for prototypes that a `warp` has turned."""
    sums, (height, width) = np.pad(np.einsum("k,kyx->yx", weights, planes), (0, 1), "edge"), planes.shape[1:]
    columns, rows = left + np.arange(pixels.shape[0]), top + np.arange(pixels.shape[1])
    for at in range(0, len(columns), _COLUMNS_AT_ONCE):
        u, v = moved_centres(columns[at : at + _COLUMNS_AT_ONCE], rows, size, to_planes)
        across, x = np.modf((u * width - 0.5).clip(0, width - 1))
        down, y = np.modf((v * height - 0.5).clip(0, height - 1))
        x, y = x.astype(int), y.astype(int)
        upper, lower = (sums[row, x] + across * (sums[row, x + 1] - sums[row, x]) for row in (y, y + 1))
        is_seen = (np.minimum(u, v) >= 0) & (np.maximum(u, v) <= 1)
        pixels[at : at + _COLUMNS_AT_ONCE] = ((upper + down * (lower - upper) > 0) & is_seen).T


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
