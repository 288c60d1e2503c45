"""Turns an input's paths into its files, in order."""

import itertools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache, partial, reduce
from typing import NamedTuple

from runner.errors import InputError
from runner.frames import containers, signatures
from runner.frames.sources.keys import InputKeys
from runner.keys.kinds import UserPath
from runner.storage.spill import SpillList, SpillSet
from runner.storage.state import AppendLog
from runner.storage.template import Template, is_leftover
from runner.storage.wildcards import files_matching

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_CLUTTER = ("thumbs.db", "ehthumbs.db", "desktop.ini")
_MOST_SEARCHED = 10_000  # Of the names below a folder. A note is not worth a walk through a whole disk.


class InputFile(NamedTuple):
    path: str
    source: str  # The file's name in outputs and reports: its path below the fixed prefix of the input.


@dataclass
class Listing:
    files: AppendLog[InputFile] = field(default_factory=AppendLog)
    # Files that matched, but are of no kind that holds frames.
    ignored: AppendLog[str] = field(default_factory=AppendLog)


def natural_order(path: str) -> str:
    """Returns a sort key that puts 2 before 10, and compares letter case last. It ends with a NUL and the path."""

    def by_length(number: re.Match[str]) -> str:
        digits = number[0].lstrip("0")
        return f"\0\2{chr(len(digits))}{digits}"

    # The end of the path sorts first, then the end of a name, then a number, and then any other character.
    return re.sub("[0-9]+", by_length, path.casefold().replace("/", "\0\1")) + f"\0\0{path}"


def names_many(path: UserPath) -> bool:
    """Returns whether a path is a folder, glob or numbered pattern. A name that exists is never a pattern."""
    if os.path.lexists(path):
        return os.path.isdir(path)
    return _count_fixed_names(path) < len(path.text.split("/")) or Template(path).is_numbered


def _count_fixed_names(path: UserPath) -> int:
    """Returns how many of the path's names come before the first that has a wildcard and is not an existing folder."""
    names = path.text.split("/")
    for at, name in enumerate(names):
        if _WILDCARD.search(name) and not os.path.isdir(path.joined("/".join(names[: at + 1]))):
            return at
    return len(names)


def could_match(path: UserPath, candidate: str) -> bool:
    """Returns whether a file written at `candidate` would be among those that `path` names."""
    if not names_many(path):
        return os.path.realpath(path) == os.path.realpath(candidate) or os.fspath(path) == os.path.dirname(candidate)
    if Template(path).is_numbered:
        return bool(Template(path).match(candidate))
    prefix, pattern = _split(path)
    names = os.path.relpath(os.path.realpath(candidate), os.path.realpath(prefix)).split("/")
    return names[0] != ".." and _matches(pattern.split("/"), names)


def list_files(keys: InputKeys) -> Listing:
    listing, prefixes = Listing(), []
    groups: list[Iterable[str]] = []
    for path in keys.path:
        if path.is_standard_stream:
            return Listing(AppendLog([InputFile("-", "stdin")]))
        if not names_many(path):
            groups.append([os.fspath(path)])
            prefixes.append(os.path.dirname(path))
            continue
        prefix, found = _expand(path)
        is_wanted = lru_cache(partial(may_hold_frames, keys=keys, path=path))
        wanted, ignored = SpillSet(), SpillSet()
        for each in found:
            extension = os.path.splitext(each)[1]
            if is_wanted("name" + extension) and (extension or keys.declared or not _has_no_signature(each)):
                wanted.add(natural_order(each))
            else:
                ignored.add(each)
        if not wanted:
            hint = "; raw files need 'format' and 'size'" if ignored else ""
            if os.path.isdir(path) and with_subfolders(keys).path != keys.path:
                hint = f"; to read its subfolders, write {os.path.join(str(path), '**/*')}"
            raise InputError(f"{path} has no files of frames{hint}", keys.place("path"))
        listing.ignored.extend(ignored)
        groups.append(key.rpartition("\0")[2] for key in wanted)
        prefixes.append(prefix)
    common = os.path.commonpath(prefixes).rstrip("/") + "/" if prefixes else ""
    listing.files.extend(InputFile(path, path.removeprefix(common)) for group in groups for path in group)
    return listing


def with_subfolders(keys: InputKeys) -> InputKeys:
    """Returns the keys with a pattern for the subfolders of each folder that has those, and no files of frames."""

    def expanded(path: UserPath) -> UserPath:
        if not os.path.isdir(path) or any(may_hold_frames(each, keys, path) for each in _expand(path)[1]):
            return path
        below = UserPath(os.fspath(path), "*/**/*")
        return below if any(_expand(below)[1]) else path

    return keys.model_copy(update={"path": tuple(map(expanded, keys.path))})


def subfolder_notes(keys: InputKeys) -> Iterator[str]:
    """Yields a note for the first folder that has files of frames in a subfolder which the input does not name too."""
    folders = {os.path.realpath(path): path for path in keys.path if os.path.isdir(path)}
    for path in folders.values():
        inside = (each.path for each in _visible(os.fspath(path)) if each.is_dir())
        others = (each for each in inside if os.path.realpath(each) not in folders)
        for entry in itertools.islice(_below(itertools.islice(others, _MOST_SEARCHED)), _MOST_SEARCHED):
            if not entry.is_dir() and not is_leftover(entry.name) and may_hold_frames(entry.name, keys, path):
                found, pattern = os.path.relpath(entry.path, path), os.path.join(str(path), "**/*")
                yield f"left out the subfolders of {path}, with files such as {found}; to read them, write {pattern}"
                return


def _visible(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] != "." and entry.name.lower() not in _CLUTTER and not _is_broken_link(entry):
                yield entry


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry)


def _below(folders: Iterable[str]) -> Iterator[os.DirEntry[str]]:
    """Yields what the folders hold at any depth, the shallowest first."""
    waiting = deque(sorted(folders))
    while waiting:
        for entry in _visible(waiting.popleft()):
            yield entry
            if entry.is_dir():
                waiting.append(entry.path)


def _split(path: UserPath) -> tuple[str, str]:
    """Returns the fixed folder, and the pattern below it. The pattern's extension matches in any letter case."""
    if os.path.isdir(path):
        return os.fspath(path), "*"
    names, fixed = path.text.split("/"), _count_fixed_names(path)
    pattern = re.sub(
        r"\.[A-Za-z0-9]+$",
        lambda extension: re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", extension[0].lower()),
        "/".join(names[fixed:]),
    )
    return path.joined("/".join([*names[:fixed], ""])), pattern


def _expand(path: UserPath) -> tuple[str, Iterable[str]]:
    if Template(path).is_numbered and not os.path.isdir(path):
        found = SpillList(Template(path).existing())
        folders = (folder for folder, _ in itertools.groupby(found, os.path.dirname))
        return reduce(lambda a, b: os.path.commonpath([a, b]), folders) if found else "", found
    prefix, pattern = _split(path)
    files = (each for each in files_matching(prefix, pattern) if os.path.basename(each).lower() not in _CLUTTER)
    return prefix, (each for each in files if not is_leftover(each) or is_leftover(path.text))


def may_hold_frames(file: str, keys: InputKeys, path: UserPath) -> bool:
    extension = os.path.splitext(file)[1].lower()
    if keys.declared or (extension == path.extension and not os.path.isdir(path)):
        return True
    return containers.by_extension(file) in ("image", "video", "y4m", "npy", "npz") or extension == ".dat"


def _has_no_signature(path: str) -> bool:
    """Returns whether a file's first bytes show no known kind, as with a README that `**/*` has matched."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return signatures.by_signature(file.read(signatures.SIGNATURE_BYTES))[0] is None
    return False


def _matches(pattern: list[str], names: list[str]) -> bool:
    if not pattern or not names:
        return not pattern and not names
    if pattern[0] == "**":
        return _matches(pattern[1:] or ["*"], names) or _matches(pattern, names[1:])
    return fnmatchcase(names[0], pattern[0]) and _matches(pattern[1:], names[1:])
