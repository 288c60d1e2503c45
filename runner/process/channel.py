"""Sends and receives pickled messages over a socket between two of runner's processes."""

import pickle
import socket
import struct
import threading
from typing import Generic, TypeVar

_Sent = TypeVar("_Sent")
_Received = TypeVar("_Received")
_LENGTH = struct.Struct("Q")
_READ_BYTES = 1 << 20


class Channel(Generic[_Sent, _Received]):
    """One end of a socket. Any thread may send. One thread receives, with either `receive` or `receive_ready`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # The caller's program may have set a default time-out for all sockets.
        self.socket = connection
        self._sending = threading.Lock()
        self._partial = bytearray()

    def send(self, message: _Sent, payload: memoryview | None = None) -> None:
        """Sends a message, and then any raw bytes that the other end takes with `receive_into`."""
        pickled = pickle.dumps(message)
        with self._sending:
            self.socket.sendall(_LENGTH.pack(len(pickled)) + pickled)
            if payload is not None:
                self.socket.sendall(payload)

    def receive(self) -> _Received:
        """Waits for the next message. Raises EOFError once the other end has closed."""
        self.receive_into(memoryview(header := bytearray(_LENGTH.size)))
        self.receive_into(memoryview(pickled := bytearray(*_LENGTH.unpack(header))))
        return pickle.loads(pickled)

    def receive_into(self, buffer: memoryview) -> None:
        """Fills a buffer of bytes. Raises EOFError once the other end has closed."""
        while buffer.nbytes:
            if not (received := self.socket.recv_into(buffer, 0, socket.MSG_WAITALL)):
                raise EOFError
            buffer = buffer[received:]

    def receive_ready(self) -> list[_Received]:
        """Returns the messages that have arrived whole. Raises EOFError once the other end has closed.

        It never waits, so a process that freezes in the middle of a message cannot block its parent.
        """
        try:
            chunk = self.socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        if not chunk:
            raise EOFError
        self._partial += chunk
        messages = []
        while len(self._partial) >= _LENGTH.size:
            if len(self._partial) < (end := _LENGTH.size + _LENGTH.unpack_from(self._partial)[0]):
                break
            messages.append(pickle.loads(self._partial[_LENGTH.size : end]))
            del self._partial[:end]
        return messages
