"""The lock file that all runner processes on a machine share, whichever user they belong to.

Each name is a range of bytes in one empty file. The length that a holder locks is its process id, which is how others
learn who it is. The system drops a lock when the last process that has its descriptor exits.
"""

import fcntl
import os
import pwd
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from runner.errors import JobError, os_problem

_DEFAULT_FILE = "/tmp/runner.lock"  # Not in TMPDIR, which differs between users.
_FLOCK = struct.Struct("hhqqi4x")
_RANGE_BITS = 23  # Process ids have at most 22.
_LONGEST_COMMAND = 100


class Locks:
    """An open descriptor of the lock file. Only a Reservation takes locks through it."""

    def __init__(self) -> None:
        """Opens the lock file, and creates it if need be. Raises OSError."""
        path, flags = os.environ.get("RUNNER_LOCK_FILE") or _DEFAULT_FILE, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
        # Linux refuses O_CREAT on another user's file in /tmp, even where it could be opened without.
        with suppress(FileExistsError), open(os.open(path, flags | os.O_CREAT | os.O_EXCL), "rb") as new:
            os.fchmod(new.fileno(), 0o666)
        self.descriptor = os.open(path, flags)
        with suppress(OSError):
            os.utime(self.descriptor)  # Otherwise the system would remove it from /tmp as old.

    def close(self) -> None:
        os.close(self.descriptor)

    def take(self, names: Iterable[str]) -> bool:
        """Takes all the names or none, without waiting. A process that waits holds nothing, so none can deadlock."""
        ordered = sorted(names)
        try:
            for name in ordered:
                self._control(fcntl.F_OFD_SETLK, fcntl.F_WRLCK, name)
        except BlockingIOError:
            self.release(ordered)
            return False
        return True

    def release(self, names: Iterable[str]) -> None:
        for name in names:
            self._control(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, name)

    def holder(self, name: str) -> int | None:
        """Returns the id of the process that holds the name through another descriptor, if any does."""
        kind, _, _, length, _ = self._control(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, name)
        return None if kind == fcntl.F_UNLCK else length

    def _control(self, command: int, kind: int, name: str) -> tuple[int, ...]:
        # The hash chooses the name's range. One more bit is dropped, since an offset is a signed number.
        start = xxhash.xxh3_64_intdigest(os.fsencode(name)) >> (_RANGE_BITS + 1) << _RANGE_BITS
        return _FLOCK.unpack(
            fcntl.fcntl(self.descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, start, os.getpid(), 0))
        )


def opened_locks() -> Locks:
    try:
        return Locks()
    except OSError as error:
        raise JobError(f"cannot open the lock file {os_problem(error)}; RUNNER_LOCK_FILE names another") from None


def describe_process(pid: int) -> str:
    """Returns the process's id, user and command, as far as this user may see them."""
    text = f"process {pid}"
    with suppress(OSError):
        user = str(uid := os.stat(f"/proc/{pid}").st_uid)
        with suppress(KeyError):
            user = pwd.getpwuid(uid).pw_name
        text += f" of {user}"
        _, *words = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace").split("\0")
        command = " ".join([*map(os.path.basename, words[:1]), *words[1:]]).removeprefix("-m ").strip()
        text += f" ({command[:_LONGEST_COMMAND]})" if command else ""
    return text
