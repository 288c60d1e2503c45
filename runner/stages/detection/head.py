"""What `yolo_boxes` and `boxes` know about a detector's outputs once their shapes are known."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from runner.frames.spec import Array, FrameSpec
from runner.stages.detection.score_columns import CLASS, MOST_SCORE, SCORE, ScoreColumns

TENSOR = "the tensor"  # The name of the stage's input among a Head's specs and arrays. No value's name has a space.
MOST_CLASSES = MOST_POSITIONS = 2**24  # A table holds a class, and a survivor's position, in a float32.
_DEVICE_TYPES = ("float32", "float16")
_FEW_PIXELS = 8
_LEAST_SIDE = 64  # In a smaller image, real boxes could all lie within a few pixels of the origin.


class Misread(Exception):
    """A frame's numbers show that a key of the stage does not describe the tensor. The message says what would."""

    def __init__(self, problem: str, key: str | None) -> None:
        self.problem, self.key = problem, key


class Head(ABC):
    """Reads the tensors that a detector makes of one size of input. Making one raises JobError for a wrong shape."""

    columns: ScoreColumns  # Of the tensor that has the scores.
    size: tuple[int, int]  # The width and height of the network's image, in the units of the boxes.
    names: Sequence[str] | None  # Of the classes. None if neither their names nor their number is known.
    first_class = 0  # The index of the class that the table calls 0.
    is_on_device = False  # Whether the device makes the table, so that the scores never reach the host.
    lists_survivors = False  # Whether the device suppresses boxes too, and adds the row that survivors.py describes.
    point_fields = 0  # The numbers that each key point has: 2, or 3 with a score.
    is_checked = False  # Whether `check_table` has passed. It is too slow for every frame.

    @property
    def grid_size(self) -> tuple[int, int]:
        """The size of the image that YOLOX's grids cover, for the device. Zeros mean that boxes are in pixels."""
        return 0, 0

    @abstractmethod
    def table(self, arrays: Mapping[str, Array]) -> Array:
        """Returns a frame's table, as `ScoreColumns.best_classes` describes it, with the rows of the box."""

    @abstractmethod
    def boxes(self, fields: Array, positions: Array) -> Array:
        """Returns rows of cx, cy, w and h, from the box's four rows of the candidates at those positions."""

    @abstractmethod
    def check_table(self, table: Array) -> None:
        """Raises Misread if the candidates as a whole cannot be what the keys say."""

    @abstractmethod
    def advice_on_scores(self, wrong: Array) -> str:
        """Says what the tensor is likely to be, from the table's columns whose scores are not from 0 to 1."""


def device_reads(spec: FrameSpec) -> bool:
    return spec.dtype in _DEVICE_TYPES


def last_axes(spec: FrameSpec, rank: int) -> tuple[int, ...] | None:
    """Returns the lengths of the last `rank` axes, or None if the tensor has fewer, or others longer than 1."""
    return None if len(spec.shape) < rank or set(spec.shape[:-rank]) - {1} else spec.shape[-rank:]


def from_corners(corners: Array) -> Array:
    """Turns rows of left, top, right and bottom into rows of cx, cy, w and h."""
    return np.concatenate([(corners[:2] + corners[2:]) / 2, corners[2:] - corners[:2]])


def is_near_origin(fields: Array, size: tuple[int, int]) -> bool:
    """Whether every candidate lies within a few pixels of the image's corner, so that the numbers are not pixels."""
    return min(size) >= _LEAST_SIDE and bool(fields.any() and (abs(fields) < _FEW_PIXELS).all())


def are_mostly_inverted(corners: Array) -> bool:
    """Whether so many candidates end before they begin that the rows cannot be left, top, right and bottom."""
    return bool(4 * (corners[2:] < corners[:2]).any(axis=0).sum() > corners.any(axis=0).sum())


def table_of_classes(table: Array, classes: Array, names: Sequence[str] | None, key: str, advice: str) -> Array:
    """Fills in the classes of a model that gives one for each box. Raises Misread if one that passes has no label."""
    passed = (table[CLASS] >= 0) & (table[SCORE] >= 0) & (table[SCORE] <= MOST_SCORE)
    own = classes[passed]
    if len(wrong := own[(own != np.rint(own)) | (own < 0) | (own >= MOST_CLASSES)]):
        raise Misread(f"a box has the class {wrong[0]:.4g}, which is not a whole number from 0 on; {advice}", key)
    if names and len(own) and own.max() >= len(names):
        raise Misread(f"a box has the class {own.max():.0f}, and the labels end at {len(names) - 1}", "labels")
    table[CLASS, passed] = own
    return table
