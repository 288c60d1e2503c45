"""The sink of a shard, which writes the shard's own output files, its part of the shared output, and its spool."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from runner.checkpoint.checkpoints import Phase
from runner.checkpoint.fingerprints import Fingerprints
from runner.errors import shown
from runner.frames.crops import Crops
from runner.frames.frame_log import FrameLog
from runner.frames.frames import Digests, Frames
from runner.frames.hashes import WRITTEN_WITH
from runner.frames.md5 import PendingMd5
from runner.frames.results import FrameResults, Item
from runner.frames.sinks.output_files import OutputFiles
from runner.frames.sinks.writer import Writer
from runner.frames.sources.sequence import FileSequence
from runner.golden.checksum_check import hash_in
from runner.golden.golden import Golden
from runner.job.output_config import OutputConfig
from runner.keys.kinds import UserPath
from runner.outputs.output_sink import output_files_of
from runner.outputs.resumable_sink import ResumableSink
from runner.process.progress import Progress
from runner.result import ExecutorResult
from runner.shards.shard_comparison import ShardComparison
from runner.shards.shared_output import SharedOutputWriter
from runner.shards.spool import (
    Placed,
    Summary,
    is_video,
    needs_pixels,
    only_value,
    segment_file,
    write_results,
    write_summary,
)
from runner.shards.tasks import ShardTask
from runner.storage.output_file import OutputFile, publish, size_and_time_hash, sync_folder
from runner.storage.state import StaleCheckpoint, State
from runner.storage.template import Template, partial_path


def _comparison_for(task: ShardTask, progress: Progress) -> ShardComparison | None:
    golden, own = task.executor.output_configs[0].golden, task.split.ranges[task.shard]
    if golden is None or task.updates_golden or not task.split.shards_compare:
        return None
    golden_start = max(task.executor.input.start, own.number if golden.is_by_stem else 0)
    return ShardComparison(golden, own.start, golden_start, progress.tick)


def _segments_of(config: OutputConfig, task: ShardTask, progress: Progress) -> OutputFiles:
    """Returns the file in which the shard encodes its part of a video, for the join to put in the container."""
    assert config.output is not None
    folder, name = os.path.split(segment_file(task.split.spool(task.shard), config.own_key))
    options = config.options._replace(on_progress=progress.tick)
    return OutputFiles(Template(UserPath(folder, name)), "segments", config.output.place("path"), True, options=options)


class ShardSink(ResumableSink):
    """Stands in for a shard's OutputSinks. It spools only what the join needs, and so pixels only as a last resort."""

    def __init__(self, task: ShardTask, progress: Progress, opened_files: Fingerprints) -> None:
        self._task, self._progress, self._opened_files = task, progress, opened_files
        output_configs = task.executor.output_configs
        for config in output_configs:
            if config.golden:
                Golden(config.golden, task.updates(config))  # This reports a broken golden now, not in the join.
        writes_files = task.split.shards_write_files
        self._outputs = [
            (config, output)
            for config in output_configs
            if writes_files and (output := output_files_of(config, progress))
        ]
        self._outputs += [
            (config, _segments_of(config, task, progress)) for config in output_configs if is_video(config)
        ]
        self._is_one_value = only_value(task.executor) is not None
        self._configs = {
            value: [each for each in output_configs if each.value == value] for value in task.executor.stages.wanted
        }
        self._keeps_pixels = {value: needs_pixels(configs, writes_files) for value, configs in self._configs.items()}
        if accuracy := task.executor.accuracy:
            self._keeps_pixels[task.executor.stages.requested[accuracy.from_]] = True
        self._shared = task.split.layout and SharedOutputWriter(
            task.split, task.shard, may_write=not task.has_predecessor
        )
        self._comparison = _comparison_for(task, progress)
        self._golden_hash = lru_cache(len(self._configs))(self._hash_of_golden)
        self._path, self._fingerprint = task.split.spool(task.shard), 0
        self._spool: OutputFile | None = None

    def write(self, results: FrameResults) -> None:
        with self._progress.spending("write"):
            if self._shared and results.is_dropped:
                self._shared.all_fit = False  # Later frames no longer lie where their numbers say.
            # A negative key holds a value as converted for one output, which the join can convert again.
            values = {
                key: [self._reduced(key, item) for item in items] for key, items in results.values.items() if key >= 0
            }
            for config, output in self._outputs:
                if results.is_dropped:
                    output.pass_over(results.origin)
                for item in config.items_to_write(results):
                    output.write(item)
                    if is_video(config) and isinstance(item, Frames):
                        values.setdefault(config.own_key, []).append(Digests.of(item.origin, item.spec, {}))
            values = {self._task.executor.stages.stored_number(value): items for value, items in values.items()}
            write_results(self._opened().file, FrameResults(results.origin, values), self._is_one_value)

    def _reduced(self, value: int, item: Item) -> Item:
        """Places and compares what a shard can of an item, and returns what the join still needs of it."""
        if isinstance(item, Crops):
            return item
        findings = self._comparison.findings(item) if self._comparison else None
        if self._shared and self._shared.place(item) and isinstance(item, Frames):
            return Placed.of(item.origin, item.spec, self._digests(value, item), findings)
        if isinstance(item, Frames) and not self._shared and (findings or not self._keeps_pixels[value]):
            return Digests.of(item.origin, item.spec, self._digests(value, item), findings)
        return item

    def open_writers(self) -> Iterator[Writer]:
        return filter(None, (output.open_writer for _, output in self._outputs))

    def finish(self, source: FileSequence) -> ExecutorResult:
        for _, output in self._outputs:
            output.finish()
        if self._comparison:
            self._comparison.close()
        mark = self._shared and self._shared.mark()
        summary = Summary(
            split=self._task.split.id,
            end=source.number,
            frames=self._progress.frames,
            left_out=list(source.skips.log),
            stamps=list(self._opened_files),
            devices=self._task.assignment.models,
            all_fit=bool(self._shared and self._shared.all_fit),
            placed=mark() if mark else None,
        )
        write_summary(self._opened().file, summary)
        self._fingerprint, self._spool = self._opened().sync_and_close(), None
        return ExecutorResult("", "pass")

    def publish(self, again: bool) -> None:
        """Names the spool. Outputs that have a golden are named by the join, which has the verdict."""
        if not again or os.path.exists(partial_path(self._path)):
            publish(self._path)
        sync_folder(os.path.dirname(self._path))

    def abandon(self, for_good: bool) -> None:
        for each in (*(output for _, output in self._outputs), self._shared, self._spool):
            if each:
                each.abandon()

    def snapshot(self) -> State:
        outputs = {str(at): output.snapshot() for at, (_, output) in enumerate(self._outputs)}
        shared = self._shared and {"mark": self._shared.mark(), "all_fit": self._shared.all_fit}
        comparison, mark = self._comparison and self._comparison.state(), self._spool and self._spool.mark(0)
        return {"outputs": outputs, "patch": shared, "forecheck": comparison, "mark": mark, "stamp": self._fingerprint}

    def resume(self, state: State, frame_log: FrameLog, phase: Phase) -> None:
        for (_, output), saved in zip(self._outputs, state["outputs"].values(), strict=True):
            output.resume(saved, frame_log)
            output.require_closed_files(lambda path, _: [partial_path(path)])
        if self._shared:
            self._shared.resume(**state["patch"])
        if self._comparison:
            self._comparison.resume(state["forecheck"])
        if mark := state["mark"]:
            self._spool = OutputFile(self._path, mark=mark)
            self._spool.file.truncate(self._spool.file.seek(mark["end"]))
            return
        self._fingerprint, partial = state["stamp"], partial_path(self._path)
        with suppress(OSError):
            if self._fingerprint == size_and_time_hash(
                partial if phase == "naming" and os.path.exists(partial) else self._path
            ):
                return
        raise StaleCheckpoint(f"{shown(self._path)} is gone or has changed")

    def pending_md5s(self, frame_log: FrameLog) -> list[PendingMd5]:
        return [
            each._replace(output_name=config.name) for config, output in self._outputs for each in output.pending_md5s()
        ]

    def _opened(self) -> OutputFile:
        self._spool = self._spool or OutputFile(self._path)
        return self._spool

    def _digests(self, value: int, frames: Frames) -> dict[str, list[str]]:
        """Returns the checksums that the value's output is written with, and those that its golden has."""
        names = set()
        for config in self._configs[value]:
            names |= {
                WRITTEN_WITH[kind] for *_, kind in config.written(self._task.updates(config)) if kind in WRITTEN_WITH
            }
            if (golden := config.golden) and golden.kind in WRITTEN_WITH:
                names |= self._golden_hash(value, frames.origin.stem if golden.is_by_stem else "")
        return {name: list(frames.digests(name)) for name in names}

    def _hash_of_golden(self, value: int, stem: str) -> set[str]:
        goldens = (config.golden for config in self._configs[value] if config.golden)
        return set(filter(None, (hash_in(each.for_stem(stem) if each.is_by_stem else each) for each in goldens)))
