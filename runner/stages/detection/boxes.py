from collections.abc import Mapping
from typing import Annotated

from runner.frames.spec import FrameSpec
from runner.keys.kinds import SIZE, Flag, Size, UserPath, choice, number, several
from runner.keys.model import key
from runner.stages.detection.base import DetectionStage, confidence_key, iou_key
from runner.stages.detection.box_heads import CLASSES, SCORES, SeparateHead
from runner.stages.detection.head import Head
from runner.stages.detection.priors import PRIORS, PriorLevels
from runner.stages.network import TENSOR_NAME

_EXCLUSIVE = (("softmax", "sigmoid"), ("priors", "format"), ("priors", "normalized"), (CLASSES, "background"))


class Boxes(DetectionStage):
    """Makes the same record as `yolo_boxes`, from a tensor of boxes and a tensor of their scores."""

    label = "boxes"
    tensor_keys = SCORES, CLASSES
    scores_in = key_of_scores = SCORES

    scores: Annotated[str, TENSOR_NAME] = key("The network's output, or the value, that has the scores of each box.")
    classes: Annotated[str | None, TENSOR_NAME] = key(
        "For a model that gives each box one score: the output or value that has its class.", None
    )
    format: Annotated[str, choice(("xyxy", "cxcywh", "yxyx"))] = key(
        "A box's four numbers: left, top, right and bottom; centre and size; or top, left, bottom and right.", "xyxy"
    )
    normalized: Flag = key("Whether those are fractions of the network's input, and not its pixels.", False)
    softmax: Flag = key("Applies softmax to each box's scores first.", False)
    sigmoid: Flag = key("Applies the sigmoid to each score first.", False)
    background: Annotated[str | None, choice(("first", "last", "none"))] = key(
        "Which of a box's scores stands for no object. That class gives no boxes.", None
    )
    priors: Annotated[UserPath | PriorLevels | None, PRIORS] = key(
        "For boxes that are offsets from an SSD's priors: a `.npy` file with a row of cx, cy, w and h for each, in "
        "fractions, or a mapping from each grid's stride to the sides of its squares, in pixels.",
        None,
    )
    variances: Annotated[tuple[float, ...], several(number(1e-6), 2, 2)] = key(
        "With `priors`, the factors of the offsets of a centre and of a size. By default `[0.1, 0.2]`.", ()
    )
    confidence: Annotated[float, number(0, 1)] = confidence_key()
    iou: Annotated[float, number(0, 1)] = iou_key()
    size: Annotated[Size | None, SIZE] = key(
        "The image size that pixel coordinates refer to. By default the size of the network's input.", None
    )

    def check(self) -> None:
        for first, second in _EXCLUSIVE:
            if getattr(self, first) and getattr(self, second) and self.given(second):
                raise self.error(f"does not go with '{first}'", second)
        if self.variances and not self.priors:
            raise self.error("needs the key 'priors'", "variances")
        if self.size and self.normalized:
            raise self.error("does not go with 'normalized'", "size")

    def files(self) -> list[UserPath]:
        return [*super().files(), *([self.priors] if isinstance(self.priors, UserPath) else [])]

    @property
    def may_use_device(self) -> bool:
        """Devices round exponentials differently, so the host applies a softmax or a sigmoid."""
        return not (self.softmax or self.sigmoid or self.classes)

    @property
    def keys_of_geometry(self) -> str:
        return "'priors' and 'variances'" if self.priors else "'format', 'normalized' and 'size'"

    def head(self, specs: Mapping[str, FrameSpec], image_size: tuple[int, int] | None) -> Head:
        return SeparateHead(self, specs, image_size)
