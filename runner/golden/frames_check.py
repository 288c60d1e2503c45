"""Checks against goldens that hold the frames themselves."""

import os
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from runner.errors import InputError, RunnerError, counted
from runner.frames import containers, signatures
from runner.frames.buffers import ScratchBuffer
from runner.frames.formats import packed_format
from runner.frames.frames import Digests, Frames, FramesOrRecord
from runner.frames.samples import pack, unpack
from runner.frames.sources.listing import list_files
from runner.frames.sources.sequence import FileSequence
from runner.frames.spec import (
    Array,
    FrameSpec,
    ImageSpec,
    NamedSpec,
    as_raster,
    image_spec,
    is_mosaic,
    spec_as_json,
    spec_from_json,
)
from runner.golden.check import Check
from runner.golden.compare import Comparison, comparable, compare
from runner.golden.keys import GoldenKeys
from runner.golden.pictures import pictures_of
from runner.golden.tally import Tally
from runner.keys.kinds import Size
from runner.result import Mismatch
from runner.storage.state import State


class SampleCheck(Check):
    """The base of the checks that read a golden's frames and compare them sample by sample."""

    def __init__(self, keys: GoldenKeys, tally: Tally) -> None:
        super().__init__(keys, tally)
        self._scratch = ScratchBuffer()

    def compare(self, item: FramesOrRecord) -> None:
        if not isinstance(item, Frames):
            raise self.broken("holds frames, and the pipeline makes records; name it .jsonl or .csv")
        if isinstance(item, Digests):
            self._add_findings(item)
            return
        done = 0
        while done < item.origin.count and (golden := self._read(item.spec, item.origin.count - done)):
            spec, rows = golden
            actual = item.part(done, len(rows))
            if _same_layout(spec, actual.spec) and _same_bytes(actual.data, rows):
                self.tally.add_equal(actual.origin)
            else:
                for index, row in enumerate(rows):
                    self._compare_frame(actual.part(index), spec, row.view(spec.dtype).reshape(spec.shape))
            done += len(rows)

    @abstractmethod
    def skip(self, output_spec: FrameSpec, frames: int) -> None:
        """Skips `frames` frames of the golden. A raw golden's frames are taken to have `output_spec`."""

    @abstractmethod
    def _read(self, output_spec: FrameSpec, at_most: int) -> tuple[FrameSpec, Array] | None:
        """Returns the spec and rows of the golden's next frames, or None after its last."""

    def _add_findings(self, frames: Digests) -> None:
        """Adds the results for frames that another process has compared, and skips those frames of the golden."""
        origin, findings = frames.origin, frames.findings
        if findings is None or findings.golden_index != self.frames_seen - origin.count:
            raise RunnerError(
                f"frame {origin.first} was not compared with its own in {self.name}; run it without shards"
            )
        self.skip(frames.spec, origin.count)
        if not any(findings.comparisons):
            self.tally.add_equal(origin)
            return
        for index, found in enumerate(findings.comparisons):
            if found is None:
                self.tally.add_equal(origin.part(index))
            else:
                mismatch = replace(Mismatch(**found["miss"]), frame=origin.first + index) if found["miss"] else None
                self.tally.add(origin.part(index), replace(Comparison(**found), miss=mismatch))

    def _compare_frame(self, actual: Frames, spec: FrameSpec, golden: Array) -> None:
        origin, frame, actual_spec = actual.origin, actual.array(0), actual.spec
        if isinstance(actual_spec, ImageSpec) and not actual_spec.format.has_plain_samples:
            # Tolerances count in levels of a colour, and padding is not compared.
            spec = actual_spec if not isinstance(spec, ImageSpec) and _same_layout(spec, actual_spec) else spec
            name = actual_spec.format.unpacked.name if actual_spec.format.group else "rgb24"
            plain = image_spec(name, actual_spec.width, actual_spec.height)
            frame, actual_spec = pack(plain, unpack(actual_spec, frame)), plain
        expected = comparable(actual_spec, spec, golden)
        if expected is None:
            reason = f"the output is {actual.spec}, and {self.name} has {spec}"
            if is_mosaic(actual.spec) and isinstance(spec, ImageSpec) and not is_mosaic(spec):
                reason += "; demosaic it first"
            mismatch = Mismatch(origin.first, origin.source, reason)
            self.tally.add(origin, Comparison(mismatch, is_tolerable=False))
        elif self.tally.add(origin, compare(origin, actual_spec, frame, expected, self.keys)):
            self.tally.set_pictures(partial(pictures_of, actual_spec, frame.copy(), expected.copy()))


class RawCheck(SampleCheck):
    """Compares with one raw file, whose frames are taken to have the same spec as the output's."""

    def __init__(self, keys: GoldenKeys, tally: Tally) -> None:
        super().__init__(keys, tally)
        self._file = open(keys.path[0], "rb")  # noqa: SIM115 (closed by close)
        self._done = self._spare = 0
        self._frame_bytes = 1

    def skip(self, output_spec: FrameSpec, frames: int) -> None:
        self._file.seek(frames * output_spec.nbytes, os.SEEK_CUR)
        self._done, self._frame_bytes = self._done + frames, output_spec.nbytes

    def _read(self, output_spec: FrameSpec, at_most: int) -> tuple[FrameSpec, Array] | None:
        rows, self._frame_bytes = self._scratch.rows(at_most, output_spec.nbytes), output_spec.nbytes
        count, spare = divmod(self._file.readinto(rows.data), output_spec.nbytes)
        self._done, self._spare = self._done + count, self._spare + spare
        return (output_spec, rows[:count]) if count else None

    def state(self) -> State:
        return super().state() | {"read": [self._file.tell(), self._done, self._spare, self._frame_bytes]}

    def resume(self, state: State, sources: Iterable[str]) -> None:
        super().resume(state, sources)
        offset, self._done, self._spare, self._frame_bytes = state["read"]
        self._file.seek(offset)

    def length(self) -> int:
        while chunk := self._file.read(1 << 20):
            self._spare += len(chunk)
        more, self._spare = divmod(self._spare, self._frame_bytes)
        self._done += more
        return self._done

    def finish(self) -> None:
        frames = self.length()
        if self._spare:
            self.tally.problem(
                f"{self.name} is not a whole number of the output's frames: after {counted(frames, 'frame')} "
                f"of {self._frame_bytes} bytes it has {counted(self._spare, 'spare byte')}"
            )
        else:
            super().finish()

    def close(self) -> None:
        self._file.close()


class InputCheck(SampleCheck):
    """Compares with any golden that could be an input. It opens it at the first frame, whose spec raw files take."""

    _source: FileSequence | None = None
    _output_spec: FrameSpec | None = None
    _done = 0

    def skip(self, output_spec: FrameSpec, frames: int) -> None:
        self._done += frames
        self._opened(output_spec).go_to(self.keys.start + self._done)

    def _read(self, output_spec: FrameSpec, at_most: int) -> tuple[FrameSpec, Array] | None:
        source = self._opened(output_spec)
        if (spec := source.peek()) is None:
            return None
        if isinstance(spec, NamedSpec):
            raise self.broken("holds several arrays; save each as a file of its own, and put %name in the path")
        rows = self._scratch.rows(min(at_most, max(1, at_most * output_spec.nbytes // spec.nbytes)), spec.nbytes)
        count = source.read(rows).count
        self._done += count
        return spec, rows[:count]

    def state(self) -> State:
        return super().state() | {"like": spec_as_json(self._output_spec), "done": self._done}

    def resume(self, state: State, sources: Iterable[str]) -> None:
        super().resume(state, sources)
        if output_spec := spec_from_json(state["like"]):
            self.skip(output_spec, state["done"])

    def _opened(self, output_spec: FrameSpec) -> FileSequence:
        if self._source is None:
            self._source, self._output_spec = self._open(output_spec), output_spec
        return self._source

    def _open(self, output_spec: FrameSpec) -> FileSequence:
        fmt = (as_raster(output_spec) or image_spec("gray", 1, 1)).format
        photos_as = packed_format("uint8" if fmt.depth == 8 else fmt.dtype, len(fmt.components)) or "gray"
        keys = self._raw_keys(output_spec) if _is_raw(self.keys) else self.keys
        return FileSequence(keys, photos_as=photos_as, on_progress=self.on_progress)

    def _raw_keys(self, output_spec: FrameSpec) -> GoldenKeys:
        keys = self.keys
        if isinstance(output_spec, ImageSpec) and not keys.given("dtype", "shape"):
            size = keys.size or Size(output_spec.width, output_spec.height)
            return keys.model_copy(update={"format": keys.format or output_spec.format.name, "size": size})
        if keys.given("format", "size"):
            return keys
        return keys.model_copy(
            update={"dtype": keys.dtype or output_spec.dtype, "shape": keys.shape or output_spec.shape}
        )

    def length(self) -> int:
        while self._source and (spec := self._source.peek()):
            if self._source.total is not None:
                return self._source.total
            self._done += self._source.read(self._scratch.rows(1, spec.nbytes)).count
        return self._done

    def close(self) -> None:
        if self._source:
            self._source.close()


def frames_check(keys: GoldenKeys, tally: Tally) -> SampleCheck:
    is_bare = keys.is_plain_path and not keys.given(
        "format", "size", "dtype", "shape", "start", "frames", "every", "fps"
    )
    return RawCheck(keys, tally) if is_bare and _is_raw(keys) else InputCheck(keys, tally)


def _is_raw(keys: GoldenKeys) -> bool:
    """Returns whether the golden's files are raw, and so do not describe their own format."""
    if keys.pattern or keys.kind != "raw":
        return False
    first = os.fspath(keys.path[0])
    if not keys.is_plain_path:
        try:
            first = list_files(keys).files[0].path
        except InputError:  # A folder of raw files has none of a known kind.
            return True
    if not os.path.isfile(first):
        return True
    with open(first, "rb") as file:
        kind, _ = signatures.by_signature(file.read(signatures.SIGNATURE_BYTES))
    return kind is None and containers.by_extension(first) is None


def _same_layout(a: FrameSpec, b: FrameSpec) -> bool:
    if isinstance(a, ImageSpec) and isinstance(b, ImageSpec) and (a.format, a.width) != (b.format, b.width):
        return False
    return (a.dtype, a.shape) == (b.dtype, b.shape)


def _same_bytes(a: Array, b: Array) -> bool:
    word = np.uint64 if a.size % 8 == 0 else np.uint8
    return bool((a.reshape(-1).view(word) == b.reshape(-1).view(word)).all())
