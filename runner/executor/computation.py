"""Computation: products that the pipeline makes, of the whole input or of one shard."""

from collections.abc import Callable

from runner.checkpoint.fingerprints import fingerprints_for
from runner.engine.host_stage import through_host_stage
from runner.engine.stream import Pump
from runner.executor.producer import Fingerprints, Producer
from runner.executor.verify import StageInspector
from runner.frames.frame_log import FrameLog
from runner.frames.frames import FramesOrRecord
from runner.frames.sources.sequence import InputRange
from runner.frames.sources.source import Source
from runner.shards.split_store import listing_in
from runner.storage.state import State
from runner.supervisor.preflight import CheckedTask
from runner.task.disk_space import refuse_what_cannot_fit
from runner.task.output_checks import check_outputs


class Computation(Producer):
    _pump: Pump | None = None

    def open(self, resumed: tuple[State, FrameLog] | None) -> None:
        split, shard, listing, part = self._task.split, self._task.shard, None, None
        if split and shard is not None:
            first_file, end_file, number, start, stop = split.ranges[shard]
            listing = listing_in(self._saved_split(), slice(first_file, end_file))
            part = InputRange(number, start, stop, split.total, split.may_vary)
        self.files = self._sequence(resumed, listing, part)

    def fingerprints(self) -> Fingerprints:
        return fingerprints_for(self._task.executor, self.files.files)

    def check(self) -> None:
        task, files = self._task, self.files
        with self._progress.spending("read", files.is_stream):
            self._spec = spec = files.peek()
        self._source: Source = files
        if spec:  # A whole input without frames has raised, so otherwise only the verdict is left to do.
            check_outputs(task.executor, spec, files, task.updates_golden)
            if not task.split:
                refuse_what_cannot_fit([[CheckedTask(task, spec, files.total, files.may_vary)]], is_starting=True)
            if task.options.verify or task.options.dump:
                self._source = StageInspector(task, files, self._progress).run(files.notes)

    def prepare(self, deliver: Callable[[FramesOrRecord], None]) -> None:
        stages = self._task.executor.stages
        super().prepare(deliver)
        self._receive = through_host_stage(stages, self._progress, deliver)
        self._pump = Pump.for_task(self._task, self._source, self._progress)
        if self._spec:
            self._pump.prepare(self._spec)

    def run(self) -> None:
        assert self._pump is not None
        self._pump.run(self._receive, self._progress.trace if self._task.options.trace else None)

    def drain(self) -> None:
        if self._pump:
            self._pump.drain()
