"""What happens to frames that leave the device: the host stage, the golden and the output."""

from runner.errors import counted, shown
from runner.execution.pulse import Pulse
from runner.execution.task import Task
from runner.frames.frames import Frames, Product
from runner.frames.sinks.output import Output
from runner.frames.sources.sequence import FileSequence
from runner.frames.template import Template
from runner.golden.golden import Golden
from runner.report.result import ExecutorResult


class Delivery:
    def __init__(self, task: Task, pulse: Pulse, standard_output: int) -> None:
        executor, self._pulse, self._exhibits = task.executor, pulse, task.options.exhibits
        self._golden = Golden(executor.golden, task.updates_golden) if executor.golden else None
        self._on_host = executor.stages.on_host.start() if executor.stages.on_host else None
        self._output = None
        if keys := executor.output:
            hold = self._golden is not None
            self._output = Output(Template(keys.path), keys.kind, keys.place("path"), hold, standard_output)

    def receive(self, frames: Frames) -> None:
        if self._on_host is None:
            self._deliver(frames)
            return
        for index in range(frames.origin.count):
            with self._pulse.spending("compute"):
                product = self._on_host(frames.part(index))
            self._deliver(product)

    def finish(self, source: FileSequence, result: ExecutorResult) -> None:
        """Gives `result` its verdict, and the files their names."""
        result.status = "pass"
        with self._pulse.spending("write", self._output is not None and self._output.is_stream):
            if self._output:
                self._output.finish()
        if self._golden:
            sources = [file.source for file in source.files]
            result.status, result.message, result.golden = self._golden.finish(sources, source.skipped, self._exhibits)
        if self._output:
            if failed := self._output.publish(self._golden.is_bad if self._golden else lambda _: False):
                more = f", and {counted(len(failed) - 1, 'more file')} likewise" if failed[1:] else ""
                result.message += f"\nthe output is kept as {shown(failed[0])}{more}"
            result.notes += self._output.leftover_note()

    def abandon(self) -> None:
        if self._output:
            self._output.abandon()
        if self._golden:
            self._golden.abandon()

    def _deliver(self, product: Product) -> None:
        if self._golden:
            with self._pulse.spending("write"):
                self._golden.write(product)
        if self._output:
            with self._pulse.spending("write", self._output.is_stream):
                self._output.write(product)
        self._pulse.tick()
