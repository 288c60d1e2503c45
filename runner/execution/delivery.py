"""What happens to frames that leave the device: the host stage, the goldens and the outputs."""

from dataclasses import replace

from runner.errors import counted, shown
from runner.execution.pulse import Pulse
from runner.execution.task import Task
from runner.frames.frames import Frames, Product
from runner.frames.sinks.output import Output
from runner.frames.sources.sequence import FileSequence
from runner.frames.template import Template
from runner.golden.golden import Golden
from runner.job.model import End
from runner.report.result import ExecutorResult, GoldenResult


class Delivery:
    def __init__(self, task: Task, pulse: Pulse, standard_output: int) -> None:
        self._pulse = pulse
        self._routes = [_Route(end, task, pulse, standard_output) for end in task.executor.ends]
        self._on_host = task.executor.stages.start_on_host()

    def receive(self, frames: Frames) -> None:
        if self._on_host is None:
            for route in self._routes:
                route.deliver(frames.named(route.name))
            return
        for index in range(frames.origin.count):
            with self._pulse.spending("compute"):
                product = self._on_host(frames.part(index))
            self._routes[0].deliver(product)

    def finish(self, source: FileSequence, result: ExecutorResult) -> None:
        """Gives `result` its verdict, and the files their names."""
        verdicts = [route.finish(source) for route in self._routes]
        worst = max(verdicts, key=lambda verdict: ("pass", "fail", "error").index(verdict.status))
        result.status, result.golden = worst.status, worst.golden and _with_all(worst.golden, verdicts)
        prefix = "output '{}': " if verdicts[1:] else ""
        result.message = "\n".join(prefix.format(each.name) + each.message for each in verdicts if each.message)
        result.notes += [note for verdict in verdicts for note in verdict.notes]

    def abandon(self) -> None:
        for route in self._routes:
            route.abandon()


def _with_all(worst: GoldenResult, verdicts: list[ExecutorResult]) -> GoldenResult:
    goldens = [verdict.golden for verdict in verdicts if verdict.golden]
    errors = (golden.max_abs_error for golden in goldens if golden.max_abs_error is not None)
    return replace(
        worst, max_abs_error=max(errors, default=None), updated=[path for each in goldens for path in each.updated]
    )


class _Route:
    """The way of one output, to its golden and its files."""

    def __init__(self, end: End, task: Task, pulse: Pulse, standard_output: int) -> None:
        self.name, self._pulse, self._exhibits = end.name, pulse, task.options.exhibits
        self._golden = Golden(end.golden, task.updates_golden) if end.golden else None
        self._output = None
        if keys := end.output:
            hold = self._golden is not None
            self._output = Output(Template(keys.path), keys.kind, keys.place("path"), hold, standard_output)

    def deliver(self, product: Product) -> None:
        if self._golden:
            with self._pulse.spending("write"):
                self._golden.write(product)
        if self._output:
            with self._pulse.spending("write", self._output.is_stream):
                self._output.write(product)
        self._pulse.tick()

    def finish(self, source: FileSequence) -> ExecutorResult:
        result = ExecutorResult(self.name or "", "pass")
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
        return result

    def abandon(self) -> None:
        if self._output:
            self._output.abandon()
        if self._golden:
            self._golden.abandon()
