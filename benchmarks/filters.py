"""The neighbourhood filters on 4K frames in memory, against OpenCV and FFmpeg with their threads on."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import cv2
import numpy as np

from benchmarks.cpu_stages import Peer
from benchmarks.timing import calls_a_second, compared, resident
from benchmarks.work import PHOTO
from runner.frames.spec import image_spec

HEADINGS = ("stage", "runner", "OpenCV", "FFmpeg", "ratio", "spread")
WIDTH, HEIGHT, _FRAMES = 3840, 2160, 4
_REPLICATE = {"borderType": cv2.BORDER_REPLICATE}
_PLANAR = {"gray": "gray", "gray16le": "gray16le", "rgb24": "gbrp", "rgb48le": "gbrp16le"}
_SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])
# Both keep the output within the input, so that every pixel is interpolated.
_ROTATION = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 10, 1.3)
_PERSPECTIVE = np.array([[1.2, 0.05, -250], [0.02, 1.2, -150], [1e-5, 2e-5, 1]])


class FilterCase(NamedTuple):
    name: str
    format: str
    stage: dict[str, Any]
    opencv: Peer | None
    ffmpeg: str | None  # Its filter, which gets the frames in a planar format.


def _kernel(name: str, fmt: str, whole: np.ndarray) -> FilterCase:
    kernel, weights = whole / whole.sum(), " ".join(map(str, whole.ravel()))
    planes = ":".join(f"{plane}m={weights}:{plane}rdiv={1 / whole.sum()}" for plane in range(3))
    return FilterCase(
        name,
        fmt,
        {"convolve": {"kernel": kernel.tolist()}},
        lambda frame, out: cv2.filter2D(frame, -1, kernel, out, **_REPLICATE),
        f"convolution={planes}" if len(whole) <= 7 else None,
    )


def _gaussian(fmt: str, sigma: float) -> FilterCase:
    return FilterCase(
        f"gaussian {sigma}",
        fmt,
        {"convolve": {"gaussian": sigma}},
        lambda frame, out: cv2.GaussianBlur(frame, (0, 0), sigma, out, **_REPLICATE),
        f"gblur=sigma={sigma}",
    )


def _median(fmt: str, side: int) -> FilterCase:
    has_opencv = side <= 5 or not fmt.endswith("le")
    opencv = (lambda frame, out: cv2.medianBlur(frame, side, out)) if has_opencv else None
    return FilterCase(f"{side}x{side}", fmt, {"median": {"size": side}}, opencv, f"median=radius={side // 2}")


def _morphology(stage: str, fmt: str, side: int) -> FilterCase:
    function, ffmpeg = (cv2.erode, "erosion") if stage == "erode" else (cv2.dilate, "dilation")
    square = np.ones((side, side), np.uint8)
    return FilterCase(
        f"{side}x{side}",
        fmt,
        {stage: {"size": side}},
        lambda frame, out: function(frame, square, out),
        ",".join([ffmpeg] * (side // 2)),
    )


def _warp(name: str, fmt: str, matrix: np.ndarray) -> FilterCase:
    function, size = cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective, (WIDTH, HEIGHT)
    corners = np.array([[[0, 0], [WIDTH, 0], [0, HEIGHT], [WIDTH, HEIGHT]]], float)
    in_input = cv2.perspectiveTransform(corners, np.linalg.inv(np.vstack([matrix, [0, 0, 1]])[:3]))
    return FilterCase(
        name,
        fmt,
        {"warp": {"matrix": matrix.tolist()}},
        lambda frame, out: function(frame, matrix, size, out),
        "perspective=" + ":".join(map(str, in_input.ravel())) if fmt in ("gray", "rgb24") else None,
    )


def _lens(fmt: str, folder: Path) -> FilterCase:
    camera, path = np.array([[3000, 0, WIDTH / 2], [0, 3000, HEIGHT / 2], [0, 0, 1]]), folder / "lens.npy"
    maps = cv2.initUndistortRectifyMap(
        camera, np.array([-0.2, 0.05, 0, 0]), None, camera, (WIDTH, HEIGHT), cv2.CV_32FC1
    )
    np.save(path, np.dstack(maps))
    # FFmpeg's remap does not interpolate.
    return FilterCase(
        "lens map",
        fmt,
        {"warp": {"map": str(path)}},
        lambda frame, out: cv2.remap(frame, *maps, cv2.INTER_LINEAR, out),
        None,
    )


def _random(side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, 9, (side, side))


CASES = {
    "convolve": [
        *(_kernel("sharpen 3x3", fmt, _SHARPEN) for fmt in ("gray", "rgb24", "rgb48le")),
        *(_kernel(f"{side}x{side}", "rgb24", _random(side)) for side in (5, 15, 31)),
        *(_gaussian("rgb24", sigma) for sigma in (0.4, 0.8, 2, 5, 10)),
        _gaussian("rgb48le", 2),
    ],
    "median": [
        *(_median("rgb24", side) for side in (3, 5, 9, 15, 51)),
        *(_median("gray16le", side) for side in (3, 5, 15)),
    ],
    "erode": [*(_morphology("erode", "rgb24", side) for side in (3, 15, 51)), _morphology("erode", "gray16le", 5)],
    "dilate": [_morphology("dilate", "gray", side) for side in (3, 7, 31)],
    "warp": [
        *(_warp("rotation", fmt, _ROTATION) for fmt in ("gray", "rgb24", "rgb48le")),
        _warp("perspective", "rgb24", _PERSPECTIVE),
    ],
}
WORK = tuple(CASES)


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[tuple[str, ...]]:
    for case in [*CASES[name], *([_lens("rgb24", folder)] if name == "warp" else [])]:
        yield f"{next(iter(case.stage))} {case.name}, {case.format}", *_compared(case, folder, seconds / 4, repeats)


def _compared(case: FilterCase, folder: Path, seconds: float, repeats: int) -> tuple[str, ...]:
    frames = _frames(case.format)
    ours, made = resident([case.stage], image_spec(case.format, WIDTH, HEIGHT), frames, "cpu")
    out = np.empty_like(made)

    def opencv() -> None:
        for frame, target in zip(frames, out, strict=True):
            case.opencv(frame, target)

    rates = {"runner": lambda: _FRAMES * calls_a_second(ours, seconds)}
    if case.opencv:
        case.opencv(frames[0], out[0])
        _require_same_work(case, "OpenCV", made[0], out[0], 0.002)
        rates["OpenCV"] = lambda: _FRAMES * calls_a_second(opencv, seconds)
    if case.ffmpeg and shutil.which("ffmpeg"):
        _planar(frames[0]).tofile(clip := folder / "frame.raw")
        theirs = np.frombuffer(_ffmpeg(case, clip, 1, "rawvideo").stdout, made.dtype)
        _require_same_work(case, "FFmpeg", _planar(made[0]).ravel(), theirs, 0.02)
        rates["FFmpeg"] = partial(_ffmpeg_rate, case, clip, seconds)
    turns = [{who: rate() for who, rate in rates.items()} for _ in range(repeats)]
    medians = {who: median(turn[who] for turn in turns) for who in rates}
    best = max(medians.keys() - {"runner"}, key=medians.__getitem__)
    cells = (f"{medians[who]:.{1 if medians[who] < 100 else 0}f}" if who in rates else "" for who in HEADINGS[1:4])
    return *cells, *compared([(turn["runner"], turn[best]) for turn in turns])[2:]


def _require_same_work(case: FilterCase, peer: str, ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    gap = cv2.absdiff(ours.ravel(), theirs.ravel()).mean() / np.iinfo(ours.dtype).max
    assert gap < tolerance, f"{case.stage}: {peer} is not doing the same work"


def _ffmpeg(case: FilterCase, clip: Path, frames: int, container: str) -> subprocess.CompletedProcess[bytes]:
    """Runs the filter on one frame that FFmpeg keeps in memory, so that reading costs it nothing."""
    source = ["-f", "rawvideo", "-pix_fmt", _PLANAR[case.format], "-s", f"{WIDTH}x{HEIGHT}", "-i", str(clip)]
    graph = ["-vf", f"loop=-1:1,{case.ffmpeg}", "-frames:v", str(frames)]
    command = ["ffmpeg", "-nostdin", "-benchmark", *source, *graph, "-f", container, "-"]
    return subprocess.run(command, capture_output=True, check=True)


def _ffmpeg_rate(case: FilterCase, clip: Path, seconds: float) -> float:
    """Returns FFmpeg's frames a second after its first frame, which also pays for the filter's tables."""

    def time_of(frames: int) -> float:
        return float(re.findall(rb"rtime=([\d.]+)s", _ffmpeg(case, clip, frames, "null").stderr)[-1])

    first, frames = time_of(1), 2
    while (took := time_of(1 + frames) - first) < seconds:
        frames *= 4
    return frames / took


def _planar(frame: np.ndarray) -> np.ndarray:
    return frame if frame.ndim == 2 else frame.transpose(2, 0, 1)[[1, 2, 0]]


def _frames(fmt: str) -> np.ndarray:
    """Returns frames of a photo with a sensor's noise, on which the time of a histogram's search depends."""
    photo = cv2.resize(cv2.imread(str(PHOTO), cv2.IMREAD_COLOR_RGB), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    photo = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY) if fmt.startswith("gray") else photo
    dtype, scale = (np.uint16, 257) if fmt.endswith("le") else (np.uint8, 1)
    noisy = cv2.add(photo.astype(dtype) * scale, np.random.default_rng(0).integers(0, 6 * scale, photo.shape, dtype))
    return np.array([np.roll(noisy, 8 * number, axis=1) for number in range(_FRAMES)])
