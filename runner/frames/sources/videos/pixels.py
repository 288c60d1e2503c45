"""Copies the pixels out of a decoded video frame, in the right format and orientation."""

import ctypes
from fractions import Fraction
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np

from runner.frames.formats import FORMATS, PREFERRED_FORMATS, packed_format
from runner.frames.samples import pack, planes_of, unpack
from runner.frames.sources.reader import BadFile
from runner.frames.spec import Array, ImageSpec

_COLOUR_SPACES = {"bt601": "ITU601", "bt709": "ITU709", "bt2020": "BT2020"}


class Orientation(NamedTuple):
    """The operations that make a stored frame upright, applied in this order."""

    transposes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    @classmethod
    def of(cls, frame: Any) -> "Orientation":
        """Reads the frame's display matrix, which takes the point x, y to a x + c y, b x + d y."""
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def applied(self, samples: Array) -> Array:
        turned = samples.T if self.transposes else samples
        return turned[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]


def interlacing_of(frame: Any) -> str:
    """Returns y4m's letter for the field order. PyAV does not expose that, but FFmpeg's `select` filter can test it."""
    if not frame.interlaced_frame:
        return "p"
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("select", "eq(interlace_type,TOPFIRST)"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    try:
        graph.vpull()
    except av.BlockingIOError:
        return "b"
    return "t"


def default_format(stored: Any, orientation: Orientation) -> str:
    """Returns the stream's own format, or else one that holds it without loss."""
    own, depth = stored.name.replace("yuvj", "yuv"), max(component.bits for component in stored.components)
    if own in PREFERRED_FORMATS or (own in FORMATS and own.startswith("yuv")):
        chroma = FORMATS[own].chroma
        return _full_chroma(depth) if orientation.transposes and chroma.x != chroma.y else own
    has_alpha = stored.has_palette or any(component.is_alpha for component in stored.components)
    if not (has_alpha or stored.is_rgb or len(stored.components) == 1):
        return _full_chroma(depth)
    dtype = "float32" if "f16" in own or "f32" in own else "uint16" if depth > 8 else "uint8"
    if dtype == "float32" and stored.is_rgb and not has_alpha:
        return "gbrpf32le"
    return packed_format(dtype, 4 if has_alpha else 3 if stored.is_rgb else 1) or own


def _full_chroma(depth: int) -> str:
    return "yuv444p" if depth <= 8 else f"yuv444p{max(depth + depth % 2, 10)}le"


def reformatted(frame: Any, name: str, matrix: str, colour_range: str | None) -> Any:
    source_range = "JPEG" if colour_range == "full" else "MPEG"
    try:
        return frame.reformat(
            format=name,
            src_colorspace=_COLOUR_SPACES[matrix],
            dst_colorspace=_COLOUR_SPACES[matrix],
            src_color_range=source_range,
            dst_color_range=source_range if FORMATS[name].model == "yuv" else "JPEG",
        )
    except (ValueError, KeyError, av.FFmpegError):
        raise BadFile(f"cannot be decoded to {name}; leave 'format' out, and use the convert stage") from None


def copy_pixels(frame: Any, orientation: Orientation, spec: ImageSpec, row: Array) -> None:
    """Fills `row` with the upright frame. `spec` describes the frame after it has been rotated."""
    stored = spec.resized(frame.width, frame.height)
    packed = np.empty(stored.nbytes, np.uint8) if any(orientation) else row
    for target, plane in zip(planes_of(stored, packed), frame.planes, strict=True):
        target.view(np.uint8)[:] = lines_of(plane, len(target), target[0].nbytes)
    if any(orientation):
        turned = [orientation.applied(samples) for samples in unpack(stored, packed)]
        row[:] = pack(spec, turned).reshape(-1).view(np.uint8)


def lines_of(plane: Any, rows: int, row_bytes: int) -> Array:
    """Returns a view of a plane's rows, made from its address.

    A bottom-up plane has a negative stride and points to its last row in memory, so PyAV's buffer cannot be used.
    """
    below = min(plane.line_size, 0) * (rows - 1)
    length = abs(plane.line_size) * (rows - 1) + row_bytes
    memory = (ctypes.c_uint8 * length).from_address(plane.buffer_ptr + below)
    return np.ndarray((rows, row_bytes), np.uint8, memory, -below, (plane.line_size, 1))
