"""Reads an image file as frames: one for a photo, and one for each page of a stack or an animation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from runner import limits
from runner.frames import signatures
from runner.frames.formats import FORMATS, PixelFormat, loses_alpha
from runner.frames.sources.images import conversion, pillow_files
from runner.frames.sources.images.image_file import ImageFile, ImagePage
from runner.frames.sources.keys import InputKeys, PhotoFormat
from runner.frames.sources.reader import BadFile, Fill, MissingDecoder, Reader, require_within_limits
from runner.frames.spec import Array, FrameSpec, ImageSpec, Playback, as_raster, image_spec

_FILES = {
    "PNG": pillow_files.PngFile,
    "JPEG": pillow_files.JpegFile,
    "BMP": pillow_files.BmpFile,
    "PPM": pillow_files.PnmFile,
    "WEBP": pillow_files.WebpFile,
    "AVIF": pillow_files.AvifFile,
}


class PhotoReader(Reader):
    """Reads the frames of any image file. It decodes the first when created, so threads can open photos ahead."""

    count: int

    def __init__(
        self, file: BinaryIO, wanted: PhotoFormat, keys: InputKeys | None = None, most_pixels: int = limits.PHOTO_PIXELS
    ) -> None:
        self._file, self._wanted, self._keys, self._most_pixels = file, wanted, keys, most_pixels
        self._pixels: Array | None = None
        self._next = 0
        self._image_file: ImageFile | None = _opened(file)
        self.count, self.defect = self._image_file.count, self._image_file.defect
        self.has_next()
        if self.count == 1:
            self.close()

    def has_next(self) -> bool:
        if self._next == self.count and self.defect:
            raise BadFile(self.defect)
        if self._pixels is None and self._next < self.count:
            assert self._image_file is not None
            with _decoding(f" at frame {self._next}" if self.count > 1 else ""):
                spec, self._pixels = self._decode(self._image_file.page(self._next))
            try:
                self.spec = self._keys.with_rate(self._keys.tagged(spec)) if self._keys else spec
            except ValueError as problem:
                raise BadFile(str(problem)) from None
        return self._pixels is not None

    def read(self, rows: Array) -> int:
        self.detach()(rows[0])
        return 1

    def detach(self) -> Fill:
        pixels, dtype = self._pixels, self.spec.dtype
        assert pixels is not None
        self.skip(1)
        return lambda row: np.copyto(row.view(dtype).reshape(pixels.shape), pixels, "unsafe")

    def skip(self, frames: int) -> int:
        if skipped := min(frames, self.count - self._next):
            self._next, self._pixels = self._next + skipped, None
        return skipped

    def close(self) -> None:
        self._image_file = None
        self._file.close()

    def _decode(self, page: ImagePage) -> tuple[FrameSpec, Array]:
        native_spec, wanted, raster = page.native_spec, self._wanted, as_raster(page.native_spec)
        self._refuse_if_too_large(native_spec)
        if raster is None or (not isinstance(native_spec, ImageSpec) and not wanted.is_given):
            if wanted.is_given:
                raise BadFile(f"holds a {native_spec}, which is not an image; leave 'format' out")
            return native_spec, np.asarray(page.decode(True))
        fmt = FORMATS[wanted.name]
        is_mosaic = bool(fmt.order) and wanted.is_given
        if is_mosaic and raster.format.model != "gray":
            raise BadFile(f"holds {native_spec}, and a mosaic is stored as gray")
        if not wanted.is_given and not wanted.may_lose and not _holds(fmt, raster.format):
            fmt = raster.format
        self._refuse_if_too_large(replace(raster, format=fmt))
        decoded = page.decode(fmt.depth > 8)
        decoded = conversion.palette_indices(decoded) if wanted.as_indices else conversion.converted(decoded, fmt)
        pixels = conversion.upright(decoded, 1 if is_mosaic else page.orientation())  # Turning changes the order.
        has_lost = not wanted.is_given and (raster.format.depth > fmt.depth or loses_alpha(raster.format, fmt))
        playback = Playback(transfer=page.transfer, lossless_format=raster.format.name if has_lost else "")
        return replace(image_spec(fmt.name, pixels.shape[1], pixels.shape[0]), playback=playback), pixels

    def _refuse_if_too_large(self, spec: FrameSpec) -> None:
        raster = as_raster(spec)
        if raster and raster.width * raster.height > self._most_pixels:
            raise BadFile(f"is too large: {raster.width}x{raster.height} is more than {self._most_pixels} pixels")
        require_within_limits(spec)


def frames_in(path: str) -> int:
    """Returns the number of frames in an image file, from its headers alone."""
    with open(path, "rb") as file:
        head = file.peek(signatures.SIGNATURE_BYTES)
        if not signatures.may_have_several_pictures(head):
            return 1
        return _opened(file).count


def _opened(file: BinaryIO) -> ImageFile:
    codec = signatures.image_codec(file.read(signatures.SIGNATURE_BYTES))
    file.seek(0)
    opened: ImageFile
    with _decoding():
        if codec == "TIFF":
            from runner.frames.sources.images.tiff import TiffFile

            opened = TiffFile(file)
        elif codec == "HEIF":
            try:
                from runner.frames.sources.images.heif import HeifFile
            except ImportError:
                raise MissingDecoder("needs the 'images' extra; run: pip install pi-heif") from None
            opened = HeifFile(file)
        elif codec in _FILES:
            opened = _FILES[codec](file)
        else:
            raise BadFile("is not a PNG, JPEG, BMP, TIFF, PNM, WebP, AVIF or HEIC image, or is damaged")
    if not 0 < opened.count <= limits.IMAGE_FILE_FRAMES:
        raise BadFile(f"has {opened.count} frames, and an image file may have 1 to {limits.IMAGE_FILE_FRAMES}")
    return opened


def _holds(fmt: PixelFormat, native: PixelFormat) -> bool:
    return fmt.depth == native.depth and len(fmt.components) >= len(native.components)


@contextmanager
def _decoding(where: str = "") -> Iterator[None]:
    try:
        yield
    except (BadFile, MissingDecoder, MemoryError):
        raise
    except Exception as error:  # Decoders raise all sorts of exceptions on damaged files.
        raise BadFile(f"cannot be decoded{where}: {str(error).strip() or type(error).__name__}") from None
