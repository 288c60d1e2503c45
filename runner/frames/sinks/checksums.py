"""Writes checksum files in FFmpeg's layout, and md5sum's."""

from typing import BinaryIO, ClassVar

from runner.frames.frames import Frames
from runner.frames.hashes import FRAMECRC, WRITTEN_WITH
from runner.frames.md5 import Md5
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.writer import FrameWriter
from runner.frames.spec import FrameSpec, ImageSpec, spec_as_json, spec_from_json
from runner.storage.state import State


def layout_of(spec: FrameSpec) -> str:
    """Returns the format and size of a frame as text, since a checksum of its bytes does not cover those."""
    return f"{spec.format.name} {spec.width}x{spec.height}" if isinstance(spec, ImageSpec) else str(spec)


class FramehashWriter(FrameWriter):
    holds_mosaic = True
    hash_name: ClassVar[str] = WRITTEN_WITH["framehash"]
    _latest: FrameSpec | None = None

    def begin(self, spec: FrameSpec) -> None:
        rate, aspect = spec.playback.rate, spec.playback.aspect
        lines = [f"#tb 0: {rate[1]}/{rate[0]}", "#media_type 0: video", "#codec_id 0: rawvideo"]
        if isinstance(spec, ImageSpec):
            lines += [f"#dimensions 0: {spec.width}x{spec.height}", f"#sar 0: {aspect[0]}/{aspect[1] or 1}"]
        if self.hash_name != FRAMECRC:
            lines = ["#format: frame checksums", "#version: 2", f"#hash: {self.hash_name}", *lines]
            lines.append("#stream#, dts,        pts, duration,     size, hash")
        self._write(lines)
        # FFmpeg's own kinds get our `#frame` line only where it is needed, so that diff can compare them with FFmpeg's.
        self._latest = spec if isinstance(spec, ImageSpec) and self.hash_name != "XXH128" else None

    def write_frames(self, frames: Frames) -> None:
        lines = [] if frames.spec == self._latest else [f"#frame 0: {layout_of(frames.spec)}"]
        self._latest, nbytes = frames.spec, frames.spec.nbytes
        for number, digest in enumerate(frames.digests(self.hash_name), frames.origin.first):
            lines.append(f"0, {number:10}, {number:10}, {1:8}, {nbytes:8}, {digest}")
        self._write(lines)

    def state(self) -> State:
        return super().state() | {"latest": spec_as_json(self._latest)}

    def resume(self, state: State, length: int) -> None:
        super().resume(state, length)
        self._latest = spec_from_json(state["latest"])

    def _write(self, lines: list[str]) -> None:
        self.file.write("\n".join([*lines, ""]).encode())


class Framemd5Writer(FramehashWriter):
    hash_name = WRITTEN_WITH["framemd5"]


class FramecrcWriter(FramehashWriter):
    hash_name = WRITTEN_WITH["framecrc"]


class Md5Writer(FrameWriter):
    holds_mosaic = True

    def __init__(self, file: BinaryIO, options: WriteOptions) -> None:
        super().__init__(file, options)
        self.md5 = Md5()

    def write_frames(self, frames: Frames) -> None:
        self.md5.update(frames.data)

    def state(self) -> State:
        return super().state() | self.md5.state()

    def resume(self, state: State, length: int) -> None:
        super().resume(state, length)
        self.md5.resume(state)

    def finish(self) -> None:
        self.file.write(f"{self.md5.hexdigest()}  -\n".encode())
