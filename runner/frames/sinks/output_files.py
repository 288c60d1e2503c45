"""Sends each frame to its output file, and gives the files their final names once they are known to be good."""

import io
import os
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from runner.cores import usable_cores
from runner.errors import Place, RunnerError, counted, os_problem, shown
from runner.frames.frame_log import FrameLog
from runner.frames.frames import Frames, FramesOrRecord, Origin, stem_of
from runner.frames.md5 import PendingMd5
from runner.frames.sinks import checksums, raw, records
from runner.frames.sinks.file_names import FileNames
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.parquet import ParquetWriter
from runner.frames.sinks.photo import PhotoWriter
from runner.frames.sinks.video import SegmentWriter, VideoWriter
from runner.frames.sinks.writer import Unwritable, Writer
from runner.storage import streams
from runner.storage.lease import through_lease
from runner.storage.output_file import OutputFile, publish, size_and_time_hash, sync_folder, through_link
from runner.storage.spill import SpillList, SpillSet, sorted_distinct
from runner.storage.state import StaleCheckpoint, State
from runner.storage.template import Template, failed_path, partial_path
from runner.threads import ThreadPool

WRITERS: dict[str, type[Writer]] = {
    "raw": raw.RawWriter,
    "y4m": raw.Y4mWriter,
    "npy": raw.NpyWriter,
    "dat": raw.DatWriter,
    "image": PhotoWriter,
    "video": VideoWriter,
    "segments": SegmentWriter,
    "framehash": checksums.FramehashWriter,
    "framemd5": checksums.Framemd5Writer,
    "framecrc": checksums.FramecrcWriter,
    "md5": checksums.Md5Writer,
    "jsonl": records.JsonlWriter,
    "csv": records.CsvWriter,
    "json": records.JsonWriter,
    "parquet": ParquetWriter,
}
WITHOUT_FRAME_NUMBERS = ("raw", "y4m", "npy", "image", "video", "md5")  # Their bytes do not depend on frame numbers.
_NEVER_EMPTY = ("image", "video", "segments")

_MOST_BYTES_CLOSING = 320 << 20
_LEAST_PARALLEL_BYTES = 1 << 18
IsBad = Callable[[str | None], bool]  # Says whether an input file has failed its checks. None asks about the whole run.


class _OpenFile(NamedTuple):
    name: str
    target: OutputFile | None  # One of many images is opened by the thread that encodes it.
    writer: Writer


class _ClosedFile(NamedTuple):
    fingerprint: int
    folders: tuple[str, ...] = ()  # Those that must be synced for its name to last.


class OutputFiles:
    """The files of one output path, which may be a template such as `out/%stem.y4m`.

    OutputSink calls `write` for each item, then `finish`, then `publish`. Golden does the same to update a golden. Each
    file gets a Writer and an OutputFile, and a pool of threads finishes and syncs it under its `.partial` name.
    """

    def __init__(
        self,
        template: Template,
        kind: str,
        place: Place,
        hold: bool,
        standard_output: int = 1,
        options: WriteOptions | None = None,
    ) -> None:
        """With `hold`, complete files keep their partial names until `publish`. A single file always does."""
        self._template, self._kind, self._place = template, kind, place
        self._options = options or WriteOptions(template.path.extension)
        self.notes: dict[str, str] = {}  # The first of each kind from its writers.
        self.is_stream = template.is_single and streams.is_stream(template.render())
        self._hold, self._standard_output = hold or template.is_single, standard_output
        self._current: _OpenFile | None = None
        self._first_frame_of_open_file = 0  # It is set only by `resume`.
        self._names = FileNames(template)
        self._kept = SpillSet()  # The input files whose outputs an earlier run has already published.
        self._fingerprint = 0  # The sum of the fingerprints of the closed files.
        self._unsynced_folders: set[str] = set()
        self._threads = usable_cores() + 2  # The threads both encode and wait for the disk.
        self._pool = ThreadPool("write", self._threads)
        self._closing = deque[Callable[[], _ClosedFile]]()  # Each waits for a file that a thread is closing.
        self._most_closing = 2 * self._threads

    def write(self, item: FramesOrRecord) -> None:
        if self._kind == "image" and isinstance(item, Frames):  # A queued image holds a copy of its frame.
            self._most_closing = min(2 * self._threads, _MOST_BYTES_CLOSING // item.spec.nbytes + 1)
        if not (self._template.by_frame and isinstance(item, Frames) and item.origin.count > 1):
            self._write_to_current(item)
            return
        frames = map(item.part, range(item.origin.count))
        # An image needs no thread yet, since it is encoded as its file closes.
        if self._kind == "image" or item.spec.nbytes < _LEAST_PARALLEL_BYTES:
            for frame in frames:
                self._write_to_current(frame)
        else:
            while group := list(islice(frames, self._threads)):
                self._write_in_parallel(group)

    def _write_to_current(self, item: FramesOrRecord) -> None:
        if self._current is None or not self._template.is_single:
            name = self._names.name_for(item.origin)
            if self._current is None or name != self._current.name or self._template.is_numbered:
                self._open_next(name, item)
            self._names.add(item.origin)
        assert self._current is not None
        try:
            self._current.writer.write(item)
            if self.is_stream:
                self._current.writer.file.flush()
        except (Unwritable, OSError):  # Entering the context for every record would be slow.
            with self._reporting_errors(self._current.name):
                raise

    def pass_over(self, origin: Origin) -> None:
        """Takes the place of `write` for frames that gave nothing to write."""
        if self._current:
            self._current.writer.pass_over(origin)

    @property
    def open_writer(self) -> Writer | None:
        return self._current and self._current.writer

    def adopt(self, origin: Origin) -> None:
        """Takes the place of `write` for frames whose files another process has written and closed."""
        template = self._template
        if template.by_frame or origin.source != self._names.last_source:
            for at in range(origin.count if template.by_frame else 1):
                name = self._names.name_for(origin.part(at))
                self._refuse_taken(name, origin)
                path = through_link(name)
                self._fingerprint += size_and_time_hash(partial_path(path) if self._hold else path)
        self._names.add(origin)

    def adopt_whole(self, path: str) -> None:
        """Takes the place of all writes for a single file that another process has completed at `path`.

        The caller must move that file to its partial name before `publish`.
        """
        self._names, self._fingerprint = FileNames.of_single_file(self._template), size_and_time_hash(path)

    @property
    def is_empty(self) -> bool:
        return self._names.last_source is None

    def finish(self) -> None:
        """Returns once every file is complete and synced. A single file is made even if it got no frame."""
        if self.is_empty and self._template.is_single and self._kind not in _NEVER_EMPTY:
            self._names = FileNames.of_single_file(self._template)
            with self._reporting_errors(name := self._template.render()):
                self._current = self._open_file(name, self._kind)
        self._close_current()
        self._await_closing(leaving=0)

    def is_kept(self, source: str | None) -> bool:
        """Returns whether an earlier run that finished has already published the output of that input file."""
        return source in self._kept

    def bad_paths(self, is_bad: IsBad) -> Sequence[str]:
        return SpillList(path for path, source in self._files() if is_bad(source)) if self._hold else ()

    def publish(self, is_bad: IsBad, discard_good: bool = False, again: bool = False) -> None:
        """Gives the held files their final names, or `.failed` names if they are bad.

        With `discard_good`, as for a golden's update, bad files get the final names and the others are deleted. With
        `again`, the call completes one that a killed run began.
        """
        folders = SpillSet(self._unsynced_folders)
        with self._reporting_errors(str(self._template)):
            for path, source in self._files() if self._hold else ():
                folders.add(os.path.dirname(path))
                if self.is_kept(source) or (again and not os.path.exists(partial_path(path))):
                    continue
                if discard_good and not is_bad(source):
                    os.remove(through_lease(partial_path(path)))
                else:
                    publish(path, failed=is_bad(source) and not discard_good)
            for folder in folders:
                sync_folder(folder)

    def superseded_failures(self, is_bad: IsBad) -> Iterator[str]:
        """Yields the `.failed` files that an earlier run left for the files that are now good."""
        earlier = (failed_path(path) for path, source in self._files() if not is_bad(source))
        return filter(os.path.isfile, earlier)

    def abandon(self, keep: bool = True) -> None:
        """Stops after a failure. Incomplete or unchecked files stay partial with `keep`, and are deleted otherwise."""
        for closed in self._closing:
            with suppress(Exception):
                closed()
        self._pool.close()
        if self._current and self._current.target and not self.is_stream:
            self._current.target.abandon()
        for path, _ in () if keep else self._files():
            with suppress(OSError):
                os.remove(through_lease(partial_path(path)))

    def leftovers(self, stems: Container[str] = ()) -> Sequence[str]:
        """Returns the files that an earlier run left among this run's, and that look as if they were this run's.

        Those are numbered files, a single file that got no frame, and the `%stem` files of `stems`.
        """
        template = self._template
        if not (template.is_numbered or stems or (template.is_single and self.is_empty and not self.is_stream)):
            return ()
        ours = SpillSet(name for name, _ in self._names)
        others = (path for path in template.existing() if path not in ours)
        if template.by_stem and not template.is_numbered:
            others = (path for path in others if (match := template.match(path)) and match["stem"] in stems)
        return sorted_distinct(others)

    def leftover_note(self, stems: Container[str] = ()) -> list[str]:
        if not (paths := self.leftovers(stems)):
            return []
        names = shown(paths[0]) + (f" to {os.path.basename(paths[-1])}" if paths[1:] else "")
        noun = "numbered file" if self._template.is_numbered else "file"
        return [f"{counted(len(paths), noun)} left over from another run: {names}"]

    def snapshot(self) -> Callable[[], State]:
        """Captures the state for a checkpoint, and returns a function that syncs the files and returns that state."""
        if self._template.is_numbered or self._kind == "image":  # The open file has had its one frame.
            self._close_current()
        fingerprint, closing = self._fingerprint, list(self._closing)
        current, folders = self._current, self._unsynced_folders
        target = current and current.target
        self._unsynced_folders = {os.path.dirname(target.path)} if target else set()
        with self._reporting_errors(str(self._template)):
            mark = current and target and target.mark(current.writer.rewritten_bytes)
        writer, names = current and current.writer.state(), self._names.state()

        def synced() -> State:
            with self._reporting_errors(str(self._template)):
                state = {
                    "writer": writer and {name: each() if callable(each) else each for name, each in writer.items()},
                    "mark": mark and mark(),
                    "names": names,
                    "stamp": fingerprint + sum(each().fingerprint for each in closing),
                    "notes": self.notes.copy(),
                }
                for folder in folders.union(*(each().folders for each in closing)):
                    sync_folder(folder)
            return state

        return synced

    def resume(self, state: State, frame_log: FrameLog) -> None:
        """Restores a snapshot, and reopens the file that was being written. May raise StaleCheckpoint."""
        template, self._fingerprint, self.notes = self._template, state["stamp"], state.get("notes", {})
        # Version 0.1 wrote every frame that it read, and saved no names.
        self._names = (
            FileNames.resumed(template, state["names"]) if "names" in state else FileNames(template, frame_log)
        )
        self._kept = SpillSet(frame_range.source for frame_range in frame_log.kept_ranges())
        if state["mark"]:
            source = self._names.last_source
            name = template.render(stem_of(source or ""))
            self._first_frame_of_open_file = next(
                each.first for each in frame_log if template.is_single or each.source == source
            )
            with self._reporting_errors(name):
                self._current = self._open_file(name, self._kind, state["mark"])
                self._current.writer.resume(state["writer"], state["mark"]["end"])

    def pending_md5s(self) -> list[PendingMd5]:
        """After `resume`, returns the MD5 of the open file if that is an `.md5` file."""
        if self._current and isinstance(writer := self._current.writer, checksums.Md5Writer):
            return [PendingMd5(writer.md5, self._first_frame_of_open_file)]
        return []

    def raw_file_from(self, frame: int) -> str | None:
        """After `resume`, returns the path of the open file if it is raw and begins with that frame."""
        if self._current and self._kind == "raw" and self._first_frame_of_open_file == frame:
            return partial_path(through_link(self._current.name))
        return None

    def require_closed_files(self, places: Callable[[str, str | None], list[str]]) -> None:
        """Raises StaleCheckpoint if a file that was closed before the checkpoint is gone or has changed.

        A held file is looked for at the paths that `places` returns, in order, and any other under its final name.
        """
        total, current = 0, self._current and through_link(self._current.name)
        for path, source in (each for each in self._files() if each[0] != current):
            candidates = places(path, source) if self._hold else [path]
            if (found := next(filter(os.path.exists, candidates), None)) is None:
                raise StaleCheckpoint(f"{shown(candidates[-1])} is gone")
            total += size_and_time_hash(found)
        if total != self._fingerprint:
            raise StaleCheckpoint(f"{self._template} has changed")

    def _files(self) -> Iterator[tuple[str, str | None]]:
        return ((through_link(name), source) for name, source in self._names if not streams.is_stream(name))

    def _write_in_parallel(self, frames: list[Frames]) -> None:
        """Writes each frame to its own file, and waits for that, since the caller reuses the frames' memory."""

        def write_one(frame: Frames) -> _OpenFile:
            name = self._names.name_for(frame.origin)
            with self._reporting_errors(name):
                opened = self._open_file(name, self._kind)
                opened.writer.write(frame)
            return opened

        for frame in frames:
            self._refuse_taken(self._names.name_for(frame.origin), frame.origin)
        for frame, written in [(frame, self._pool.begin(partial(write_one, frame))) for frame in frames]:
            opened = written()
            self._close_current()
            self._current = opened
            self._names.add(frame.origin)

    def _refuse_taken(self, name: str, origin: Origin) -> None:
        if self._names.is_taken(name):
            advice = "; put %06d in the path" if self._template.is_numbered else ""
            raise RunnerError(f"{shown(name)} would be written twice, again for {origin.source}{advice}", self._place)

    def _open_next(self, name: str, item: FramesOrRecord) -> None:
        self._close_current()
        self._refuse_taken(name, item.origin)
        # Records have no raw form, and a pipe has no extension that could select another kind.
        kind = "jsonl" if self.is_stream and self._kind == "raw" and not isinstance(item, Frames) else self._kind
        with self._reporting_errors(name):
            self._current = self._open_file(name, kind)

    def _open_file(self, name: str, kind: str, mark: State | None = None) -> _OpenFile:
        if kind == "image" and not self._template.is_single and not mark:
            return _OpenFile(name, None, PhotoWriter(io.BytesIO(), self._options))
        target = OutputFile(name, self._standard_output, mark)
        if not target.is_stream:
            self._unsynced_folders.add(os.path.dirname(target.path))
        return _OpenFile(name, target, WRITERS[kind](target.file, self._options))

    def _close_current(self) -> None:
        if self._current:
            self._current.writer.end_input(is_complete=True)
            self._closing.append(self._pool.begin(partial(self._close_file, self._current)))
            self._current = None
            self._await_closing(leaving=self._most_closing)

    def _close_file(self, open_file: _OpenFile) -> _ClosedFile:
        """Completes and syncs a file, and publishes it unless it is held."""
        name, target, writer = open_file
        with self._reporting_errors(name):
            if target is None:
                target = OutputFile(name, self._standard_output)
                writer.file = target.file
            writer.finish()
            for kind, note in writer.notes.items():
                self.notes.setdefault(kind, note)
            fingerprint = target.sync_and_close()
            if not self._hold and not target.is_stream:
                publish(target.path)
        return _ClosedFile(fingerprint, () if target.is_stream else (os.path.dirname(target.path),))

    def _await_closing(self, leaving: int) -> None:
        while len(self._closing) > leaving:
            closed = self._closing.popleft()()
            self._fingerprint += closed.fingerprint
            self._unsynced_folders.update(closed.folders)

    @contextmanager
    def _reporting_errors(self, path: str) -> Iterator[None]:
        """Turns a failure to write `path` into a RunnerError that names the file and the job's key."""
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
