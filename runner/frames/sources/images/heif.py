"""Decodes HEIC files through libheif, which joins their tiles and rotates them as they are tagged."""

from typing import BinaryIO

import numpy as np
import pi_heif

from runner.frames.colour import HDR_TRANSFERS
from runner.frames.sources.images.image_file import ImageFile, ImagePage, native_image_spec, widened
from runner.frames.spec import Array


class HeifFile(ImageFile):
    def __init__(self, file: BinaryIO) -> None:
        self._images = list(pi_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False))
        self.count = len(self._images)

    def page(self, index: int) -> ImagePage:
        # An image keeps its pixels once it is decoded, so the list drops its reference.
        image, self._images[index] = self._images[index], None
        depth, colours = image.info["bit_depth"], image.mode.partition(";")[0]

        def decode(_keep_depth: bool) -> Array:
            samples = np.array(image)
            return widened(samples, (1 << depth) - 1) if depth > 8 else samples

        native_spec = native_image_spec("uint16" if depth > 8 else "uint8", len(colours), *image.size)
        transfer = image.info.get("nclx_profile", {}).get("transfer_characteristics")
        return ImagePage(native_spec, decode, transfer=HDR_TRANSFERS.get(transfer, ""))
