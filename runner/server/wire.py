"""Wire: INFCOM's packets and images on a socket. The server speaks, and the client answers each packet."""

import socket
import struct
import time
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from runner.errors import RunnerError

MAGIC, END_OF_IMAGE = 0x02388E50, 0x12344321
MESSAGE_BYTES = {320: 128, 192: 128, 128: 64}  # By the size of a packet.
WORDS = 14
MOST_K = 5
NO_LABEL = 0xFFFF
IMAGE_BYTES = 50_000_000
PATIENCE_SECONDS = 20
_SLOWEST_BYTES_A_SECOND = 100_000
_LINGER_SECONDS = 5
_HEAD, _IMAGE_HEAD, _MARKER = struct.Struct(f"<{2 + WORDS}i"), struct.Struct("<2i"), struct.Struct("<I")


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
    command: int
    data: tuple[int, ...] = ()
    message: str = ""


class Refusal(RunnerError):
    """Why this connection ends. The client may get only its first 63 bytes."""


class Farewell(Exception):
    """The client has said DONE."""


class Wire:
    """Raises Refusal."""

    def __init__(self, connection: socket.socket, packet_bytes: int, patience: float = PATIENCE_SECONDS) -> None:
        self.socket, self.packet_bytes, self._patience = connection, packet_bytes, patience
        # Python's own time-outs take three system calls for each one, and at thousands of images a second that shows.
        connection.setblocking(True)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", *divmod(round(patience * 1e6), 10**6)))

    def exchange(self, packet: Packet) -> Packet:
        """Returns the answer. Raises Farewell."""
        self._send(packet)
        deadline = time.monotonic() + self._patience
        received = self._receive(self.packet_bytes, deadline, at_least=_MARKER.size)
        if (magic := _MARKER.unpack_from(received)[0]) != MAGIC:
            raise Refusal(f"wrong magic {magic:#010x}; packets here have {self.packet_bytes} bytes")
        received += self._receive(self.packet_bytes - len(received), deadline)
        _, command, *data = _HEAD.unpack_from(received)
        text = received[_HEAD.size :][: MESSAGE_BYTES[self.packet_bytes]]
        if command == Command.DONE:
            raise Farewell
        if command != packet.command:
            raise Refusal(f"command {packet.command} was answered with command {command}")
        return Packet(command, tuple(data), text.partition(b"\0")[0].decode(errors="replace"))

    def receive_image(self) -> tuple[int, bytearray]:
        """Its tag and its bytes."""
        deadline = time.monotonic() + self._patience
        tag, size = _IMAGE_HEAD.unpack(self._receive(_IMAGE_HEAD.size, deadline))
        if not 1 <= size <= IMAGE_BYTES:
            raise Refusal(f"an image's size is 1 to {IMAGE_BYTES} bytes, not {size}")
        if tag < 0:
            raise Refusal(f"an image's tag is 0 or more, not {tag}")
        content = self._receive(size + _MARKER.size, deadline + size / _SLOWEST_BYTES_A_SECOND)
        if (marker := _MARKER.unpack_from(content, size)[0]) != END_OF_IMAGE:
            raise Refusal(f"wrong marker {marker:#010x} at the end of image {tag}")
        del content[size:]
        return tag, content

    def say_done(self, reason: str, linger: float = _LINGER_SECONDS) -> None:
        """Closing a socket that has unread bytes would reset it, and the client would never see the reason."""
        deadline = time.monotonic() + linger
        with suppress(Refusal, OSError):
            self._send(Packet(Command.DONE, (), reason))
            self.socket.shutdown(socket.SHUT_WR)
            while (left := deadline - time.monotonic()) > 0:
                self.socket.settimeout(left)
                if not self.socket.recv(1 << 20):
                    break

    def _send(self, packet: Packet) -> None:
        words = (MAGIC, packet.command, *packet.data, *[0] * (WORDS - len(packet.data)))
        room = MESSAGE_BYTES[self.packet_bytes] - 1
        text = packet.message.encode(errors="backslashreplace")[:room].decode(errors="ignore").encode()
        head = struct.pack(f"<{len(words)}I", *(word & 0xFFFFFFFF for word in words))
        try:
            self.socket.sendall((head + text).ljust(self.packet_bytes, b"\0"))
        except OSError as error:
            raise self._trouble(error) from None

    def _receive(self, nbytes: int, deadline: float, at_least: int | None = None) -> bytearray:
        """Not long past the deadline, so that a trickle of bytes cannot hold devices for ever."""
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
            raise self._trouble(error) from None
        del content[done:]
        return content

    def _trouble(self, error: OSError) -> Refusal:
        if isinstance(error, TimeoutError | BlockingIOError):
            return Refusal(f"the client stalled for {self._patience:g} s; packets here have {self.packet_bytes} bytes")
        return Refusal("the client went away")
