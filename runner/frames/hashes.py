"""The hashes that a checksum file can name, under FFmpeg's names."""

import hashlib
import zlib
from collections.abc import Callable
from typing import Any

import xxhash


def _hashlib(name: str) -> Callable[[Any], str]:
    return lambda data: hashlib.new(name, data, usedforsecurity=False).hexdigest()


FRAMECRC = "framecrc"  # A framecrc file names no hash. It uses Adler-32, seeded with 0 and not the standard's 1.

HASHES: dict[str, Callable[[Any], str]] = {
    "XXH128": xxhash.xxh3_128_hexdigest,
    "MD5": _hashlib("md5"),
    "SHA160": _hashlib("sha1"),
    **{f"SHA{bits}": _hashlib(f"sha{bits}") for bits in (224, 256, 384, 512)},
    **{f"SHA512/{bits}": _hashlib(f"sha512_{bits}") for bits in (224, 256)},
    "RIPEMD160": _hashlib("ripemd160"),
    "CRC32": lambda data: f"{zlib.crc32(data):08x}",
    "ADLER32": lambda data: f"{zlib.adler32(data):08x}",
    FRAMECRC: lambda data: f"0x{zlib.adler32(data, 0):08x}",
}

WRITTEN_WITH = {"framehash": "XXH128", "framemd5": "MD5", "framecrc": FRAMECRC}
