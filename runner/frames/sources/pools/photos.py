"""Decodes photos on every core, ahead of the source that reads them."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from runner.cores import usable_cores
from runner.frames.buffers import BufferPool
from runner.frames.sources.reader import Fill, Reader, Wait, wait_for_read
from runner.frames.spec import Array
from runner.threads import ThreadPool

_Photo = TypeVar("_Photo")
_MOST_BYTES_AHEAD, _FEW_BYTES_AHEAD = 560 << 20, 128 << 20
_GROUP_BYTES = 3 << 20


class PhotoPool(Generic[_Photo]):
    """Opens photos on one set of threads, and decodes them on another.

    A photo is decoded straight into its batch if it has its place there when its turn comes. Otherwise it goes to
    spare memory and is copied later, so that no core waits for a batch. Small photos go to the threads in groups.
    """

    def __init__(self, opener: Callable[[_Photo], Reader], finds_damage_first: bool, most_in_group: int = 8) -> None:
        """With `finds_damage_first`, a photo is decoded before its Reader is returned, so that reading cannot fail."""
        self.opener, self.finds_damage_first, self._most_in_group = opener, finds_damage_first, most_in_group
        self.openers, self.decoders = ThreadPool("open", usable_cores()), ThreadPool("decode", usable_cores())
        self.spare = BufferPool()
        self._most_groups, self._group = usable_cores() + 2, _Group(self)
        self._most_bytes = _MOST_BYTES_AHEAD
        self.expect(_GROUP_BYTES)

    def save_memory(self) -> None:
        self._most_bytes = _FEW_BYTES_AHEAD
        self.expect(self._expected_bytes)

    def expect(self, nbytes: int) -> None:
        """Sizes groups, and `ahead`, which is how many photos may be begun besides the one that is being read."""
        self._expected_bytes, self._group_size = nbytes, max(min(_GROUP_BYTES // nbytes, self._most_in_group), 1)
        self.ahead = min(self._most_groups * self._group_size, self._most_bytes // nbytes + 1)

    def begin(self, photo: _Photo) -> Callable[[], Reader]:
        """Returns a function that waits for the photo's Reader, and raises what the opener does."""
        if self._group.is_begun:
            self._group = _Group(self)
        self._group.photos.append(pooled := _PooledPhoto(self._group, photo))
        if len(self._group.photos) >= self._group_size:
            self._group.begin()
        return pooled.opened

    def flush(self) -> None:
        """Starts on the photos that are waiting for their group to fill."""
        if not self._group.is_begun and self._group.photos:
            self._group.begin()

    def close(self) -> None:
        self.openers.close()
        self.decoders.close()


class _Group:
    """Photos that one thread opens in turn, and that another then decodes."""

    def __init__(self, pool: PhotoPool[Any]) -> None:
        self.pool, self.photos, self.is_begun, self.is_decoded = pool, list["_PooledPhoto"](), False, False
        self._placed, self._unplaced = deque["_PooledPhoto"](), 0
        self._copying = threading.Lock()
        # Each is held until the group has been opened, or decoded, so a thread waits for that by taking it.
        self.opening, self.decoding = threading.Lock(), threading.Lock()
        self.opening.acquire()
        self.decoding.acquire()

    def begin(self) -> None:
        self.is_begun, self._unplaced = True, len(self.photos)
        self.pool.openers.run(self._open)

    def place(self, photo: "_PooledPhoto") -> None:
        """Notes that a photo has its row. Other threads do the copying, since all photos pass through the caller's."""
        self._placed.append(photo)
        self._unplaced -= 1
        if self.is_decoded and not self._unplaced:
            self.pool.openers.run(self.copy_placed)

    def copy_placed(self) -> None:
        """After decoding, moves the photos that have their rows out of spare memory."""
        with self._copying:
            while self._placed:
                self._placed.popleft().copy()

    def _open(self) -> None:
        if nbytes := max(photo.open() for photo in self.photos):
            self.pool.expect(nbytes)
        if self.pool.finds_damage_first:
            self._decode()
        else:
            self.pool.decoders.run(self._decode)
        self.opening.release()

    def _decode(self) -> None:
        photos, self.photos = self.photos, []
        for photo in photos:
            photo.decode()
        self.is_decoded = True
        self.copy_placed()
        self.decoding.release()


class _PooledPhoto(Reader):
    count = 1
    row: Array | None = None  # Its place in a batch.
    _other: Reader | None = None  # The Reader of a file that turns out to have several pictures, or a defect.
    _fill: Fill | None = None
    _spare: Array | None = None
    _error: BaseException | None = None

    def __init__(self, group: _Group, photo: object) -> None:
        self._group, self._photo = group, photo

    def opened(self) -> Reader:
        if not self._group.is_begun:
            self._group.begin()
        with self._group.opening:
            if self._error:
                raise self._error
        return self._other or self

    def has_next(self) -> bool:
        return self.row is None

    def read(self, rows: Array) -> int:
        return wait_for_read(*self.read_later(rows))

    def read_later(self, rows: Array) -> tuple[int, Wait | None]:
        self.row = rows[0]
        self._group.place(self)
        return 1, self._wait

    def open(self) -> int:
        """Returns the bytes of its pixels, or 0 if it has none to decode."""
        try:
            reader = self._group.pool.opener(self._photo)
            if reader.count == 1 and not reader.defect:
                self.spec, self._fill = reader.spec, reader.detach()
                return self.spec.nbytes
            self._other = reader
        except BaseException as error:
            self._error = error
        return 0

    def decode(self) -> None:
        fill, self._fill, row = self._fill, None, self.row
        try:
            if fill and row is not None:
                fill(row)
            elif fill:
                self._spare = self._group.pool.spare.take(self.spec.nbytes)
                fill(self._spare)
        except BaseException as error:
            self._error = error

    def copy(self) -> None:
        if self._spare is not None and self.row is not None:
            self.row[:] = self._spare
            self._group.pool.spare.give_back(self._spare)

    def _wait(self) -> None:
        with self._group.decoding:
            if self._error:
                raise self._error
        self._group.copy_placed()
