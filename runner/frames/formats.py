"""The pixel-format table. Readers, writers and kernels all derive from its rows."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np

Model = Literal["gray", "rgb", "yuv", "bayer", "tensor"]


class Grid(NamedTuple):
    """A subsampling factor: the base-2 logarithm of the number of pixels that share a sample, along each axis."""

    x: int = 0
    y: int = 0

    def size(self, width: int, height: int) -> tuple[int, int]:
        return -(-width >> self.x), -(-height >> self.y)


class Component(NamedTuple):
    """The location of one colour component. Sample x of a row is at `offset + x * step`, counted in samples."""

    name: str
    plane: int
    step: int
    offset: int
    grid: Grid
    bits: int = 0  # If components share a 16-bit word: this one's width in bits. `low_bit` is its shift.
    low_bit: int = 0


PADDING, PADDING_VALUE = -1, 255  # The component index of a padding sample in a cell, and the value written to it.


class Plane(NamedTuple):
    """One plane of a format, as a grid of cells. A cell is the group of samples that repeats along a row.

    `cell` holds the component index of each sample in that group.
    """

    cell: tuple[int, ...]
    grid: Grid


@dataclass(frozen=True)
class PixelFormat:
    """The memory layout and the colour model of an image's samples, under FFmpeg's name where FFmpeg has one."""

    name: str
    model: Model
    cells: tuple[str, ...]  # The samples of one cell of each plane, a letter each. `x` is padding.
    dtype: str = "uint8"
    depth: int = 8
    chroma: Grid = Grid()  # noqa: RUF009 (a tuple, so not shared mutable state)
    shift: int = 0  # Bits of padding below each sample.
    # If a cell is one packed word: the bits of each component, from the top. Stages see them widened to `depth`.
    bits: tuple[int, ...] = ()
    # For a Bayer mosaic, which has one sample for each pixel: the colours of its top left 2x2 pixels, row by row.
    order: str = ""
    # For MIPI's packing: the pixels of a group, which is a byte with the top bits of each, and a byte with the rest.
    group: int = 0

    @cached_property
    def components(self) -> tuple[Component, ...]:
        """The components in the order r, g, b, a or y, u, v, however they are stored."""
        found = {}
        for plane, cell in enumerate(self.cells):
            for name in cell:
                grid = self.chroma if name in "uv" else Grid()
                found[name] = Component(name, plane, len(cell) // cell.count(name), cell.index(name), grid)
        for at, (name, bits) in enumerate(zip(self.cells[0], self.bits, strict=False)):
            found[name] = Component(name, 0, 1, 0, Grid(), bits, sum(self.bits[at + 1 :]))
        return tuple(found[name] for name in "rgbayuv0123" if name in found)

    @cached_property
    def planes(self) -> tuple[Plane, ...]:
        if self.bits:
            return (Plane((0,), Grid()),)
        if self.group:
            return (Plane((0,) * (self.group + 1), Grid(self.group.bit_length() - 1, 0)),)
        return tuple(
            Plane(tuple(map(self._index, cell)), self.chroma if set(cell) & set("uv") else Grid())
            for cell in self.cells
        )

    @cached_property
    def channel_order(self) -> tuple[int, ...]:
        """The component indices in the order in which users number channels: as stored, but always y, u, v."""
        if self.model == "yuv":
            return (0, 1, 2)
        return tuple(self._index(name) for cell in self.cells for name in cell if name != "x")

    @cached_property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def is_subsampled(self) -> bool:
        return self.chroma != Grid()

    @property
    def has_plain_samples(self) -> bool:
        """Whether each stored sample is one component, with no padding between samples and no shared words."""
        return not self.bits and not self.group and "x" not in self.cells[0]

    @property
    def unpacked(self) -> "PixelFormat":
        """The format that has the samples of a MIPI format in 16-bit words. For any other, the format itself."""
        return mosaic_format(self.order, self.depth) if self.group else self

    def with_order(self, order: str) -> "PixelFormat":
        return mosaic_format(order, self.depth, bool(self.group))

    def seen_from(self, x: int, y: int) -> "PixelFormat":
        """Returns the format of a frame whose top left pixel is this one's at `x`, `y`. Only a mosaic's differs."""
        if not self.order:
            return self
        return self.with_order(ORDERS[ORDERS.index(self.order) ^ (x % 2 + 2 * (y % 2))])

    @property
    def peak(self) -> int:
        if self.is_float:
            return 1
        return int(np.iinfo(self.dtype).max) if self.model == "tensor" else (1 << self.depth) - 1

    @property
    def floor(self) -> int:
        return 0 if self.is_float else int(np.iinfo(self.dtype).min)

    def _index(self, name: str) -> int:
        return next((index for index, component in enumerate(self.components) if component.name == name), PADDING)


# Bit 0 of an order's index is the column of the red pixel, and bit 1 is its row.
ORDERS = ("rggb", "grbg", "gbrg", "bggr")


@cache
def mosaic_format(order: str, depth: int, is_packed: bool = False) -> PixelFormat:
    if is_packed:
        return PixelFormat(f"bayer_{order}{depth}p", "bayer", ("y",), depth=depth, order=order, group=8 // (depth - 8))
    dtype, suffix = ("uint8", "") if depth == 8 else ("uint16", "le")
    return PixelFormat(f"bayer_{order}{depth}{suffix}", "bayer", ("y",), dtype, depth, order=order)


# By depth and packing: V4L2's four-character code for each of ORDERS.
_FOURCCS = {
    (8, False): ("RGGB", "GRBG", "GBRG", "BA81"),
    (10, False): ("RG10", "BA10", "GB10", "BG10"),
    (12, False): ("RG12", "BA12", "GB12", "BG12"),
    (14, False): ("RG14", "GR14", "GB14", "BG14"),
    (16, False): ("RG16", "GR16", "GB16", "BYR2"),
    (10, True): ("pRAA", "pgAA", "pGAA", "pBAA"),
    (12, True): ("pRCC", "pgCC", "pGCC", "pBCC"),
}
_MOSAICS = {
    mosaic_format(order, *storage): code
    for storage, codes in _FOURCCS.items()
    for order, code in zip(ORDERS, codes, strict=True)
}


def _camera_names(fmt: PixelFormat) -> list[str]:
    """Returns what V4L2 and libcamera call a mosaic. Only the four-character code depends on its letters' case."""
    stem = f"s{fmt.order}{fmt.depth}"
    v4l2, libcamera = (f"{stem}p", f"{stem}_csi2p") if fmt.group else (stem, stem)
    return [v4l2, f"v4l2_pix_fmt_{v4l2}", libcamera, _MOSAICS[fmt]]


_420, _422 = Grid(1, 1), Grid(1, 0)
_YUV = ("y", "u", "v")
_GRIDS = {420: _420, 422: _422, 444: Grid()}

# Stored goldens depend on the formats that runner chooses by itself, for a lut's output and for a video's frames.
# Those choices therefore ignore these formats, which came after the first release.
_ADDED = (
    PixelFormat("gray14le", "gray", ("y",), "uint16", 14),
    PixelFormat("argb", "rgb", ("argb",)),
    PixelFormat("abgr", "rgb", ("abgr",)),
    *(PixelFormat(cell.replace("x", "0"), "rgb", (cell,)) for cell in ("rgbx", "bgrx", "xrgb", "xbgr")),
    PixelFormat("rgb565le", "rgb", ("rgb",), "uint16", bits=(5, 6, 5)),
    PixelFormat("bgr565le", "rgb", ("bgr",), "uint16", bits=(5, 6, 5)),
    PixelFormat("rgb555le", "rgb", ("rgb",), "uint16", bits=(5, 5, 5)),
    PixelFormat("bgr48le", "rgb", ("bgr",), "uint16", 16),
    PixelFormat("rgba64le", "rgb", ("rgba",), "uint16", 16),
    PixelFormat("bgra64le", "rgb", ("bgra",), "uint16", 16),
    PixelFormat("rgbf32le", "rgb", ("rgb",), "float32", 32),
    PixelFormat("rgbaf32le", "rgb", ("rgba",), "float32", 32),
    PixelFormat("gbrap", "rgb", ("g", "b", "r", "a")),
    *(PixelFormat(f"gbrp{depth}le", "rgb", ("g", "b", "r"), "uint16", depth) for depth in (10, 12, 16)),
    PixelFormat("gbrpf32le", "rgb", ("g", "b", "r"), "float32", 32),
    PixelFormat("yv12", "yuv", ("y", "v", "u"), chroma=_420),
    PixelFormat("nv16", "yuv", ("y", "uv"), chroma=_422),
    PixelFormat("nv24", "yuv", ("y", "uv")),
    PixelFormat("yvyu422", "yuv", ("yvyu",), chroma=_422),
    *(
        PixelFormat(f"yuv{chroma}p{depth}le", "yuv", _YUV, "uint16", depth, grid)
        for depth in (12, 14, 16)
        for chroma, grid in _GRIDS.items()
    ),
    PixelFormat("p012le", "yuv", ("y", "uv"), "uint16", 12, _420, shift=4),
    PixelFormat("p016le", "yuv", ("y", "uv"), "uint16", 16, _420),
    PixelFormat("p210le", "yuv", ("y", "uv"), "uint16", 10, _422, shift=6),
)

FORMATS = {
    row.name: row
    for row in (
        PixelFormat("gray", "gray", ("y",)),
        PixelFormat("gray10le", "gray", ("y",), "uint16", 10),
        PixelFormat("gray12le", "gray", ("y",), "uint16", 12),
        PixelFormat("gray16le", "gray", ("y",), "uint16", 16),
        PixelFormat("grayf32le", "gray", ("y",), "float32", 32),
        PixelFormat("rgb24", "rgb", ("rgb",)),
        PixelFormat("bgr24", "rgb", ("bgr",)),
        PixelFormat("rgba", "rgb", ("rgba",)),
        PixelFormat("bgra", "rgb", ("bgra",)),
        PixelFormat("rgb48le", "rgb", ("rgb",), "uint16", 16),
        PixelFormat("gbrp", "rgb", ("g", "b", "r")),
        PixelFormat("rgbp", "rgb", ("r", "g", "b")),
        PixelFormat("bgrp", "rgb", ("b", "g", "r")),
        PixelFormat("yuv420p", "yuv", _YUV, chroma=_420),
        PixelFormat("yuv422p", "yuv", _YUV, chroma=_422),
        PixelFormat("yuv444p", "yuv", _YUV),
        PixelFormat("nv12", "yuv", ("y", "uv"), chroma=_420),
        PixelFormat("nv21", "yuv", ("y", "vu"), chroma=_420),
        PixelFormat("yuyv422", "yuv", ("yuyv",), chroma=_422),
        PixelFormat("uyvy422", "yuv", ("uyvy",), chroma=_422),
        PixelFormat("yuv420p10le", "yuv", _YUV, "uint16", 10, _420),
        PixelFormat("yuv422p10le", "yuv", _YUV, "uint16", 10, _422),
        PixelFormat("yuv444p10le", "yuv", _YUV, "uint16", 10),
        PixelFormat("p010le", "yuv", ("y", "uv"), "uint16", 10, _420, shift=6),
        *_ADDED,
        *_MOSAICS,
    )
}
PREFERRED_FORMATS = {name: row for name, row in FORMATS.items() if row not in (*_ADDED, *_MOSAICS)}

ALIASES = {name.removesuffix("le"): name for name in FORMATS if name.endswith("le")} | {
    "gray8": "gray",
    "grey": "gray",
    "y8": "gray",
    "y800": "gray",
    "y16": "gray16le",
    "rgb": "rgb24",
    "bgr": "bgr24",
    "rgbx": "rgb0",
    "bgrx": "bgr0",
    "yvyu": "yvyu422",
    "i420": "yuv420p",
    "iyuv": "yuv420p",
    "i422": "yuv422p",
    "i444": "yuv444p",
    "yuy2": "yuyv422",
    "yuyv": "yuyv422",
    "uyvy": "uyvy422",
    **{name: fmt.name for fmt in _MOSAICS for name in _camera_names(fmt)},
}

MAX_CHANNELS = 4


def packed_format(dtype: str, channels: int) -> str | None:
    """Returns the gray, RGB or RGBA format that an array of height x width x `channels` holds, if there is one."""
    names = {
        "uint8": {1: "gray", 3: "rgb24", 4: "rgba"},
        "uint16": {1: "gray16le", 3: "rgb48le", 4: "rgba64le"},
        "float32": {1: "grayf32le", 3: "rgbf32le", 4: "rgbaf32le"},
    }
    return names.get(dtype, {}).get(channels)


def loses_alpha(given: PixelFormat, converted: PixelFormat) -> bool:
    return len(given.components) == 4 and len(converted.components) < 4


@cache
def tensor_format(dtype: str, channels: int, planar: bool = False) -> PixelFormat:
    """Returns a pixel format for a tensor of up to MAX_CHANNELS channels, so that code for images can handle it."""
    names = "0123"[:channels]
    return PixelFormat(dtype, "tensor", tuple(names) if planar else (names,), dtype, 8 * np.dtype(dtype).itemsize)
