"""Answers: results as INFCOM's words, waiting for their turn on the wire."""

import struct
from collections import deque
from typing import Any

from runner.server.wire import WORDS, Command, Packet, Refusal

MOST_K = 5
NO_LABEL = 0xFFFF
_LABELS_A_PACKET, _BOXES_A_PACKET, _MOST_BOXES = 6, 3, 0x7FFF
_MOST_BYTES, _BYTES_AN_ENTRY = 32 << 20, 48


class Answers:
    """One thread may add while another takes."""

    def __init__(self, k: int, has_boxes: bool) -> None:
        self._k, self._has_boxes = k, has_boxes
        self._waiting = deque[bytes]()  # An image's label or top k, or a packet's boxes.

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, tag: int, record: dict[str, Any] | None) -> None:
        """None stands for an image that would not decode."""
        if self._has_boxes:
            entries = _of_boxes(tag, record["boxes"][:_MOST_BOXES] if record else [])
        elif self._k:
            words = [each["index"] | _scaled(each["score"], 0x7FFF) << 16 for each in (record["top"] if record else [])]
            entries = [[tag, *words, *[NO_LABEL] * (self._k - len(words))]]
        else:
            entries = [[tag, record["top"][0]["index"] if record else -1]]
        self._waiting += [struct.pack(f"<{len(entry)}i", *entry) for entry in entries]

    def require_room(self) -> None:
        """A client may send all its images before it reads a result, and those then wait here."""
        if len(self._waiting) * (_BYTES_AN_ENTRY + 4 * (WORDS if self._has_boxes else self._k + 2)) > _MOST_BYTES:
            raise Refusal("too many results are unread; send fewer images at a time")

    def next_packet(self) -> Packet:
        if self._has_boxes:
            return Packet(Command.BB_INFERENCE_RESULT, _words(self._waiting.popleft()))
        count = min(len(self._waiting), (WORDS - 2) // (self._k + 1) if self._k else _LABELS_A_PACKET)
        words = _words(b"".join(self._waiting.popleft() for _ in range(count)))
        return Packet(Command.TOPK_INFERENCE_RESULT if self._k else Command.INFERENCE_RESULT, (count, self._k, *words))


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
