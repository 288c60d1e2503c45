"""The header of an NNEF tensor file, in the final layout and the provisional one of 2017."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from runner.rounding import ceil_div

HEADER_BYTES = 128
_MAGIC = b"\x4e\xef\x01\x00"
_MOST_AXES = 8
_KINDS = {0: "f", 1: "u", 4: "i"}  # The codes between are of quantised items.


class NnefHeader(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int


def parse_header(content: bytes) -> NnefHeader:
    """Returns the dtype, shape and data offset. Raises ValueError with a phrase that follows the file's name."""
    head = content[:HEADER_BYTES].ljust(HEADER_BYTES, b"\0")
    length, rank = struct.unpack_from("<II", head, 4)
    if not head.startswith(_MAGIC) or rank > _MOST_AXES:
        raise ValueError("is not an NNEF tensor")
    shape = struct.unpack_from(f"<{rank}I", head, 12)
    bits, code = struct.unpack_from("<II", head, 44)
    offset = HEADER_BYTES
    if not bits or length != ceil_div(math.prod(shape) * bits, 8):
        # The provisional layout has the data's offset where the final one has its length.
        offset, (code, bits) = length, struct.unpack_from("<BB", head, 12 + 4 * rank)
        code = 0 if code == 0 else -1
    if code not in _KINDS or bits not in (8, 16, 32, 64) or (code, bits) == (0, 8):
        raise ValueError("is a damaged NNEF tensor, or one whose items are not plain floats or integers")
    return NnefHeader(np.dtype(f"<{_KINDS[code]}{bits // 8}"), shape, offset)


def header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Returns a header in the final layout. Raises ValueError if that layout cannot describe the tensor."""
    length, code = math.prod(shape) * dtype.itemsize, next(code for code, kind in _KINDS.items() if kind == dtype.kind)
    if length >= 2**32 or len(shape) > _MOST_AXES:
        raise ValueError(f"holds at most 4 GiB, in {_MOST_AXES} axes")
    sides = (*shape, *[0] * (_MOST_AXES - len(shape)))
    fields = struct.pack("<12I", length, len(shape), *sides, 8 * dtype.itemsize, code)
    return (_MAGIC + fields).ljust(HEADER_BYTES, b"\0")
