"""The INFCOM protocol's packets and images on a socket. The server sends each packet, and the client replies to it."""

import socket
import struct
import time
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from runner.errors import RunnerError

MAGIC, END_OF_IMAGE = 0x02388E50, 0x12344321
MESSAGE_BYTES = {320: 128, 192: 128, 128: 64}  # The room for a packet's text, for each packet size.
DATA_WORDS = 14
MAX_K = 5
NO_LABEL = 0xFFFF
MAX_IMAGE_BYTES = 50_000_000
CLIENT_TIMEOUT_SECONDS = 20
_MIN_BYTES_PER_SECOND = 100_000
_LINGER_SECONDS = 5
_HEADER, _IMAGE_HEADER, _MARKER = struct.Struct(f"<{2 + DATA_WORDS}i"), struct.Struct("<2i"), struct.Struct("<I")


class Command(IntEnum):
    DONE = 0
    SEND_MODE = 1
    CONFIG_INFO = 101
    MODEL_INFO = 102
    INFERENCE_INITIALIZATION = 301
    SEND_IMAGES = 302
    INFERENCE_RESULT = 303
    TOPK_INFERENCE_RESULT = 304
    BB_INFERENCE_RESULT = 305


class Packet(NamedTuple):
    """One INFCOM packet: a command, up to `DATA_WORDS` 32-bit integers, and a short text."""

    command: int
    data: tuple[int, ...] = ()
    message: str = ""


class SessionError(RunnerError):
    """An error that ends one client's connection. The client may get only the first 63 bytes of the message."""


class ClientDone(Exception):
    """Raised when the client replies with DONE, which ends its session normally."""


class InfcomConnection:
    """The server's end of a client's socket. It raises SessionError if the client errs, stalls or disconnects."""

    def __init__(self, connection: socket.socket, packet_bytes: int, timeout: float = CLIENT_TIMEOUT_SECONDS) -> None:
        self.socket, self.packet_bytes, self._timeout = connection, packet_bytes, timeout
        # The kernel keeps the time-outs. Python's own triple the system calls, which shows at thousands of images/s.
        connection.setblocking(True)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", *divmod(round(timeout * 1e6), 10**6)))

    def exchange(self, packet: Packet) -> Packet:
        """Sends a packet, and returns the client's reply. Raises ClientDone if that is DONE."""
        self._send(packet)
        deadline = time.monotonic() + self._timeout
        received = self._receive(self.packet_bytes, deadline, at_least=_MARKER.size)
        if (magic := _MARKER.unpack_from(received)[0]) != MAGIC:
            raise SessionError(f"wrong magic {magic:#010x}; packets here have {self.packet_bytes} bytes")
        received += self._receive(self.packet_bytes - len(received), deadline)
        _, command, *data = _HEADER.unpack_from(received)
        text = received[_HEADER.size :][: MESSAGE_BYTES[self.packet_bytes]]
        if command == Command.DONE:
            raise ClientDone
        if command != packet.command:
            raise SessionError(f"command {packet.command} was answered with command {command}")
        return Packet(command, tuple(data), text.partition(b"\0")[0].decode(errors="replace"))

    def receive_image(self) -> tuple[int, bytearray]:
        """Returns the tag and the encoded bytes of the client's next image."""
        deadline = time.monotonic() + self._timeout
        tag, size = _IMAGE_HEADER.unpack(self._receive(_IMAGE_HEADER.size, deadline))
        if not 1 <= size <= MAX_IMAGE_BYTES:
            raise SessionError(f"an image's size is 1 to {MAX_IMAGE_BYTES} bytes, not {size}")
        if tag < 0:
            raise SessionError(f"an image's tag is 0 or more, not {tag}")
        content = self._receive(size + _MARKER.size, deadline + size / _MIN_BYTES_PER_SECOND)
        if (marker := _MARKER.unpack_from(content, size)[0]) != END_OF_IMAGE:
            raise SessionError(f"wrong marker {marker:#010x} at the end of image {tag}")
        del content[size:]
        return tag, content

    def send_done(self, reason: str, linger: float = _LINGER_SECONDS) -> None:
        """Sends DONE with the reason, and discards what the client still sends for up to `linger` seconds.

        Closing a socket that has unread bytes would reset it, and the client would never see the reason.
        """
        deadline = time.monotonic() + linger
        with suppress(SessionError, OSError):
            self._send(Packet(Command.DONE, (), reason))
            self.socket.shutdown(socket.SHUT_WR)
            while (left := deadline - time.monotonic()) > 0:
                self.socket.settimeout(left)
                if not self.socket.recv(1 << 20):
                    break

    def _send(self, packet: Packet) -> None:
        words = (MAGIC, packet.command, *packet.data, *[0] * (DATA_WORDS - len(packet.data)))
        max_bytes = MESSAGE_BYTES[self.packet_bytes] - 1
        text = packet.message.encode(errors="backslashreplace")[:max_bytes].decode(errors="ignore").encode()
        header = struct.pack(f"<{len(words)}I", *(word & 0xFFFFFFFF for word in words))
        try:
            self.socket.sendall((header + text).ljust(self.packet_bytes, b"\0"))
        except OSError as error:
            raise self._session_error(error) from None

    def _receive(self, nbytes: int, deadline: float, at_least: int | None = None) -> bytearray:
        """Returns `nbytes` bytes, or with `at_least` as many as have arrived once there are that many.

        It gives up soon after the deadline, so that a client that trickles bytes cannot hold devices for ever.
        """
        content, done = bytearray(nbytes), 0
        flags = 0 if at_least else socket.MSG_WAITALL
        try:
            while done < (at_least or nbytes):
                if done and time.monotonic() > deadline:
                    raise TimeoutError
                if not (more := self.socket.recv_into(memoryview(content)[done:], 0, flags)):
                    raise ConnectionError
                done += more
        except OSError as error:
            raise self._session_error(error) from None
        del content[done:]
        return content

    def _session_error(self, error: OSError) -> SessionError:
        if isinstance(error, TimeoutError | BlockingIOError):
            return SessionError(
                f"the client stalled for {self._timeout:g} s; packets here have {self.packet_bytes} bytes"
            )
        return SessionError("the client went away")
