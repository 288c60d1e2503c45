"""Lists the common sizes and pixel formats of which a raw file holds a whole number of frames."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from runner import limits
from runner.frames.formats import ALIASES, FORMATS
from runner.frames.spec import image_spec

_SIZES = (
    *((7680, 4320), (4096, 2160), (4056, 3040), (4032, 3024), (4000, 3000), (3840, 2160), (3280, 2464), (2592, 1944)),
    *((2560, 1440), (2048, 1536), (2048, 1080), (1920, 1200), (1920, 1088), (1920, 1080), (1600, 1200), (1280, 1024)),
    *((1280, 960), (1280, 800), (1280, 720), (1024, 768), (960, 540), (854, 480), (832, 480), (800, 600), (720, 576)),
    *((720, 480), (640, 480), (640, 360), (512, 512), (416, 240), (352, 288), (320, 240), (320, 180), (256, 256)),
    *((224, 224), (176, 144)),
)
_FORMATS = (
    *("gray", "nv12", "yuv420p", "yuyv422", "uyvy422", "gray16le", "rgb24", "yuv444p", "p010le", "yuv420p10le"),
    *("rgba", "rgb48le", "bayer_rggb8", "bayer_rggb10p", "bayer_rggb12p", "bayer_rggb16le"),
)


def facts_of_raw(path: str) -> Iterator[tuple[str, Any]]:
    """A size or a format in the file's name, as in `cam_1920x1080.nv12`, narrows the list where it fits."""
    length, name = os.path.getsize(path), os.path.basename(path).lower()
    in_name = [(int(width), int(height)) for width, height in re.findall(r"([1-9]\d*)x([1-9]\d*)", name)]
    sizes = [size for size in in_name if max(size) <= limits.FRAME_SIDE]
    formats = [each for each in FORMATS for word in {each, *_aliases(each)} if _has_word(name, word)]
    choices = ((sizes, formats), (sizes, _FORMATS), (_SIZES, formats), (_SIZES, _FORMATS))
    yield from (("kind", "raw"), ("bytes", length))
    yield "candidates", next(filter(None, (list(_dividing(length, *choice)) for choice in choices)), [])


def _aliases(name: str) -> list[str]:
    return [alias for alias, meant in ALIASES.items() if meant == name]


def _has_word(name: str, word: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){word}(?![a-z0-9])", name))


def _dividing(length: int, sizes: Iterable[tuple[int, int]], formats: Iterable[str]) -> Iterator[dict[str, Any]]:
    for width, height in sizes:
        by_bytes = defaultdict[int, list[str]](list)
        for name in dict.fromkeys(formats):
            by_bytes[image_spec(name, width, height).nbytes].append(name)
        for nbytes, names in by_bytes.items():
            if length % nbytes == 0:
                yield {"width": width, "height": height, "formats": names, "frames": length // nbytes}
