import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Annotated

import numpy as np

from runner import limits
from runner.errors import RunnerError
from runner.frames.frames import Frames, Record
from runner.frames.placements import transformed
from runner.frames.results import Item
from runner.frames.spec import Array, FrameSpec, as_image, too_large
from runner.keys.kinds import whole
from runner.keys.model import key
from runner.rounding import rounded_up
from runner.stages.core.boxes import COORDINATES, boxes_in, frame_error
from runner.stages.core.host import HostFrame
from runner.stages.core.regions import RegionStage
from runner.stages.core.values import StageInputs, ValueKind
from runner.stages.tiles.merging import TileBoxes, merged_boxes
from runner.stages.tiles.shapes import FoundBox, joined_mask, moved_points
from runner.stages.tiles.stitching import TileLayout, layout_of, stitch


class Tiles(RegionStage):
    """Runs an inner pipeline on overlapping tiles, and stitches their images or merges their boxes."""

    label = "tiles"

    overlap: Annotated[int, whole(0, limits.FRAME_SIDE)] = key("The least number of pixels that neighbours share.", 0)

    def check(self) -> None:
        if self.overlap >= min(self.size):
            raise self.error(f"must be less than the sides of a tile, which is {self.size}", "overlap")

    def kind_for(self, inner: ValueKind) -> ValueKind:
        if inner == "crops":
            raise self.error("ends in an image for each box, which cannot be stitched", "pipeline")
        return inner

    def output_spec(self, inputs: StageInputs) -> FrameSpec | None:
        self.regions(inputs, {})  # It refuses an input that cannot be divided into tiles.
        if (made := self.inner_result(inputs.spec).spec) is None:
            return None
        image = self.raster(inputs.spec)
        return replace(self._layout(made).whole(image.width, image.height), playback=inputs.spec.playback)

    def regions(self, inputs: StageInputs, others: Mapping[str, Item]) -> Array:
        """Returns the tiles row by row. The last of a row or a column is moved back to end at the frame's edge."""
        image, made = self.raster(inputs.spec), self.inner_result(inputs.spec).spec
        starts = []
        for axis, length in enumerate((image.width, image.height)):
            unit = math.lcm(1 << image.format.chroma[axis], self._layout(made).unit(axis) if made else 1)
            step = (self.size[axis] - self.overlap) // unit * unit
            last = rounded_up(length - self.size[axis], unit)
            if not step:
                raise self.error(f"leaves less than {unit} pixels from one tile to the next", "overlap")
            starts.append([*range(0, last, step), max(last, 0)])
        if (count := len(starts[0]) * len(starts[1])) > limits.TILES:
            raise self.error(f"makes {count} tiles of {inputs.spec}, and the limit is {limits.TILES}", "size")
        corners = np.stack(np.meshgrid(*starts), axis=-1).reshape(-1, 2)
        return np.c_[corners, corners + self.size]

    def gather(self, inputs: StageInputs, frame: HostFrame, regions: Array, results: Iterator[Item | None]) -> Item:
        first = next(results)
        if isinstance(first, Frames):
            return self._stitched(inputs, frame, regions, first.spec, chain([first], results))
        if self.inner.kind(self.inner.last) == "frames":
            raise self._dropped_tile(frame)
        return self._merged(inputs, frame, regions, chain([first], results))

    def _dropped_tile(self, frame: HostFrame) -> RunnerError:
        problem = "the inner pipeline made no image of a tile, and each is needed; drop frames outside 'tiles'"
        return frame_error(frame.origin, problem, self.place("pipeline"))

    def _stitched(
        self, inputs: StageInputs, frame: HostFrame, regions: Array, spec: FrameSpec, results: Iterator[Item | None]
    ) -> Frames:
        def pixels(item: Item | None) -> Array:
            if not isinstance(item, Frames):
                raise self._dropped_tile(frame)
            if item.spec != spec:
                problem = f"the inner pipeline made {spec} of one tile, and {item.spec} of another"
                raise frame_error(frame.origin, problem, self.place("pipeline"))
            return item.array(0)

        image, layout = self.raster(inputs.spec), self._layout(spec)
        whole = replace(layout.whole(image.width, image.height), playback=inputs.spec.playback)
        if problem := too_large(whole):
            raise self.error(problem)
        out = frame.out if frame.out is not None and frame.out_spec == whole else np.empty((1, whole.nbytes), np.uint8)
        stitch(layout, whole, out, regions, map(pixels, results))
        return Frames(frame.origin, whole, out)

    def _merged(self, inputs: StageInputs, frame: HostFrame, regions: Array, results: Iterator[Item | None]) -> Record:
        image, tiles, total, found = self.raster(inputs.spec), [], 0, []
        to_source = inputs.given.placement / (image.width, image.height, 1)
        for edges, item in zip(regions, results, strict=True):
            if isinstance(item, Frames):  # The first tile gave no image.
                raise self._dropped_tile(frame)
            boxes, rows = boxes_in(item, self, "pipeline") if item else ([], np.empty((0, 4)))
            if (total := total + len(boxes)) > limits.BOXES:
                raise frame_error(frame.origin, f"the tiles have more than {limits.BOXES} boxes", self.place())
            to_pixels = np.array([[self.size.width, 0, edges[0]], [0, self.size.height, edges[1]], [0, 0, 1]])
            tiles.append(TileBoxes(edges, boxes, transformed(rows, to_pixels)))
            found += [FoundBox(box, to_source @ to_pixels) for box in boxes]
        bests, parts, rows = merged_boxes(tiles, image.width, image.height)
        source, placed = as_image(frame.origin.spec) or image, []
        for best, own, row in zip(bests, parts, transformed(rows, to_source).astype(np.float32).tolist(), strict=True):
            mask = joined_mask([found[at] for at in own], (source.width, source.height), frame.origin, self.place())
            placed.append(found[best].box | dict(zip(COORDINATES, row, strict=True)) | moved_points(found[best]) | mask)
        return Record(frame.origin, {"boxes": placed})

    def _layout(self, made: FrameSpec) -> TileLayout:
        if (layout := layout_of(self.size, made)) is None:
            raise self.error(
                f"makes {made} of a {self.size} tile; to be stitched, its sides must be a whole multiple or a whole "
                "fraction of the tile's",
                "pipeline",
            )
        return layout
