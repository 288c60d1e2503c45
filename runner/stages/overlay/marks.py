"""Draws a record's boxes, labels, masks and key points on the host, as indices of a palette."""

import zlib
from functools import lru_cache

import numpy as np

from runner import limits
from runner.errors import RunnerError, escaped
from runner.frames.placements import transformed_points
from runner.frames.spec import Array, ImageSpec
from runner.stages.core.boxes import Box, boxes_in, frame_error, key_point, mask_of, pixel_edges
from runner.stages.core.host import HostFrame
from runner.stages.core.values import StageInputs
from runner.stages.overlay.font import rendered
from runner.stages.overlay.plane import FRAME, HostPlane

# Each is light enough for black text.
_CLASS_COLOURS = (
    *("3cdc3c", "ff6464", "50b4ff", "ffdc28", "ff78e6", "28e6dc", "ffa032", "b496ff", "b4f050", "ffb4b4"),
    *("78a0c8", "dcb478", "00be8c", "e6c8ff", "c8c800", "f0508c", "a0f0c8", "d27850", "bee6ff", "c8c8c8"),
)
# Index 0 leaves the frame as it is. Subsampled chroma takes the largest index, and so not that of the text.
_TEXT, _FIRST_CLASS = 1, 2
# A flag in the index of a line or a letter, whose colour replaces the frame's. Without it, the two are averaged.
OPAQUE = 32
PALETTE = np.array([list(bytes.fromhex(colour)) for colour in ("000000", "000000", *_CLASS_COLOURS)])
_LONGEST_LABEL = 48
_LEAST_POINT_SCORE = 0.5
_PIXELS_PER_UNIT = 1000  # Lines and text grow by a pixel for each so many of the frame's width plus height.


class BoxMarks(HostPlane):
    """The host's part of `draw`."""

    label = "draw"
    takes = "record"

    labels: bool
    masks: bool
    thickness: int | None

    def fill(self, frame: HostFrame, inputs: StageInputs, spec: ImageSpec, plane: Array) -> None:
        boxes, rows = boxes_in(frame.given, self, "boxes")
        placement, unit = inputs.others[FRAME].placement, max(1, round((spec.width + spec.height) / _PIXELS_PER_UNIT))
        thickness, colours = self.thickness or unit, list(map(_colour_of, boxes))
        edges = pixel_edges(rows, spec, placement).tolist()
        # Records list the best box first, so it is drawn last.
        visible = [at for at, (left, top, right, bottom) in enumerate(edges) if left < right and top < bottom][::-1]
        plane[:] = 0
        if self.masks:
            for box, colour in zip(boxes[::-1], colours[::-1], strict=True):
                if patch := mask_of(box, placement, (spec.width, spec.height), frame.origin, self.place("boxes")):
                    np.copyto(patch.area_in(plane), colour - OPAQUE, where=patch.pixels)
        for at in visible:
            left, top, right, bottom = edges[at]
            inside = plane[top:bottom, left:right]
            inside[:thickness] = inside[-thickness:] = inside[:, :thickness] = inside[:, -thickness:] = colours[at]
        points, owners = self._key_points(frame, boxes)
        points = transformed_points(points, np.linalg.inv(placement)) * (spec.width, spec.height)
        _draw_dots(plane, points[::-1], np.array(colours, np.uint8)[owners[::-1]], thickness + 1)
        for at in visible:
            if self.labels and (caption := _caption(boxes[at])):
                _draw_caption(plane, caption, colours[at], edges[at], unit)

    def _key_points(self, frame: HostFrame, boxes: list[Box]) -> tuple[Array, Array]:
        """Returns the x and y of each key point whose score is high enough, and the number of its box."""

        def wrong(problem: str) -> RunnerError:
            return frame_error(frame.origin, problem, self.place("boxes"))

        try:
            lists = [box.get("keypoints") or [] for box in boxes]
            if (count := sum(map(len, lists))) > limits.KEY_POINTS:
                raise wrong(f"there are {count} key points, and the limit is {limits.KEY_POINTS}")
            rows = np.array([key_point(point) for points in lists for point in points], float).reshape(count, 3)
        except (LookupError, TypeError, ValueError, OverflowError):
            raise wrong("a box's 'keypoints' is not a list of {x, y, score} or of [x, y, score]") from None
        is_drawn = (abs(rows[:, :2]) < limits.FRAME_SIDE).all(axis=1) & ~(rows[:, 2] < _LEAST_POINT_SCORE)
        return rows[is_drawn, :2], np.repeat(np.arange(len(boxes)), np.array(list(map(len, lists)), int))[is_drawn]


def _colour_of(box: Box) -> int:
    index, label = box.get("index"), box.get("label")
    if not (isinstance(index, int) or (isinstance(index, float) and index.is_integer())):
        index = 0 if label is None else zlib.crc32(escaped(str(label)).encode())
    return OPAQUE + _FIRST_CLASS + int(index) % len(_CLASS_COLOURS)


def _caption(box: Box) -> str:
    name, score = box.get("index") if box.get("label") is None else box["label"], box.get("score")
    label = "" if name is None else str(name)
    label = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 3]}..."
    has_score = isinstance(score, int | float) and abs(score) < 1e9
    return f"{label} {score:.2f}".strip() if has_score else label


def _draw_caption(plane: Array, caption: str, colour: int, edges: list[int], scale: int) -> None:
    """Writes on a tag above the box's top left corner, or inside that if there is no room, and within the frame."""
    tag = np.where(rendered(caption), np.uint8(OPAQUE + _TEXT), np.uint8(colour))
    tag = tag.repeat(scale, axis=1).repeat(scale, axis=0)
    height, width = tag.shape
    left = max(0, min(edges[0], plane.shape[1] - width))
    top = edges[1] - height if edges[1] >= height else edges[1]
    target = plane[top : top + height, left : left + width]
    target[:] = tag[: target.shape[0], : target.shape[1]]


def _draw_dots(plane: Array, points: Array, colours: Array, radius: int) -> None:
    """Draws a disc at each point that is inside the frame."""
    is_inside = ((points >= 0) & (points <= plane.shape[::-1])).all(axis=1)
    disc = _disc(radius)
    for (x, y), colour in zip((points[is_inside].astype(int) - radius).tolist(), colours[is_inside], strict=True):
        target = plane[max(y, 0) : y + len(disc), max(x, 0) : x + len(disc)]
        np.copyto(target, colour, where=disc[max(-y, 0) :, max(-x, 0) :][: target.shape[0], : target.shape[1]])


@lru_cache(16)
def _disc(radius: int) -> Array:
    squares = np.arange(-radius, radius + 1) ** 2
    disc: Array = squares[:, None] + squares <= radius * (radius + 1)
    return disc
