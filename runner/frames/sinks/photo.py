"""Writes image files, each of which holds one frame."""

import io
from typing import Any

import numpy as np

from runner.frames.containers import IMAGES
from runner.frames.formats import packed_format
from runner.frames.frames import Frames
from runner.frames.samples import unpack
from runner.frames.sinks.held_formats import nearest_held
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.writer import FrameWriter, Unwritable
from runner.frames.spec import Array, FrameSpec, ImageSpec, NamedSpec, as_image, as_raster, in_format

_HOLD_ALPHA = ("PNG", "TIFF", "WEBP")
_DTYPES = {"PNG": ("uint8", "uint16"), "PPM": ("uint8", "uint16"), "TIFF": ("uint8", "uint16", "float32")}
_MOST_TIFF_CHANNELS = 65_535
_OPTIONS: dict[str, dict[str, object]] = {
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}


class PhotoWriter(FrameWriter):
    _pixels: Array | None = None

    @classmethod
    def held(cls, spec: ImageSpec, options: WriteOptions) -> ImageSpec:
        fmt, codec = spec.format, IMAGES[options.extension]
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
        elif (better := cls.held(image, options).format.name) != image.format.name:
            raise Unwritable(f"cannot hold {image.format.name}; end the pipeline with 'convert: {{format: {better}}}'")

    def write_frames(self, frames: Frames) -> None:
        if self._pixels is not None or frames.origin.count > 1:
            raise Unwritable("holds one frame, and there are more; put %06d in the path")
        if (image := as_image(frames.spec)) is None:
            self._pixels, self._is_planar = frames.array(0).copy(), as_raster(frames.spec) is None
            return
        fmt = image.format
        components = unpack(image, frames.array(0))
        self._is_planar = len(fmt.planes) > 1 and fmt.depth > 8 and IMAGES[self.options.extension] == "TIFF"
        pixels = np.stack(components, 0 if self._is_planar else -1) if components[1:] else components[0].copy()
        self._pixels = pixels.astype(np.uint8, copy=False) if fmt.depth == 8 else pixels

    def finish(self) -> None:
        pixels, codec = self._pixels, IMAGES[self.options.extension]
        assert pixels is not None and self._first is not None
        image = as_image(self._first)
        if image and (image.format.depth == 8 or image.format.name == "gray16le"):
            from PIL import Image

            quality = self.options.quality
            Image.fromarray(pixels).save(
                self.file, codec, **{"quality": quality} if quality else _OPTIONS.get(codec, {})
            )
        elif codec == "PNG":
            import imagecodecs

            self.file.write(imagecodecs.png_encode(pixels, level=1))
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
