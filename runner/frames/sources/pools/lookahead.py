"""Begins to decode an input's next files while an earlier one is being read."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, Protocol, TypeVar

from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import InputFile
from runner.frames.sources.pools.clips import ClipAhead, ClipPool
from runner.frames.sources.pools.photos import PhotoPool
from runner.frames.sources.reader import Reader

if TYPE_CHECKING:
    from runner.frames.sources.images.plain import PhotoOpener

FileKind = Literal["photo", "clip", "other"]
_Entry = TypeVar("_Entry", bound="Listed")
_MOST_BYTES_READ_WHOLE = 1 << 30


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
    """A FileSequence takes its entries through this, which keeps a PhotoPool and a ClipPool supplied."""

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

    def begun(self, entries: Iterable[tuple[_Entry, FileKind]]) -> Iterator[tuple[_Entry, Begun | None]]:
        """Yields the entries in the same order."""
        waiting, clips = deque[tuple[_Entry, Begun | None]](), 0
        for entry, kind in entries:
            begun = None
            if kind == "photo":
                begun = Begun(self._photos.begin(entry))
            elif kind == "clip" and not self._only_peeks:
                begun, clips = Begun((clip := self._clips.begin(entry.file.path)).opened, clip), clips + 1
            waiting.append((entry, begun))
            while waiting and (
                self._only_peeks
                or not waiting[0][1]
                or len(waiting) > self._photos.ahead
                or (clips and clips > self._clips.ahead)
            ):
                _, begun = first = waiting.popleft()
                clips -= bool(begun and begun.clip)
                yield first
        while waiting:
            yield waiting.popleft()

    def close(self) -> None:
        self._photos.close()
        self._clips.close()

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
