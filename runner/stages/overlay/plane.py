"""What `blend` and `draw` share: a gray image with a sample for each pixel of the frame, and how chroma reads it."""

from abc import abstractmethod
from functools import partial, reduce
from typing import ClassVar

import numpy as np

from runner.frames.formats import Grid
from runner.frames.frames import Frames
from runner.frames.spec import Array, ImageSpec, image_spec
from runner.stages.core.base import DeviceStage
from runner.stages.core.host import HostContext, HostFrame, HostStage, HostStep
from runner.stages.core.values import Need, StageInputs
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels

# The Needs for the stage's input and for the gray image. They cannot clash with a user's name, which has no space.
FRAME, PLANE = "the frame", "the plane"


class HostPlane(HostStage):
    """The host's part of a stage: it fills a gray image that lines up with FRAME, whose pixels it never reads."""

    format: ClassVar[str] = "gray"
    reads_only_specs = True
    drops_frames = runs_user_code = False

    whole: DeviceStage  # The listed stage that it is part of.

    @property
    def keeps_state(self) -> bool:
        return False

    def needs(self) -> list[Need]:
        return [Need(FRAME, "from", "frames")]

    def output_spec(self, inputs: StageInputs) -> ImageSpec:
        spec = inputs.others[FRAME].spec
        assert spec is not None
        raster = self.whole.raster(spec)
        return image_spec(self.format, raster.width, raster.height)

    def start(self, context: HostContext) -> HostStep:
        return HostStep(partial(self._make, context))

    @abstractmethod
    def fill(self, frame: HostFrame, inputs: StageInputs, spec: ImageSpec, plane: Array) -> None:
        """Writes every sample of `plane`, an array of `spec`."""

    def _make(self, context: HostContext, frame: HostFrame) -> Frames:
        assert frame.out is not None
        assert isinstance(frame.out_spec, ImageSpec)
        made = Frames(frame.origin, frame.out_spec, frame.out)
        self.fill(frame, context.inputs_for(frame.origin.spec), frame.out_spec, made.array(0))
        return made


def read_largest(code: CodeEmitter, plane: Pixels, grid: Grid, x: Index, y: Index) -> str:
    """Emits code for the largest of the plane's samples that the sample at `x`, `y` of `grid` covers."""
    columns, rows = (
        [at.scaled(code, 2, 0), at.scaled(code, 2, 1).clamped(code, plane.length(0, axis))] if grid[axis] else [at]
        for axis, at in enumerate((x, y))
    )
    samples = [plane.read(code, [0], column, row)[0] for row in rows for column in columns]
    return reduce(lambda a, b: code.let("int", f"MAX({a}, {b})"), samples)


def largest(plane: Array, grid: Grid) -> Array:
    """Computes in NumPy what the code of `read_largest` does, for the whole grid."""
    for axis, shift in ((0, grid.y), (1, grid.x)):
        plane = np.maximum.reduceat(plane, np.arange(0, plane.shape[axis], 2), axis) if shift else plane
    return plane
