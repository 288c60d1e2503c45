"""Locks that all of a machine's runner processes respect, whoever's they are.

Each thing that can be held is a stretch of bytes of one empty file. The length that a holder locks is its process id,
which is how others learn who it is. The system drops a lock with the last process that has its descriptor.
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
_STRETCH_BITS = 23  # Process ids have at most 22.
_LONGEST_COMMAND = 100


class Locks:
    def __init__(self) -> None:
        """Raises OSError."""
        path, flags = os.environ.get("RUNNER_LOCK_FILE") or _DEFAULT_FILE, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
        # Linux refuses O_CREAT on another user's file in /tmp, even where it could be opened without.
        with suppress(FileExistsError), open(os.open(path, flags | os.O_CREAT | os.O_EXCL), "rb") as new:
            os.fchmod(new.fileno(), 0o666)
        self.descriptor = os.open(path, flags)
        with suppress(OSError):
            os.utime(self.descriptor)  # Or it would be tidied away as old.

    def close(self) -> None:
        os.close(self.descriptor)

    def take(self, names: Iterable[str]) -> bool:
        """All of them or none, without waiting. So whoever waits holds nothing, and there can be no deadlock."""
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
        """The id of the other process that holds it."""
        kind, _, _, length, _ = self._control(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, name)
        return None if kind == fcntl.F_UNLCK else length

    def _control(self, command: int, kind: int, name: str) -> tuple[int, ...]:
        start = xxhash.xxh3_64_intdigest(os.fsencode(name)) >> (_STRETCH_BITS + 1) << _STRETCH_BITS
        return _FLOCK.unpack(
            fcntl.fcntl(self.descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, start, os.getpid(), 0))
        )


def opened_locks() -> Locks:
    try:
        return Locks()
    except OSError as error:
        raise JobError(f"cannot open the lock file {os_problem(error)}; RUNNER_LOCK_FILE names another") from None


def described(pid: int) -> str:
    """As far as this user may see it."""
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
