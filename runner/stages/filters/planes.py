"""The base of stages whose kernels take one plane of plain, interleaved samples at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Buffer, Launch
from runner.compute.source import ints
from runner.frames.formats import Grid, PixelFormat, tensor_format
from runner.frames.samples import pack, quantize, unpack
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec
from runner.rounding import rounded_up
from runner.stages.core.base import DeviceStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.fusion.repack import Repack

GPU_GROUP, _GPU_GROUP_WIDTH = 256, 32
_FLOAT32_HOLDS = ("uint8", "int8", "uint16", "int16", "float32")


class StoredPlane(NamedTuple):
    """One plane of the frames in a buffer."""

    buffer: Buffer
    frame: ImageSpec
    number: int
    batch: int  # The most frames that the buffer holds.

    @property
    def format(self) -> PixelFormat:
        return self.frame.format

    @property
    def components(self) -> tuple[int, ...]:
        """The component of each sample of a pixel."""
        return self.format.planes[self.number].cell

    @property
    def grid(self) -> Grid:
        return self.format.planes[self.number].grid

    @property
    def size(self) -> tuple[int, int]:
        return self.grid.size(self.frame.width, self.frame.height)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """The buffer, the samples in a frame, and the samples before this plane."""
        return self.buffer, *ints(self.frame.count, self.frame.extents[self.number].offset)


def plain_layout(image: ImageSpec) -> ImageSpec:
    """Returns the nearest layout in which a plane has one sample of each of its components for each of its pixels."""
    fmt = image.format
    if not fmt.has_plain_samples:
        return replace(image, format=replace(fmt, cells=("rgb",), bits=()))
    if fmt.shift or len(fmt.cells[0]) > len(fmt.components):
        return replace(image, format=replace(fmt, cells=("y", "uv"), shift=0))
    return image


class PlaneStage(DeviceStage):
    """A stage that treats each plane by itself. Frames of other layouts are repacked before and after its launches."""

    @abstractmethod
    def launches(self, device: DeviceInfo, source: StoredPlane, target: StoredPlane) -> Iterator[Launch]:
        """Yields the launches that make one plane."""

    @abstractmethod
    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        """Computes the output in NumPy, as the reference. The input and the output have an array for each component."""

    def lower(self, builder: PlanBuilder) -> None:
        spec, given = self.output_spec(builder.spec), self.raster(builder.spec)
        wanted, source = self.raster(spec), plain_layout(given)
        in_order, order = tuple(range(len(given.format.components))), _order(given, spec)
        if isinstance(spec, TensorSpec) and len(given.format.planes) > 1:
            # Interleaving the input is faster than interleaving the output, whose samples are usually wider.
            source = replace(given, format=tensor_format(given.dtype, len(order)))
            builder.fuse(Repack("repack", given, source, order))
            order = in_order
        elif source != given:
            builder.fuse(Repack("repack", given, source, in_order))
        target = wanted  # The kernels keep their input's layout, so any other needs a repack after them.
        if (_layout(wanted, order), wanted) != (_layout(source, in_order), plain_layout(wanted)):
            target = replace(wanted, format=replace(wanted.format, cells=source.format.cells, shift=0, bits=()))
        stored, made = builder.current_buffer(), builder.new_output(spec if target is wanted else target)
        for number in range(len(source.format.planes)):
            planes = (StoredPlane(*each, number, builder.batch) for each in ((stored, source), (made, target)))
            for launch in self.launches(builder.device, *planes):
                builder.add(launch)
        if target is not wanted:
            builder.fuse(Repack("repack", target, wanted, order))
            if isinstance(spec, TensorSpec):
                builder.set_output(spec, builder.current_buffer())

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        source, made = self.raster(spec), self.output_spec(spec)
        target = self.raster(made)
        components = self.compute(source, target, unpack(source, frame))
        return pack(target, [components[index] for index in _order(source, made)]).reshape(made.shape)


def _order(source: ImageSpec, made: FrameSpec) -> tuple[int, ...]:
    """Returns the input's component for each of the output's. A tensor has its channels in their stored order."""
    fmt = source.format
    return fmt.channel_order if isinstance(made, TensorSpec) else tuple(range(len(fmt.components)))


def _layout(image: ImageSpec, order: tuple[int, ...]) -> list[list[int]]:
    return [[order[index] for index in plane.cell] for plane in image.format.planes]


def require_float32_samples(stage: DeviceStage, spec: FrameSpec) -> None:
    """Raises JobError unless kernels can load the frame's samples as float32, without loss."""
    if spec.dtype not in _FLOAT32_HOLDS:
        raise stage.error(f"takes samples of {', '.join(_FLOAT32_HOLDS)}, not {spec}; to_image can make those")


def finished(values: Array, fmt: PixelFormat) -> Array:
    """Returns the samples that finish.cl makes of float32 results."""
    return quantize(np.where(np.isnan(values), np.float32(np.nan), values), fmt)


def item_per_pixel(device: DeviceInfo, plane: StoredPlane, most: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Returns the global and the local size of a launch with a work item for each pixel, and `most` in a group."""
    across = device.group_size(min(most, _GPU_GROUP_WIDTH))
    down = device.group_size(min(most, device.max_group) // across, axis=1)
    return (rounded_up(plane.size[0], across), rounded_up(plane.size[1], down)), (across, down)
