"""Parses and builds the header of a YUV4MPEG2 stream."""

import re
from dataclasses import replace

from runner.errors import choose_from
from runner.frames.spec import ImageSpec, Playback, image_spec

MAGIC = b"YUV4MPEG2"
FRAME = b"FRAME\n"

COLOUR_SPACES = {
    **{"mono": "gray", "mono10": "gray10le", "mono12": "gray12le", "mono16": "gray16le"},
    **{"420": "yuv420p", "422": "yuv422p", "444": "yuv444p"},
    **{f"{chroma}p{depth}": f"yuv{chroma}p{depth}le" for depth in (10, 12, 14, 16) for chroma in (420, 422, 444)},
}
_TAGS = {name: tag for tag, name in COLOUR_SPACES.items()}


def parse_header(line: bytes, default_rate: tuple[int, int] = Playback().rate) -> ImageSpec:
    """Returns the spec of the stream's frames. Raises ValueError with a message for the user."""
    words = line.decode("latin-1").split()[1:]
    tags = {word[0]: word[1:] for word in words}
    extras = dict(word[1:].upper().partition("=")[::2] for word in words if word[0] == "X")
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", tags.get(side, "")) for side in "WH"):
        raise ValueError("its y4m header gives no width and height")
    space = tags.get("C", extras.get("YSCSS", "420")).lower()
    siting = space[3:] if space in ("420jpeg", "420mpeg2", "420paldv") else ""
    space = space.removesuffix(siting)
    if space not in COLOUR_SPACES:
        raise ValueError(f"the y4m colour space '{space[:20]}' is not supported; {choose_from('', COLOUR_SPACES)}")
    colour_range = {"FULL": "full", "LIMITED": "limited"}.get(extras.get("COLORRANGE", ""))
    spec = image_spec(COLOUR_SPACES[space], int(tags["W"]), int(tags["H"]), range=colour_range)
    usual = Playback()
    interlacing = tags["I"] if tags.get("I") in ("t", "b") else usual.interlacing
    rate, aspect = _ratio(tags.get("F", "")) or default_rate, _ratio(tags.get("A", "")) or usual.aspect
    return replace(spec, playback=Playback(rate, aspect, interlacing, siting or usual.siting))


def _ratio(text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"([1-9][0-9]{0,9}):([1-9][0-9]{0,9})", text)
    return (int(match[1]), int(match[2])) if match else None


def holds(spec: ImageSpec) -> bool:
    """Returns whether y4m can store frames of this pixel format."""
    return spec.format.name in _TAGS


def header(spec: ImageSpec) -> bytes:
    rate, aspect, interlacing, siting, *_ = spec.playback
    space = _TAGS[spec.format.name] + (siting if spec.format.name == "yuv420p" else "")
    tags = f"W{spec.width} H{spec.height} F{rate[0]}:{rate[1]} I{interlacing} A{aspect[0]}:{aspect[1]} C{space}"
    return MAGIC + f" {tags} XCOLORRANGE={spec.range.upper()}\n".encode()
