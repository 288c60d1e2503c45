"""Starts and kills child processes, through the fork server."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Self

from runner.process.fork_requests import PAIR, ForkReply, ForkRequest

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from runner.process.fork_server import serve; serve(int(sys.argv[1]))"


class Launcher:
    """Owns a fork server. Create one early, since the server then does its imports while this process does."""

    _server: subprocess.Popen[bytes]
    _connection: socket.socket

    def __init__(self) -> None:
        self._one_at_a_time = threading.RLock()  # A finalizer may call `close` in the middle of a request.
        self._start_server()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kills every child, and returns once they and the server have exited."""
        with self._one_at_a_time:
            self._connection.close()
        if not self._has_spawned:  # The server may still be importing, and has nothing to clean up.
            self._server.kill()
        self._server.wait()

    def spawn(self, descriptors: Sequence[int]) -> int:
        """Forks a child with its socket, its log and any further descriptors. Returns its id, or raises OSError."""
        with self._one_at_a_time:
            if self._server.poll() is not None:
                self._connection.close()
                self._start_server()
            self._has_spawned = True
            reply, value = self._request(ForkRequest.SPAWN, 0, descriptors)
        if reply == ForkReply.FORK_FAILED:
            raise OSError(value, os.strerror(value))
        return value

    def kill(self, pid: int) -> int | None:
        """Kills a child and all that it started. Returns its exit code, or None if it has yet to exit."""
        try:
            reply, code = self._request(ForkRequest.KILL, pid)
        except OSError:  # The server has died, and its children with it.
            return -signal.SIGKILL
        return code if reply == ForkReply.EXITED else None

    def _start_server(self) -> None:
        self._has_spawned = False
        reserve_standard_descriptors()
        self._connection, theirs = socket.socketpair()
        self._connection.setblocking(True)
        with theirs:
            theirs.setblocking(True)
            theirs.set_inheritable(True)
            command = [sys.executable, "-u", "-c", _BOOT, str(theirs.fileno()), *map(os.path.abspath, sys.path)]
            # In a session of its own, Ctrl-C reaches only the supervisor. Inherited descriptors stay open for /dev/fd.
            self._server = subprocess.Popen(command, start_new_session=True, close_fds=False)

    def _request(self, request: ForkRequest, pid: int, descriptors: Sequence[int] = ()) -> tuple[int, int]:
        with self._one_at_a_time:
            socket.send_fds(self._connection, [PAIR.pack(request, pid)], descriptors)
            if not (reply := self._connection.recv(PAIR.size, socket.MSG_WAITALL)):
                raise OSError("the fork server has ended; the reason may be printed above")
        return PAIR.unpack(reply)


def reserve_standard_descriptors() -> None:
    """Opens the null device in place of each closed standard stream, whose number a socket would otherwise take."""
    # Standard output is opened for reading, so that writing frames to it still fails.
    for descriptor, mode in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)
