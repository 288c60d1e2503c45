"""Writes one of a pipeline's outputs to its files, and compares it with its golden."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from runner.checkpoint.checkpoints import Phase
from runner.frames.frame_log import FrameLog
from runner.frames.frames import stem_of
from runner.frames.md5 import PendingMd5
from runner.frames.results import FrameResults
from runner.frames.sinks.output_files import IsBad, OutputFiles
from runner.frames.sinks.writer import Writer
from runner.frames.sources.listing import could_match
from runner.frames.sources.sequence import FileSequence
from runner.golden.golden import Golden
from runner.job.output_config import OutputConfig
from runner.outputs.resumable_sink import ResumableSink
from runner.outputs.wrong_pictures import with_pictures
from runner.process.progress import Progress
from runner.result import ExecutorResult
from runner.storage.lease import through_lease
from runner.storage.output_file import through_link
from runner.storage.spill import SpillSet
from runner.storage.state import StaleCheckpoint, State
from runner.storage.template import Template, failed_path, partial_path
from runner.task.task import Task


def output_files_of(config: OutputConfig, progress: Progress, standard_output: int = 1) -> OutputFiles | None:
    if (keys := config.output) is None:
        return None
    options = config.options._replace(on_progress=progress.tick)
    return OutputFiles(Template(keys.path), keys.kind, keys.place("path"), config.is_held, standard_output, options)


class OutputSink(ResumableSink):
    """The output and the golden of one OutputConfig. The SinkGroup passes every frame to it."""

    def __init__(
        self,
        config: OutputConfig,
        task: Task,
        progress: Progress,
        standard_output: int = 1,
        *,
        are_files_written: bool = False,
        whole_file: str | None = None,
    ) -> None:
        """The keywords are for an output that other processes have written, and that only needs checking and naming.

        With `are_files_written`, each of its files is in its place. `whole_file` is where its only file is instead.
        """
        self._name, self._progress, self._wants_pictures = config.name, progress, task.options.wants_pictures
        self._value, self._may_have_gaps = config.value, task.executor.stages.may_have_gaps(config.value)
        self._golden = Golden(config.golden, task.updates(config), progress.tick) if config.golden else None
        self._config, self._output = config, output_files_of(config, progress, standard_output)
        self._are_files_written, self._input = are_files_written, task.executor.input
        self._keys, self._whole_file = config.output, whole_file
        self._read_paths = [path for keys in (self._input, *task.executor.goldens) for path in keys.path]
        self._has_failed: IsBad = self.is_bad
        self._stems_with_gaps = SpillSet()  # Of the input files that may have got no output.
        if config.golden and (task.executor.goldens[1:] or not config.name):
            self.title = f"golden {config.golden.title}"
        elif config.name:
            self.title = f"output '{config.name}'"

    def follow_verdict(self, is_bad: IsBad) -> None:
        self._has_failed = is_bad

    def write(self, results: FrameResults) -> None:
        golden, output, item = self._golden, self._output, None
        for item in results.items(self._value, self._name):
            if golden:
                with self._progress.spending("write"):
                    golden.write(item)
            if output and self._are_files_written:
                output.adopt(item.origin)
        if output and not self._are_files_written and not self._whole_file:
            with self._progress.spending("write", output.is_stream):
                for each in self._config.items_to_write(results):
                    output.write(each)
        if item is None:
            self._stems_with_gaps.add(results.origin.stem)
            if golden:
                golden.pass_over(results.origin)
            if output:
                output.pass_over(results.origin)

    def open_writers(self) -> Iterator[Writer]:
        return filter(None, [self._output.open_writer] if self._output else [])

    def finish(self, source: FileSequence) -> ExecutorResult:
        result, golden, output = ExecutorResult("", "pass"), self._golden, self._output
        if output and self._whole_file:
            output.adopt_whole(self._whole_file)
        elif output:
            with self._progress.spending("write", output.is_stream):
                output.finish()
        if golden:
            sources = (file.source for file in itertools.chain(source.files, source.deferred_files))
            result.status, result.message, result.golden = golden.finish(sources, source.skipped, self._wants_pictures)
            result.golden.has_passed = result.status == "pass"
            if self._wants_pictures and (wrong := result.golden.wrong_files):
                result.golden.wrong_files = with_pictures(wrong, self._input, source.files, self._progress.tick)
        if output:
            result.notes += [*output.notes.values(), *output.leftover_note(self._stems_with_gaps)]
        return result

    def is_bad(self, source: str | None) -> bool:
        return self._golden is not None and self._golden.is_bad(source)

    def failed_files(self) -> Sequence[str]:
        return self._output.bad_paths(self._has_failed) if self._output else ()

    def publish(self, again: bool) -> None:
        if self._golden:
            self._golden.publish(again)
        if self._output:
            self._move_whole_file()
            self._output.publish(self._has_failed, again=again)
            for path in self._output.superseded_failures(self._has_failed) if self._config.is_held else ():
                if not any(could_match(each, path) for each in self._read_paths):
                    with suppress(OSError):  # The run has passed, whether or not it can tidy up.
                        os.remove(through_lease(path))

    def abandon(self, for_good: bool) -> None:
        if self._output:
            self._output.abandon()
        if self._golden:
            self._golden.abandon(keep=not for_good)

    def snapshot(self) -> State:
        output, golden = self._output and self._output.snapshot(), self._golden and self._golden.snapshot()
        return {"output": output, "golden": golden, "canvas": self._whole_file}

    def resume(self, state: State, frame_log: FrameLog, phase: Phase) -> None:
        if phase != "running":
            self._whole_file = state.get("canvas") if phase == "naming" else None
            self._move_whole_file()
        elif self._whole_file != state.get("canvas"):
            raise StaleCheckpoint("its output is to be put together in another way")
        if self._may_have_gaps:
            self._stems_with_gaps = SpillSet(stem_of(each.source) for each in frame_log)
        if self._golden:
            self._golden.resume(state["golden"], frame_log, phase == "running")
        if self._output and not self._whole_file:
            self._output.resume(state["output"], frame_log)

    def require_files(self, phase: Phase) -> None:
        def places(path: str, source: str | None) -> list[str]:
            """Returns the names that a completed file may have in this phase."""
            partial, named = partial_path(path), failed_path(path) if self._has_failed(source) else path
            if self._output and self._output.is_kept(source):
                return [named]
            return {"running": [partial], "naming": [partial, named], "finished": [named]}[phase]

        if self._output and not self._whole_file:
            self._output.require_closed_files(places)

    def pending_md5s(self, frame_log: FrameLog) -> list[PendingMd5]:
        golden, output = self._golden, self._output
        return [
            each._replace(
                value=self._value,
                output_name=self._name,
                raw_file=output.raw_file_from(each.first_frame) if output else None,
            )
            for each in (golden.pending_md5s(frame_log) if golden else []) + (output.pending_md5s() if output else [])
        ]

    def _move_whole_file(self) -> None:
        """Moves the file to its partial name. That waits for the saved verdict, since other checkpoints refer to it."""
        if self._keys and self._whole_file:
            output = through_link(Template(self._keys.path).render())
            with suppress(FileNotFoundError):
                os.replace(through_lease(self._whole_file), partial_path(output))
        self._whole_file = None
