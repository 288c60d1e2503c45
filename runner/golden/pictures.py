"""Renders frames and their differences as PNG pictures for reports."""

import io
import math

import numpy as np

from runner.frames.colour import colour_map
from runner.frames.spec import Array, FrameSpec, ImageSpec, image_spec
from runner.golden.compare import differences, planes
from runner.result import Picture
from runner.rounding import ceil_div

_LONGEST_SIDE = 960
# The colours from the smallest difference to the largest. Equal samples are black, so a single difference stands out.
_HEAT = ((90, 60, 255), (230, 40, 120), (255, 160, 0), (255, 255, 220))


def pictures_of(spec: FrameSpec, actual: Array, golden: Array | None) -> list[Picture]:
    if golden is None:
        return [Picture("output (a checksum golden has no picture)", _png(preview_of(spec, actual)))]
    diffs = [differences(a, b) for a, b in zip(planes(spec, actual), planes(spec, golden), strict=True)]
    worst = _worst_of_blocks(_folded(np.max(_one_size(diffs), axis=0)))
    y, x = np.unravel_index(np.argmax(worst), worst.shape)
    mark = (float(x + 0.5) / worst.shape[1], float(y + 0.5) / worst.shape[0])
    return [
        Picture("output", _png(_shrunk(_as_rgb(spec, actual, golden)))),
        Picture("golden", _png(_shrunk(_as_rgb(spec, golden, golden)))),
        Picture(f"heat map, from black (equal) to white ({worst.max():.4g}, ringed)", _png(_heat_map(worst)), mark),
    ]


def preview_of(spec: FrameSpec, frame: Array) -> Array:
    """Returns any frame as 8-bit RGB, at a size that suits a report."""
    return np.ascontiguousarray(_shrunk(_as_rgb(spec, frame, frame)))


def png_of(spec: ImageSpec, frame: Array) -> bytes:
    """Returns a full-size PNG of a frame. It is exact for 8-bit gray, RGB and RGBA, and for 16-bit gray."""
    if spec.format.model not in ("yuv", "bayer") and (spec.format.depth == 8 or spec.format.name == "gray16le"):
        samples = np.stack(planes(spec, frame), axis=-1).astype("uint8" if spec.format.depth == 8 else "uint16")
        return _png(samples[..., 0] if spec.format.model == "gray" else samples)
    return _png(_as_rgb(spec, frame, frame))


def _as_rgb(spec: FrameSpec, frame: Array, scale_by: Array) -> Array:
    """Returns the frame as 8-bit RGB. A tensor is scaled so that the range of `scale_by` spans black to white."""
    with np.errstate(all="ignore"):
        samples: Array = np.stack(_one_size(planes(spec, frame)[:3]), axis=-1).astype(np.float32)
        if isinstance(spec, ImageSpec) and spec.format.order:
            rgb = samples[..., [0, 0, 0]] * (255 / spec.format.peak)
        elif isinstance(spec, ImageSpec):
            matrix, offset = colour_map(spec, image_spec("rgb24", 1, 1))
            rgb = samples @ matrix.T.astype(np.float32) + offset.astype(np.float32)
        else:
            finite = scale_by[np.isfinite(scale_by)].astype(np.float64)
            low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
            colours = samples if samples.shape[2] == 3 else samples[..., [0, 0, 0]]
            rgb = _folded(colours - low) * (255 / (high - low or 1))
        return np.rint(np.nan_to_num(rgb).clip(0, 255)).astype(np.uint8)


def _one_size(components: list[Array]) -> list[Array]:
    height, width = components[0].shape
    factors = ((ceil_div(height, each.shape[0]), ceil_div(width, each.shape[1])) for each in components)
    return [
        c.repeat(down, 0).repeat(across, 1)[:height, :width]
        for c, (down, across) in zip(components, factors, strict=True)
    ]


def _folded(picture: Array) -> Array:
    """Returns a long vector wrapped into a square, and any other picture unchanged."""
    if picture.shape[0] > 1 or picture.shape[1] <= 64:
        return picture
    side = math.isqrt(picture.shape[1] - 1) + 1
    padded = np.zeros((side * side, *picture.shape[2:]), picture.dtype)
    padded[: picture.shape[1]] = picture[0]
    return padded.reshape(side, side, *picture.shape[2:])


def _step(picture: Array) -> int:
    return ceil_div(max(picture.shape[:2]), _LONGEST_SIDE)


def _shrunk(picture: Array) -> Array:
    return picture[:: _step(picture), :: _step(picture)]


def _worst_of_blocks(diffs: Array) -> Array:
    """Shrinks a map of differences by taking the maximum of each block, so that a single difference stays visible."""
    step = _step(diffs)
    for axis in (0, 1):
        diffs = np.maximum.reduceat(diffs, np.arange(0, diffs.shape[axis], step), axis=axis)
    return diffs


def _heat_map(diffs: Array) -> Array:
    fraction = np.minimum(diffs / (diffs[np.isfinite(diffs)].max(initial=0) or 1), 1)
    stops = np.linspace(0, 1, len(_HEAT))
    colours = np.stack([np.interp(fraction, stops, channel) for channel in zip(*_HEAT, strict=True)], axis=-1)
    return (colours * (diffs > 0)[..., None]).astype(np.uint8)


def _png(pixels: Array) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, "PNG")
    return file.getvalue()
