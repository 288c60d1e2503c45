"""Encodes results for the INFCOM protocol, and queues them until the client can take them."""

import struct
from collections import deque
from typing import Any

from runner.server.protocol import DATA_WORDS, NO_LABEL, Command, Packet, SessionError

_LABELS_PER_PACKET, _BOXES_PER_PACKET, _MAX_BOXES = 6, 3, 0x7FFF
_MAX_BYTES, _OVERHEAD_PER_ENTRY = 32 << 20, 48
_PYTHON_CLIENT_PACKET_BYTES = 128


class ResultQueue:
    """The results that are yet to be sent to a client. One thread may add results while another takes packets."""

    def __init__(self, k: int, has_boxes: bool, packet_bytes: int) -> None:
        self._k, self._has_boxes = k, has_boxes
        # AMD's Python client looks up every top-k label in its list of names, and NO_LABEL is past the end of that.
        # It takes k from each packet, and accepts a plain label of -1 at any time, so it needs no padding.
        self._pads_top_k = packet_bytes != _PYTHON_CLIENT_PACKET_BYTES
        # Each entry is k and the packed words of one image's label or top k, or of one packet's boxes.
        self._waiting = deque[tuple[int, bytes]]()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, tag: int, record: dict[str, Any] | None) -> None:
        """Queues the result of the image with this tag. `record` is None for an image that did not decode."""
        k = 0
        if self._has_boxes:
            entries = _box_entries(tag, record["boxes"][:_MAX_BOXES] if record else [])
        elif self._k and (record or self._pads_top_k):
            words = [
                each["index"] | _fixed_point(each["score"], 0x7FFF) << 16 for each in (record["top"] if record else [])
            ]
            k = self._k if self._pads_top_k else len(words)
            entries = [[tag, *words, *[NO_LABEL] * (k - len(words))]]
        else:
            entries = [[tag, record["top"][0]["index"] if record else -1]]
        self._waiting += [(k, struct.pack(f"<{len(entry)}i", *entry)) for entry in entries]

    def check_size_limit(self) -> None:
        """Raises SessionError if the queue is too large, as when a client sends many images and reads no results."""
        entry_bytes = _OVERHEAD_PER_ENTRY + 4 * (DATA_WORDS if self._has_boxes else self._k + 2)
        if len(self._waiting) * entry_bytes > _MAX_BYTES:
            raise SessionError("too many results are unread; send fewer images at a time")

    def next_packet(self) -> Packet:
        if self._has_boxes:
            return Packet(Command.BB_INFERENCE_RESULT, _unpack_words(self._waiting.popleft()[1]))
        k, entries = self._waiting[0][0], list[bytes]()
        capacity = (DATA_WORDS - 2) // (k + 1) if k else _LABELS_PER_PACKET
        while self._waiting and self._waiting[0][0] == k and len(entries) < capacity:
            entries.append(self._waiting.popleft()[1])
        command = Command.TOPK_INFERENCE_RESULT if k else Command.INFERENCE_RESULT
        return Packet(command, (len(entries), k, *_unpack_words(b"".join(entries))))


def _box_entries(tag: int, boxes: list[dict[str, Any]]) -> list[list[int]]:
    """Returns the data words of each packet that an image's boxes need. An image without boxes still gets one."""
    entries = []
    for first in range(0, len(boxes), _BOXES_PER_PACKET):
        in_packet = boxes[first : first + _BOXES_PER_PACKET]
        entries.append(entry := [tag, len(in_packet) | len(boxes) << 16])
        for box in in_packet:
            x, y, w, h = (_fixed_point(box[name], 0x7FFF) for name in ("cx", "cy", "w", "h"))
            entry += [y << 16 | x, h << 16 | w, _fixed_point(box["score"], 0x3FFFFFFF), box["index"]]
    return entries or [[tag, 0]]


def _fixed_point(fraction: float | None, peak: int) -> int:
    return round(min(max(fraction or 0, 0), 1) * peak)


def _unpack_words(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 4}i", packed)
