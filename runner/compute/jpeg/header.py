"""Parses the header of a JPEG file for the kernels, and refuses every file that is not plainly baseline."""

import struct
from typing import NamedTuple

from runner.frames.sources.images.plain import jpeg_orientation
from runner.rounding import ceil_div

_MOST_SEGMENTS = 1024
_SEGMENT = struct.Struct(">HH")  # Its marker and its length.
_FRAME = struct.Struct(">BHHB")  # Depth, height, width and components.
_BASELINE_FRAME, _HUFFMAN_TABLES, _START_OF_SCAN = 0xFFC0, 0xFFC4, 0xFFDA
_QUANTISATION_TABLES, _RESTART_INTERVAL, _COMMENT = 0xFFDB, 0xFFDD, 0xFFFE
_JFIF, _EXIF_OR_XMP, _ADOBE, _LAST_APPLICATION = 0xFFE0, 0xFFE1, 0xFFEE, 0xFFEF
_HUFFMAN_NAMES = (0x00, 0x01, 0x10, 0x11)  # Baseline has two tables for DC coefficients, and two for AC.
# For 4:4:4, 4:2:2 and 4:2:0, and for the first two as FFmpeg writes them: `across`, `down` and `chroma_down`.
_SAMPLINGS = {
    **{b"\x11\x11\x11": (1, 1, 1), b"\x21\x11\x11": (2, 1, 1), b"\x22\x11\x11": (2, 2, 1)},
    **{b"\x12\x12\x12": (1, 2, 2), b"\x22\x12\x12": (2, 2, 2)},
}


class JpegHeader(NamedTuple):
    """What the kernels need to know of a file's header. Positions count bytes from the start of the file."""

    width: int  # As stored, before the picture is turned.
    height: int
    orientation: int
    components: int
    across: int  # The luma blocks in each row of an MCU, which is the unit that the scan repeats.
    down: int
    chroma_down: int  # An MCU has one column of blocks for each chroma.
    mcu_columns: int
    mcu_rows: int
    mcu_blocks: int
    blocks: int
    interval_blocks: int  # The blocks between two restart markers.
    intervals: int
    scan: int  # The position of the compressed data.
    selectors: int  # A byte for each component: the number of its DC table times 16, plus that of its AC table.
    dc0: int  # The positions of the Huffman tables, or 0 for one that is not used.
    dc1: int
    ac0: int
    ac1: int
    steps0: int  # The position of each component's quantisation table.
    steps1: int
    steps2: int


def parse_header(content: memoryview) -> JpegHeader | None:
    """Returns the header, or None if the host must decode the file, because it is damaged or is not baseline."""
    try:
        return _parse(content)
    except Exception:  # Pillow, which reads the orientation, raises all sorts of exceptions.
        return None


def _parse(content: memoryview) -> JpegHeader:
    _require(bytes(content[:2]) == b"\xff\xd8")
    huffman, quantisation = dict[int, int](), dict[int, int]()
    end, frame, interval = 2, b"", 0
    is_jfif = is_rgb = may_be_turned = False
    for _ in range(_MOST_SEGMENTS):
        marker, length = _SEGMENT.unpack_from(content, end)
        at, end = end + 4, end + 2 + length
        _require(at <= end < len(content))
        if marker == _HUFFMAN_TABLES:
            while at < end:
                symbols = sum(content[at + 1 : at + 17])
                _require(content[at] in _HUFFMAN_NAMES and symbols <= 256)
                huffman[content[at]], at = at + 1, at + 17 + symbols
            _require(at == end)
        elif marker == _QUANTISATION_TABLES:
            while at < end:
                _require(content[at] < 4)  # Otherwise its steps have 16 bits.
                quantisation[content[at]], at = at + 1, at + 65
            _require(at == end)
        elif marker == _BASELINE_FRAME:
            _require(not frame and at < end)
            frame = bytes(content[at:end])
        elif marker == _START_OF_SCAN:
            break
        elif marker == _RESTART_INTERVAL:
            _require(length == 4)
            interval = int.from_bytes(content[at:end])
        elif marker == _JFIF and bytes(content[at : at + 5]) == b"JFIF\0":
            _require(length >= 16 and content[at + 5] == 1)
            is_jfif = True
        elif marker == _ADOBE and bytes(content[at : at + 5]) == b"Adobe":
            _require(length >= 14 and content[at + 11] <= 1)
            is_rgb = not content[at + 11]
        else:
            _require(_JFIF <= marker <= _LAST_APPLICATION or marker == _COMMENT)
            may_be_turned = may_be_turned or marker == _EXIF_OR_XMP
    _require(marker == _START_OF_SCAN)

    depth, height, width, components = _FRAME.unpack_from(frame)
    names, sampling, scan = frame[6::3], frame[7::3], bytes(content[at:end])
    _require(depth == 8 and min(width, height) > 0 and components in (1, 3) and len(frame) == 6 + 3 * components)
    _require(len(scan) == 4 + 2 * components and scan[0] == components and scan[1:-3:2] == names)
    _require(scan[-3:] == b"\0\x3f\0")
    if components == 1:  # A scan of one component has a block in each MCU, whatever its sampling.
        _require(sampling[0] in (0x11, 0x12, 0x21, 0x22))
        across = down = chroma_down = 1
    else:  # libjpeg infers from the markers and the components' names whether they are YCbCr.
        _require(not is_rgb and (names == b"\1\2\3" or (is_jfif and names == b"\0\1\2")))
        across, down, chroma_down = _SAMPLINGS[sampling]
    columns, rows = ceil_div(width, 8 * across), ceil_div(height, 8 * down)
    mcus, mcu_blocks = columns * rows, across * down + (components - 1) * chroma_down
    interval = min(interval or mcus, mcus)
    # A block takes at least two bits. Without this check, a tiny file could claim a large amount of memory.
    _require(mcus * mcu_blocks <= 4 * (len(content) - end))
    selectors = scan[2:-3:2]
    used = {name: huffman[name] for each in selectors for name in (each >> 4, 0x10 | each & 15)}
    _require(not any(each & 0xEE for each in selectors))
    orientation = jpeg_orientation(bytes(content[:end])) if may_be_turned else 1
    return JpegHeader(
        *(width, height, orientation if 2 <= orientation <= 8 else 1, components, across, down, chroma_down),
        *(columns, rows, mcu_blocks, mcus * mcu_blocks, interval * mcu_blocks, ceil_div(mcus, interval), end),
        int.from_bytes(selectors, "little"),
        *(used.get(name, 0) for name in _HUFFMAN_NAMES),
        *(quantisation[name] for name in (frame[8::3] * 3)[:3]),
    )


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
