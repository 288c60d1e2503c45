"""A client of the INFCOM protocol, for tests and benchmarks. It shares no code with the server."""

import socket
import struct
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

MAGIC, MARKER = 0x02388E50, 0x12344321
DONE, SEND_MODE, CONFIG_INFO, MODEL_INFO = 0, 1, 101, 102
INITIALIZATION, SEND_IMAGES, LABELS, TOP_K, BOXES = 301, 302, 303, 304, 305


class Ended(Exception):
    """Raised when the server sends DONE, with that packet's message."""


class Client:
    def __init__(self, port: int, packet_size: int = 320) -> None:
        self.socket, self.packet_size = socket.create_connection(("127.0.0.1", port), timeout=90), packet_size
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._boxes: list[Any] = []

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def receive(self, *expected: int) -> tuple[int, list[int], str]:
        packet = self.socket.recv(self.packet_size)  # AMD's Python client needs each packet to arrive in one piece.
        magic, command, *data = struct.unpack_from("<16i", packet)
        message, _, padding = packet[64:].partition(b"\0")
        assert (len(packet), magic, any(padding)) == (self.packet_size, MAGIC, False)
        if command == DONE:
            raise Ended(message.decode())
        assert command in (expected or [command])
        return command, data, message.decode()

    def send(self, command: int, *data: int, message: str = "", magic: int = MAGIC) -> None:
        head = struct.pack("<16i", magic, command, *data, *[0] * (14 - len(data)))
        self.socket.sendall((head + message.encode()).ljust(self.packet_size, b"\0"))

    def send_image(self, tag: int, content: bytes, marker: int = MARKER) -> None:
        self.socket.sendall(struct.pack("<2i", tag, len(content)) + content + struct.pack("<i", marker))

    def configure(self) -> tuple[list[int], dict[str, list[int]]]:
        self.receive(SEND_MODE)
        self.send(SEND_MODE, 1)
        _, config, _ = self.receive(CONFIG_INFO)
        self.send(CONFIG_INFO)
        models = {}
        for _ in range(config[0]):
            _, data, name = self.receive(MODEL_INFO)
            self.send(MODEL_INFO)
            models[name] = data
        self.send(DONE)
        return config[:3], models

    def begin(
        self, model: str, sizes: Iterable[int], k: int = 0, boxes: int = 0, names: int = 0, devices: int = 1
    ) -> None:
        self.receive(SEND_MODE)
        self.send(SEND_MODE, 3, devices, *sizes, names, k, boxes, message=f"{model} -options")
        percent = 0
        while percent < 100:
            percent = self.receive(INITIALIZATION)[1][0]
            self.send(INITIALIZATION)

    def results(self, images: Iterable[bytes], last: int = -1, is_greedy: bool = False) -> Iterator[tuple[int, Any]]:
        """Sends the images, tagged from 0, and yields each tag with its result.

        Once it has no images left, it gives `last` as their count: -1 ends the session, and 0 keeps it open. With
        `is_greedy`, it sends all the images at the first request, as AMD's Python client does.
        """
        tagged, idle = enumerate(images), 0
        while True:
            try:
                command, data, _ = self.receive(SEND_IMAGES, LABELS, TOP_K, BOXES)
            except Ended as ended:
                if ended.args[0]:
                    raise
                return
            if command == SEND_IMAGES:
                assert 1 <= data[0] <= 6
                some = list(islice(tagged, None if is_greedy else data[0]))
                self.send(SEND_IMAGES, len(some) or last)
                assert (idle := 0 if some else idle + 1) < 5000, "results are held back"
                for tag, content in some:
                    self.send_image(tag, content)
            else:
                self.send(command)
                yield from self._unpacked(command, data)

    def _unpacked(self, command: int, data: list[int]) -> Iterator[tuple[int, Any]]:
        if command == BOXES:
            for at in range(2, 2 + 4 * (data[1] & 0xFFFF), 4):
                place, size, score, label = data[at : at + 4]
                fractions = (each / 0x7FFF for each in (place & 0xFFFF, place >> 16, size & 0xFFFF, size >> 16))
                self._boxes.append((label, score / 0x3FFFFFFF, *fractions))
            if len(self._boxes) == data[1] >> 16:
                boxes, self._boxes = self._boxes, []
                yield data[0], boxes
            return
        count, k = data[:2]
        step = k + 1 if command == TOP_K else 2
        assert 1 <= count <= 12 // step and bool(k) == (command == TOP_K)
        for tag, *words in (data[2 + step * at : 2 + step * (at + 1)] for at in range(count)):
            yield tag, [(word & 0xFFFF, (word >> 16) / 0x7FFF) for word in words] if k else words[0]
