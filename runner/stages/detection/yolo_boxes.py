import re
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from runner.frames.spec import Array, FrameSpec, NamedSpec
from runner.keys.kinds import SIZE, Kind, Size, choice, number, whole
from runner.keys.model import key
from runner.stages.detection.base import DetectionStage, confidence_key, iou_key
from runner.stages.detection.head import TENSOR, Head
from runner.stages.detection.instance_masks import MASKS
from runner.stages.detection.yolo_heads import HEADS
from runner.stages.network import TENSOR_NAME

_SIDE = number(1e-6)
_MOST_KEY_POINTS = 10_000
_NOT_FOR = {"v2": ("size", "keypoints", MASKS), "yolox": ("anchors", "keypoints", MASKS)}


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


class YoloBoxes(DetectionStage):
    """Makes a record of boxes, best first: `{"boxes": [{"index", "label", "score", "cx", "cy", "w", "h"}]}`."""

    label = "yolo_boxes"
    tensor_keys = (MASKS,)
    scores_in, key_of_scores = TENSOR, "layout"

    layout: Annotated[str, choice(HEADS)] = key("The version of YOLO whose output layout the tensor has.")
    anchors: Annotated[tuple[float, ...] | None, _ANCHORS] = key(
        f"For v2, the width and height of each anchor box, in grid cells. By default `{_VOC_ANCHORS}`.", None
    )
    confidence: Annotated[float, number(0, 1)] = confidence_key()
    iou: Annotated[float, number(0, 1)] = iou_key()
    size: Annotated[Size | None, SIZE] = key(
        "For all layouts but v2, the image size that the boxes' pixel coordinates refer to. By default the size of the "
        "network's input.",
        None,
    )
    keypoints: Annotated[int | None, whole(1, _MOST_KEY_POINTS)] = key(
        "For a pose head, the number of key points of each box.", None, is_added=True
    )
    masks: Annotated[str | None, TENSOR_NAME] = key(
        "For a segmentation head, the network's output, or the value, that has the prototypes of the masks.",
        None,
        is_added=True,
    )

    def check(self) -> None:
        for name in self.given(*_NOT_FOR.get(self.layout, ("anchors",))):
            raise self.error(f"does not apply to the layout {self.layout}", name)
        if self.keypoints and self.masks:
            raise self.error("does not go with 'keypoints'; a head has one or the other", MASKS)

    @property
    def may_use_device(self) -> bool:
        """The tensors of v2 and v10 are small, and the host reads them as they are."""
        return self.layout not in ("v2", "v10")

    @property
    def most_overlap(self) -> float:
        return 1 if self.layout == "v10" and not self.given("iou") else self.iou

    @property
    def anchor_sides(self) -> Array:
        return np.reshape(self.anchors or _anchors(_VOC_ANCHORS), (-1, 2))

    @property
    def keys_of_geometry(self) -> str:
        return "'anchors'" if self.layout == "v2" else "'layout' and 'size'"

    def head(self, specs: Mapping[str, FrameSpec], image_size: tuple[int, int] | None) -> Head:
        return HEADS[self.layout](self, specs, image_size)

    def advice_for_several(self, spec: NamedSpec) -> str:
        by_rank = sorted(spec.parts, key=lambda part: len(part.spec.shape))
        if not self.masks and [len(part.spec.shape) for part in by_rank] == [2, 3]:
            return f"it looks like a segmentation head: add 'masks: {by_rank[1].name}'"
        if any(part.spec.shape[-1] == 4 for part in spec.parts):
            return "the stage 'boxes' is for a model that gives its boxes and their scores apart"
        return super().advice_for_several(spec)
