"""Begins to decode an input's next files while an earlier one is being read."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, Protocol, TypeVar

from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import InputFile
from runner.frames.sources.pools.clips import ClipAhead, ClipPool
from runner.frames.sources.pools.decoder_choice import DecoderChoice
from runner.frames.sources.pools.group_reader import GroupReader
from runner.frames.sources.pools.jpegs import DecodedLater, JpegPool
from runner.frames.sources.pools.photos import PhotoPool
from runner.frames.sources.reader import Reader

if TYPE_CHECKING:
    from runner.frames.sources.images.plain import PhotoOpener

FileKind = Literal["photo", "clip", "other"]
_Entry = TypeVar("_Entry", bound="Listed")
_MOST_BYTES_READ_WHOLE = 1 << 30
_MOST_FILES_AHEAD = 4096


class Listed(Protocol):
    @property
    def file(self) -> InputFile: ...
    @property
    def size(self) -> int: ...


class Begun(NamedTuple):
    """A file that is being decoded."""

    opened: Callable[[], Reader]  # Waits for its Reader, and raises what opening it did.
    clip: ClipAhead | None = None


class Lookahead(Generic[_Entry]):
    """A FileSequence takes its entries through this, which keeps a PhotoPool, a ClipPool and a JpegPool supplied."""

    def __init__(
        self,
        keys: InputKeys,
        photos_as: str | None,
        opener: Callable[..., Reader],
        files: int,
        skips_bad: bool,
        only_peeks: bool,
    ) -> None:
        """`opener` opens any file by its path, and takes a number of threads for a video."""
        self._keys, self._photos_as, self._open_any, self._only_peeks = keys, photos_as, opener, only_peeks
        self._photos, self._clips = PhotoPool(self._open_photo, skips_bad or only_peeks), ClipPool(opener, files)
        self._jpegs: JpegPool[str] | None = None
        self._group_reader = GroupReader()
        self._is_first = True

    def begun(
        self, entries: Iterable[tuple[_Entry, FileKind]], choice: Callable[[], DecoderChoice | None]
    ) -> Iterator[tuple[_Entry, Begun | None]]:
        """Yields the entries in the same order. Once `choice` returns one, JPEGs are offered to its device first."""
        waiting, clips, latest = deque[tuple[_Entry, Begun | None]](), 0, None
        for entry, kind, decoded_later in self._offered_to_device(entries, choice):
            begun = None
            if decoded_later and (reader := decoded_later()):
                begun = Begun(partial(_identity, reader))
                self._photos.flush()
                if reader.spec is not latest:  # Waiting pictures take memory, whoever has decoded them.
                    latest = reader.spec
                    self._photos.expect(latest.nbytes)
            elif kind == "photo":
                begun = Begun(self._photos.begin(entry))
            elif kind == "clip" and not self._only_peeks:
                clip = self._clips.begin(entry.file.path)
                begun = Begun(clip.opened, clip)
                clips += 1
            waiting.append((entry, begun))
            while waiting and (
                self._only_peeks
                or (self._is_first and kind == "photo")  # Its size decides how many are begun, and on what device.
                or not waiting[0][1]
                or len(waiting) > self._photos.ahead
                or (clips and clips > self._clips.ahead)
            ):
                oldest, begun = waiting.popleft()
                if begun and begun.clip:
                    clips -= 1
                self._is_first = False
                yield oldest, begun
        while waiting:
            yield waiting.popleft()

    def save_memory(self) -> None:
        self._photos.save_memory()

    def close(self) -> None:
        self._photos.close()
        self._clips.close()
        self._group_reader.close()
        if self._jpegs:
            self._jpegs.close()

    def _offered_to_device(
        self, entries: Iterable[tuple[_Entry, FileKind]], choice: Callable[[], DecoderChoice | None]
    ) -> Iterator[tuple[_Entry, FileKind, DecodedLater | None]]:
        waiting = deque[tuple[_Entry, FileKind, DecodedLater | None]]()
        for entry, kind in entries:
            if not self._jpegs and kind == "photo" and (chosen := choice()):
                self._jpegs = JpegPool(chosen, self._photo_opener, self._group_reader.read)
            jpegs, decoded_later = self._jpegs, None
            if jpegs and kind == "photo" and is_named_jpeg(entry.file.path):
                decoded_later = jpegs.begin(entry.file.path, entry.size)
            waiting.append((entry, kind, decoded_later))
            while waiting and not (jpegs and waiting[0][2] and jpegs.has_room and len(waiting) < _MOST_FILES_AHEAD):
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()

    @cached_property
    def _photo_opener(self) -> "PhotoOpener":
        from runner.frames.sources.images.plain import PhotoOpener

        return PhotoOpener(self._keys.photo_format(self._photos_as), self._keys)

    def _open_photo(self, entry: _Entry) -> Reader:
        """Reads a JPEG or PNG file with three system calls, since each makes this thread queue for the GIL again."""
        path = entry.file.path
        if 0 < entry.size < _MOST_BYTES_READ_WHOLE and path[-4:].lower() in (".jpg", "jpeg", ".png"):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                content = os.read(descriptor, entry.size + 1)
            finally:
                os.close(descriptor)
            if len(content) == entry.size and content[:2] in (b"\xff\xd8", b"\x89P"):
                return self._photo_opener.open(content)
        return self._open_any(path)


def is_named_jpeg(path: str) -> bool:
    return path[-4:].lower() in (".jpg", "jpeg")


def _identity(reader: Reader) -> Reader:
    return reader
