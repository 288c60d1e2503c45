"""Lets one process take away another's right to change files, even if that one is frozen or out of reach.

A lease is an empty folder. Its holder names each file that it creates, renames or removes by a path that leads through
that folder, so the system refuses all of those from the moment that the folder is removed. Files that the holder has
open are dealt with by its successor, which leaves them to it and works on copies.
"""

import os
import shutil
from contextlib import suppress
from typing import NamedTuple

from runner.storage.template import partial_path


class Lease(NamedTuple):
    folder: str  # A real path.
    has_predecessor: bool  # Whether the holder of an earlier one may still be alive.


_held: Lease | None = None


def hold(lease: Lease | None) -> None:
    """For the rest of this process's life."""
    global _held
    _held = lease


def through_lease(path: str | os.PathLike[str]) -> str:
    if _held is None:
        return os.fspath(path)
    return _held.folder + "/.." * _held.folder.count("/") + os.path.abspath(path)


def take_over(path: str, keeps_content: bool) -> None:
    """Afterwards no predecessor has the file at `path` open."""
    if _held is None or not _held.has_predecessor:
        return
    path, copy = through_lease(path), through_lease(partial_path(path))
    with suppress(FileNotFoundError):
        os.remove(copy)
    with suppress(FileNotFoundError):
        if not keeps_content:
            os.remove(path)
            return
        shutil.copyfile(path, copy)
        with open(copy, "rb") as file:
            os.fsync(file.fileno())
        os.replace(copy, path)
