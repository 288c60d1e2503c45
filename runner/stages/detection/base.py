"""The base class of `yolo_boxes` and `boxes`, which adds their nodes to the graph."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from runner.frames.spec import FrameSpec, NamedSpec
from runner.keys.kinds import Size
from runner.keys.model import key
from runner.stages.core.copies import PickOtherOutput, PickOutput
from runner.stages.core.host import HostContext, HostStep
from runner.stages.core.labels import LabellingStage
from runner.stages.core.values import StageInputs
from runner.stages.core.wiring import Wiring
from runner.stages.detection.best_classes import BestClasses
from runner.stages.detection.head import TENSOR, Head
from runner.stages.detection.step import DetectionStep

_UNREDUCED = "the scores"  # The tensor that the device reduces. The host needs its spec, and not its data.


def confidence_key() -> Any:
    return key("The lowest score at which a box is kept.", 0.2)


def iou_key() -> Any:
    return key(
        "The threshold of non-maximum suppression. A box is dropped if its intersection over union with a better box "
        "of its class is greater.",
        0.4,
    )


class DetectionStage(LabellingStage):
    """A stage that makes a record of boxes. The device picks the candidates, and the host makes their records."""

    record_fields = ("boxes",)
    runs_user_code = False
    takes_named_tensors = True  # So that `head` can say which key would pick one.

    tensor_keys: ClassVar[tuple[str, ...]]  # The keys that name further tensors.
    scores_in: ClassVar[str]  # TENSOR, or the one of `tensor_keys` that names the tensor with the scores.
    key_of_scores: ClassVar[str]  # The key at which an error about the scores points.

    # Each subclass declares these keys itself, since a checkpoint's digest depends on the order of its fields.
    if TYPE_CHECKING:
        confidence: float
        iou: float
        size: Size | None

    @property
    def may_use_device(self) -> bool:
        """Whether the keys allow the device to threshold the scores. The Head decides for each tensor."""
        return True

    @property
    def most_overlap(self) -> float:
        return self.iou

    @property
    @abstractmethod
    def keys_of_geometry(self) -> str:
        """For a message: the keys that decide where a box lies."""

    @abstractmethod
    def head(self, specs: Mapping[str, FrameSpec], image_size: tuple[int, int] | None) -> Head:
        """Returns the reader of tensors with these specs, which are under TENSOR and `tensor_keys`."""

    def add_to(self, wiring: Wiring, last: int) -> int:
        given = wiring.input_of(self, last)
        wiring.require(given, "frames", self.place("from" if self.from_ else None), self.from_)
        self.find_network(wiring, given)
        values = {name: self._tensor(wiring, given, name) for name in self.tensor_keys if getattr(self, name)}
        if values and (maker := wiring.maker(given)) and maker.has_named_outputs:
            taken = [pick.output for each in values.values() if isinstance(pick := wiring.maker(each), PickOutput)]
            given = wiring.add(PickOtherOutput.part_of(self, network=maker, taken=taken), given)
        values[TENSOR] = given
        if self.may_use_device:
            part = BestClasses.part_of(
                self, head_for=self.head_for, confidence=self.confidence, most_overlap=self.most_overlap
            )
            scores = values[self.scores_in]
            values |= {self.scores_in: wiring.add(part, scores, values), _UNREDUCED: scores}
        return wiring.add(self, values[TENSOR], values)

    def reads(self, name: str) -> bool:
        return name not in (_UNREDUCED, TENSOR)  # TENSOR is also its input.

    def head_for(self, inputs: StageInputs) -> Head:
        """Returns the Head for the inputs of either of the stage's nodes."""
        specs = {name: value.spec for name, value in inputs.others.items() if value.spec}
        specs[self.scores_in] = specs.pop(_UNREDUCED, specs[self.scores_in])
        for name, spec in specs.items():
            if isinstance(spec, NamedSpec):
                key = None if name == TENSOR else name
                raise self.error(f"takes one tensor, and gets {spec}; {self.advice_for_several(spec)}", key)
        return self.head(specs, self.size or inputs.others[TENSOR].image_size)

    def advice_for_several(self, spec: NamedSpec) -> str:
        return "a network's 'outputs', or NAME.OUTPUT, can pick one"

    def check_input(self, inputs: StageInputs) -> None:
        self.head_for(inputs)

    def start(self, context: HostContext) -> HostStep:
        return DetectionStep(self, context)

    def _tensor(self, wiring: Wiring, given: int, key: str) -> int:
        """Returns the value that a key names, which may also be a bare output of the network that made `given`."""
        name, place, network = getattr(self, key), self.place(key), wiring.network_before(given)
        if network is not None and name.partition(".")[0] not in wiring.names and not wiring.is_later(name):
            return wiring.output_of(network, name, place)
        wiring.require(value := wiring.value(name, place), "frames", place, name)
        return value
