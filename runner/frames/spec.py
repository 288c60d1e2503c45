"""FrameSpec, which describes the type and size of a frame: an image, a tensor, or several named tensors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from runner import limits
from runner.errors import in_units
from runner.frames.formats import FORMATS, MAX_CHANNELS, Grid, PixelFormat, tensor_format
from runner.rounding import rounded_up

Array: TypeAlias = NDArray[Any]

DTYPES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "float32", "float64"),
)


_PART_ALIGNMENT = 16


class Playback(NamedTuple):
    """A file's metadata about its frames, such as their rate. Only `tonemap` computes with any of it."""

    rate: tuple[int, int] = (25, 1)
    aspect: tuple[int, int] = (0, 0)  # The aspect ratio of one pixel; 0:0 is unknown.
    interlacing: str = "p"
    siting: str = "jpeg"
    transfer: str = ""  # The name of the HDR transfer function, if there is one.
    has_variable_rate: bool = False  # Whether timestamps have deviated from the times that `rate` implies.
    lossless_format: str = ""  # If decoding dropped some of the file's depth or alpha: the format that would keep it.
    # A video's primaries, transfer function, matrix and range, by FFmpeg's numbers, which are those of ITU-T H.273.
    colour_tags: tuple[int, ...] = ()
    has_sound: bool = False
    has_misplaced_bits: bool = False  # Whether a raw file's samples seem to be in other bits than its format says.


class PlaneExtent(NamedTuple):
    """The position and size of a plane in a tightly packed frame, in samples."""

    offset: int
    rows: int
    row_length: int


@dataclass(frozen=True)
class ImageSpec:
    format: PixelFormat
    width: int
    height: int
    matrix: str = "bt601"
    range: str = "full"
    playback: Playback = field(default=Playback(), compare=False)

    def __str__(self) -> str:
        colour = f" {self.matrix} {self.range}" if self.format.model == "yuv" else ""
        return f"{self.format.name} {self.width}x{self.height}{colour}"

    @property
    def dtype(self) -> str:
        return self.format.dtype

    @cached_property
    def extents(self) -> tuple[PlaneExtent, ...]:
        extents, offset = [], 0
        for plane in self.format.planes:
            columns, rows = plane.grid.size(self.width, self.height)
            extents.append(PlaneExtent(offset, rows, columns * len(plane.cell)))
            offset += rows * columns * len(plane.cell)
        return tuple(extents)

    @cached_property
    def count(self) -> int:
        return sum(extent.rows * extent.row_length for extent in self.extents)

    @cached_property
    def nbytes(self) -> int:
        return self.count * self.format.itemsize

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the frame as one array, laid out as in OpenCV."""
        fmt = self.format
        if fmt.group:
            return (self.height, self.extents[0].row_length)
        if fmt.is_subsampled:
            if self.width % 2 or self.height % (1 << fmt.chroma.y):
                return (self.count,)
            return (self.height, self.width, 2) if len(fmt.planes) == 1 else (self.count // self.width, self.width)
        channels = sum(len(plane.cell) for plane in fmt.planes)
        if channels == 1:
            return (self.height, self.width)
        return (self.height, self.width, channels) if len(fmt.planes) == 1 else (channels, self.height, self.width)

    def size_of(self, component: int) -> tuple[int, int]:
        return self.format.components[component].grid.size(self.width, self.height)

    def resized(self, width: int, height: int) -> "ImageSpec":
        return replace(self, width=width, height=height)

    def seen_from(self, x: int, y: int) -> "ImageSpec":
        """Returns the spec with the order that a mosaic has from its pixel at `x`, `y` on."""
        return replace(self, format=self.format.seen_from(x, y))


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: tuple[int, ...]
    playback: Playback = field(default=Playback(), compare=False)

    def __str__(self) -> str:
        return f"{self.dtype} tensor [{', '.join(map(str, self.shape))}]"

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return self.count * np.dtype(self.dtype).itemsize


class NamedTensor(NamedTuple):
    name: str
    spec: TensorSpec
    offset: int  # In bytes.


@dataclass(frozen=True)
class NamedSpec(TensorSpec):
    """Several named tensors, which are packed into one tensor of bytes."""

    parts: tuple[NamedTensor, ...] = ()

    @classmethod
    def of(cls, specs: Mapping[str, TensorSpec]) -> "NamedSpec":
        parts, end = [], 0
        for name, spec in specs.items():
            parts.append(NamedTensor(name, spec, end))
            end += rounded_up(spec.nbytes, _PART_ALIGNMENT)
        return cls("uint8", (end,), parts=tuple(parts))

    def __str__(self) -> str:
        return ", ".join(f"'{part.name}': {part.spec}" for part in self.parts)

    def arrays(self, frame: Array) -> dict[str, Array]:
        return {
            name: frame[offset : offset + spec.nbytes].view(spec.dtype).reshape(spec.shape)
            for name, spec, offset in self.parts
        }


FrameSpec: TypeAlias = ImageSpec | TensorSpec


def image_spec(name: str, width: int, height: int, matrix: str | None = None, range: str | None = None) -> ImageSpec:
    """Returns an ImageSpec. The matrix and range default to those that untagged frames of that format have."""
    fmt = FORMATS[name]
    if fmt.model in ("rgb", "bayer") or fmt.is_float:
        return ImageSpec(fmt, width, height)
    return ImageSpec(fmt, width, height, matrix or "bt601", range or ("limited" if fmt.model == "yuv" else "full"))


def in_format(spec: ImageSpec, fmt: PixelFormat, matrix: str | None = None, range: str | None = None) -> ImageSpec:
    """Returns the spec of the image once it is converted. By default it keeps its matrix, and its range if it can."""
    kept_range = spec.range if spec.format.model == fmt.model else None
    converted = image_spec(fmt.name, spec.width, spec.height, matrix or spec.matrix, range or kept_range)
    playback = spec.playback if fmt.chroma == spec.format.chroma else spec.playback._replace(siting="jpeg")
    return replace(converted, playback=playback)


def image_of_array(name: str, shape: tuple[int, ...]) -> ImageSpec | None:
    """Returns the spec of the image in format `name` that an array of `shape` holds, if there is one."""
    if len(shape) not in (2, 3):
        return None
    fmt = FORMATS[name]
    if fmt.model in ("gray", "bayer") and shape[2:] == (1,):
        shape = shape[:2]
    height, width = shape[-2:] if len(fmt.planes) > 1 else shape[:2]
    if fmt.is_subsampled and len(fmt.planes) > 1:
        height = height * 2 // 3 if fmt.chroma == Grid(1, 1) else height // 2
    if fmt.group:
        width = width // (fmt.group + 1) * fmt.group
    spec = image_spec(name, width, height)
    return spec if spec.shape == shape else None


def is_mosaic(spec: FrameSpec | None) -> bool:
    return isinstance(spec, ImageSpec) and spec.format.model == "bayer"


def as_raster(spec: FrameSpec) -> ImageSpec | None:
    """Returns an image's own spec, an image spec for a tensor of height x width (x a few channels), or else None."""
    if isinstance(spec, ImageSpec):
        return spec
    if len(spec.shape) == 2 or (len(spec.shape) == 3 and spec.shape[2] <= MAX_CHANNELS):
        fmt = tensor_format(spec.dtype, math.prod(spec.shape[2:]))
        return ImageSpec(fmt, spec.shape[1], spec.shape[0], playback=spec.playback)
    return None


def as_plane(spec: FrameSpec) -> ImageSpec | None:
    """Returns a gray image's own spec, an image spec for a tensor of one channel, such as [1, H, W], or else None."""
    if isinstance(spec, ImageSpec):
        return spec if spec.format.model == "gray" else None
    shape = spec.shape[:-1] if len(spec.shape) > 2 and spec.shape[-1] == 1 else spec.shape
    if len(shape) < 2 or math.prod(shape[:-2]) > 1:
        return None
    return ImageSpec(tensor_format(spec.dtype, 1), shape[-1], shape[-2], playback=spec.playback)


def as_image(spec: FrameSpec) -> ImageSpec | None:
    """Returns an image's own spec, that of the gray or RGB image in a tensor of 8- or 16-bit pixels, or else None."""
    if isinstance(spec, ImageSpec):
        return spec
    names = (name for name in ("gray", "gray16le", "rgb24", "rgb48le", "rgba") if FORMATS[name].dtype == spec.dtype)
    image = next(filter(None, (image_of_array(name, spec.shape) for name in names)), None)
    return image and replace(image, playback=spec.playback)


def spec_as_json(spec: FrameSpec | None) -> list[Any] | None:
    if isinstance(spec, ImageSpec):
        return [spec.playback, spec.format.name, spec.width, spec.height, spec.matrix, spec.range]
    if isinstance(spec, NamedSpec):
        return [spec.playback, {part.name: spec_as_json(part.spec) for part in spec.parts}]
    return [spec.playback, spec.dtype, spec.shape] if spec else None


def spec_from_json(stored: list[Any] | None) -> FrameSpec | None:
    if stored is None:
        return None
    fields, name, *rest = stored
    playback = Playback._make(
        [*(tuple(each) if isinstance(each, list) else each for each in fields), *Playback()[len(fields) :]]
    )
    if isinstance(name, dict):
        parts = {part: TensorSpec(dtype, tuple(shape)) for part, (_, dtype, shape) in name.items()}
        return replace(NamedSpec.of(parts), playback=playback)
    if name in FORMATS:
        return replace(ImageSpec(FORMATS[name], *rest), playback=playback)
    return TensorSpec(name, tuple(rest[0]), playback)


def too_large(spec: FrameSpec) -> str | None:
    """Returns the reason that such a frame exceeds the limits, or None if it does not."""
    if isinstance(spec, ImageSpec) and max(spec.width, spec.height) > limits.FRAME_SIDE:
        return f"a frame's sides are at most {limits.FRAME_SIDE}, not {spec.width}x{spec.height}"
    if spec.nbytes > limits.FRAME_BYTES:
        return f"a frame of {spec} takes {in_units(spec.nbytes)}, and the limit is {in_units(limits.FRAME_BYTES)}"
    return None
