"""Decodes JPEG, PNG, BMP, PNM, WebP and AVIF files. Pillow reads their headers, and their 8-bit pixels."""

import io
import re
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from runner import limits
from runner.frames import signatures
from runner.frames.colour import HDR_TRANSFERS
from runner.frames.sources.images import metadata
from runner.frames.sources.images.image_file import Decoded, ImageFile, ImagePage, native_image_spec, widened
from runner.frames.sources.reader import BadFile
from runner.frames.spec import Array, ImageSpec

_limit_lock = threading.Lock()
_JPEG_DAMAGE = re.compile("premature end|bad Huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)
_JPEG_END = b"\xff\xd9"


class PillowFile(ImageFile):
    plugin: str  # Pillow's name for the kind of file, as in `PngImagePlugin.PngImageFile`.

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._first = file, 0
        self._image = self._open()
        # An animated PNG may begin with a still picture, for viewers that do not animate.
        self._first = int(getattr(self._image, "default_image", False))
        self.count = getattr(self._image, "n_frames", 1) - self._first

    def page(self, index: int) -> ImagePage:
        image = self._image
        image.seek(self._first + index)
        is_deep = self._has_deep_colour()

        def decode(keep_depth: bool) -> Decoded:
            return self._decode_deep(index) if is_deep and keep_depth else self._decode()

        return ImagePage(spec_of(image, is_deep), decode, self.orientation, self._transfer())

    def _open(self) -> Any:
        return open_with_pillow(self.plugin, self._file)

    def _content(self) -> bytes:
        """Returns the whole file, and leaves Pillow's position in it unchanged."""
        place = self._file.tell()
        self._file.seek(0)
        content = self._file.read()
        self._file.seek(place)
        return content

    def _decode(self) -> Decoded:
        return loaded(self._image)

    def orientation(self) -> int:
        with suppress(Exception):  # Broken metadata must not make the pixels unreadable.
            return int(self._image.getexif().get(ExifTags.Base.Orientation, 1))
        return 1

    def _has_deep_colour(self) -> bool:
        """Returns whether the file has more than the 8 bits that Pillow would keep."""
        return False

    def _decode_deep(self, index: int) -> Array:
        raise NotImplementedError

    def _transfer(self) -> str:
        return ""


class BmpFile(PillowFile):
    plugin = "Bmp"


class WebpFile(PillowFile):
    plugin = "WebP"


class _FileWithMetadata(PillowFile):
    """A kind of file that Pillow refuses if its metadata is broken, and that is then opened without it."""

    _without_metadata: Callable[[bytes, bool], bytes]

    def _open(self) -> Any:
        for keep_exif in (True, False):
            with suppress(Exception):
                return super()._open()
            self._drop_metadata(keep_exif)
        return super()._open()

    def _drop_metadata(self, keep_exif: bool) -> None:
        self._file = io.BytesIO(self._without_metadata(self._content(), keep_exif))


class JpegFile(_FileWithMetadata):
    """A JPEG file. Only its first picture is a frame, since cameras store previews and gain maps after that."""

    plugin = "Jpeg"
    _without_metadata = staticmethod(metadata.jpeg_without_metadata)

    def _decode(self) -> Decoded:
        # Pillow hides libjpeg's warnings, and so fills with gray whatever a damaged file lacks.
        content, space = self._content(), {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}[self._image.mode]
        if not content.endswith(_JPEG_END) and metadata.jpeg_has_every_scan(content):
            content += _JPEG_END
        try:
            pixels = simplejpeg.decode_jpeg(content, space, fastdct=False, fastupsample=False, strict=True)
        except ValueError as warning:
            if _JPEG_DAMAGE.search(str(warning)):
                raise
            return super()._decode()
        return loaded(open_with_pillow(self.plugin, io.BytesIO(content))) if space == "CMYK" else pixels


class PngFile(_FileWithMetadata):
    plugin = "Png"
    _without_metadata = staticmethod(metadata.png_without_metadata)
    _HEADER = struct.Struct(">16xIIB")

    def __init__(self, file: BinaryIO) -> None:
        head = file.read(signatures.SIGNATURE_BYTES)
        width, height, self._depth = self._HEADER.unpack_from(head)
        self._animated_pixels = width * height if signatures.may_have_several_pictures(head) else 0
        self._is_checked = False
        if self._animated_pixels > limits.PHOTO_PIXELS:  # Pillow allocates an animation's memory as it opens it.
            raise BadFile(f"is too large: {width}x{height} is more than {limits.PHOTO_PIXELS} pixels")
        with without_pillows_limit(self._animated_pixels):
            super().__init__(file)

    def page(self, index: int) -> ImagePage:
        with without_pillows_limit(self._animated_pixels):
            return super().page(index)

    def _decode(self) -> Decoded:
        if not self._is_checked and metadata.png_has_damaged_pixels(self._content()):
            raise ValueError("its pixels are cut short, or fail their checksum")
        self._is_checked = True
        if self.count == 1 and not self._first:
            with suppress(Exception):
                return super()._decode()
            self._drop_metadata(keep_exif=True)  # Pillow reads the metadata after the pixels as it decodes.
            self._image = self._open()
        return super()._decode()

    def _has_deep_colour(self) -> bool:
        return self._depth == 16 and (self._image.mode[0] != "I" or self._image.has_transparency_data)

    def _decode_deep(self, index: int) -> Array:
        import imagecodecs

        if self.count > 1:
            raise BadFile("is an animation with 16-bit colour, which is decoded only to 8 bits; split it into files")
        return imagecodecs.png_decode(metadata.png_without_metadata(self._content(), False))


class PnmFile(PillowFile):
    plugin = "Ppm"
    _HEADER = re.compile(rb"P([36])(?:(?:\s|#[^\r\n]*)+(\d+)){3}\s")

    def _has_deep_colour(self) -> bool:
        self._header = self._HEADER.match(self._content()) if self._image.mode == "RGB" else None
        return self._header is not None and int(self._header[2]) > 255

    def _decode_deep(self, index: int) -> Array:
        assert self._header is not None
        content, start, (width, height) = self._header.string, self._header.end(), self._image.size
        if self._header[1] == b"3":
            samples = np.array(content[start:].split(), np.uint16)
        else:
            samples = np.frombuffer(content, ">u2", height * width * 3, start)
        return widened(samples.reshape(height, width, 3), int(self._header[2]))


class AvifFile(PillowFile):
    plugin = "Avif"
    _HIGH_DEPTH, _TWELVE_BITS = 0x40, 0x20

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        # The first properties of each kind are the picture's. Those of its alpha and its gain map follow.
        content = self._content()
        configuration = re.search(rb"av1C\x81.(.)", content, re.DOTALL)
        flags = configuration[1][0] if configuration else 0
        self._depth = 8 if not flags & self._HIGH_DEPTH else 12 if flags & self._TWELVE_BITS else 10
        colour = re.search(rb"colrnclx..\0(.)", content, re.DOTALL)
        self._transfer_code = colour[1][0] if colour else 0

    def _has_deep_colour(self) -> bool:
        return self._depth > 8

    def _decode_deep(self, index: int) -> Array:
        import imagecodecs

        return widened(imagecodecs.avif_decode(self._content(), index), (1 << self._depth) - 1)

    def _transfer(self) -> str:
        return HDR_TRANSFERS.get(self._transfer_code, "")


def open_with_pillow(plugin: str, file: BinaryIO) -> Any:
    """Opens a file with one plugin. `Image.open` would apply Pillow's limit on pixels, and runner has its own."""
    file.seek(0)
    return getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(file)


def spec_of(image: Image.Image, is_deep: bool) -> ImageSpec:
    dtype = "float32" if image.mode == "F" else "uint16" if is_deep or image.mode[0] == "I" else "uint8"
    channels = 4 if image.has_transparency_data else 1 if image.mode[0] in "1IF" or image.mode == "L" else 3
    return native_image_spec(dtype, channels, *image.size)


def loaded(image: Image.Image) -> Decoded:
    image.load()
    # Pillow's conversions would clip deep gray to 255, and not scale it.
    return np.asarray(image, np.float32 if image.mode == "F" else np.uint16) if image.mode[0] in "IF" else image


@contextmanager
def without_pillows_limit(pixels: int) -> Iterator[None]:
    """Lifts Pillow's limit on pixels, if it is lower, for the TIFF files and animations that it checks as it decodes.

    The limit belongs to the program that called runner, so it is restored afterwards.
    """
    with _limit_lock:
        if (limit := Image.MAX_IMAGE_PIXELS) is not None and pixels > limit:
            Image.MAX_IMAGE_PIXELS = None
            try:
                yield
            finally:
                Image.MAX_IMAGE_PIXELS = limit
            return
    yield
