"""Answers: results as INFCOM's words, waiting for their turn on the wire."""

import struct
from collections import deque
from typing import Any

from runner.server.wire import NO_LABEL, WORDS, Command, Packet, Refusal

_LABELS_A_PACKET, _BOXES_A_PACKET, _MOST_BOXES = 6, 3, 0x7FFF
_MOST_BYTES, _BYTES_AN_ENTRY = 32 << 20, 48
_PYTHON_CLIENT_PACKET_BYTES = 128


class Answers:
    """One thread may add while another takes."""

    def __init__(self, k: int, has_boxes: bool, packet_bytes: int) -> None:
        self._k, self._has_boxes = k, has_boxes
        # AMD's Python client looks up every top-k label in its list of names, and NO_LABEL is past the end of that.
        # It takes k from each packet, and accepts a plain label of -1 at any time, so it needs no padding.
        self._pads_top_k = packet_bytes != _PYTHON_CLIENT_PACKET_BYTES
        self._waiting = deque[tuple[int, bytes]]()  # An image's label or top k, or a packet's boxes, after its k.

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, tag: int, record: dict[str, Any] | None) -> None:
        """None stands for an image that would not decode."""
        k = 0
        if self._has_boxes:
            entries = _of_boxes(tag, record["boxes"][:_MOST_BOXES] if record else [])
        elif self._k and (record or self._pads_top_k):
            words = [each["index"] | _scaled(each["score"], 0x7FFF) << 16 for each in (record["top"] if record else [])]
            k = self._k if self._pads_top_k else len(words)
            entries = [[tag, *words, *[NO_LABEL] * (k - len(words))]]
        else:
            entries = [[tag, record["top"][0]["index"] if record else -1]]
        self._waiting += [(k, struct.pack(f"<{len(entry)}i", *entry)) for entry in entries]

    def require_room(self) -> None:
        """A client may send all its images before it reads a result, and those then wait here."""
        if len(self._waiting) * (_BYTES_AN_ENTRY + 4 * (WORDS if self._has_boxes else self._k + 2)) > _MOST_BYTES:
            raise Refusal("too many results are unread; send fewer images at a time")

    def next_packet(self) -> Packet:
        if self._has_boxes:
            return Packet(Command.BB_INFERENCE_RESULT, _words(self._waiting.popleft()[1]))
        k, entries = self._waiting[0][0], list[bytes]()
        room = (WORDS - 2) // (k + 1) if k else _LABELS_A_PACKET
        while self._waiting and self._waiting[0][0] == k and len(entries) < room:
            entries.append(self._waiting.popleft()[1])
        command = Command.TOPK_INFERENCE_RESULT if k else Command.INFERENCE_RESULT
        return Packet(command, (len(entries), k, *_words(b"".join(entries))))


def _of_boxes(tag: int, boxes: list[dict[str, Any]]) -> list[list[int]]:
    entries = []
    for first in range(0, len(boxes), _BOXES_A_PACKET):
        some = boxes[first : first + _BOXES_A_PACKET]
        entries.append(entry := [tag, len(some) | len(boxes) << 16])
        for box in some:
            x, y, w, h = (_scaled(box[name], 0x7FFF) for name in ("cx", "cy", "w", "h"))
            entry += [y << 16 | x, h << 16 | w, _scaled(box["score"], 0x3FFFFFFF), box["index"]]
    return entries or [[tag, 0]]


def _scaled(fraction: float | None, peak: int) -> int:
    return round(min(max(fraction or 0, 0), 1) * peak)


def _words(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 4}i", packed)
