"""The base class of stages that cut regions from their input, and run an inner pipeline on those."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import PrivateAttr

from runner.frames.results import Item
from runner.frames.spec import Array, FrameSpec, ImageSpec, as_raster
from runner.keys.kinds import SIZE, Kind, Size, UserPath
from runner.keys.model import key
from runner.keys.tree import ConfigNode
from runner.stages.core.base import Stage, shaped_like
from runner.stages.core.host import HostFrame
from runner.stages.core.values import StageInputs, ValueInfo, ValueKind
from runner.stages.core.wiring import Wiring

if TYPE_CHECKING:
    from runner.stages.core.pipeline import Stages

# `parse` reads the list itself, so that each inner stage keeps its line.
_STAGES = Kind(lambda _: (), "list of stages", {"$ref": "#/$defs/stages"})


class RegionStage(Stage, ABC):
    """Says which regions to cut from a frame, and gathers their results. engine/region_step.py does the rest."""

    runs_user_code = False

    size: Annotated[Size, SIZE] = key("The size of the image that the inner pipeline gets.")
    pipeline: Annotated[tuple[Any, ...], _STAGES] = key("The inner pipeline, in which `source` is that image.")

    _inner: "Stages" = PrivateAttr()

    @classmethod
    def parse(cls, node: ConfigNode) -> Self:
        # The list of all stages includes this one, so these can be imported only once every class exists.
        from runner.stages.core.parsing import parse_stages
        from runner.stages.core.pipeline import Stages

        listed = parse_stages(node.mapping()["pipeline"]) if "pipeline" in node.mapping() else ()
        stage = super().parse(node).model_copy(update={"pipeline": listed})
        stage._inner = Stages(listed, is_inner=True)
        return stage

    @property
    def inner(self) -> "Stages":
        return self._inner

    def files(self) -> list[UserPath]:
        return self.inner.files()

    def add_to(self, wiring: Wiring, last: int) -> int:
        return wiring.add(self, wiring.input_of(self, last), kind=self.kind_for(self.inner.kind(self.inner.last)))

    def raster(self, spec: FrameSpec) -> ImageSpec:
        """Returns the input as an image. Raises JobError if regions cannot be cut from it."""
        raster = as_raster(spec)
        if raster is None or raster.format.itemsize > 4 or raster.dtype in ("int32", "uint32"):
            raise self.error(f"takes an image, or a height x width (x up to 4 channels) tensor, not {spec}")
        if not raster.format.has_plain_samples:
            raise self.error(f"cannot cut regions from {raster.format.name}; convert to rgb24 first")
        if any(side % (1 << shift) for side, shift in zip(self.size, raster.format.chroma, strict=True)):
            raise self.error(f"{self.size} splits a chroma sample of {raster.format.name}; make it even", "size")
        return raster

    def region_spec(self, spec: FrameSpec) -> FrameSpec:
        """Returns the spec of the inner pipeline's input."""
        return shaped_like(spec, self.raster(spec).resized(*self.size))

    def inner_result(self, spec: FrameSpec) -> ValueInfo:
        return self.inner.values(self.region_spec(spec))[self.inner.last]

    @abstractmethod
    def kind_for(self, inner: ValueKind) -> ValueKind:
        """Returns the kind of its value, from that of the inner pipeline's last."""

    @abstractmethod
    def output_spec(self, inputs: StageInputs) -> FrameSpec | None:
        """Returns the spec of the frames that it makes, or None for a record."""

    @abstractmethod
    def regions(self, inputs: StageInputs, others: Mapping[str, Item]) -> Array:
        """Returns a row of left, top, right and bottom for each region of a frame, in pixels of its input."""

    @abstractmethod
    def gather(self, inputs: StageInputs, frame: HostFrame, regions: Array, results: Iterator[Item | None]) -> Item:
        """Makes the frame's value from the result of each region, which is valid only until the next is taken.

        It must take them all. A result is None if the inner pipeline dropped the region.
        """
