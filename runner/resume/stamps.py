"""What an executor's result depends on, in a form that shows when it has changed."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR

import xxhash

from runner.errors import InputError, shown
from runner.frames.sources.listing import InputFile, list_files
from runner.frames.spill import SpillMap
from runner.frames.state import Stale
from runner.job.model import Executor
from runner.keys.model import Keys

# Small files go by their content, which a checkout or a copy leaves the same. The rest go by their size and time.
_BYTES_HASHED, _LEAST_CHARGE = 16 << 20, 64 << 10
_HASHED = "xxh3 "


def digest_of(executor: Executor, updates_golden: bool) -> str:
    """Of the keys that decide its result. Those that only say how to run it, such as `timeout`, are not among them."""
    stages = executor.stages.on_device, executor.stages.on_host
    parts = executor.input, stages, executor.output, executor.golden, executor.keys.on_bad_input, updates_golden
    return digest_of_keys(parts)


def digest_of_keys(parts: object) -> str:
    def plain(value: object) -> object:
        if isinstance(value, Keys):
            return [type(value).__name__, dict(value), sorted(value.model_fields_set)]
        return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)

    return xxhash.xxh3_128_hexdigest(json.dumps(parts, default=plain).encode())


def stage_and_golden_files(executor: Executor) -> Iterator[str]:
    yield from map(os.fspath, executor.stages.files())
    for golden in (end.golden for end in executor.ends if end.golden):
        if golden.template and golden.template.by_stem:
            yield from golden.template.existing()
        else:
            with suppress(InputError):
                yield from (file.path for file in list_files(golden).files)


def stamps_for(executor: Executor, inputs: Iterable[InputFile]) -> Iterator[tuple[str, str]]:
    yield from stamps_of(stage_and_golden_files(executor))
    yield from stamps_of(file.path for file in inputs if file.path)


def stamps_of(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    left = _BYTES_HASHED
    for path in paths:
        stamp = _stamp(path, left)
        left -= max(os.path.getsize(path), _LEAST_CHARGE) if stamp.startswith(_HASHED) else 0
        yield path, stamp


def require_unchanged(taken: Iterable[tuple[str, str]], needed: Iterable[str]) -> None:
    """Raises Stale. Of a file's stamps, the last counts."""
    stamps = SpillMap(taken)
    for path, stamp in stamps.items():
        if (now := _stamp(path, _BYTES_HASHED if stamp.startswith(_HASHED) else 0)) != stamp:
            raise Stale(f"{shown(path)} {'has changed' if now else 'is gone'}")
    if new := next((path for path in needed if path not in stamps), None):
        raise Stale(f"{shown(new)} is new")


def _stamp(path: str, most_hashed: int) -> str:
    try:
        stat = os.stat(path)
        if S_ISDIR(stat.st_mode):
            return "folder"
        if stat.st_size < most_hashed:
            return _HASHED + xxhash.xxh3_128_hexdigest(Path(path).read_bytes())
    except OSError:
        return ""
    return f"{stat.st_size} bytes at {stat.st_mtime_ns}"
