"""Writes image files, each of which holds one frame."""

import io
from typing import Any

import numpy as np

from runner.cores import usable_cores
from runner.frames.buffers import BufferPool
from runner.frames.containers import IMAGES
from runner.frames.formats import FORMATS, packed_format
from runner.frames.frames import Frames
from runner.frames.samples import planes_of, unpack
from runner.frames.sinks.held_formats import nearest_held
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.writer import FrameWriter, Unwritable
from runner.frames.sources.parallel_read import begin_copying
from runner.frames.spec import Array, FrameSpec, ImageSpec, NamedSpec, as_image, as_raster, in_format

_HOLD_ALPHA = ("PNG", "TIFF", "WEBP")
_DTYPES = {"PNG": ("uint8", "uint16"), "PPM": ("uint8", "uint16"), "TIFF": ("uint8", "uint16", "float32")}
_MOST_TIFF_CHANNELS = 65_535
_LONGEST_SIDES = {"JPEG": 65_500, "WEBP": 16_383}
_buffers = BufferPool(usable_cores())  # For the copies of frames that wait to be encoded.


class PhotoWriter(FrameWriter):
    _pixels: Array | None = None

    @classmethod
    def preferred(cls, spec: ImageSpec, options: WriteOptions) -> ImageSpec:
        return _as_jpeg_stores(spec, options) or cls.held(spec, options)

    @classmethod
    def held(cls, spec: ImageSpec, options: WriteOptions) -> ImageSpec:
        fmt, codec = spec.format, IMAGES[options.extension]
        if fmt.model == "yuv" and (stored := _as_jpeg_stores(spec, options)):
            return stored
        dtypes, channels = _DTYPES.get(codec, ("uint8",)), (1, 3, 4) if codec in _HOLD_ALPHA else (1, 3)
        is_whole_depth = fmt.depth == 8 or fmt.depth == 8 * fmt.itemsize
        dtype = "uint8" if fmt.depth == 8 else fmt.dtype
        if fmt.model != "yuv" and is_whole_depth and dtype in dtypes and len(fmt.components) in channels:
            return spec  # `write_frames` reorders channels and planes.
        held = (packed_format(dtype, count) or "" for dtype in dtypes for count in channels)
        return in_format(spec, nearest_held(fmt, held))

    @classmethod
    def check(cls, spec: FrameSpec | None, options: WriteOptions) -> None:
        super().check(spec, options)
        assert spec is not None
        image, codec = as_image(spec), IMAGES[options.extension]
        if image is None:
            is_stack_of_planes = len(spec.shape) == 3 and spec.shape[0] <= _MOST_TIFF_CHANNELS
            if codec != "TIFF" or isinstance(spec, NamedSpec) or not (as_raster(spec) or is_stack_of_planes):
                raise Unwritable(f"holds an image, not {spec}; end the pipeline with to_image, or write .npy")
        elif codec in _LONGEST_SIDES and max(image.width, image.height) > _LONGEST_SIDES[codec]:
            raise Unwritable(
                f"holds sides of up to {_LONGEST_SIDES[codec]} pixels, not {image.width}x{image.height}; write .png"
            )
        elif (better := cls.held(image, options)) != image:
            raise Unwritable(
                f"cannot hold {image.format.name}; end the pipeline with 'convert: {{format: {better.format.name}}}'"
            )

    def write_frames(self, frames: Frames) -> None:
        if self._pixels is not None or frames.origin.count > 1:
            raise Unwritable("holds one frame, and there are more; put %06d in the path")
        if (image := as_image(frames.spec)) is None:
            self._is_planar = as_raster(frames.spec) is None
        else:
            fmt = image.format
            self._is_planar = len(fmt.planes) > 1 and fmt.depth > 8 and IMAGES[self.options.extension] == "TIFF"
        copy = _buffers.take(frames.spec.nbytes)
        self._wait_for_copy = begin_copying(copy, frames.data[0], frames.pending_copies)
        self._pixels = copy.view(frames.spec.dtype).reshape(frames.spec.shape)

    def finish(self) -> None:
        assert self._pixels is not None and self._first is not None
        self._wait_for_copy()
        pixels = self._pixels
        image = as_image(self._first)
        if image and image.format.model == "yuv":
            self.file.write(_jpeg_of_planes(planes_of(image, pixels), self.options.quality))
        elif image and image.format.name != packed_format(image.dtype, len(image.format.components)):
            pixels = np.stack(unpack(image, pixels), 0 if self._is_planar else -1)
            self._encode(pixels.astype(np.uint8, copy=False) if image.format.depth == 8 else pixels, image)
        else:
            self._encode(pixels.reshape(image.shape) if image else pixels, image)
        _buffers.give_back(self._pixels)
        self._pixels = None

    def _encode(self, pixels: Array, image: ImageSpec | None) -> None:
        codec, quality = IMAGES[self.options.extension], self.options.quality
        if codec == "PNG":
            from runner.frames import png

            self.file.writelines(png.encode(np.atleast_3d(pixels)))
        elif codec == "JPEG":
            self.file.write(_jpeg(np.atleast_3d(pixels), quality))
        elif image and (image.format.depth == 8 or image.format.name == "gray16le"):
            from PIL import Image

            lossless = {"lossless": True, "exact": True} if codec == "WEBP" else {}
            Image.fromarray(pixels).save(self.file, codec, **{"quality": quality} if quality else lossless)
        elif codec == "PPM":
            self.file.write(b"P6\n%d %d\n65535\n" % pixels.shape[1::-1] + pixels.astype(">u2").tobytes())
        else:
            self._write_tiff(pixels, is_image=image is not None)

    def _write_tiff(self, pixels: Array, is_image: bool) -> None:
        import tifffile

        channels = 1 if pixels.ndim == 2 else pixels.shape[0 if self._is_planar else 2]
        # A tensor's planes are not tagged as colours, so that they are read back with the same axes.
        is_rgb = channels in (3, 4) and (is_image or not self._is_planar)
        layout: dict[str, Any] = {"photometric": "rgb" if is_rgb else "minisblack"}
        if channels > 1:
            layout["planarconfig"] = "separate" if self._is_planar else "contig"
        elif pixels.ndim == 3:
            pixels = pixels[0] if self._is_planar else pixels[..., 0]
        tifffile.imwrite(whole := io.BytesIO(), pixels, metadata=None, software=False, **layout)
        self.file.write(whole.getbuffer())  # tifffile seeks, which a pipe does not allow.


def _jpeg(pixels: Array, quality: int | None) -> bytes:
    import imagecodecs

    if pixels.shape[2] == 1:
        return bytes(imagecodecs.jpeg8_encode(pixels[..., 0], quality or 95))
    return bytes(imagecodecs.jpeg8_encode(pixels, quality or 95, subsampling="420" if quality else "444"))


def _as_jpeg_stores(spec: ImageSpec, options: WriteOptions) -> ImageSpec | None:
    """Returns the spec of the samples in a colour JPEG with a `quality`, or None for any other file.

    At an odd size, the encoder would read past the end of each row of such planes.
    """
    if spec.width % 2 or spec.height % 2:
        return None
    is_subsampled = options.quality and IMAGES[options.extension] == "JPEG" and spec.format.model != "gray"
    return in_format(spec, FORMATS["yuv420p"], "bt601", "full") if is_subsampled else None


def _jpeg_of_planes(planes: list[Array], quality: int | None) -> bytes:
    import simplejpeg

    return simplejpeg.encode_jpeg_yuv_planes(*planes, quality, fastdct=False)
