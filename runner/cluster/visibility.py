"""Checks that a node sees the same files as the submitting machine."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from runner.errors import InputError
from runner.frames.sources.listing import list_files
from runner.job.model import ExecutorConfig, Job
from runner.storage import streams
from runner.storage.checkpoint_store import CheckpointStore
from runner.storage.template import Template, existing_folder
from runner.supervisor.executor_files import reads
from runner.task.task import Options


class PathProbe(NamedTuple):
    """A file or folder that a node must find, with the size that it has on the submitting machine."""

    path: str
    size: int | None  # None for a folder.
    name: str  # The path that the user is shown if the node does not find it.


class SharedPaths:
    """The paths that a command's jobs read and the folders that they write, which every node must see."""

    def __init__(self, jobs: Iterable[Job], options: Options) -> None:
        self._read: set[str] = set()
        written = {os.path.join(options.dump, "file")} if options.dump else set()
        for job in jobs:
            if not options.is_sweep:
                written.add(str(CheckpointStore(job.file and os.path.abspath(job.file), []).path))
            for executor in job.executors:
                self._read.update(_read_by(executor))
                for config in executor.output_configs:
                    updates = options.update_golden and bool(
                        config.golden and config.golden.path and config.golden.update
                    )
                    written.update(Template(path).render() for _, path, _ in config.written(updates))
        self._written = {existing_folder(path) for path in written if not streams.is_stream(path)}

    @contextmanager
    def probes(self) -> Iterator[list[PathProbe]]:
        """Yields the probes for a node, and keeps a new marker file in each written folder until the block ends.

        That a node has a folder does not show that the folder is shared, since every node has its own /tmp.
        """
        found = []
        with ExitStack() as markers:
            for path in sorted(self._read):
                with suppress(OSError):
                    found.append(PathProbe(path, _size(path), path))
            for folder in sorted(self._written):
                with suppress(OSError):
                    marker = markers.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=".runner-"))
                    found.append(PathProbe(marker.name, 0, folder))
            yield found


def first_missing(probes: Iterable[PathProbe]) -> str | None:
    """Returns the name of the first probe that this node does not find at its size, or None."""
    for probe in probes:
        with suppress(OSError):
            if _size(probe.path) == probe.size:
                continue
        return probe.name
    return None


def _read_by(executor: ExecutorConfig) -> Iterator[str]:
    """Yields the paths that the executor reads, with only the first and the last of its input files."""
    yield from (os.fspath(path) for _, path in reads(executor))
    with suppress(InputError):
        files = list_files(executor.input).files
        yield from (file.path for file in (*files[:1], *files[-1:]))


def _size(path: str) -> int | None:
    return None if os.path.isdir(path) else os.path.getsize(path)
