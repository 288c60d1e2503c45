"""Reads the tensor of each of YOLO's layouts."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from runner.errors import JobError, counted
from runner.frames.spec import Array, FrameSpec
from runner.stages.detection import yolo_layouts as layouts
from runner.stages.detection.head import (
    MOST_CLASSES,
    MOST_POSITIONS,
    TENSOR,
    Head,
    Misread,
    are_mostly_inverted,
    device_reads,
    from_corners,
    is_near_origin,
    last_axes,
    table_of_classes,
)
from runner.stages.detection.instance_masks import MASKS, USUAL_PROTOTYPES, channels_first
from runner.stages.detection.score_columns import BOX, CLASS, SCORE, ScoreColumns
from runner.stages.top_k import softmax

if TYPE_CHECKING:
    from runner.stages.detection.yolo_boxes import YoloBoxes

_LEAST_END_TO_END_BOXES = 20
_LARGEST_LOGIT = 30  # A larger value among the scores is a coordinate in pixels.


class YoloHead(Head):
    """Reads v5 and v8, whose boxes are in pixels. The other layouts' heads derive from it."""

    def __init__(self, stage: "YoloBoxes", specs: Mapping[str, FrameSpec], size: tuple[int, int] | None) -> None:
        self._stage, self._spec, self._image_size = stage, specs[TENSOR], size
        self._metadata, self._coefficients = stage.model_metadata(), self._count_prototypes(specs.get(MASKS))
        self._read_shape()
        if size is None:
            raise stage.error(
                f"{stage.layout} counts in pixels, and no image comes before it; give the network's 'size'"
            )
        self.size = size

    def table(self, arrays: Mapping[str, Array]) -> Array:
        if self.is_on_device:
            return arrays[TENSOR][:-1] if self.lists_survivors else arrays[TENSOR]
        fields = self.columns.by_field(arrays[TENSOR])
        if self._may_be_end_to_end and fields.any() and _are_whole(fields[5]) and (fields[2:4] >= fields[:2]).all():
            raise Misread(f"every class score is a whole number; {layouts.layout_advice('v10')}", "layout")
        return self.columns.best_classes(fields, self._stage.confidence)

    def boxes(self, fields: Array, positions: Array) -> Array:
        return fields

    def check_table(self, table: Array) -> None:
        if is_near_origin(fields := table[BOX : BOX + 4], self.size):
            advice = "if they are fractions of the image, write 'size: 1x1'"
            if self._likely_layout == "yolox" and not ((fields >= 0) & (fields <= 2)).all():
                advice = layouts.layout_advice("yolox")
            raise Misread(f"the boxes are not in pixels, since all lie in the image's corner; {advice}", "layout")
        if self.point_fields:
            points = table[BOX + 4 :].reshape(-1, self.point_fields, table.shape[1])
            if is_near_origin(points[:, :2], self.size):
                problem = "the key points are not in pixels, since all lie in the image's corner"
                raise Misread(f"{problem}; if they are class scores, remove 'keypoints'", "keypoints")

    def advice_on_scores(self, wrong: Array) -> str:
        classes, first = len(self.columns.scores), int(wrong[CLASS].min())
        extras, is_in_pixels = classes - first + self.columns.extras, abs(wrong[SCORE]).max() > _LARGEST_LOGIT
        # Values from 0 to 1 in a mask's first coefficients make it seem to have fewer.
        if not is_in_pixels and not self.columns.extras and extras <= USUAL_PROTOTYPES < classes and extras > 1:
            extras = USUAL_PROTOTYPES
        if first and (advice := self._extras_advice(extras)):
            return advice
        if first and extras == 1:
            return "the last field may be the angle of an oriented box, and those are not supported"
        return self._other_layout() or "check 'layout', and that the model ends with its sigmoid"

    def _read_shape(self) -> None:
        """Sets `columns`, `names` and what else follows from the shapes."""
        stage, is_transposed = self._stage, self._stage.layout == "v8"
        count, fields = self._shape(2)[:: -1 if is_transposed else 1]
        first = 4 if is_transposed else 5
        extras = self._extras(fields - first)
        if not 1 <= (classes := fields - first - extras) <= MOST_CLASSES:
            raise self._wrong_shape()
        if is_transposed and self._likely_layout == "v10" and fields == layouts.USUAL_END_TO_END_BOXES:
            raise self._wrong_shape()  # Its rows of zeros would pass for low scores.
        scores = range(first, first + classes)
        self.columns = ScoreColumns(count, fields, scores, is_transposed, 4, not is_transposed, extras)
        self.names = stage.class_names(classes, self._advice_on_labels)
        self.is_on_device = device_reads(self._spec) and not self._may_be_end_to_end
        self.lists_survivors = self.is_on_device and count <= MOST_POSITIONS

    @property
    def _may_be_end_to_end(self) -> bool:
        """Whether it has the shape of v10 too, so that only the class scores themselves tell the two apart."""
        is_short = _LEAST_END_TO_END_BOXES <= self.columns.candidates <= layouts.MOST_END_TO_END_BOXES
        return is_short and self.columns.scores == range(5, 6)

    @property
    def _likely_layout(self) -> str | None:
        return layouts.likely_layout(self._spec.shape, self._image_size)

    def _other_layout(self) -> str | None:
        likely = self._likely_layout
        return layouts.layout_advice(likely) if likely and likely != self._stage.layout else None

    def _shape(self, rank: int) -> tuple[int, ...]:
        if (shape := last_axes(self._spec, rank)) is None:
            raise self._wrong_shape()
        return shape

    def _wrong_shape(self, detail: str = "", advice: str | None = None) -> JobError:
        stage, advice = self._stage, advice or self._other_layout()
        if stage.keypoints or stage.masks:
            detail += f", with {'the key points' if stage.keypoints else 'the coefficients of a mask'} last"
        problem = f"{stage.layout} is {layouts.SHAPES[stage.layout]}{detail}, and it gets {self._spec}"
        return stage.error(f"{problem}; {advice}" if advice else problem, "layout")

    def _count_prototypes(self, spec: FrameSpec | None) -> int:
        if spec is None:
            return 0
        if (shape := last_axes(spec, 3)) is None:
            problem = f"prototypes are [coefficients, height, width], and '{self._stage.masks}' is {spec}"
            raise self._stage.error(problem, MASKS)
        return shape[channels_first(shape)[0]]

    def _extras(self, after_box: int, classes: int | None = None) -> int:
        """Returns how many of the last fields hold key points or a mask's coefficients, and sets `point_fields`."""
        stage = self._stage
        if not stage.keypoints:
            return self._coefficients
        if self._model_points and self._model_points != stage.keypoints:
            raise stage.error(f"the model's metadata says that it has {self._model_points}", "keypoints")
        classes = classes or len(stage.known_names() or ())
        is_flat = after_box - 2 * stage.keypoints == classes if classes else after_box <= 3 * stage.keypoints
        self.point_fields = 2 if is_flat else 3
        return stage.keypoints * self.point_fields

    @property
    def _model_points(self) -> int | None:
        """The number of key points in the metadata of an Ultralytics model."""
        found = re.match(r"\W*(\d{1,9})\D", self._metadata.get("kpt_shape", ""))
        return int(found[1]) if found else None

    def _extras_advice(self, extras: int) -> str | None:
        if self._model_points:
            return f"it is a pose head: add 'keypoints: {self._model_points}'" if not self._stage.keypoints else None
        advice = layouts.extras_advice(extras, self._metadata.get("task"))
        return None if advice == layouts.MASKS_ADVICE and self._stage.masks else advice

    def _advice_on_labels(self, labels: int) -> str | None:
        """Says which keys would make the tensor have as many classes as there are labels."""
        likely = self._likely_layout
        if likely and likely != self._stage.layout and {likely, self._stage.layout} != {"v5", "yolox"}:
            is_plain = min(self._spec.shape[-2:]) - (4 if likely == "v8" else 5) == labels
            if is_plain or likely == "v10" or self.columns.fields > layouts.MOST_END_TO_END_BOXES:
                return layouts.layout_advice(likely)
        if not (extras := len(self.columns.scores) + self.columns.extras - labels):
            return f"it has only a score for each label: remove '{'keypoints' if self.point_fields else MASKS}'"
        return self._extras_advice(extras)


class YoloxHead(YoloHead):
    """Reads YOLOX, whose boxes are offsets from the cells of its grids and logarithms of their sizes."""

    def _read_shape(self) -> None:
        super()._read_shape()
        if self._image_size and self.columns.candidates not in (cells := layouts.strides_by_cells(self._image_size)):
            width, height = self._image_size
            raise self._wrong_shape(f" with {' or '.join(map(str, cells))} cells for {width}x{height}")

    @property
    def grid_size(self) -> tuple[int, int]:
        return self.size

    def boxes(self, fields: Array, positions: Array) -> Array:
        cells = layouts.grid_cells(self.size, self.columns.candidates)[:, positions]
        boxes: Array = np.concatenate([fields[:2] + cells[:2], np.exp(fields[2:])]) * cells[2]
        return boxes

    def check_table(self, table: Array) -> None:
        if np.median(table[BOX : BOX + 2]) > min(self.size) / 8:
            raise Misread("the boxes are in pixels already; try 'layout: v5'", "layout")


class EndToEndHead(YoloHead):
    """Reads v10, in which each row is a final box: left, top, right, bottom, score and class."""

    def _read_shape(self) -> None:
        count, fields = self._shape(2)
        extras = self._extras(fields - 5, classes=1)
        if (found := fields - layouts.END_TO_END_FIELDS) != extras:
            raise self._wrong_shape(advice=self._extras_advice(found) if self._likely_layout == "v10" else None)
        self.columns = ScoreColumns(count, fields, range(4, 5), box_fields=4, extras=extras)
        self.names = self._stage.known_names()

    def table(self, arrays: Mapping[str, Array]) -> Array:
        fields = self.columns.by_field(arrays[TENSOR])
        table = self.columns.best_classes(fields, self._stage.confidence)
        return table_of_classes(table, fields[5], self.names, "layout", self._other_layout() or "check 'layout'")

    def boxes(self, fields: Array, positions: Array) -> Array:
        return from_corners(fields)

    def check_table(self, table: Array) -> None:
        if are_mostly_inverted(table[BOX : BOX + 4]):
            advice = self._other_layout() or "check 'layout'"
            raise Misread(f"the boxes are not left, top, right and bottom; {advice}", "layout")
        super().check_table(table)


class AnchorGridHead(YoloHead):
    """Reads v2, which has a box for each anchor in each cell of one grid, before any sigmoid or softmax."""

    def __init__(self, stage: "YoloBoxes", specs: Mapping[str, FrameSpec], size: tuple[int, int] | None) -> None:
        super().__init__(stage, specs, size or (1, 1))
        self.size = 1, 1

    def _read_shape(self) -> None:
        (channels, height, width), self._anchors = self._shape(3), self._stage.anchor_sides
        fields, rest = divmod(channels, anchors := len(self._anchors))
        if rest or fields < 6:
            raise self._wrong_shape(f" with {counted(anchors, 'anchor')}")
        self.columns = ScoreColumns(anchors * height * width, fields, range(5, fields), False, 4, True)
        self.names = self._stage.class_names(fields - 5)

    def table(self, arrays: Mapping[str, Array]) -> Array:
        anchors, (height, width) = self._anchors, self._spec.shape[-2:]
        cells = np.moveaxis(arrays[TENSOR].astype(float).reshape(len(anchors), -1, height, width), 1, -1)
        sigmoid = 1 / (1 + np.exp(-cells[..., :5]))
        centres = np.stack(np.meshgrid(range(width), range(height)), axis=-1) + sigmoid[..., :2]
        boxes = np.concatenate([centres, np.exp(cells[..., 2:4]) * anchors[:, None, None]], axis=-1)
        parts = boxes / (width, height, width, height), sigmoid[..., 4:], softmax(cells[..., 5:])
        return self.columns.best_classes(self.columns.by_field(np.concatenate(parts, axis=-1)), self._stage.confidence)


def _are_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


HEADS = {"v2": AnchorGridHead, "v5": YoloHead, "v8": YoloHead, "v10": EndToEndHead, "yolox": YoloxHead}
