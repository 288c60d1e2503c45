from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Annotated, TypeVar

import numpy as np

from runner.frames.crops import Crops
from runner.frames.frames import Frames, Record
from runner.frames.results import Item
from runner.frames.spec import Array, FrameSpec
from runner.keys.kinds import VALUE_NAME, number
from runner.keys.model import key
from runner.rounding import rounded_up
from runner.stages.core.boxes import boxes_in, frame_error, pixel_edges
from runner.stages.core.host import HostFrame
from runner.stages.core.regions import RegionStage
from runner.stages.core.values import Need, StageInputs, ValueKind

_Kind = TypeVar("_Kind", Frames, Record)


class EachBox(RegionStage):
    """Cuts each box from its input, resizes it, and runs an inner pipeline on it."""

    label = "each_box"

    boxes: Annotated[str, VALUE_NAME] = key("The name of a record with `boxes`.")
    grow: Annotated[float, number(-0.99, 100)] = key("The fraction to add to each box's width and height.", 0)

    def needs(self) -> list[Need]:
        return [Need(self.boxes, "boxes", "record")]

    def kind_for(self, inner: ValueKind) -> ValueKind:
        if inner == "crops":
            raise self.error("ends in images for each box of a box, which no file name can number", "pipeline")
        return "crops" if inner == "frames" else inner

    def output_spec(self, inputs: StageInputs) -> FrameSpec | None:
        return self.inner_result(inputs.spec).spec

    def regions(self, inputs: StageInputs, others: Mapping[str, Item]) -> Array:
        """Widens each box to whole chroma samples. One that is empty or outside the frame gets the nearest pixel."""
        image = self.raster(inputs.spec)
        edges = pixel_edges(boxes_in(others[self.boxes], self, "boxes")[1], image, inputs.given.placement, self.grow)
        size, unit = np.array([image.width, image.height]), 1 << np.array(image.format.chroma)
        low = np.minimum(edges[:, :2], size - 1) // unit * unit
        high = np.minimum(rounded_up(np.maximum(edges[:, 2:], low + 1), unit), size)
        return np.concatenate([low, high], axis=1)

    def gather(self, inputs: StageInputs, frame: HostFrame, regions: Array, results: Iterator[Item | None]) -> Item:
        record = frame.others[self.boxes]
        assert isinstance(record, Record)
        numbered = ((at, item) for at, item in enumerate(results) if item is not None)
        first = next(numbered, None)
        numbered = chain([first] if first else [], numbered)  # type: ignore[assignment]
        are_images = isinstance(first[1], Frames) if first else self.inner.kind(self.inner.last) == "frames"
        if are_images:
            return Crops(frame.origin, ((at, self._of_type(item, Frames)) for at, item in numbered))
        boxes = [record.fields["boxes"][at] | self._of_type(item, Record).fields for at, item in numbered]
        return Record(frame.origin, record.fields | {"boxes": boxes})

    def _of_type(self, item: Item, kind: type[_Kind]) -> _Kind:
        if not isinstance(item, kind):
            raise frame_error(item.origin, "the inner pipeline made images of some boxes only", self.place("pipeline"))
        return item
