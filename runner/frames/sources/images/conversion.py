"""Turns what a decoder returns into the pixel format that a job asks for."""

import itertools

import numpy as np
from PIL import Image

from runner.frames.colour import MATRICES
from runner.frames.formats import PixelFormat, packed_format
from runner.frames.sources.images.image_file import Decoded, widened
from runner.frames.sources.reader import BadFile
from runner.frames.spec import Array

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# For each EXIF orientation: whether it swaps the axes, and the axes that it then reverses.
_ORIENTATIONS = {
    **{2: (False, (1,)), 3: (False, (0, 1)), 4: (False, (0,))},
    **{5: (True, ()), 6: (True, (1,)), 7: (True, (0, 1)), 8: (True, (0,))},
}
_BLOCK_ROWS, _BLOCK_COLUMNS = 512, 256


def converted(decoded: Decoded, fmt: PixelFormat) -> Decoded:
    if isinstance(decoded, np.ndarray):
        decoded = decoded.reshape(*decoded.shape[:2], -1)
        if decoded.dtype != np.uint8:
            decoded = _from_deep(decoded, fmt)
            if fmt.depth > 8:
                return decoded
        if decoded.shape[2] == len(fmt.components) and fmt.depth == 8:
            return decoded
        decoded = _as_image(decoded)
    mode = _MODES[len(fmt.components)]
    image = decoded if decoded.mode == mode else decoded.convert(mode)
    return image if fmt.depth == 8 else _from_deep(widened(np.atleast_3d(np.asarray(image)), 255), fmt)


def palette_indices(decoded: Decoded) -> Array:
    """Returns a palette image's indices. Sets of masks often mix those with gray files, which are left as they are."""
    if isinstance(decoded, Image.Image) and decoded.mode in ("P", "L", "1"):
        return np.asarray(decoded).astype(np.uint8)
    if isinstance(decoded, np.ndarray) and decoded.dtype == np.uint8 and decoded.shape[2:] in ((), (1,)):
        return decoded
    raise BadFile("has no palette and is not 8-bit gray, so 'palette: index' does not apply to it")


def upright(decoded: Decoded, orientation: int) -> Array:
    pixels = np.asarray(decoded)
    if orientation not in _ORIENTATIONS:
        return pixels
    view = turned(np.atleast_3d(pixels), orientation)
    copy_channels(view, pixels := np.empty(view.shape, view.dtype))
    return pixels


def turned(pixels: Array, orientation: int) -> Array:
    """Returns a view of the pixels with an EXIF orientation of 2 to 8 applied."""
    is_transposed, reversed_axes = _ORIENTATIONS[orientation]
    return np.flip(pixels.swapaxes(0, 1) if is_transposed else pixels, reversed_axes)


def copy_channels(source: Array, target: Array) -> None:
    """Copies a strided view one channel and one block at a time, which is three times as fast as all at once."""
    for left, top in itertools.product(range(0, source.shape[1], _BLOCK_COLUMNS), range(0, len(source), _BLOCK_ROWS)):
        block = slice(top, top + _BLOCK_ROWS), slice(left, left + _BLOCK_COLUMNS)
        for channel in range(source.shape[2]):
            target[*block, channel] = source[*block, channel]


def _as_image(samples: Array) -> Image.Image:
    return Image.fromarray(samples[..., 0] if samples.shape[2:] == (1,) else samples)


def _from_deep(samples: Array, fmt: PixelFormat) -> Array:
    """Converts height x width x channels. For an 8-bit format only the depth changes, and Pillow does the rest."""
    if fmt.is_float:
        floats = samples.astype(np.float32)
        return _with_channels(floats / np.float32(65535) if samples.dtype == np.uint16 else floats, fmt, 1)
    if samples.dtype != np.uint16:
        scaled = samples * (65535.0 if samples.dtype.kind == "f" else 1)
        if not 0 <= scaled.min() <= scaled.max() <= 65535:
            what = "floats beyond 0 to 1" if samples.dtype.kind == "f" else "samples beyond 0 to 65535"
            keeping = packed_format("float32", samples.shape[2]) or "rgbaf32le"
            raise BadFile(f"has {what}, which {fmt.name} cannot hold; 'format: {keeping}' reads them as they are")
        if fmt.depth == 8:
            return np.rint(scaled / 257).astype(np.uint8)
        samples = np.rint(scaled).astype(np.uint16)
    if fmt.depth == 8:
        # Colour keeps its high byte, as in Pillow and OpenCV. Stored goldens depend on both roundings.
        return (np.rint(samples / 257) if samples.shape[2] == 1 else samples >> 8).astype(np.uint8)
    samples = _with_channels(samples, fmt, 65535)
    return samples if fmt.depth == 16 else np.rint(samples * (fmt.peak / 65535)).astype(np.uint16)


def _with_channels(samples: Array, fmt: PixelFormat, opaque: int) -> Array:
    found, wanted = samples.shape[2], len(fmt.components)
    if found == wanted:
        return samples
    colour = samples[..., : 1 if found < 3 else 3]
    if wanted == 1 and found >= 3:
        red, blue = MATRICES["bt601"]
        luma = red * colour[..., :1] + (1 - red - blue) * colour[..., 1:2] + blue * colour[..., 2:]
        return (luma if fmt.is_float else np.rint(luma)).astype(samples.dtype)
    made = np.full((*samples.shape[:2], wanted), opaque, samples.dtype)
    made[..., :3] = colour
    if wanted == 4 and found == 2:
        made[..., 3] = samples[..., 1]
    return made
