"""Writes image files, each of which holds one frame."""

import io
from typing import Any

import numpy as np

from runner.frames.containers import IMAGES
from runner.frames.formats import PixelFormat, packed_format
from runner.frames.frames import Frames
from runner.frames.samples import unpack
from runner.frames.sinks.writer import FrameWriter, Unwritable
from runner.frames.spec import Array, FrameSpec, NamedSpec, as_image, as_raster

_HOLD_ALPHA = ("PNG", "TIFF", "WEBP")
_DEPTHS = {"PNG": (8, 16), "PPM": (8, 16), "TIFF": (8, 16, 32)}
_MOST_TIFF_CHANNELS = 65_535
_OPTIONS: dict[str, dict[str, object]] = {
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}


class PhotoWriter(FrameWriter):
    _pixels: Array | None = None

    @classmethod
    def check(cls, spec: FrameSpec | None, extension: str) -> None:
        super().check(spec, extension)
        assert spec is not None
        image, codec = as_image(spec), IMAGES[extension]
        if image is None:
            is_stack_of_planes = len(spec.shape) == 3 and spec.shape[0] <= _MOST_TIFF_CHANNELS
            if codec != "TIFF" or isinstance(spec, NamedSpec) or not (as_raster(spec) or is_stack_of_planes):
                raise Unwritable(f"holds an image, not {spec}; end the pipeline with to_image, or write .npy")
        elif (better := _nearest_held(image.format, codec)) is not None:
            raise Unwritable(f"cannot hold {image.format.name}; end the pipeline with 'convert: {{format: {better}}}'")

    def write_frames(self, frames: Frames) -> None:
        if self._pixels is not None or frames.origin.count > 1:
            raise Unwritable("holds one frame, and there are more; put %06d in the path")
        if (image := as_image(frames.spec)) is None:
            self._pixels, self._is_planar = frames.array(0).copy(), as_raster(frames.spec) is None
            return
        fmt = image.format
        components = unpack(image, frames.array(0))
        self._is_planar = len(fmt.planes) > 1 and fmt.depth > 8 and IMAGES[self.extension] == "TIFF"
        pixels = np.stack(components, 0 if self._is_planar else -1) if components[1:] else components[0].copy()
        self._pixels = pixels.astype(np.uint8, copy=False) if fmt.depth == 8 else pixels

    def finish(self) -> None:
        pixels, codec = self._pixels, IMAGES[self.extension]
        assert pixels is not None and self._first is not None
        image = as_image(self._first)
        if image and (image.format.depth == 8 or image.format.name == "gray16le"):
            from PIL import Image

            Image.fromarray(pixels).save(self.file, codec, **_OPTIONS.get(codec, {}))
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


def _nearest_held(fmt: PixelFormat, codec: str) -> str | None:
    """Returns the nearest format that such a file holds, or None if it holds `fmt` itself."""
    depths, channels = _DEPTHS.get(codec, (8,)), len(fmt.components)
    held_channels = channels if codec in _HOLD_ALPHA else min(channels, 3)
    if fmt.model != "yuv" and fmt.depth in depths and channels == held_channels:
        return None
    return packed_format("uint16" if fmt.depth > 8 and 16 in depths else "uint8", held_channels)
