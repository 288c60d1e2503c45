"""Writes raw, y4m, .npy and .dat files, which hold any number of uncompressed frames."""

import struct

import numpy as np

from runner.frames import nnef_tensor, y4m
from runner.frames.frames import Frames
from runner.frames.sinks.held_formats import nearest_held
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.writer import FrameWriter, Unwritable
from runner.frames.spec import FrameSpec, ImageSpec, TensorSpec, in_format
from runner.storage.state import State

_NPY_ALIGNMENT = 64
_MOST_FRAMES = 10**19


class RawWriter(FrameWriter):
    holds_mosaic = True
    marker = b""  # Written before each frame.

    @classmethod
    def header(cls, spec: FrameSpec, count: int) -> bytes:
        """Returns the file's header. Its length does not depend on `count`, so it can be rewritten in place."""
        return b""

    def begin(self, spec: FrameSpec) -> None:
        self.file.write(self.header(spec, 0))

    def write_frames(self, frames: Frames) -> None:
        for part in frames.data if self.marker else [frames.data]:
            self.file.write(self.marker)
            self.file.write(part.data)


class Y4mWriter(RawWriter):
    holds_mosaic = False
    one_size = True
    marker = y4m.FRAME

    @classmethod
    def held(cls, spec: ImageSpec, options: WriteOptions) -> ImageSpec:
        return in_format(spec, nearest_held(spec.format, y4m.COLOUR_SPACES.values()))

    @classmethod
    def check(cls, spec: FrameSpec | None, options: WriteOptions) -> None:
        super().check(spec, options)
        if not isinstance(spec, ImageSpec):
            raise Unwritable(f"holds images, not {spec}; end the pipeline with to_image, or write .npy")
        if not y4m.holds(spec):
            raise Unwritable(
                f"holds planar YUV or gray, not {spec.format.name}; end with 'convert: {{format: yuv420p}}'"
            )

    @classmethod
    def header(cls, spec: FrameSpec, count: int) -> bytes:
        assert isinstance(spec, ImageSpec)
        return y4m.header(spec)


class NpyWriter(RawWriter):
    one_size = True
    rewritten_bytes = 512
    _count = 0

    def begin(self, spec: FrameSpec) -> None:
        if not self.file.seekable():
            raise Unwritable("needs its frame count written last, which a pipe does not allow")
        super().begin(spec)

    def write_frames(self, frames: Frames) -> None:
        super().write_frames(frames)
        self._count += frames.origin.count

    def finish(self) -> None:
        self.file.seek(0)
        self.file.write(self.header(self._first or TensorSpec("uint8", ()), self._count))

    def state(self) -> State:
        return super().state() | {"count": self._count}

    def resume(self, state: State, length: int) -> None:
        super().resume(state, length)
        self._count = state["count"]

    @classmethod
    def header(cls, spec: FrameSpec, count: int) -> bytes:
        def text(count: int) -> str:
            return repr({"descr": np.dtype(spec.dtype).str, "fortran_order": False, "shape": (count, *spec.shape)})

        magic = np.lib.format.magic(1, 0)
        length = (len(text(_MOST_FRAMES)) // _NPY_ALIGNMENT + 2) * _NPY_ALIGNMENT - len(magic) - 2
        return bytes(magic) + struct.pack("<H", length) + f"{text(count):<{length - 1}}\n".encode()


class DatWriter(NpyWriter):
    """Writes a golden named .dat: tensors as an NNEF tensor file, and images raw."""

    @classmethod
    def header(cls, spec: FrameSpec, count: int) -> bytes:
        if isinstance(spec, ImageSpec):
            return b""
        try:
            return nnef_tensor.header(np.dtype(spec.dtype), (count, *spec.shape))
        except ValueError as problem:
            raise Unwritable(f"{problem}; name it .npy") from None
