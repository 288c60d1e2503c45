"""The interface that every decoder of image files offers to `PhotoClip`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from runner.frames.formats import packed_format
from runner.frames.spec import Array, FrameSpec, ImageSpec, image_spec

# An array is height x width, or height x width x channels. Its 16-bit samples span the whole range, at any depth.
Decoded: TypeAlias = Image.Image | Array


class Page(NamedTuple):
    """One picture of a file, as its header describes it."""

    own: FrameSpec  # The kind of frame that holds every sample of it.
    decode: Callable[[bool], Decoded]  # Unless it is asked to keep the depth, it may return 8-bit samples.
    orientation: Callable[[], int] = lambda: 1  # After `decode`: the EXIF orientation that is still to be applied.
    transfer: str = ""  # The name of its HDR transfer function, if it has one.


class ImageFile(ABC):
    """An open image file. Its methods raise whatever a library raises on damage."""

    count = 1  # The number of its pictures, without thumbnails and overviews.
    defect: str | None = None  # What is wrong with whatever follows those.

    @abstractmethod
    def page(self, index: int) -> Page:
        """Return that picture. Callers ask in rising order, and decode a page before they ask for the next."""


def own_spec(dtype: str, channels: int, width: int, height: int) -> ImageSpec:
    """Return the image that holds gray, gray with alpha, RGB or RGBA, which have 1 to 4 channels."""
    name = packed_format(dtype, 4 if channels == 2 else channels)
    assert name is not None
    return image_spec(name, width, height)


def widened(samples: Array, peak: int) -> Array:
    """Scale samples from 0 to `peak` so that they span 16 bits."""
    if peak == 65535:
        return samples.astype(np.uint16, copy=False)
    return np.rint(np.arange(peak + 1) * (65535 / peak)).astype(np.uint16).take(samples, mode="clip")
