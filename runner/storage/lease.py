"""Lets one process revoke another's right to change files, even if that one is frozen or unreachable.

A lease is an empty folder. Its holder names each file that it creates, renames or removes by a path that leads through
that folder, so the system refuses all of those operations once the folder is removed. The holder can still write to
files that it has open, so its successor works on copies of those.
"""

import os
import shutil
from contextlib import suppress
from typing import NamedTuple

from runner.storage.template import partial_path


class Lease(NamedTuple):
    folder: str  # An absolute path without symbolic links.
    has_predecessor: bool  # Whether the holder of an earlier lease may still be alive.


_held: Lease | None = None


def hold(lease: Lease | None) -> None:
    """Makes `through_lease` use this lease for the rest of the process's life."""
    global _held
    _held = lease


def through_lease(path: str | os.PathLike[str]) -> str:
    """Returns a path to the same file that works only while this process's lease exists, if it holds one."""
    if _held is None:
        return os.fspath(path)
    return _held.folder + "/.." * _held.folder.count("/") + os.path.abspath(path)


def take_over(path: str, keeps_content: bool) -> None:
    """Replaces the file with a copy, or removes it, so that no earlier lease holder has the file at `path` open."""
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
