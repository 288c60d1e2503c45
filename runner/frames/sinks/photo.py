"""Writes image files, a frame each."""

import numpy as np

from runner.frames.containers import IMAGES
from runner.frames.frames import Frames
from runner.frames.samples import unpack
from runner.frames.sinks.writer import FrameWriter, Unwritable
from runner.frames.spec import FrameSpec, as_image

_HOLD_ALPHA, _HOLD_16_BITS = ("PNG", "TIFF", "WEBP"), ("PNG", "TIFF", "PPM")
_OPTIONS: dict[str, dict[str, object]] = {
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}


class PhotoWriter(FrameWriter):
    _pixels = None

    @classmethod
    def check(cls, spec: FrameSpec | None, extension: str) -> None:
        super().check(spec, extension)
        image = as_image(spec) if spec else None
        if image is None:
            raise Unwritable(f"holds an image, not {spec}; end the pipeline with to_image, or write .npy")
        fmt, codec = image.format, IMAGES[extension]
        is_plain = fmt.model != "yuv" and fmt.depth == 8 and (len(fmt.components) < 4 or codec in _HOLD_ALPHA)
        if not is_plain and not (fmt.name == "gray16le" and codec in _HOLD_16_BITS):
            better = "rgb24" if fmt.model != "gray" else "gray16le" if codec in _HOLD_16_BITS else "gray"
            raise Unwritable(f"cannot hold {fmt.name}; end the pipeline with 'convert: {{format: {better}}}'")

    def write_frames(self, frames: Frames) -> None:
        if self._pixels is not None or frames.origin.count > 1:
            raise Unwritable("holds one frame, and there are more; put %06d in the path")
        image = as_image(frames.spec)
        assert image is not None
        components = unpack(image, frames.array(0))
        self._pixels = np.stack(components, axis=-1) if len(components) > 1 else components[0].copy()

    def finish(self) -> None:
        from PIL import Image

        assert self._pixels is not None
        codec = IMAGES[self.extension]
        Image.fromarray(self._pixels).save(self.file, codec, **_OPTIONS.get(codec, {}))
