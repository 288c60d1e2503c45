"""What happens to a pipeline's products: they go down each route, and leave a trail."""

import itertools
from dataclasses import replace

from runner.execution.producer import Stamps
from runner.execution.pulse import Pulse
from runner.execution.route import Route
from runner.execution.shard_route import ShardRoute
from runner.execution.task import Task
from runner.frames.frames import Product
from runner.frames.losses import Losses
from runner.frames.md5 import PendingMd5
from runner.frames.sources.sequence import FileSequence
from runner.frames.state import State
from runner.frames.template import Template
from runner.frames.trail import Run, Trail
from runner.result import ExecutorResult, GoldenResult


class Delivery:
    def __init__(self, task: Task, pulse: Pulse, standard_output: int = 1, opened_files: Stamps = ()) -> None:
        self._pulse, self._keeps_trail, self._trail = pulse, task.keeps_checkpoints, Trail()
        self._routes: list[Route | ShardRoute] = (
            [Route(end, task, pulse, standard_output) for end in task.executor.ends]
            if task.shard is None
            else [ShardRoute(task, pulse, opened_files)]
        )
        output = task.executor.output
        self._losses = Losses(bool(output and output.kind == "y4m"), bool(output and Template(output.path).is_single))

    def deliver(self, product: Product) -> None:
        self._losses.see(product)
        for route in self._routes:
            route.deliver(product)
        if self._keeps_trail:
            self._trail.add(product.origin)
        self._pulse.frames += product.origin.count

    def finish(self, source: FileSequence, result: ExecutorResult) -> None:
        """Makes the files whole, and gives `result` its verdict."""
        verdicts = [route.finish(source) for route in self._routes]
        worst = max(verdicts, key=lambda verdict: ("pass", "fail", "error").index(verdict.status))
        result.status, result.golden = worst.status, worst.golden and _with_all(worst.golden, verdicts)
        prefix = "output '{}': " if verdicts[1:] else ""
        result.message = "\n".join(prefix.format(each.name) + each.message for each in verdicts if each.message)
        result.notes += [note for verdict in verdicts for note in verdict.notes] + self._losses.notes

    def publish(self, again: bool = False) -> None:
        """Gives the files their names."""
        for route in self._routes:
            route.publish(again)

    def abandon(self, for_good: bool) -> None:
        for route in self._routes:
            route.abandon(for_good)

    def snapshot(self) -> State:
        routes = {str(at): route.snapshot() for at, route in enumerate(self._routes)}
        trail = self._trail
        runs = {"runs": trail.passed.news(), "last_run": [trail.last], "kept": trail.kept}
        return {**runs, "routes": routes, "losses": self._losses.state()}

    def resume(self, state: State, phase: str) -> Trail:
        """Returns the frames that it has had. Raises Stale."""
        runs = (Run(*run) for run in itertools.chain(state["runs"], state["last_run"]))
        self._trail = trail = Trail(runs, state.get("kept", 0))
        trail.passed.resume()
        if "losses" in state:  # The first release did not save them.
            self._losses.resume(state["losses"])
        for route, saved in zip(self._routes, state["routes"].values(), strict=True):
            route.resume(saved, trail, phase)
        return trail

    def pending_md5s(self) -> list[PendingMd5]:
        """After `resume`, returns the MD5s that must be given the frames before the checkpoint again."""
        return [each for route in self._routes for each in route.pending_md5s(self._trail)]


def _with_all(worst: GoldenResult, verdicts: list[ExecutorResult]) -> GoldenResult:
    goldens = [verdict.golden for verdict in verdicts if verdict.golden]
    errors = (golden.max_abs_error for golden in goldens if golden.max_abs_error is not None)
    updated = [path for each in goldens for path in each.updated]
    return replace(worst, max_abs_error=max(errors, default=None), updated=updated)
