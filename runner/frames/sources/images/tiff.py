"""Decodes TIFF files: tifffile reads gray, RGB and data of any type, and Pillow the other kinds of colour."""

import operator
import struct
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from runner import limits
from runner.frames.formats import packed_format
from runner.frames.sources.images.image_file import Decoded, ImageFile, ImagePage, native_image_spec, widened
from runner.frames.sources.images.pillow_files import loaded, open_with_pillow, spec_of, without_pillows_limit
from runner.frames.sources.reader import BadFile
from runner.frames.spec import DTYPES, Array, TensorSpec

_GRAY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


class TiffFile(ImageFile):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._pillow = file, None
        # These vendors' variants would have all their pages read at once, and without their tags.
        self._tiff: Any = tifffile.TiffFile(file, name="image", is_lsm=False, is_ndpi=False, is_scanimage=False)
        pages: Any = self._tiff.pages
        if not pages:
            raise ValueError("it has no pages, or is cut short")
        if len(pages) > limits.IMAGE_FILE_FRAMES:
            self.count = len(pages)
            return
        self._indices = [at for at in range(len(pages)) if not (pages[at].is_reduced or pages[at].is_mask)]
        if not self._indices and pages.first.subifds:
            raise BadFile("has only a thumbnail as its pages, as a camera's raw file does; export a TIFF from it")
        self._indices = self._indices or [0]
        self.count = len(self._indices)
        if self._points_to_more_pages():
            self.defect = f"is cut short or damaged after page {len(pages)}"
        elif self.count == 1 and (self._tiff.is_imagej or self._tiff.is_shaped or self._tiff.is_stk):
            # Such stacks may describe only their first page, and store the others directly after it.
            series = self._tiff.series[0]
            self.count = series.size // pages.first.size if series.is_truncated else 1

    def page(self, index: int) -> ImagePage:
        is_described = index < len(self._indices)
        page = self._tiff.pages[self._indices[index if is_described else 0]]
        if page.imagedepth > 1:
            raise BadFile("stores a volume in one page; save it with a page for each slice")
        ends = map(operator.add, page.dataoffsets, page.databytecounts)
        if page.compression != COMPRESSION.NONE and max(ends, default=0) > self._tiff.filehandle.size:
            raise BadFile("is cut short")  # Some codecs would decode what there is.
        if _is_for_pillow(page):
            return self._page_from_pillow(page)
        if page.dtype is None or page.dtype.name not in DTYPES:
            raise BadFile(f"holds samples of {page.dtype}, and frames are one of {', '.join(DTYPES)}")
        read = page.asarray if is_described else partial(self._read_undescribed, page, index)
        orientation, channels = page.tags.valueof("Orientation", 1), page.samplesperpixel
        is_gray = channels == 1 or (channels == 2 and page.extrasamples[:1] and page.extrasamples[0] in _ALPHA)
        is_rgb = page.photometric == PHOTOMETRIC.RGB and channels in (3, 4)

        def channels_last(_keep_depth: bool) -> Array:
            return np.moveaxis(read(), 0, -1) if page.axes[0] == "S" else read()

        if packed_format(page.dtype.name, 1) and (is_gray or is_rgb):
            native_spec = native_image_spec(page.dtype.name, channels, page.imagewidth, page.imagelength)
            return ImagePage(native_spec, lambda _: _as_shown(page, channels_last(True)), lambda: orientation)
        if is_rgb:
            shape = page.imagelength, page.imagewidth, channels
            return ImagePage(TensorSpec(page.dtype.name, shape), channels_last)
        return ImagePage(TensorSpec(page.dtype.name, page.shape), lambda _: read())

    def _page_from_pillow(self, page: Any) -> ImagePage:
        image = self._pillow = self._pillow or open_with_pillow("Tiff", self._file)
        assert image is not None
        image.seek(page.index)
        is_deep = np.max(page.bitspersample) > 8

        def decode(keep_depth: bool) -> Decoded:
            if is_deep and keep_depth:
                raise BadFile(f"has {page.bitspersample}-bit {page.photometric.name}, which is decoded only to 8 bits")
            with without_pillows_limit(image.width * image.height):
                return loaded(image)  # Pillow applies a TIFF's orientation by itself.

        return ImagePage(spec_of(image, is_deep), decode)

    def _points_to_more_pages(self) -> bool:
        """Returns whether the last page that could be read points to another. tifffile only logs that."""
        layout, handle = self._tiff.tiff, self._tiff.filehandle
        last = self._tiff.pages[-1]
        handle.seek(last.offset)
        (tags,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
        handle.seek(last.offset + layout.tagnosize + tags * layout.tagsize)
        offset = int.from_bytes(handle.read(layout.offsetsize), "little" if layout.byteorder == "<" else "big")
        return offset != 0 and all(page.offset != offset for page in self._tiff.pages)

    def _read_undescribed(self, first: Any, index: int) -> Array:
        handle = self._tiff.filehandle
        handle.seek(first.dataoffsets[0] + index * first.nbytes)
        return handle.read_array(self._tiff.byteorder + first.dtype.char, first.size).reshape(first.shape)


def _is_for_pillow(page: Any) -> bool:
    """Returns whether the page's samples need a conversion to be gray or RGB."""
    if page.photometric not in (*_GRAY, PHOTOMETRIC.RGB) or isinstance(page.bitspersample, tuple):
        return True
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    is_premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples and page.photometric == PHOTOMETRIC.RGB
    return page.bitspersample < 8 or (page.dtype == "uint8" and (is_jpeg or is_premultiplied))


def _as_shown(page: Any, samples: Array) -> Array:
    if samples.dtype == np.uint16:
        samples = widened(samples, (1 << page.bitspersample) - 1)
    if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u" and page.samplesperpixel == 1:
        return ~samples
    if samples.dtype == np.uint16 and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        alpha = samples[..., -1:]
        colour = np.rint(np.minimum(samples[..., :-1] * (65535 / np.maximum(alpha, 1)), 65535))
        return np.concatenate([colour.astype(np.uint16), alpha], axis=-1)
    return samples
