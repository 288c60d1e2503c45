"""Whether a node sees the files that this machine does."""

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
from runner.supervisor.path_conflicts import reads
from runner.task.task import Options


class Sight(NamedTuple):
    path: str
    size: int | None  # None for a folder.
    name: str  # For the user.


class SharedPaths:
    """The places that a command's jobs use."""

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
    def sights(self) -> Iterator[list[Sight]]:
        """Every node has a /tmp, so a folder that is written to is shown to be shared by a new file in it."""
        found = []
        with ExitStack() as markers:
            for path in sorted(self._read):
                with suppress(OSError):
                    found.append(Sight(path, _size(path), path))
            for folder in sorted(self._written):
                with suppress(OSError):
                    marker = markers.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=".runner-"))
                    found.append(Sight(marker.name, 0, folder))
            yield found


def first_unseen(sights: Iterable[Sight]) -> str | None:
    """On a node."""
    for sight in sights:
        with suppress(OSError):
            if _size(sight.path) == sight.size:
                continue
        return sight.name
    return None


def _read_by(executor: ExecutorConfig) -> Iterator[str]:
    yield from (os.fspath(path) for _, path in reads(executor))
    with suppress(InputError):
        files = list_files(executor.input).files
        yield from (file.path for file in (*files[:1], *files[-1:]))


def _size(path: str) -> int | None:
    return None if os.path.isdir(path) else os.path.getsize(path)
