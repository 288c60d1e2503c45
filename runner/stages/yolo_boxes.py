import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any

import numpy as np

from runner.frames.frames import Frames, Record
from runner.frames.spec import Array, FrameSpec
from runner.keys.kinds import SIZE, Kind, Size, choice, number
from runner.keys.model import key
from runner.stages.core.host import HostContext, HostFrame, HostStep
from runner.stages.core.labels import LabellingStage
from runner.stages.core.values import StageInputs, ValueInfo
from runner.stages.top_k import softmax

_SIDE = number(1e-6)
_SHAPES = {"v2": "[anchors * (5 + classes), height, width]", "v5": "[boxes, 5 + classes]", "v8": "[4 + classes, boxes]"}
_SIZES_KEPT = 256


def _anchors(value: Any) -> tuple[float, ...]:
    def flat(each: Any) -> list[Any]:
        if isinstance(each, list):
            return [number for item in each for number in flat(item)]
        return re.findall(r"[^\s,]+", each) if isinstance(each, str) else [each]

    sides = tuple(map(_SIDE.read, flat(value)))
    if not sides or len(sides) % 2:
        raise ValueError(f"expected a width and a height for each anchor, not {len(sides)} numbers")
    return sides


_ANCHORS = Kind(_anchors, "pairs of numbers", {"type": ["string", "array"]})
_VOC_ANCHORS = "1.08,1.19 3.42,4.41 6.63,11.38 9.42,5.11 16.62,10.52"


class YoloBoxes(LabellingStage):
    """Makes a record of boxes, best first: `{"boxes": [{"index", "label", "score", "cx", "cy", "w", "h"}]}`."""

    label = "yolo_boxes"
    record_fields = ("boxes",)
    runs_user_code = False

    layout: Annotated[str, choice(_SHAPES)] = key("The version of YOLO whose output layout the tensor has.")
    anchors: Annotated[tuple[float, ...] | None, _ANCHORS] = key(
        f"For v2, the width and height of each anchor box, in grid cells. By default `{_VOC_ANCHORS}`.", None
    )
    confidence: Annotated[float, number(0, 1)] = key("The lowest score at which a box is kept.", 0.2)
    iou: Annotated[float, number(0, 1)] = key(
        "The threshold of non-maximum suppression. A box is dropped if its intersection over union with a better box "
        "of its class is greater.",
        0.4,
    )
    size: Annotated[Size | None, SIZE] = key(
        "For v5 and v8, the image size that the boxes' pixel coordinates refer to. By default the size of the "
        "network's input.",
        None,
    )

    def check(self) -> None:
        for name in self.given("size" if self.layout == "v2" else "anchors"):
            raise self.error(f"does not apply to the layout {self.layout}", name)

    def check_input(self, inputs: StageInputs) -> None:
        self.class_names(self._classes(inputs.spec))
        self._to_source(inputs.given)

    def start(self, context: HostContext) -> HostStep:
        names_for = lru_cache(_SIZES_KEPT)(lambda spec: self.class_names(self._classes(spec)))
        to_source = lru_cache(_SIZES_KEPT)(lambda spec: self._to_source(context.inputs_for(spec).given))

        def record(given: HostFrame) -> Record:
            frame = given.given
            assert isinstance(frame, Frames)
            names, placement = names_for(frame.spec), to_source(frame.origin.spec)
            with np.errstate(all="ignore"):
                boxes, scores = self._decoded(frame.array(0).reshape(self._shape(frame.spec)))
                classes, best = scores.argmax(axis=1), scores.max(axis=1)
                likely = np.flatnonzero((best >= self.confidence) & np.isfinite(best) & np.isfinite(boxes).all(axis=1))
                kept = list(
                    _non_max_suppression(boxes, classes, likely[np.argsort(-best[likely], kind="stable")], self.iou)
                )
            centres, sides = (
                boxes[kept, :2] @ placement[:2, :2].T + placement[:2, 2],
                boxes[kept, 2:] @ abs(placement[:2, :2]).T,
            )
            rows = zip(
                classes[kept].tolist(), np.c_[best[kept], centres, sides].astype(np.float32).tolist(), strict=True
            )
            numbers = ("score", "cx", "cy", "w", "h")
            found = [{"index": at, "label": names[at], **dict(zip(numbers, row, strict=True))} for at, row in rows]
            return Record(frame.origin, {"boxes": found})

        return HostStep(record)

    @property
    def _anchor_sides(self) -> Array:
        return np.reshape(self.anchors or _anchors(_VOC_ANCHORS), (-1, 2))

    def _shape(self, spec: FrameSpec) -> tuple[int, ...]:
        rank = 3 if self.layout == "v2" else 2
        if len(spec.shape) < rank or set(spec.shape[:-rank]) - {1}:
            raise self.error(f"{self.layout} is {_SHAPES[self.layout]}, and it gets {spec}", "layout")
        return spec.shape[-rank:]

    def _classes(self, spec: FrameSpec) -> int:
        shape, anchors = self._shape(spec), len(self._anchor_sides)
        classes = {"v2": shape[0] / anchors - 5, "v5": shape[1] - 5, "v8": shape[0] - 4}[self.layout]
        if classes < 1 or classes % 1:
            detail = f" with {anchors} anchors" if self.layout == "v2" else ""
            raise self.error(f"{self.layout} is {_SHAPES[self.layout]}{detail}, and it gets {spec}", "layout")
        return int(classes)

    def _decoded(self, tensor: Array) -> tuple[Array, Array]:
        """Returns the centre and size of each candidate box, and its score for each class."""
        tensor = tensor.astype(np.result_type(tensor, np.float32), copy=False)
        if self.layout == "v8":
            return tensor[:4].T.astype(float), tensor[4:].T
        if self.layout == "v5":
            return tensor[:, :4].astype(float), tensor[:, 4:5] * tensor[:, 5:]
        anchors, (_, height, width) = self._anchor_sides, tensor.shape
        cells = np.moveaxis(tensor.astype(float).reshape(len(anchors), -1, height, width), 1, -1)
        sigmoid = 1 / (1 + np.exp(-cells[..., :5]))
        centres = np.stack(np.meshgrid(range(width), range(height)), axis=-1) + sigmoid[..., :2]
        boxes = np.concatenate([centres, np.exp(cells[..., 2:4]) * anchors[:, None, None]], axis=-1).reshape(-1, 4)
        scores = sigmoid[..., 4:] * softmax(cells[..., 5:])
        return boxes / (width, height, width, height), scores.reshape(len(boxes), -1)

    def _to_source(self, tensor: ValueInfo) -> Array:
        """Returns the affine map from the tensor's coordinates to fractions of the source frame."""
        size = (1, 1) if self.layout == "v2" else self.size or tensor.image_size
        if size is None:
            raise self.error(f"{self.layout} counts in pixels, and no image comes before it; give the network's 'size'")
        return tensor.placement / (*size, 1)


def _non_max_suppression(boxes: Array, classes: Array, best_first: Array, most_overlap: float) -> Iterator[int]:
    """Yields the indices of the boxes that no better kept box of their class overlaps by more than `most_overlap`."""
    lows, highs, areas = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2] * boxes[:, 3]
    while len(best_first):
        best, rest = best_first[0], best_first[1:]
        yield best
        shared = (np.minimum(highs[rest], highs[best]) - np.maximum(lows[rest], lows[best])).clip(0).prod(axis=1)
        is_covered = shared > most_overlap * (areas[rest] + areas[best] - shared)
        best_first = rest[~(is_covered & (classes[rest] == classes[best]))]
