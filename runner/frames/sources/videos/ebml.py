"""Parses the headers of EBML elements, of which Matroska and WebM files are made."""

from typing import NamedTuple

SEGMENT = 0x18538067
MOST_HEADER_BYTES = 12
_MOST_ID_BYTES = 4


class ElementHeader(NamedTuple):
    kind: int
    nbytes: int  # Of the header itself.
    length: int  # Of the content that follows it.
    is_length_known: bool  # A file that was written to a pipe has all ones in place of some lengths.


def parse_header(head: bytes) -> ElementHeader | None:
    """Returns the header that `head` begins with, or None if it cannot be one. Missing bytes count as zeros."""
    head = head.ljust(MOST_HEADER_BYTES, b"\0")
    id_bytes = _number_bytes(head[0])
    if id_bytes > _MOST_ID_BYTES or not head[id_bytes]:
        return None
    length_bytes = _number_bytes(head[id_bytes])
    all_ones = (1 << 7 * length_bytes) - 1
    length = int.from_bytes(head[id_bytes : id_bytes + length_bytes]) & all_ones
    return ElementHeader(int.from_bytes(head[:id_bytes]), id_bytes + length_bytes, length, length != all_ones)


def _number_bytes(first_byte: int) -> int:
    """Returns the size of a number, which is one byte more than its first byte has leading zeros."""
    return 9 - first_byte.bit_length()
