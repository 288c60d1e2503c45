"""Writes a file under a `.partial` name, and gives it its final name only when it is complete."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import xxhash

from runner.errors import RunnerError, shown
from runner.storage import streams
from runner.storage.lease import take_over, through_lease
from runner.storage.state import StaleCheckpoint, State
from runner.storage.template import failed_path, partial_path

_SAMPLES, _SAMPLE_BYTES = 16, 4096
_BUFFER_BYTES = 1 << 16


class OutputFile:
    """One file that is being written, locked and under its `.partial` name, or else a pipe or device.

    OutputFiles opens one for each Writer, which writes to `file`. It calls `mark` for a checkpoint, `sync_and_close` at
    the end, and then the function `publish` to rename the file.
    """

    def __init__(self, path: str, standard_output: int = 1, mark: State | None = None) -> None:
        """With a `mark`, reopens the partial file of an earlier run unchanged. That may raise StaleCheckpoint."""
        is_new = path != "-" and not os.path.lexists(path)  # A new file needs fewer system calls below.
        self.is_stream = not is_new and streams.is_stream(path)
        self.file: BinaryIO
        if self.is_stream:
            self.path = path
            self.file = open(standard_output if path == "-" else path, "wb")  # noqa: SIM115 (closed by sync_and_close)
            os.set_blocking(self.file.fileno(), True)
            return
        self.path = path if is_new else through_link(path)
        if mark:
            self._recover(mark)
        take_over(partial_path(self.path), keeps_content=bool(mark))
        try:
            self.file = self._open_partial()
        except (FileNotFoundError, NotADirectoryError):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self.file = self._open_partial()
        if not mark and os.fstat(self.file.fileno()).st_size:
            self.file.truncate()

    def mark(self, rewritten: float) -> Callable[[], State]:
        """Returns a function that syncs what has been written by now, and returns a mark from which to resume.

        The mark leaves the first `rewritten` bytes out of its hash, since the writer may still change them.
        """
        self.file.flush()
        end, descriptor = self.file.tell(), os.dup(self.file.fileno())
        start, time = int(min(rewritten, end)), os.fstat(descriptor).st_mtime_ns

        def synced() -> State:
            with open(descriptor, "rb") as file:
                os.fsync(descriptor)
                return {"start": start, "end": end, "time": time, "sample": sample_of(file, start, end)}

        return synced

    def sync_and_close(self) -> int:
        """Syncs and closes the file, and returns its fingerprint."""
        with self.file:
            self.file.flush()
            if self.is_stream:
                return 0
            os.fsync(self.file.fileno())
        return size_and_time_hash(partial_path(self.path))

    def abandon(self) -> None:
        """Closes the file and leaves it under its partial name, or deletes it if it is empty."""
        with suppress(OSError):
            self.file.close()
        with suppress(OSError):
            if not self.is_stream and not os.path.getsize(partial_path(self.path)):
                os.remove(through_lease(partial_path(self.path)))

    def _open_partial(self) -> BinaryIO:
        return open(through_lease(partial_path(self.path)), "r+b", _BUFFER_BYTES, opener=_open_locked)

    def _recover(self, mark: State) -> None:
        """Checks the file against `mark`. If it was published just after the checkpoint, renames it to partial."""
        partial = partial_path(self.path)
        found = partial if os.path.exists(partial) else self.path
        with suppress(OSError), open(found, "rb") as file:
            stat = os.fstat(file.fileno())
            is_ours = found == partial or stat.st_mtime_ns >= mark["time"]
            if (
                is_ours
                and stat.st_size >= mark["end"]
                and sample_of(file, mark["start"], mark["end"]) == mark["sample"]
            ):
                os.replace(through_lease(found), partial)
                return
        if mark["end"]:
            raise StaleCheckpoint(f"{shown(partial)} is gone or has changed")


def _open_locked(path: str, flags: int) -> int:
    descriptor = os.open(path, flags | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise RunnerError(f"{shown(os.path.normpath(path))} is being written by another process") from None
    except OSError:  # Not every network file system has locks.
        pass
    return descriptor


@contextmanager
def replacing(file: BinaryIO) -> Iterator[BinaryIO]:
    """Yields a second file, which then takes the place of the open `file`, so that a kill leaves one of them whole."""
    with suppress(FileNotFoundError):  # A lost node may still have it open.
        os.remove(partial_path(file.name))
    with open(partial_path(file.name), "w+b", opener=_open_locked) as successor:
        try:
            yield successor
            successor.flush()
        except BaseException:
            os.remove(successor.name)
            raise
        os.fsync(successor.fileno())
        os.replace(successor.name, file.name)
        file.flush()
        os.dup2(successor.fileno(), file.fileno(), inheritable=False)
    file.seek(0, os.SEEK_END)


def sample_of(file: BinaryIO, start: int, end: int) -> str:
    """Returns a hash of evenly spaced blocks of a byte range. Reading all of a long run's output would take hours."""
    digest = xxhash.xxh3_128()
    for part in range(_SAMPLES + 1):
        at = start + max(end - start - _SAMPLE_BYTES, 0) * part // _SAMPLES
        digest.update(os.pread(file.fileno(), min(_SAMPLE_BYTES, end - at), at))
    return digest.hexdigest()


def through_link(path: str) -> str:
    """Returns the target of a symbolic link, or else `path`. Renaming onto the link would replace the link itself."""
    return os.path.realpath(path) if os.path.islink(path) else path


def size_and_time_hash(path: str) -> int:
    """Returns a fingerprint of a file's size and mtime, which renaming keeps. Those of many files can be summed."""
    stat = os.stat(path)
    return xxhash.xxh3_64_intdigest(f"{stat.st_size} {stat.st_mtime_ns}".encode())


def write_whole(path: str, content: bytes, standard_output: int = 1) -> None:
    target = OutputFile(path, standard_output)
    target.file.write(content)
    target.sync_and_close()
    if not target.is_stream:
        publish(target.path)


def publish(path: str, failed: bool = False) -> None:
    """Renames a complete file from its partial name to its final name, or to its `.failed` name."""
    os.replace(through_lease(partial_path(path)), failed_path(path) if failed else path)


def sync_folder(folder: str) -> None:
    """Syncs a folder, so that the names in it survive a loss of power."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot, and need not.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
