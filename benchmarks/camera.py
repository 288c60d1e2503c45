"""The colour stages, and the chain from a sensor's dump to nv12, on 4K frames in memory."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import cv2
import numpy as np

from benchmarks import camera_peers as peers
from benchmarks.camera_peers import BLACK, CCM, GAINS, SHARPEN
from benchmarks.contenders import seconds_of
from benchmarks.timing import calls_a_second, compared, resident
from benchmarks.work import GAMMA, PHOTO
from runner.frames.samples import pack, site_colours, unpack
from runner.frames.sources.keys import InputKeys
from runner.frames.spec import ImageSpec, image_spec

WIDTH, HEIGHT = 3840, 2160
_CPU_FRAMES, _GPU_FRAMES = 4, 16
_CUBE_SIDE = 33
_MOST_GAP = 0.006  # Of the peak: the mean difference from runner's output at which a peer does the same work.
Row = tuple[str, ...]


class Case(NamedTuple):
    name: str
    source: str  # A pixel format, and any transfer function.
    pipeline: list[Any]
    opencv: Callable[[np.ndarray, np.ndarray], object] | None
    ffmpeg_filter: str | None


def _demosaic_cases(_folder: Path) -> Iterator[Case]:
    """Neither peer has Malvar's filter, so it is timed against OpenCV's edge-aware one, and FFmpeg's bilinear one."""
    for method, code in (("bilinear", cv2.COLOR_BayerRGGB2RGB), ("malvar", cv2.COLOR_BayerRGGB2RGB_EA)):
        for source, target in (("bayer_rggb8", "rgb24"), ("bayer_rggb16le", "rgb48le")):
            yield Case(
                f"{method}, {source} to {target}",
                source,
                [{"demosaic": {"method": method, "format": target}}],
                lambda frame, out, code=code: cv2.cvtColor(frame, code, out),
                f"format={target}",
            )


def _matrix_cases(_folder: Path) -> Iterator[Case]:
    mixer = ":".join(f"{a}{b}={CCM[i, j]}" for i, a in enumerate("rgb") for j, b in enumerate("rgb"))
    for name in ("rgb24", "rgb48le"):
        pipeline = [{"color_matrix": {"matrix": CCM.tolist()}}]
        yield Case(
            name, name, pipeline, lambda frame, out: cv2.transform(frame, CCM, out), f"colorchannelmixer={mixer}"
        )


def _lut3d_cases(folder: Path) -> Iterator[Case]:
    points = np.indices((_CUBE_SIDE,) * 3).reshape(3, -1)[::-1].T / (_CUBE_SIDE - 1)
    table = folder / "grade.cube"
    np.savetxt(table, (points @ CCM.T).clip(0, 1) ** 0.8, "%.6f", header=f"LUT_3D_SIZE {_CUBE_SIDE}", comments="")
    for name in ("rgb24", "rgb48le", "gbrp10le"):
        yield Case(name, name, [{"lut3d": {"table": str(table)}}], None, f"lut3d={table}")


def _tonemap_cases(_folder: Path) -> Iterator[Case]:
    for transfer, tag in (("pq", "smpte2084"), ("hlg", "arib-std-b67")):
        filters = (
            f"zscale=tin={tag}:pin=bt2020:min=bt2020nc:rin=tv:t=linear:p=bt709:npl=100",
            "format=gbrpf32le,tonemap=hable:desat=0:peak=10,zscale=t=bt709:m=bt709:r=tv,format=yuv420p10le",
        )
        yield Case(f"{transfer}, yuv420p10le", f"yuv420p10le {transfer}", ["tonemap"], None, ",".join(filters))


def chain(method: str) -> list[Any]:
    return [
        {"demosaic": {"method": method, "black": BLACK, "gains": GAINS.tolist()}},
        {"color_matrix": {"matrix": CCM.tolist()}},
        {"lut": {"gamma": GAMMA, "dtype": "uint8"}},
        {"convolve": {"kernel": SHARPEN.tolist()}},
        {"convert": {"format": "nv12"}},
    ]


def _chain_cases(_folder: Path) -> Iterator[Case]:
    for method in ("bilinear", "malvar"):
        yield Case(method, "bayer_rggb10p", chain(method), peers.opencv_chain(WIDTH, HEIGHT), None)


_CASES = {
    "demosaic": _demosaic_cases,
    "color_matrix": _matrix_cases,
    "lut3d": _lut3d_cases,
    "tonemap": _tonemap_cases,
    "raw10": _chain_cases,
}


@dataclass(frozen=True)
class Camera:
    device: str

    @property
    def WORK(self) -> tuple[str, ...]:
        return tuple(_CASES) if self.device == "cpu" else ("raw10",)

    @property
    def HEADINGS(self) -> tuple[str, ...]:
        return (
            "4K frames",
            "runner",
            *(("OpenCV", "FFmpeg") if self.device == "cpu" else ("CuPy",)),
            "ratio",
            "spread",
        )

    def rows(self, name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
        for case in _CASES[name](folder):
            spec = _spec(case.source)
            frames = _frames(spec, _CPU_FRAMES if self.device == "cpu" else _GPU_FRAMES)
            ours, made = resident(case.pipeline, spec, frames, self.device)
            if self.device == "cpu":
                rates = [_opencv(case, frames, made), _ffmpeg(case, spec, frames, made, folder)]
            else:
                rates = [_cupy(case, frames, made)]
            turns = [
                [len(frames) * calls_a_second(ours, seconds / 4), *(rate(seconds / 4) if rate else 0 for rate in rates)]
                for _ in range(repeats)
            ]
            medians = (f"{rate:.{int(rate < 100)}f}" if rate else "" for rate in map(median, zip(*turns, strict=True)))
            yield f"{name} {case.name}", *medians, *compared([(own, max(others)) for own, *others in turns])[2:]


def _opencv(case: Case, frames: np.ndarray, made: np.ndarray) -> Callable[[float], float] | None:
    """Returns a function that times OpenCV for some seconds, and gives its frames a second."""
    if (process := case.opencv) is None:
        return None
    out = np.empty_like(made)

    def theirs() -> None:
        for frame, target in zip(frames, out, strict=True):
            process(frame, target)

    theirs()
    _require_same_work(case, "OpenCV", made[-1], out[-1])
    return lambda seconds: len(frames) * calls_a_second(theirs, seconds)


def _cupy(case: Case, frames: np.ndarray, made: np.ndarray) -> Callable[[float], float]:
    import cupy

    stored, out, process = cupy.asarray(frames), cupy.empty(made.shape, made.dtype), peers.cupy_chain(WIDTH, HEIGHT)

    def theirs() -> None:
        for frame, target in zip(stored, out, strict=True):
            process(frame, target)
        cupy.cuda.Device().synchronize()

    theirs()
    _require_same_work(case, "CuPy", made[-1], out[-1].get())
    return lambda seconds: len(frames) * calls_a_second(theirs, seconds)


def _ffmpeg(
    case: Case, spec: ImageSpec, frames: np.ndarray, made: np.ndarray, folder: Path
) -> Callable[[float], float] | None:
    """FFmpeg loops over frames in its memory, and the time of a short run is subtracted from that of a long one."""
    if case.ffmpeg_filter is None or not shutil.which("ffmpeg"):
        return None
    frames.tofile(clip := folder / "clip.raw")
    source = ["-f", "rawvideo", "-pix_fmt", spec.format.name, "-s", f"{WIDTH}x{HEIGHT}", "-i", str(clip)]
    command = ["ffmpeg", "-nostdin", "-v", "error", *source, "-vf", f"loop=-1:{len(frames)},{case.ffmpeg_filter}"]
    first = seconds_of([*command, "-frames:v", "1", "-f", "rawvideo", "-y", str(folder / "out.raw")])
    _require_same_work(case, "FFmpeg", made[0], np.fromfile(folder / "out.raw", made.dtype))
    latest = [1 / first]

    def rate(seconds: float) -> float:
        more = max(round(seconds * latest[0]), 4 * len(frames))
        short, long = (seconds_of([*command, "-frames:v", str(len(frames) + n), "-f", "null", "-"]) for n in (0, more))
        latest[0] = more / (long - short)
        return latest[0]

    return rate


def _require_same_work(case: Case, peer: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    gap = np.abs(ours.reshape(-1).astype(np.float32) - theirs.reshape(-1)).mean() / ours.max()
    most = _MOST_GAP * (3 if "malvar" in case.name else 1)
    assert gap < most, f"{case.name}: {peer} differs by {gap:.3g} of the peak, so it is not doing the same work"


def _spec(source: str) -> ImageSpec:
    name, _, transfer = source.partition(" ")
    return InputKeys.model_construct(transfer=transfer or None).with_transfer(image_spec(name, WIDTH, HEIGHT))


def _frames(spec: ImageSpec, count: int) -> np.ndarray:
    """Returns frames of a slightly noisy photo that moves sideways."""
    rgb = cv2.resize(cv2.imread(str(PHOTO), cv2.IMREAD_COLOR_RGB) / np.float32(255), (WIDTH, HEIGHT))
    rgb = (rgb + np.random.default_rng(0).standard_normal(rgb.shape, np.float32) / 255).clip(0, 1)
    if spec.format.group:  # What a sensor would have seen.
        rgb = (rgb**GAMMA / GAINS * (spec.format.peak - BLACK) + BLACK) / spec.format.peak
    if spec.format.model == "yuv":  # As HDR, paler colours stay within BT.709, outside which FFmpeg does not clip.
        rgb = 0.25 * rgb + 0.75 * rgb.mean(axis=2, keepdims=True)
        planes = unpack(image_spec("yuv420p", WIDTH, HEIGHT), cv2.cvtColor(np.uint8(rgb * 190), cv2.COLOR_RGB2YUV_I420))
        components = [plane.astype(np.uint16) << 2 for plane in planes]
    else:
        components = list(np.moveaxis(np.rint(rgb * spec.format.peak).astype(np.uint16), 2, 0))
    if spec.format.order:
        components = [np.choose(site_colours(spec), components)]
    return np.array([pack(spec, [np.roll(each, 8 * number, axis=1) for each in components]) for number in range(count)])
