"""The interface that every decoder of image files offers to PhotoReader."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from runner.frames.formats import packed_format
from runner.frames.spec import Array, FrameSpec, ImageSpec, image_spec

# An array is height x width, or height x width x channels. Its 16-bit samples span the whole range, at any depth.
Decoded: TypeAlias = Image.Image | Array


class ImagePage(NamedTuple):
    """One picture of a file, as its header describes it."""

    native_spec: FrameSpec  # The spec that holds every sample of the picture without loss.
    decode: Callable[[bool], Decoded]  # Takes `keep_depth`. If that is False, it may return 8-bit samples.
    orientation: Callable[[], int] = lambda: 1  # After `decode`: the EXIF orientation that is still to be applied.
    transfer: str = ""  # The name of its HDR transfer function, if it has one.


class ImageFile(ABC):
    """An open image file. Its methods raise whatever a library raises on damage."""

    count = 1  # The number of its pictures, without thumbnails and overviews.
    defect: str | None = None  # The damage that follows those pictures, if any, as a BadFile message.

    @abstractmethod
    def page(self, index: int) -> ImagePage:
        """Returns one picture. Callers ask in rising order, and decode a page before they ask for the next."""


def native_image_spec(dtype: str, channels: int, width: int, height: int) -> ImageSpec:
    """Returns the spec that holds gray, gray with alpha, RGB or RGBA, which have 1 to 4 channels."""
    name = packed_format(dtype, 4 if channels == 2 else channels)
    assert name is not None
    return image_spec(name, width, height)


def widened(samples: Array, peak: int) -> Array:
    """Scales samples from 0 to `peak` so that they span 16 bits."""
    if peak == 65535:
        return samples.astype(np.uint16, copy=False)
    return np.rint(np.arange(peak + 1) * (65535 / peak)).astype(np.uint16).take(samples, mode="clip")
