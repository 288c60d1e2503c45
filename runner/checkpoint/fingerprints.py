"""Digests of an executor's keys and fingerprints of its files, which show when a checkpoint is out of date."""

import json
import os
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from stat import S_ISDIR
from typing import TypeAlias

import xxhash

from runner.errors import InputError, shown
from runner.frames.sources.listing import InputFile, list_files
from runner.job.model import ExecutorConfig
from runner.keys.model import Keys
from runner.stages.core.host import HostStage
from runner.storage.spill import SpillMap
from runner.storage.state import StaleCheckpoint

# Small files go by their content, which a checkout or a copy leaves the same. The rest go by their size, their
# modification time and their status change time (ctime), which every write renews and no program can set back.
_BYTES_HASHED, _LEAST_FILE_BYTES = 16 << 20, 1 << 10
_HASHED, _CTIME = "xxh3 ", ", ctime "
IGNORED = "ignored"  # As a fingerprint, it withdraws the earlier fingerprints of its file.

Fingerprints: TypeAlias = Iterable[tuple[str, str]]  # Pairs of a path and its fingerprint.


def digest_of(executor: ExecutorConfig, updates_golden: bool, is_timed: bool = False) -> str:
    """Returns a digest of the keys that decide the result. It leaves out those, such as `timeout`, that do not.

    With `is_timed`, it also covers the keys of stages that change only their speed.
    """
    listed = executor.stages.listed  # Version 0.1 had a list of stages on the device, and then one or none on the host.
    stages = (listed[:-1], listed[-1]) if listed and isinstance(listed[-1], HostStage) else (listed, None)
    # It also had one output and one golden, or none, and not lists of them.
    outputs, goldens = (each if each[1:] else next(iter(each), None) for each in (executor.outputs, executor.goldens))
    parts = executor.input, stages, outputs, goldens, executor.keys.on_bad_input, updates_golden
    return digest_of_keys((*parts, executor.accuracy) if executor.accuracy else parts, is_timed)


def digest_of_keys(parts: object, is_timed: bool = False) -> str:
    """Returns a digest of nested keys. Checkpoints store it, so a Keys class or field must never be renamed."""

    def plain(value: object) -> object:
        if isinstance(value, Keys):
            omitted = frozenset() if is_timed else value.speed_keys
            keys = {name: each for name, each in value if name not in omitted}
            return [type(value).__name__, keys, sorted(value.model_fields_set - omitted)]
        return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)

    return xxhash.xxh3_128_hexdigest(json.dumps(parts, default=plain).encode())


def stage_and_golden_files(executor: ExecutorConfig) -> Iterator[str]:
    """Yields the files besides the input that the result depends on: those of stages, goldens and the truth."""
    yield from map(os.fspath, executor.stages.files())
    yield from golden_files(executor)
    yield from executor.accuracy.files() if executor.accuracy else ()


def golden_files(executor: ExecutorConfig) -> Iterator[str]:
    for golden in (config.golden for config in executor.output_configs if config.golden):
        if golden.template and golden.template.by_stem:
            yield from golden.template.existing()
        else:
            with suppress(InputError):
                yield from (file.path for file in list_files(golden).files)


def fingerprints_for(executor: ExecutorConfig, inputs: Iterable[InputFile]) -> Iterator[tuple[str, str]]:
    yield from fingerprints_of(stage_and_golden_files(executor))
    yield from fingerprints_of(file.path for file in inputs if file.path)


class Fingerprinter:
    """Fingerprints files by their content until it has read 16 MiB, and then by their size and times."""

    def __init__(self, hashes: bool = True, least_file_bytes: int = _LEAST_FILE_BYTES) -> None:
        """Each file counts as at least `least_file_bytes`, so that very many small files are not all opened."""
        self._left, self._least_file_bytes = _BYTES_HASHED if hashes else 0, least_file_bytes

    def fingerprint(self, path: str) -> str:
        """Returns a text that changes whenever the file does. It is empty if there is no such file."""
        try:
            stat = os.stat(path)
            if S_ISDIR(stat.st_mode):
                return "folder"
            if stat.st_size < self._left:
                self._left -= max(stat.st_size, self._least_file_bytes)
                with open(path, "rb", buffering=0) as file:
                    return _HASHED + xxhash.xxh3_128_hexdigest(file.read())
        except OSError:
            return ""
        return f"{stat.st_size} bytes at {stat.st_mtime_ns}{_CTIME}{stat.st_ctime_ns}"


def fingerprints_of(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    fingerprinter = Fingerprinter()
    return ((path, fingerprinter.fingerprint(path)) for path in paths)


def fingerprints_as_in_0_1(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Returns the fingerprints that version 0.1 would give, which hashed fewer files and did not look at ctime."""
    fingerprinter = Fingerprinter(least_file_bytes=64 << 10)
    return ((path, fingerprinter.fingerprint(path).partition(_CTIME)[0]) for path in paths)


def change_to(path: str, fingerprint: str) -> str | None:
    """Says how the file differs from its fingerprint, or returns None if it does not."""
    now = Fingerprinter(hashes=fingerprint.startswith(_HASHED)).fingerprint(path)
    without_ctime = now.partition(_CTIME)[0]
    if fingerprint in (now, without_ctime, IGNORED):  # The fingerprints of older checkpoints have no ctime.
        return None
    if without_ctime == fingerprint.partition(_CTIME)[0]:
        return "has changed, or has been replaced, linked or given other permissions"
    return "is gone" if not now else "has changed" if fingerprint else "is new"


def require_unchanged(taken: Fingerprints) -> SpillMap:
    """Returns the fingerprints by path, or raises StaleCheckpoint. A file's last fingerprint is the one that counts."""
    fingerprints = SpillMap(taken)
    for path, fingerprint in fingerprints.items():
        if change := change_to(path, fingerprint):
            raise StaleCheckpoint(f"{shown(path)} {change}")
    return fingerprints


def require_known(needed: Iterable[str], *known: Container[str]) -> None:
    """Raises StaleCheckpoint if a file is in none of `known`."""
    if new := next((path for path in needed if not any(path in each for each in known)), None):
        raise StaleCheckpoint(f"{shown(new)} is new")
