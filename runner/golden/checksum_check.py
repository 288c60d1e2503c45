"""Checks against checksums: FFmpeg's files, with one for each frame, and md5sum's, with one for the whole output."""

import itertools
import re
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runner.errors import InputError, choose_from
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.hashes import FRAMECRC, HASHES, WRITTEN_WITH
from runner.frames.md5 import Md5
from runner.frames.sinks.checksums import layout_of
from runner.frames.spec import FrameSpec, ImageSpec
from runner.golden.check import Check, NoGolden
from runner.golden.compare import Comparison
from runner.golden.keys import GoldenKeys
from runner.golden.pictures import pictures_of
from runner.golden.tally import Tally
from runner.result import Mismatch
from runner.storage.state import State

_HEADER = re.compile(r"#\s*([a-z_]+)(?: (\d+))?:\s*(.*)")
# Its fields are the stream, dts, pts, duration, size and hash, and then perhaps flags and side data.
_ROW = re.compile(
    r"(\d+),\s*-?\d+,\s*-?\d+,\s*-?\d+,\s*(\d{1,20}),\s*((?:0x)?[0-9a-f]+)\s*(,.*)?", re.IGNORECASE | re.ASCII
)
_NEWEST_VERSION = 2


class _ChecksumRow(NamedTuple):
    nbytes: int
    digest: str
    layout: str | None  # The pixel format and size, or the size alone, where the file gives them.


class _ChecksumCheck(Check):
    def frames_of(self, item: FramesOrRecord) -> Frames:
        if not isinstance(item, Frames):
            raise self.broken("holds checksums of frames, and the pipeline makes records; name it .jsonl or .csv")
        return item


class FrameChecksumCheck(_ChecksumCheck):
    def __init__(self, keys: GoldenKeys, tally: Tally) -> None:
        super().__init__(keys, tally)
        self.hash_name = None if keys.kind == "framehash" else WRITTEN_WITH[keys.kind]
        # The file is read once in advance, so that a damaged line is found before any work and not after hours of it.
        self._length = sum(1 for _ in self._read())
        if not self._length:
            raise self.broken("has no checksums", NoGolden)
        self._entries = self._read()

    def compare(self, item: FramesOrRecord) -> None:
        frames = self.frames_of(item)
        assert self.hash_name is not None
        layouts, equal_from, done = _layouts(frames.spec), 0, 0
        for done, (found, entry) in enumerate(zip(frames.digests(self.hash_name), self._entries, strict=False), 1):
            is_alike = entry.nbytes == frames.spec.nbytes and entry.layout in layouts
            if not is_alike or found != entry.digest:
                self.tally.add_equal(frames.origin.part(equal_from, done - 1 - equal_from), has_size=False)
                self._add_mismatch(frames.part(done - 1), entry, found if is_alike else None)
                equal_from = done
        self.tally.add_equal(frames.origin.part(equal_from, done - equal_from), has_size=False)

    def resume(self, state: State, sources: Iterable[str]) -> None:
        super().resume(state, sources)
        deque(itertools.islice(self._entries, self.frames_seen), maxlen=0)

    def length(self) -> int:
        return self._length

    def layouts(self) -> list[str]:
        """Returns each kind of frame that the file has checksums of, such as `nv12 320x180`."""
        return list(dict.fromkeys(row.layout or f"{row.nbytes} bytes" for row in self._read()))

    def close(self) -> None:
        self._entries.close()

    def _add_mismatch(self, frame: Frames, entry: _ChecksumRow, digest: str | None) -> None:
        reason = f"its checksum is {digest}, expected {entry.digest}"
        if digest is None:
            expected = f"{entry.layout or 'a frame'} in {entry.nbytes} bytes"
            reason = (
                f"the output is {layout_of(frame.spec)} in {frame.spec.nbytes} bytes, and {self.name} has {expected}"
            )
        mismatch = Mismatch(frame.origin.first, frame.origin.source, reason, output=digest, golden=entry.digest)
        if self.tally.add(frame.origin, Comparison(mismatch, is_tolerable=digest is not None)) and frame.data.size:
            self.tally.set_pictures(partial(pictures_of, frame.spec, frame.array(0).copy(), None))

    def _read(self) -> Generator[_ChecksumRow, None, None]:
        video, layouts = None, dict[str | None, str]()
        with open(self.keys.path[0], encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(map(str.strip, file), 1):
                if row := _ROW.fullmatch(line):
                    if self.hash_name is None:
                        self.hash_name = FRAMECRC if row[3].startswith("0x") else self._unnamed_hash()
                    if row[1] == (video or "0"):
                        yield _ChecksumRow(int(row[2]), row[3].lower(), layouts.get(row[1]))
                elif header := _HEADER.fullmatch(line):
                    name, stream, value = header.groups()
                    if name == "media_type" and value == "video":
                        video = video or stream
                    elif name in ("dimensions", "frame"):
                        layouts[stream] = value
                    else:
                        self._take_header(name, stream == video, value)
                elif line and not line.startswith("#"):
                    raise self.broken(f"has no frame checksum on line {number}; is it cut short, or not UTF-8 text?")

    def _unnamed_hash(self) -> str:
        raise self.broken("has no '#hash:' line to say which hash it holds")

    def _take_header(self, name: str, is_ours: bool, value: str) -> None:
        if name == "hash":
            if value.upper() not in HASHES:
                known = (each for each in HASHES if each != FRAMECRC)
                raise self.broken(f"uses the hash '{value[:20]}'; {choose_from('', known)}")
            self.hash_name = value.upper()
        elif name == "version" and value not in map(str, range(1, _NEWEST_VERSION + 1)):
            raise self.broken(f"is of version {value[:20]}, and this runner reads up to {_NEWEST_VERSION}")
        elif name == "codec_id" and is_ours and value != "rawvideo":
            raise self.broken(f"has checksums of {value[:20]} packets, not of frames; make it without '-c copy'")


def hash_in(keys: GoldenKeys) -> str | None:
    """Returns the name of the hash that a golden of frame checksums uses, or None if it is missing or broken."""
    with suppress(InputError, OSError), closing(FrameChecksumCheck(keys, Tally(keys))) as check:
        return check.hash_name
    return None


def _layouts(spec: FrameSpec) -> tuple[str | None, ...]:
    """Returns the layouts that a checksum file may state for such a frame. None stands for a file that states none."""
    return None, layout_of(spec), f"{spec.width}x{spec.height}" if isinstance(spec, ImageSpec) else None


class Md5Check(_ChecksumCheck):
    def __init__(self, keys: GoldenKeys, tally: Tally) -> None:
        super().__init__(keys, tally)
        text = Path(keys.path[0]).read_text("utf-8-sig", errors="replace")
        lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
        # As md5sum writes it, with --tag or without, or as FFmpeg's md5 muxer does.
        found = len(lines) == 1 and re.fullmatch(r"\\?(?:MD5 ?(?:\(.*\))? ?= ?)?([0-9a-fA-F]{32})(?:\s.*)?", lines[0])
        if not found:
            raise self.broken("is not one line of md5sum; a checksum for each frame is named .framemd5")
        self.expected = found[1].lower()
        self.md5 = Md5()

    def compare(self, item: FramesOrRecord) -> None:
        self.md5.update(self.frames_of(item).data)
        self.tally.add_equal(item.origin, has_size=False)

    def state(self) -> State:
        return super().state() | self.md5.state()

    def resume(self, state: State, sources: Iterable[str]) -> None:
        super().resume(state, sources)
        self.md5.resume(state)

    def length(self) -> int:
        return self.frames_seen

    def finish(self) -> None:
        if (found := self.md5.hexdigest()) != self.expected:
            self.tally.problem(
                f"the output's MD5 is {found}, and {self.name} has {self.expected}; a .framehash would say where"
            )

    def close(self) -> None:
        pass
