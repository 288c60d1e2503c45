"""What happens to frames that leave the device: the host stage, the goldens and the outputs."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from runner.errors import counted, shown
from runner.execution.pulse import Pulse
from runner.execution.task import Task
from runner.frames.frames import Frames, Product
from runner.frames.sinks.output import Output
from runner.frames.sources.sequence import FileSequence
from runner.frames.template import Template, failed_path, partial_path
from runner.frames.trail import Run, Trail
from runner.golden.golden import Golden
from runner.job.model import End
from runner.report.result import ExecutorResult, GoldenResult
from runner.resume.state import State


class Delivery:
    def __init__(self, task: Task, pulse: Pulse, standard_output: int) -> None:
        self._task, self._pulse = task, pulse
        self._routes = [_Route(end, task, pulse, standard_output) for end in task.executor.ends]
        self._trail = Trail()

    def start(self, between_frames: Callable[[], None]) -> Callable[[Frames], None]:
        """Returns the function that takes each batch."""
        on_host = self._task.executor.stages.start_on_host()
        keeps_trail = self._task.keeps_checkpoints

        def deliver(product: Product) -> None:
            for route in self._routes:
                route.deliver(product.named(route.name) if isinstance(product, Frames) else product)
            if keeps_trail:
                self._trail.add(product.origin)
            self._pulse.frames += product.origin.count
            between_frames()

        def receive(frames: Frames) -> None:
            assert on_host is not None
            for index in range(frames.origin.count):
                with self._pulse.spending("compute"):
                    product = on_host(frames.part(index))
                deliver(product)

        return receive if on_host else deliver

    def finish(self, source: FileSequence, result: ExecutorResult) -> None:
        """Makes the files whole, and gives `result` its verdict."""
        verdicts = [route.finish(source) for route in self._routes]
        worst = max(verdicts, key=lambda verdict: ("pass", "fail", "error").index(verdict.status))
        result.status, result.golden = worst.status, worst.golden and _with_all(worst.golden, verdicts)
        prefix = "output '{}': " if verdicts[1:] else ""
        result.message = "\n".join(prefix.format(each.name) + each.message for each in verdicts if each.message)
        result.notes += [note for verdict in verdicts for note in verdict.notes]

    def publish(self, again: bool = False) -> None:
        """Gives the files their names."""
        for route in self._routes:
            if route.golden:
                route.golden.publish(again)
            if route.output:
                route.output.publish(route.is_bad, again=again)

    def abandon(self, for_good: bool) -> None:
        for route in self._routes:
            if route.output:
                route.output.abandon()
            if route.golden:
                route.golden.abandon(keep=not for_good)

    def snapshot(self) -> State:
        routes = {
            str(at): {
                "output": route.output and route.output.snapshot(),
                "golden": route.golden and route.golden.snapshot(),
            }
            for at, route in enumerate(self._routes)
        }
        return {"runs": self._trail.passed.news(), "last_run": [self._trail.last], "routes": routes}

    def resume(self, state: State, phase: str) -> Trail:
        """Returns the frames that it has had. Raises Stale."""
        self._trail = trail = Trail(Run(*run) for run in itertools.chain(state["runs"], state["last_run"]))
        trail.passed.resume()
        for route, saved in zip(self._routes, state["routes"].values(), strict=True):
            route.resume(saved, trail, phase)
        return trail


def _with_all(worst: GoldenResult, verdicts: list[ExecutorResult]) -> GoldenResult:
    goldens = [verdict.golden for verdict in verdicts if verdict.golden]
    errors = (golden.max_abs_error for golden in goldens if golden.max_abs_error is not None)
    updated = [path for each in goldens for path in each.updated]
    return replace(worst, max_abs_error=max(errors, default=None), updated=updated)


class _Route:
    """The way of one output, to its golden and its files."""

    def __init__(self, end: End, task: Task, pulse: Pulse, standard_output: int) -> None:
        self.name, self._pulse, self._exhibits = end.name, pulse, task.options.exhibits
        self.golden = Golden(end.golden, task.updates_golden) if end.golden else None
        self.output = None
        if keys := end.output:
            hold = self.golden is not None
            self.output = Output(Template(keys.path), keys.kind, keys.place("path"), hold, standard_output)

    def is_bad(self, source: str | None) -> bool:
        return self.golden is not None and self.golden.is_bad(source)

    def deliver(self, product: Product) -> None:
        if self.golden:
            with self._pulse.spending("write"):
                self.golden.write(product)
        if self.output:
            with self._pulse.spending("write", self.output.is_stream):
                self.output.write(product)

    def finish(self, source: FileSequence) -> ExecutorResult:
        result = ExecutorResult(self.name or "", "pass")
        with self._pulse.spending("write", self.output is not None and self.output.is_stream):
            if self.output:
                self.output.finish()
        if self.golden:
            sources = (file.source for file in source.files)
            result.status, result.message, result.golden = self.golden.finish(sources, source.skipped, self._exhibits)
        if self.output:
            if failed := self.output.bad_paths(self.is_bad):
                more = f", and {counted(len(failed) - 1, 'more file')} likewise" if failed[1:] else ""
                result.message += f"\nthe output is kept as {shown(failed_path(failed[0]))}{more}"
            result.notes += self.output.leftover_note()
        return result

    def resume(self, state: State, trail: Trail, phase: str) -> None:
        def places(path: str, source: str | None) -> list[str]:
            partial, named = partial_path(path), failed_path(path) if self.is_bad(source) else path
            return {"running": [partial], "naming": [partial, named], "finished": [named]}[phase]

        if self.golden:
            self.golden.resume(state["golden"], trail, phase == "running", self._pulse.tick)
        if self.output:
            self.output.resume(state["output"], trail)
            self.output.require_sealed_files(places)
