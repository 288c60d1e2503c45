"""Decodes image files, a frame each."""

import warnings
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from runner import limits
from runner.frames.containers import IMAGES
from runner.frames.sources.clip import ArrayClip, BadClip, Clip
from runner.frames.spec import Array, image_spec, too_large

MODES = {"rgb24": "RGB", "gray": "L", "gray16le": "I;16", "rgba": "RGBA"}
_DECODERS = sorted(set(IMAGES.values()))
_NARROWER = {"gray": (), "gray16le": (), "rgb24": ("gray",), "rgba": ("gray", "rgb24")}

Image.MAX_IMAGE_PIXELS = None  # The limit here is checked instead, and has a better message.
warnings.filterwarnings("ignore", module=r"PIL\.")  # About metadata, which does not change a pixel.


def open_photo(file: BinaryIO, format_name: str, may_lose: bool = True, most_pixels: int = limits.PHOTO_PIXELS) -> Clip:
    """Unless it `may_lose` colour, alpha or depth, a file that has more than `format_name` keeps its own format."""
    try:
        with file, Image.open(file, formats=_DECODERS) as image:
            _refuse_before_decoding(image, format_name, most_pixels)
            if not may_lose and (own := _own_format(image)) not in _NARROWER[format_name]:
                format_name = own
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            pixels = _pixels(image, format_name)
    except UnidentifiedImageError:
        raise BadClip("is not a PNG, JPEG, BMP, TIFF, PNM or WebP image, or is damaged") from None
    except (BadClip, MemoryError):
        raise
    except Exception as error:  # Decoders raise whatever the damage leads them to.
        raise BadClip(f"cannot be decoded: {error}") from None
    return ArrayClip(image_spec(format_name, pixels.shape[1], pixels.shape[0]), pixels[None])


def _refuse_before_decoding(image: Image.Image, format_name: str, most_pixels: int) -> None:
    if problem := too_large(image_spec(format_name, *image.size)):
        raise BadClip(f"is too large: {problem}")
    if image.width * image.height > most_pixels:
        raise BadClip(f"is too large: {image.width}x{image.height} is more than {most_pixels} pixels")
    # A camera's JPEG may carry previews after the picture, but further pages or frames are content.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise BadClip("has several pages or frames, and an image file is read as one; split it first")


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _own_format(image: Image.Image) -> str:
    if image.has_transparency_data:
        return "rgba"
    return "gray16le" if _is_deep(image) else "gray" if image.mode in ("1", "L") else "rgb24"


def _pixels(image: Image.Image, format_name: str) -> Array:
    if _is_deep(image):
        # Pillow would clip these to 255, not scale them.
        deep = np.asarray(image) * (65535.0 if image.mode == "F" else 1)
        if not 0 <= deep.min() <= deep.max() <= 65535:
            raise BadClip("has samples beyond 16 bits, or floats beyond 0 to 1; save it as .npy")
        if format_name == "gray16le":
            return np.rint(deep).astype(np.uint16)
        image = Image.fromarray(np.rint(deep / 257).astype(np.uint8))
    mode = "L" if format_name == "gray16le" else MODES[format_name]
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels * np.uint16(257) if format_name == "gray16le" else pixels
