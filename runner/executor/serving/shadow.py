"""Reads the files that clients name in place of sending images. They must be in the folder that `--shadow` gives."""

import os
from pathlib import Path

from runner.server.protocol import MAX_IMAGE_BYTES, SessionError

_MAX_NAME_BYTES = 4096


def read_shadow_file(folder: str, name_bytes: bytearray) -> bytearray:
    """Returns the content of the named file. Raises SessionError if the name is invalid or leads out of `folder`.

    `folder` must have its symbolic links resolved. A missing or unreadable file gives no bytes, and so counts as an
    image that does not decode.
    """
    name = os.fsdecode(bytes(name_bytes[: _MAX_NAME_BYTES + 1]).rstrip(b"\0"))
    if "\0" in name or len(name_bytes) > _MAX_NAME_BYTES:
        raise SessionError("a file name was expected, and this is none")
    _require_inside(folder, path := os.path.join(folder, name), name)
    try:
        # A symbolic link may have appeared since the check above, so the handle is checked too. O_PATH does not open
        # the file itself, which for a device could have side effects.
        handle = os.open(path, os.O_PATH)
    except OSError:
        return bytearray()
    try:
        _require_inside(folder, opened := f"/proc/self/fd/{handle}", name)
        if os.path.getsize(opened) > MAX_IMAGE_BYTES:
            raise SessionError(f"an image's size is at most {MAX_IMAGE_BYTES} bytes, unlike that of {name}")
        return bytearray(Path(opened).read_bytes() if os.path.isfile(opened) else b"")
    except OSError:
        return bytearray()
    finally:
        os.close(handle)


def _require_inside(folder: str, path: str, name: str) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(folder):
        raise SessionError(f"a name leaves the shadow folder: {name}")
