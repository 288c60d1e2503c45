"""Reads the files that clients name, from the shadow folder and nowhere else."""

import os
from pathlib import Path

from runner.server.wire import IMAGE_BYTES, Refusal

_LONGEST_NAME = 4096


def read_shadowed(folder: str, sent: bytearray) -> bytearray:
    """`folder` is a real path. A file that is missing or unreadable has no bytes, and so does not decode."""
    name = os.fsdecode(bytes(sent[: _LONGEST_NAME + 1]).rstrip(b"\0"))
    if "\0" in name or len(sent) > _LONGEST_NAME:
        raise Refusal("a file name was expected, and this is none")
    _require_inside(folder, path := os.path.join(folder, name), name)
    try:
        # Without opening it, as a device would notice that. A link may have been put in the way since the first look.
        handle = os.open(path, os.O_PATH)
    except OSError:
        return bytearray()
    try:
        _require_inside(folder, found := f"/proc/self/fd/{handle}", name)
        if os.path.getsize(found) > IMAGE_BYTES:
            raise Refusal(f"an image's size is at most {IMAGE_BYTES} bytes, unlike that of {name}")
        return bytearray(Path(found).read_bytes() if os.path.isfile(found) else b"")
    except OSError:
        return bytearray()
    finally:
        os.close(handle)


def _require_inside(folder: str, path: str, name: str) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(folder):
        raise Refusal(f"a name leaves the shadow folder: {name}")
