"""Finds the same files as `glob`, without holding all of a folder's names in memory."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase


def files_matching(folder: str, pattern: str) -> Iterator[str]:
    """Yields the matches other than folders. `**` stands for any depth, and wildcards do not match a leading dot."""
    name, slash, rest = pattern.partition("/")
    rest = rest.lstrip("/")
    if name == "**" and slash:
        yield from files_matching(folder, rest)
    for path in _named(folder, name):
        if not os.path.isdir(path):
            if not slash:
                yield path
        elif name == "**" or slash:
            yield from files_matching(path, pattern if name == "**" else rest)


def _named(folder: str, pattern: str) -> Iterator[str]:
    if not re.search(r"[*?[]", pattern):
        if pattern and os.path.lexists(path := os.path.join(folder, pattern)):
            yield path
        return
    with suppress(OSError), os.scandir(folder or ".") as entries:
        for entry in entries:
            if (pattern[0] == "." or entry.name[0] != ".") and fnmatchcase(entry.name, pattern):
                yield os.path.join(folder, entry.name)
