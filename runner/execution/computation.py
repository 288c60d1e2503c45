"""Computation: products that the pipeline makes, of the whole input or of one shard."""

from collections.abc import Callable

from runner.execution.disk_space import refuse_what_cannot_fit
from runner.execution.ends import check_ends
from runner.execution.host_stage import through_host_stage
from runner.execution.inspection import Inspection
from runner.execution.preflight import Checked
from runner.execution.producer import Producer, Stamps
from runner.execution.pump import Pump
from runner.frames.frames import Product
from runner.frames.sources.sequence import Part
from runner.frames.sources.source import Source
from runner.frames.state import State
from runner.frames.trail import Trail
from runner.resume.stamps import stamps_for
from runner.shards.split_store import listing_in


class Computation(Producer):
    _pump: Pump | None = None

    def open(self, resumed: tuple[State, Trail] | None) -> None:
        split, shard, listing, part = self._task.split, self._task.shard, None, None
        if split and shard is not None:
            first_file, end_file, number, start, stop = split.ranges[shard]
            listing = listing_in(self._saved_split(), slice(first_file, end_file))
            part = Part(number, start, stop, split.total, split.may_vary)
        self.files = self._sequence(resumed, listing, part)

    def stamps(self) -> Stamps:
        return stamps_for(self._task.executor, self.files.files)

    def check(self) -> None:
        task, files = self._task, self.files
        with self._pulse.spending("read", files.is_stream):
            self._spec = spec = files.peek()
        self._source: Source = files
        if spec:  # A whole input without frames has raised, so otherwise only the verdict is left to do.
            check_ends(task.executor, spec, files, task.updates_golden)
            if not task.split:
                refuse_what_cannot_fit([[Checked(task, spec, files.total, files.may_vary)]], is_starting=True)
            if task.options.verify or task.options.dump:
                self._source = Inspection(task, files, self._pulse).run(files.notes)

    def prepare(self, deliver: Callable[[Product], None]) -> None:
        stages = self._task.executor.stages
        super().prepare(deliver)
        self._receive = through_host_stage(stages, self._pulse, deliver)
        self._pump = Pump.for_task(self._task, self._source, self._pulse)
        if self._spec:
            self._pump.prepare(self._spec)

    def run(self) -> None:
        assert self._pump is not None
        self._pump.run(self._receive, self._pulse.trace if self._task.options.trace else None)

    def drain(self) -> None:
        if self._pump:
            self._pump.drain()
