"""Encodes and decodes the pixels of plain PNG files, with libdeflate, which is two to four times as fast as zlib."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import imagecodecs
import numpy as np

from runner.frames.spec import Array

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER = struct.Struct(">IIBBBBB")  # Width, height, depth, colour type, compression, filtering and interlacing.
COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # By the number of channels.
_NO_FILTER, _SUB_FILTER = 0, 1
_SAMPLED_ROWS = 16
_STRIP_BYTES = 1 << 20
_MOST_BYTES_COPIED = 16 << 20
_MOST_CHUNK_BYTES = 1 << 30


def encode(pixels: Array) -> Iterator[bytes]:
    """Yields the parts of a file for height x width x channels of 8 or 16 bits."""
    rows = pixels.astype(pixels.dtype.newbyteorder(">"), copy=False).reshape(len(pixels), -1).view(np.uint8)
    step, filtered = pixels[0, 0].nbytes, np.empty((len(rows), rows.shape[1] + 1), np.uint8)
    filtered[:, 0], filtered[:, 1 : 1 + step] = _SUB_FILTER, rows[:, :step]
    np.subtract(rows[:, step:], rows[:, :-step], out=filtered[:, 1 + step :])
    return _file(pixels, _compressed(filtered))


def _compressed(filtered: Array) -> Iterator[bytes]:
    """Compresses with the fastest method that does as well on a sample as run-length coding, which OpenCV uses.

    Looking for repeats pays on most pictures, and costs bytes on those with fine noise.
    """
    sample = filtered[:: max(len(filtered) // _SAMPLED_ROWS, 8)].copy()
    by_runs = sum(map(len, _with_zlib(sample, zlib.Z_RLE)))
    if len(_with_libdeflate(sample, 1)) <= by_runs:
        return iter([_with_libdeflate(filtered, 1)])
    is_huffman_enough = sum(map(len, _with_zlib(sample, zlib.Z_HUFFMAN_ONLY))) <= by_runs
    return _with_zlib(filtered, zlib.Z_HUFFMAN_ONLY if is_huffman_enough else zlib.Z_RLE)


def _with_libdeflate(rows: Array, level: int) -> bytes:
    return bytes(imagecodecs.deflate_encode(_flat(rows), level=level))


def _with_zlib(rows: Array, strategy: int) -> Iterator[bytes]:
    compressor, flat = zlib.compressobj(1, memLevel=9, strategy=strategy), _flat(rows)
    yield from (compressor.compress(flat[at : at + _STRIP_BYTES]) for at in range(0, flat.size, _STRIP_BYTES))
    yield compressor.flush()


def decode(content: bytes, parts: Iterable[memoryview], pixels: Array) -> None:
    """Decodes a file whose IDAT chunks hold `parts` into 8-bit `pixels`. Raises an error at any damage.

    libdeflate inflates them, and checks their checksum. libpng then gets them uncompressed, only to undo the filters.
    That takes memory for a second copy, so libpng decodes a large picture on its own.
    """
    if pixels.size > _MOST_BYTES_COPIED:
        _with_libpng(content, pixels)
        return
    lines = np.empty((len(pixels), pixels[0].size + 1), np.uint8)
    if len(imagecodecs.deflate_decode(b"".join(parts), out=_flat(lines))) != lines.size:
        raise ValueError("its pixels are cut short")
    height = max(_STRIP_BYTES // lines.shape[1], 1)
    for top in range(0, len(pixels), height):
        first = max(top - 1, 0)
        if top:  # A row's filter may refer to the row above.
            lines[first, 0], lines[first, 1:] = _NO_FILTER, pixels[first].reshape(-1)
        strip = pixels[first : top + height]
        _with_libpng(b"".join(_file(strip, [_with_libdeflate(lines[first : top + height], 0)])), strip)


def _with_libpng(content: bytes, pixels: Array) -> None:
    imagecodecs.png_decode(content, out=pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _flat(rows: Array) -> Any:
    return rows.reshape(-1)


def _file(pixels: Array, compressed: Iterable[bytes]) -> Iterator[bytes]:
    height, width, channels = pixels.shape
    yield SIGNATURE
    yield from _chunk(b"IHDR", HEADER.pack(width, height, 8 * pixels.itemsize, COLOUR_TYPES[channels], 0, 0, 0))
    for part in compressed:
        for at in range(0, len(part), _MOST_CHUNK_BYTES):
            yield from _chunk(b"IDAT", part[at : at + _MOST_CHUNK_BYTES])
    yield from _chunk(b"IEND", b"")


def _chunk(kind: bytes, content: bytes) -> tuple[bytes, bytes, bytes]:
    checksum = imagecodecs.deflate_crc32(content, zlib.crc32(kind)) if content else zlib.crc32(kind)
    return len(content).to_bytes(4) + kind, content, checksum.to_bytes(4)
