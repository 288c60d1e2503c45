"""The steps that turn `blend`'s `where` into a full-range gray image of 8 or 16 bits."""

from dataclasses import replace
from itertools import compress
from typing import ClassVar

import numpy as np

from runner.compute.source import C_TYPES
from runner.errors import Place, RunnerError
from runner.frames.colour import colour_map
from runner.frames.frames import Frames
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec, as_plane, image_spec
from runner.stages.core import affine
from runner.stages.core.base import PixelStage
from runner.stages.core.boxes import boxes_in, frame_error, mask_of, pixel_edges
from runner.stages.core.builder import PlanBuilder
from runner.stages.core.host import HostFrame
from runner.stages.core.run_lengths import grown, is_mask
from runner.stages.core.values import StageInputs, ValueKind
from runner.stages.fusion.pixels import Pixels
from runner.stages.overlay.plane import FRAME, HostPlane
from runner.stages.resize.stage import Resize

GROW_NEEDS_BOXES = "widens boxes, and 'where' is a mask; blur the mask to widen it"


class MaskLevels(PixelStage):
    """Turns a mask of any kind into integers, in which a full sample stays exactly full when it is resized."""

    label = "blend"
    runs_user_code = False
    is_exact_everywhere = True

    def raster(self, spec: FrameSpec) -> ImageSpec:
        if (plane := as_plane(spec)) is None:
            advice = "'convert: {format: gray}' makes" if isinstance(spec, ImageSpec) else "argmax and expr make"
            raise self.error(f"a mask is a gray image or a tensor of one channel, not {spec}; {advice} one", "where")
        if plane.dtype not in C_TYPES:
            raise self.error(f"a mask cannot be {plane.dtype}; store it as float32 or int32", "where")
        return plane

    def lower(self, builder: PlanBuilder) -> None:
        if self.output_spec(builder.spec) != builder.spec:
            builder.fuse(self)

    def pixels(self, upstream: Pixels) -> Pixels:
        source = upstream.raster
        target = image_spec("gray" if source.format.name == "gray" else "gray16le", source.width, source.height)
        return affine.ScaleAndBias(upstream, target, target, _scaling(source, target))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        return affine.apply(_scaling(source, target), components, target.format)


def _scaling(source: ImageSpec, target: ImageSpec) -> list[affine.ChannelScale]:
    if source.format.model == "tensor":
        return [affine.ChannelScale(0, target.format.peak, 0)]
    matrix, offset = colour_map(source, target)
    return [affine.ChannelScale(0, matrix.item(), offset.item())]


class LineUpMask(Resize):
    """Puts a mask where it lies in FRAME. Its errors point at `where`, since `blend` has no key `like`."""

    def place(self, key: str | None = None) -> Place:
        return super().place("where" if key == "like" else key)


class BoxMask(HostPlane):
    """Makes a mask that is full wherever a box of its input lies, or only that box's own mask."""

    label = "blend"
    takes: ClassVar[ValueKind] = "record"

    grow: float
    masks: bool

    def fill(self, frame: HostFrame, inputs: StageInputs, spec: ImageSpec, plane: Array) -> None:
        (boxes, rows), placement = boxes_in(frame.given, self, "where"), inputs.others[FRAME].placement
        size, full = (spec.width, spec.height), spec.format.peak
        has_mask = np.array([self.masks and is_mask(box.get("mask")) for box in boxes], bool)
        _fill_boxes(plane, pixel_edges(rows[~has_mask], spec, placement, self.grow), full)
        for box in compress(boxes, has_mask):
            if patch := mask_of(box, placement, size, frame.origin, self.place("where")):
                patch = grown(patch, self.grow, size) if self.grow else patch
                np.copyto(patch.area_in(plane), full, where=patch.pixels)


class BoxOrArrayMask(BoxMask):
    """Makes a mask of a python stage's result, which may turn out to be a record of boxes or a mask of its own."""

    format = "gray16le"
    takes = "any"

    def fill(self, frame: HostFrame, inputs: StageInputs, spec: ImageSpec, plane: Array) -> None:
        if not isinstance(frame.given, Frames):
            return super().fill(frame, inputs, spec, plane)
        given, mask = frame.given.spec, frame.given.array(0)
        if isinstance(given, TensorSpec) and given.dtype not in C_TYPES:
            given, mask = replace(given, dtype="float32"), mask.clip(0, 1).astype(np.float32)
        try:
            if self.grow:
                raise self.error(GROW_NEEDS_BOXES, "grow")
            levels = MaskLevels.part_of(self)
            given, mask = levels.output_spec(given), levels.reference(given, mask)
            placed = StageInputs(inputs.given._replace(spec=given), inputs.others)
            mask = LineUpMask.part_of(self, like=FRAME).bound(placed).reference(given, mask)
        except RunnerError as error:
            raise frame_error(frame.origin, error.message, error.place) from None
        np.multiply(mask, np.uint16(spec.format.peak // np.iinfo(mask.dtype).max), out=plane)
        return None


def _fill_boxes(plane: Array, edges: Array, full: int) -> None:
    """Writes each sample once, however the boxes overlap, by counting the boxes that are open at each row."""
    left, top, right, bottom = edges.T
    rows, columns = np.r_[top, top, bottom, bottom], np.r_[left, right, left, right]
    order = np.argsort(rows)
    columns, changes = columns[order], np.repeat([1, -1, -1, 1], len(edges))[order]
    bands, firsts = np.unique(rows[order], return_index=True)
    steps = np.zeros(plane.shape[1] + 1, int)  # How many more boxes cover each column than the one to its left.
    plane[:] = 0
    for start, end, first, last in zip(bands, bands[1:], firsts, firsts[1:], strict=False):
        np.add.at(steps, columns[first:last], changes[first:last])
        plane[start:end] = (steps[:-1].cumsum() > 0) * plane.dtype.type(full)
