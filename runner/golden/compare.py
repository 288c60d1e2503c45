"""Compares one frame with its golden, sample by sample."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.frames.frames import Origin
from runner.frames.samples import pack, unpack
from runner.frames.spec import Array, FrameSpec, ImageSpec, as_raster
from runner.golden import metrics
from runner.golden.keys import GoldenKeys
from runner.result import Mismatch


@dataclass
class Comparison:
    """The result of comparing one frame with its golden. The frame passes if `miss` is None."""

    miss: Mismatch | None = None
    error: float | None = None  # The largest difference, or None if differences have no size, as with checksums.
    needed_atol: float | None = None  # The smallest `atol` that would pass the frame, with the other keys unchanged.
    psnr: float | None = None
    ssim: float | None = None
    is_misclassified: bool = False  # Whether a record's first label is another than its golden's.
    is_tolerable: bool = True  # Whether `max_bad_frames` may excuse the mismatch.


def comparable(actual: FrameSpec, expected: FrameSpec, golden: Array) -> Array | None:
    """Returns the golden frame in the layout of the output, or None if it is another kind of frame."""
    if isinstance(actual, ImageSpec) and isinstance(expected, ImageSpec):
        if _traits(actual) != _traits(expected):
            return None
        return golden if actual.format == expected.format else pack(actual, unpack(expected, golden))
    is_either_image = isinstance(actual, ImageSpec) or isinstance(expected, ImageSpec)
    if is_either_image and np.dtype(actual.dtype).kind != "f" and actual.dtype != expected.dtype:
        return None
    shapes = [[side for side in spec.shape if side != 1] for spec in (actual, expected)]
    # Axes of length 1 around a frame say nothing of its layout, unless both sides have as many axes.
    is_alike = actual.shape == expected.shape or (len(actual.shape) != len(expected.shape) and shapes[0] == shapes[1])
    return golden.reshape(actual.shape) if is_alike else None


def _traits(spec: ImageSpec) -> tuple[object, ...]:
    """Returns what two images must share to have the same samples, in whatever layout."""
    fmt = spec.format
    return spec.width, spec.height, fmt.model, fmt.depth, fmt.chroma, fmt.order, len(fmt.components)


def differences(a: Array, b: Array) -> Array:
    """Returns `|a - b|` without overflow. A NaN or infinity equals itself, and is infinitely far from all else."""
    if a.dtype == b.dtype and a.dtype.kind in "iu":
        unsigned = f"u{a.itemsize}"
        diff: Array = np.maximum(a, b).view(unsigned) - np.minimum(a, b).view(unsigned)
        return diff.astype(np.float64)
    # float64 would merge 64-bit integers that lie close together.
    has_long_integers = any(each.dtype.kind in "iu" and each.itemsize == 8 for each in (a, b))
    wide = np.longdouble if has_long_integers else np.float64
    with np.errstate(all="ignore"):
        diff = np.abs(a.astype(wide) - b.astype(wide)).astype(np.float64)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(diff), np.inf, diff))


def compare(origin: Origin, spec: FrameSpec, actual: Array, golden: Array, keys: GoldenKeys) -> Comparison:
    a, b = actual.reshape(-1), golden.reshape(-1)
    at = np.flatnonzero(a != b)
    unit = 1 << spec.format.shift if isinstance(spec, ImageSpec) else 1
    diffs = differences(a[at], b[at]) / unit
    found = Comparison(error=_tidy(diffs.max(initial=0)))
    reasons = []

    excess = diffs
    if keys.rtol:
        excess = diffs - keys.rtol * np.nan_to_num(np.abs(b[at].astype(np.float64)) / unit, posinf=0)
    missed = int(np.count_nonzero(excess > keys.atol))
    if keys.tests_samples:
        allowed = math.floor(keys.max_mismatch * a.size * (1 + 1e-12))
        found.needed_atol = _tidy(max(np.partition(excess, -allowed - 1)[-allowed - 1], 0)) if allowed < len(at) else 0
        if missed > allowed:
            reasons.append(f"{missed} of {a.size} samples missed")
    if keys.min_psnr is not None:
        with np.errstate(over="ignore"):
            found.psnr = metrics.psnr(float(np.square(diffs).sum()), a.size, _peak(spec, b))
        if not found.psnr >= keys.min_psnr:
            reasons.append(f"PSNR is {found.psnr:.2f} dB, under {keys.min_psnr}")
    if keys.min_ssim is not None:
        found.ssim = _ssim(spec, actual, golden, diffs)
        if not found.ssim >= keys.min_ssim:
            reasons.append(f"SSIM is {found.ssim:.5f}, under {keys.min_ssim}")

    if reasons:
        worst = int(at[np.argmax(excess)])
        mismatch = found.miss = Mismatch(origin.first, origin.source, "; ".join(reasons), **locate(spec, worst))
        mismatch.output, mismatch.golden = (
            _tidy(each[worst] / unit) if unit > 1 else each[worst].item() for each in (a, b)
        )
        mismatch.missed, mismatch.samples, mismatch.max_abs_error = missed, a.size, found.error
    return found


def planes(spec: FrameSpec, frame: Array) -> list[Array]:
    """Returns two-dimensional views of any frame: its components, or the last two axes of a tensor."""
    if raster := as_raster(spec):
        return unpack(raster, frame) if isinstance(spec, ImageSpec) else list(np.moveaxis(np.atleast_3d(frame), 2, 0))
    return list(frame.reshape(-1, *(1, *frame.shape)[-2:]))


def _ssim(spec: FrameSpec, actual: Array, golden: Array, diffs: Array) -> float:
    if not diffs.any():
        return 1.0
    if np.isinf(diffs).any():
        return -1.0
    a, b = (planes(spec, np.nan_to_num(frame, posinf=0, neginf=0)) for frame in (actual, golden))
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(metrics.ssim(a, b, _peak(spec, golden)), nan=-1))


def _peak(spec: FrameSpec, golden: Array) -> float:
    """Returns the peak value for PSNR and SSIM.

    Tensors of floats or wide integers use the golden's largest magnitude. The range of their type says nothing of their
    values, and would let anything pass.
    """
    if isinstance(spec, ImageSpec):
        return spec.format.peak
    dtype = np.dtype(spec.dtype)
    if dtype.kind != "f" and dtype.itemsize <= 2:
        return float(2 ** (8 * dtype.itemsize) - 1)
    return float(np.abs(golden[np.isfinite(golden)].astype(np.float64)).max(initial=0)) or 1.0


def locate(spec: FrameSpec, sample: int) -> dict[str, Any]:
    """Returns the position of the sample at a flat index, as fields of a Mismatch."""
    if not isinstance(spec, ImageSpec):
        index = [int(at) for at in np.unravel_index(sample, spec.shape)]
        if as_raster(spec):
            return {"index": index, "plane": 0, "y": index[0], "x": index[1]}
        *outer, height, width = (1, *spec.shape)
        plane, y, x = map(int, np.unravel_index(sample, (math.prod(outer), height, width)))
        return {"index": index, "plane": plane, "y": y, "x": x}
    plane = max(number for number, extent in enumerate(spec.extents) if extent.offset <= sample)
    y, along = divmod(sample - spec.extents[plane].offset, spec.extents[plane].row_length)
    cell = spec.format.planes[plane].cell
    component = spec.format.components[cell[along % len(cell)]]
    channel = spec.format.order[y % 2 * 2 + along % 2] if spec.format.order else component.name
    return {"plane": plane, "channel": channel, "x": along // component.step, "y": y}


def _tidy(value: Any) -> float:
    """Returns a whole number as an int, so that reports show 3 and not 3.0."""
    number = float(value)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
