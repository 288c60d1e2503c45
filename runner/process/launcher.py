"""Starts and ends child processes, through the fork server."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Self

from runner.errors import RunnerError
from runner.process.fork_server import MESSAGE, SPAWN

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from runner.process.fork_server import serve; serve(int(sys.argv[1]))"
_LINES_KEPT = 8
_READ_BYTES = 1 << 16


class Launcher:
    """Make one early: the server imports while this process does."""

    _server: subprocess.Popen[bytes]
    _channel: socket.socket

    def __init__(self) -> None:
        self._one_at_a_time = threading.Lock()
        self._start_server()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Returns once every child is gone."""
        self._channel.close()
        if not self._has_spawned:  # It may still be importing, and has nothing to tidy.
            self._server.kill()
        self._server.wait()

    def spawn(self, function: Callable[..., None], *args: Any, descriptors: Sequence[int] = ()) -> "Child":
        with self._one_at_a_time:
            if self._server.poll() is not None:
                self._channel.close()
                self._start_server()
        ours, theirs = socket.socketpair()
        log, log_writer = os.pipe()
        with theirs, open(log_writer, "wb"):
            self._has_spawned = True
            pid = self._ask(SPAWN, [theirs.fileno(), log_writer, *descriptors])
        if pid is None:
            raise RunnerError("could not start a process for the executor; the reason may be printed above")
        child = Child(self, pid, Connection(ours.detach()), log)
        with suppress(ConnectionError):  # A child that died at once is explained when it is ended.
            child.connection.send((function, args))
        return child

    def end(self, pid: int) -> int:
        """Kills the child and all that it started, and returns its exit code."""
        code = self._ask(pid, [])
        return -signal.SIGKILL if code is None else code

    def _start_server(self) -> None:
        self._has_spawned = False
        self._channel, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            command = [sys.executable, "-u", "-c", _BOOT, str(theirs.fileno()), *map(os.path.abspath, sys.path)]
            # In a session of its own, Ctrl-C reaches only the supervisor. Inherited descriptors stay open for /dev/fd.
            self._server = subprocess.Popen(command, start_new_session=True, close_fds=False)

    def _ask(self, request: int, descriptors: list[int]) -> int | None:
        try:
            with self._one_at_a_time:
                socket.send_fds(self._channel, [MESSAGE.pack(request)], descriptors)
                answer = self._channel.recv(MESSAGE.size, socket.MSG_WAITALL)
        except OSError:
            return None
        return int(MESSAGE.unpack(answer)[0]) if answer else None


class Child:
    def __init__(self, launcher: Launcher, pid: int, connection: Connection, log: int) -> None:
        self.pid, self.connection, self.log = pid, connection, log
        self.log_is_open = True
        self.exit_code: int | None = None
        self._launcher = launcher
        self._unfinished_line = b""
        self._last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        os.set_blocking(log, False)

    def receive(self) -> Any:
        """The next message, or None once the child has gone."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            return None

    def read_log(self) -> list[str]:
        """The whole lines that the child has printed since the last call."""
        try:
            chunk = os.read(self.log, _READ_BYTES)
        except BlockingIOError:
            return []
        self.log_is_open = bool(chunk)
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        if self._unfinished_line and (not chunk or len(self._unfinished_line) > _READ_BYTES):
            lines.append(self._unfinished_line)
            self._unfinished_line = b""
        decoded = [line.decode(errors="replace") for line in lines]
        self._last_lines += decoded
        return decoded

    def end(self) -> tuple[str, list[str]]:
        """Returns how it died, should that have been unexpected, and the rest of its log."""
        self.exit_code = code = self._launcher.end(self.pid)
        rest = self.read_log() + self.read_log()
        os.close(self.log)
        self.connection.close()
        said = "".join(f"\n  {line[:300]}" for line in self._last_lines if line.strip())
        return _cause(code) + (f"; its last output:{said}" if said else ""), rest


def _cause(code: int) -> str:
    if code >= 0:
        return f"the process exited with status {code} before it had finished"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    if name == "SIGKILL":
        return "the process was killed (SIGKILL), by a user or for lack of memory"
    hint = "; this happens when an input shrinks or its disk goes away" if name == "SIGBUS" else ""
    return f"the process crashed with {name} ({signal.strsignal(-code)}){hint}"
