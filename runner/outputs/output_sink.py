"""Route: the way of one output, to its golden and its files."""

import itertools
import os
from contextlib import suppress

from runner.errors import counted, shown
from runner.frames.frame_log import FrameLog
from runner.frames.frames import FramesOrRecord
from runner.frames.md5 import PendingMd5
from runner.frames.sinks.output_files import OutputFiles
from runner.frames.sources.sequence import FileSequence
from runner.golden.golden import Golden
from runner.job.model import OutputConfig
from runner.process.progress import Progress
from runner.result import ExecutorResult
from runner.shards.join import finished_canvas
from runner.storage.lease import through_lease
from runner.storage.output_file import through_link
from runner.storage.state import StaleCheckpoint, State
from runner.storage.template import Template, failed_path, partial_path
from runner.task.task import Task


def output_of(config: OutputConfig, standard_output: int = 1) -> OutputFiles | None:
    keys, hold = config.output, config.golden is not None
    return OutputFiles(Template(keys.path), keys.kind, keys.place("path"), hold, standard_output) if keys else None


class OutputSink:
    def __init__(self, config: OutputConfig, task: Task, progress: Progress, standard_output: int) -> None:
        self._name, self._progress, self._wants_pictures = config.name, progress, task.options.wants_pictures
        self._golden = Golden(config.golden, task.updates_golden, progress.tick) if config.golden else None
        self._output = output_of(config, standard_output)
        self._is_written = bool(task.split and task.split.shards_write_files)
        self._keys, self._canvas = config.output, finished_canvas(task)

    def deliver(self, item: FramesOrRecord) -> None:
        item = item.named(self._name)
        if self._golden:
            with self._progress.spending("write"):
                self._golden.write(item)
        if self._output and self._is_written:
            self._output.adopt(item.origin)
        elif self._output and not self._canvas:
            with self._progress.spending("write", self._output.is_stream):
                self._output.write(item)

    def finish(self, source: FileSequence) -> ExecutorResult:
        result, golden, output = ExecutorResult(self._name or "", "pass"), self._golden, self._output
        if output and self._canvas:
            output.adopt_whole(self._canvas)
        elif output:
            with self._progress.spending("write", output.is_stream):
                output.finish()
        if golden:
            sources = (file.source for file in itertools.chain(source.files, source.waiting))
            result.status, result.message, result.golden = golden.finish(sources, source.skipped, self._wants_pictures)
        if output:
            if failed := output.bad_paths(self._is_bad):
                more = f", and {counted(len(failed) - 1, 'more file')} likewise" if failed[1:] else ""
                result.message += f"\nthe output is kept as {shown(failed_path(failed[0]))}{more}"
            result.notes += output.leftover_note()
        return result

    def publish(self, again: bool) -> None:
        if self._golden:
            self._golden.publish(again)
        if self._output:
            self._take_canvas()
            self._output.publish(self._is_bad, again=again)

    def abandon(self, for_good: bool) -> None:
        if self._output:
            self._output.abandon()
        if self._golden:
            self._golden.abandon(keep=not for_good)

    def snapshot(self) -> State:
        output, golden = self._output and self._output.snapshot(), self._golden and self._golden.snapshot()
        return {"output": output, "golden": golden, "canvas": self._canvas}

    def resume(self, state: State, frame_log: FrameLog, phase: str) -> None:
        def places(path: str, source: str | None) -> list[str]:
            partial, named = partial_path(path), failed_path(path) if self._is_bad(source) else path
            if self._output and self._output.is_kept(source):
                return [named]
            return {"running": [partial], "naming": [partial, named], "finished": [named]}[phase]

        if phase != "running":
            self._canvas = state.get("canvas") if phase == "naming" else None
            self._take_canvas()
        elif self._canvas != state.get("canvas"):
            raise StaleCheckpoint("its shards are to be joined in another way")
        if self._golden:
            self._golden.resume(state["golden"], frame_log, phase == "running")
        if self._output and not self._canvas:
            self._output.resume(state["output"], frame_log)
            self._output.require_sealed_files(places)

    def pending_md5s(self, frame_log: FrameLog) -> list[PendingMd5]:
        """After `resume`, returns the MD5s that must be given the frames before the checkpoint again."""
        golden, output = self._golden, self._output
        return [
            each._replace(output_name=self._name, raw_file=output.raw_file_from(each.first_frame) if output else None)
            for each in (golden.pending_md5s(frame_log) if golden else []) + (output.pending_md5s() if output else [])
        ]

    def _take_canvas(self) -> None:
        """Only once the verdict is saved, since the shards' checkpoints are worth nothing without it."""
        if self._keys and self._canvas:
            with suppress(FileNotFoundError):
                os.replace(through_lease(self._canvas), partial_path(through_link(Template(self._keys.path).render())))
        self._canvas = None

    def _is_bad(self, source: str | None) -> bool:
        return self._golden is not None and self._golden.is_bad(source)
