"""Output: sends each frame to its file, and names the files once it is known that they are good."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from runner.errors import Place, RunnerError, counted, os_problem, shown
from runner.frames import containers
from runner.frames.frames import Frames, Product
from runner.frames.sinks import checksums, records, video
from runner.frames.sinks.output_file import OutputFile, publish, sync_folder
from runner.frames.sinks.photo import PhotoWriter
from runner.frames.sinks.writer import Unwritable, Writer
from runner.frames.template import Template, partial_path

WRITERS: dict[str, type[Writer]] = {
    "raw": video.RawWriter,
    "y4m": video.Y4mWriter,
    "npy": video.NpyWriter,
    "dat": video.DatWriter,
    "image": PhotoWriter,
    "framehash": checksums.FramehashWriter,
    "framemd5": checksums.Framemd5Writer,
    "framecrc": checksums.FramecrcWriter,
    "md5": checksums.Md5Writer,
    "jsonl": records.JsonlWriter,
    "csv": records.CsvWriter,
}


class _Open(NamedTuple):
    name: str
    source: str | None  # None if it may hold frames of several.
    target: OutputFile
    writer: Writer


class Output:
    def __init__(self, template: Template, kind: str, place: Place, hold: bool, standard_output: int = 1) -> None:
        """With `hold`, whole files keep their partial names until `publish`."""
        self._template, self._kind, self._place = template, kind, place
        self._hold, self._standard_output = hold, standard_output
        self.is_stream = template.is_single and containers.is_stream(template.render())
        self._open: _Open | None = None
        self._written: set[str] = set()
        self._held: list[tuple[str, str | None]] = []
        self._threads = len(os.sched_getaffinity(0)) + 2  # They encode, and they wait on the disk.
        self._pool = ThreadPoolExecutor(self._threads, "seal")
        self._sealing: deque[Future[None]] = deque()

    def write(self, product: Product) -> None:
        if self._template.by_number and isinstance(product, Frames) and product.origin.count > 1:
            for index in range(product.origin.count):
                self.write(product.part(index))
            return
        if self._open is None or not self._template.is_single:
            name = self._template.render(product.origin.stem, product.origin.first)
            if self._open is None or name != self._open.name:
                self._begin(name, product)
        assert self._open is not None
        with self._blaming(self._open.name):
            self._open.writer.write(product)
            if self.is_stream:
                self._open.target.file.flush()

    def finish(self) -> None:
        """Returns once every file is whole and synced."""
        self._end()
        self._await_sealing(leaving=0)
        self._pool.shutdown()

    def publish(self, is_bad: Callable[[str | None], bool], discard_good: bool = False) -> list[str]:
        """Names the held files, and returns the names of those from a source that `is_bad`.

        Those are set aside as failed; or with `discard_good` they alone are kept, under their own names.
        """
        bad_names = []
        with self._blaming(str(self._template)):
            for path, source in self._held:
                if is_bad(source):
                    bad_names.append(publish(path, failed=not discard_good))
                elif discard_good:
                    os.remove(partial_path(path))
                else:
                    publish(path)
            self._held.clear()
            for folder in () if self.is_stream else set(map(os.path.dirname, self._written)):
                sync_folder(folder)
        return bad_names

    def abandon(self, keep: bool = True) -> None:
        """After a failure. Files that are not whole, or not checked, stay partial if they `keep` at all."""
        self._pool.shutdown()
        if self._open and not self.is_stream:
            self._open.target.abandon()
            self._held.append((self._open.target.path, None))
        for path, _ in () if keep else self._held:
            with suppress(OSError):
                os.remove(partial_path(path))

    def leftovers(self) -> list[str]:
        """Numbered files that an earlier, longer run left among this one's."""
        if not self._template.by_number:
            return []
        return sorted(path for path in self._template.existing() if path not in self._written)

    def leftover_note(self) -> list[str]:
        if not (paths := self.leftovers()):
            return []
        names = shown(paths[0]) + (f" to {os.path.basename(paths[-1])}" if paths[1:] else "")
        return [f"{counted(len(paths), 'numbered file')} left over from another run: {names}"]

    def _begin(self, name: str, product: Product) -> None:
        self._end()
        if name in self._written:
            raise RunnerError(f"{shown(name)} would be written twice, again for {product.origin.source}", self._place)
        self._written.add(name)
        # Records have no raw form, and a pipe has no extension to ask for another by.
        kind = "jsonl" if self.is_stream and self._kind == "raw" and not isinstance(product, Frames) else self._kind
        with self._blaming(name):
            target = OutputFile(name, self._standard_output)
        source = None if self._template.is_single else product.origin.source
        self._open = _Open(name, source, target, WRITERS[kind](target.file, self._template.path.extension))

    def _end(self) -> None:
        if self._open:
            if self._hold and not self._open.target.is_stream:
                self._held.append((self._open.target.path, self._open.source))
            self._sealing.append(self._pool.submit(self._seal, self._open))
            self._open = None
            self._await_sealing(leaving=2 * self._threads)

    def _seal(self, done: _Open) -> None:
        with self._blaming(done.name):
            done.writer.finish()
            done.target.seal()
            if not self._hold and not done.target.is_stream:
                publish(done.target.path)

    def _await_sealing(self, leaving: int) -> None:
        while len(self._sealing) > leaving:
            self._sealing.popleft().result()

    @contextmanager
    def _blaming(self, path: str) -> Iterator[None]:
        try:
            yield
        except (Unwritable, OSError) as error:
            name = "standard output" if path == "-" else shown(path)
            if isinstance(error, BrokenPipeError):
                raise RunnerError(f"{name} was closed by its reader before the last frame", self._place) from None
            problem = (
                f"{name} {error}" if isinstance(error, Unwritable) else f"cannot write {name}: {os_problem(error)}"
            )
            raise RunnerError(problem, self._place) from None
