"""Single stages on 1080p frames in memory, against OpenCV with its threads on and its buffers reused."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np

from benchmarks.ceilings import memory_rate
from benchmarks.timing import calls_a_second, compared, resident
from benchmarks.work import HEIGHT, PHOTO, SIGMA, WIDTH
from runner.frames.spec import image_spec

HEADINGS = ("stage", "runner", "OpenCV", "ratio", "spread", "of the ceiling")
Peer = Callable[[np.ndarray, np.ndarray], object]
_FRAMES = 12
_QUEUED = 8  # A job always has its next batch queued. Without one, the driver's threads sleep between batches.
_METHODS = {
    "nearest": cv2.INTER_NEAREST_EXACT,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}
_FROM_RGB = {
    "gray": cv2.COLOR_RGB2GRAY,
    "rgba": cv2.COLOR_RGB2RGBA,
    "yuv420p": cv2.COLOR_RGB2YUV_I420,
    "nv12": cv2.COLOR_RGB2YUV_I420,
}


def _blur(frame: np.ndarray, out: np.ndarray, sigma: float = SIGMA) -> None:
    cv2.GaussianBlur(frame, (0, 0), sigma, out, borderType=cv2.BORDER_REPLICATE)


def _blur_planes(frame: np.ndarray, out: np.ndarray) -> None:
    _blur(frame[:HEIGHT], out[:HEIGHT])
    for plane, target in zip(*(each[HEIGHT:].reshape(2, HEIGHT // 2, -1) for each in (frame, out)), strict=True):
        _blur(plane, target, SIGMA / 2)


def _converting(code: int) -> Peer:
    return lambda frame, out: cv2.cvtColor(frame, code, out)


def _resizing(method: int) -> Peer:
    return lambda frame, out: cv2.resize(frame, out.shape[1::-1], out, interpolation=method)


_BLUR = {"recursive_gaussian": {"sigma": SIGMA}}
CASES: dict[str, list[tuple[str, str, Any, Peer]]] = {
    "convert": [
        (f"{source} to {target}", source, {"convert": {"format": target}}, _converting(code))
        for source, target, code in (
            ("nv12", "rgb24", cv2.COLOR_YUV2RGB_NV12),
            ("rgb24", "yuv420p", cv2.COLOR_RGB2YUV_I420),
            ("rgb24", "gray", cv2.COLOR_RGB2GRAY),
            ("rgb24", "bgr24", cv2.COLOR_RGB2BGR),
        )
    ],
    "resize": [
        (f"rgb24 to {size}, {name}", "rgb24", {"resize": {"size": size, "method": name}}, _resizing(method))
        for size in ("1280x720", "224x224")
        for name, method in _METHODS.items()
    ],
    "transpose": [(name, name, "transpose", cv2.transpose) for name in ("gray", "rgb24", "rgba")],
    "flip": [(name, name, "flip", lambda frame, out: cv2.flip(frame, 1, out)) for name in ("gray", "rgb24", "rgba")],
    "blurs": [
        ("gray", "gray", _BLUR, _blur),
        ("rgb24", "rgb24", _BLUR, _blur),
        ("yuv420p", "yuv420p", _BLUR, _blur_planes),
    ],
}
WORK = tuple(CASES)


def rows(name: str, _folder: Path, seconds: float, repeats: int) -> Iterator[tuple[str, ...]]:
    for detail, source, stage, peer in CASES[name]:
        yield f"{name.removesuffix('s')} {detail}", *_compared(source, stage, peer, seconds / 4, repeats)


def _compared(source: str, stage: Any, peer: Peer, seconds: float, repeats: int) -> tuple[str, ...]:
    frames = np.array([_frame(source, 8 * number) for number in range(_FRAMES)])
    ours, made = resident([stage], image_spec(source, WIDTH, HEIGHT), frames, "cpu")
    out = np.empty_like(made)

    def theirs() -> None:
        for frame, target in zip(frames, out, strict=True):
            peer(frame, target)

    theirs()
    assert np.abs(made[-1].astype(int) - out[-1]).mean() < 3, f"{stage}: OpenCV is not doing the same work"
    turns = [
        [
            _QUEUED * _FRAMES * calls_a_second(lambda: ours(_QUEUED), seconds),
            _FRAMES * calls_a_second(theirs, seconds),
            memory_rate(frames, made[0].nbytes, seconds),
        ]
        for _ in range(repeats)
    ]
    runners, opencvs, most = map(median, zip(*turns, strict=True))
    return f"{runners:.0f}", f"{opencvs:.0f}", *compared([turn[:2] for turn in turns])[2:], f"{runners / most:.0%}"


def _frame(name: str, shift: int) -> np.ndarray:
    rgb = np.roll(cv2.resize(cv2.imread(str(PHOTO), cv2.IMREAD_COLOR_RGB), (WIDTH, HEIGHT)), shift, axis=1)
    frame = cv2.cvtColor(rgb, _FROM_RGB[name]) if name in _FROM_RGB else rgb
    if name == "nv12":
        frame[HEIGHT:] = frame[HEIGHT:].reshape(2, -1).T.reshape(-1, WIDTH)
    return frame
