"""Takes a sweep's measurements, in an order that lets a drift in the machine's speed affect all points equally."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from runner.compute.device import Inventory
from runner.report.sample import Sample
from runner.result import ExecutorResult
from runner.sweep.backend import Backend, Outcome, Stopped, SweepRun
from runner.sweep.baseline import MIN_SAMPLES, Baseline
from runner.sweep.database import Database
from runner.sweep.preparation import PreparedCombination, PreparedSweep, now
from runner.sweep.records import Point, PointAccuracy, Sweep, without_zone
from runner.sweep.views.progress import SweepProgress

# While the comparison with the baseline is inconclusive, a point gets up to this many times its `repeats`.
_MAX_REPEATS_FACTOR = 4


class Sweeper:
    """Decides which run comes next, has a Backend execute it, and stores its outcome in the Database."""

    def __init__(self, backend: Backend, database: Database, progress: SweepProgress) -> None:
        self._backend, self._database, self._progress = backend, database, progress

    def run(self, prepared: PreparedSweep, baseline: Baseline | None, resume: bool) -> Sweep:
        """Measures until the sweep is complete or stopped, and returns it. With `resume`, it may be a stored one."""
        machine, combinations, sweep = prepared
        with suppress(Stopped), self._backend.reserved([task for each in combinations for task in each.points]):
            if resume and (earlier := self._sweep_to_resume(prepared, baseline)):
                sweep, stored = earlier, iter(earlier.points)
                combinations = [
                    replace(each, points={task: next(stored) for task in each.points}) for each in combinations
                ]
            else:
                self._database.add(sweep)
            self._measure(combinations, machine.inventory, baseline)
            sweep.finished = sweep.finished or now()
            self._database.finish(sweep)
        return sweep

    def _sweep_to_resume(self, prepared: PreparedSweep, baseline: Baseline | None) -> Sweep | None:
        new = prepared.sweep
        is_labelled = new.label != without_zone(new.started)
        matching = [
            each
            for each in self._database.sweeps()
            if prepared.can_resume(each) and (not is_labelled or each.label == new.label)
        ]
        if not matching or (baseline and baseline.sweep.id >= matching[-1].id):  # No sweep is judged against itself.
            self._progress.say("starting anew, as there is no sweep of the same jobs, files and devices to resume")
            return None
        if (begun_by := matching[-1].versions.get("runner")) != new.versions.get("runner"):
            self._progress.say(f"resuming a sweep that runner {begun_by} began, so its runs may be of both versions")
        return self._database.with_points(matching[-1])

    def _measure(
        self, combinations: Sequence[PreparedCombination], inventory: Inventory, baseline: Baseline | None
    ) -> None:
        """Checks the goldens and the accuracy first, and then times the combinations in rounds of one run each."""

        def execute(chosen: Iterable[PreparedCombination], is_check: bool) -> None:
            begun: dict[SweepRun, tuple[PreparedCombination, str]] = {}

            def runs() -> Iterator[SweepRun]:
                for combination in chosen:
                    is_extra = not is_check and not _runs_missing(combination)
                    runs_left = sum(_runs_missing(each) + _needs_check(each) for each in combinations)
                    self._progress.expect(runs_left + is_extra)
                    tasks = [task for task, point in combination.points.items() if not is_check or _is_unchecked(point)]
                    run = SweepRun(tasks, inventory, None if is_check else combination.keys.min_seconds)
                    action = "checking" if is_check else f"run {_runs_done(combination) + 1}"
                    begun[run] = combination, self._progress.begin(next(iter(combination.points.values())), action)
                    yield run

            for run, outcome in self._backend.outcomes(runs()):
                combination, title = begun.pop(run)
                self._store_outcome(combination, outcome, is_check)
                self._progress.end(title, combination.points.values())

        execute(filter(_needs_check, combinations), is_check=True)
        for combination in combinations:
            self._store_states(combination)
        for round_number in range(max(map(_max_runs, combinations))):
            # The order reverses with each round, so that a steady drift favours no point.
            ordered = combinations[::-1] if round_number % 2 else combinations
            due = (each for each in ordered if _runs_done(each) == round_number)
            if wanted := [each for each in due if _runs_missing(each) or _is_undecided(each, baseline)]:
                execute(wanted, is_check=False)

    def _store_outcome(self, combination: PreparedCombination, outcome: Outcome, is_check: bool) -> None:
        samples: dict[Point, Sample] = {}
        for task, point in (each for each in combination.points.items() if each[1].executor in outcome):
            if isinstance(found := outcome[point.executor], Sample):
                if not point.failure:
                    samples[point] = found
                continue
            if is_check:
                point.golden = "checked"
            if found.accuracy and (keys := task.executor.accuracy):
                point.accuracy = PointAccuracy(found.accuracy.metrics, keys.bounds, found.accuracy.below_bound)
            if found.status != "pass":
                point.failure = None if _misses_only_bounds(found) else found.status
                point.message = found.message
        if samples:
            self._database.record([], samples)
        else:
            self._store_states(combination)
        for point, sample in samples.items():
            point.samples.append(sample)

    def _store_states(self, combination: PreparedCombination) -> None:
        """Stores the failures and golden states of a combination's points.

        An executor with wrong output still runs, as a load for the others. If one cannot run at all, the others are
        skipped, since their rates would be too high without it.
        """
        points = list(combination.points.values())
        if broken := next((point for point in points if point.could_not_run), None):
            for point in (each for each in points if not each.failure):
                point.failure, point.message = "skipped", f"it is timed beside '{broken.executor}', which could not run"
        if any(point.failure or point.golden for point in points):
            self._database.record(points, {})


def _misses_only_bounds(result: ExecutorResult) -> bool:
    is_below = result.status == "fail" and result.accuracy and result.accuracy.below_bound
    return bool(is_below) and (result.golden is None or result.golden.has_passed)


def _live_points(combination: PreparedCombination) -> list[Point]:
    """Returns the points that are still to be measured: those that have not failed, or none if one cannot run."""
    points = combination.points.values()
    return [] if any(point.could_not_run for point in points) else [each for each in points if not each.failure]


def _needs_check(combination: PreparedCombination) -> bool:
    return any(map(_is_unchecked, _live_points(combination)))


def _is_unchecked(point: Point) -> bool:
    return point.golden == "unchecked" and not point.failure


def _runs_done(combination: PreparedCombination) -> int:
    return max(len(point.samples) for point in combination.points.values())


def _max_runs(combination: PreparedCombination) -> int:
    return max(combination.keys.repeats, MIN_SAMPLES) * _MAX_REPEATS_FACTOR


def _runs_missing(combination: PreparedCombination) -> int:
    return max(combination.keys.repeats - _runs_done(combination), 0) if _live_points(combination) else 0


def _is_undecided(combination: PreparedCombination, baseline: Baseline | None) -> bool:
    has_repeats_left = _runs_done(combination) < _max_runs(combination)
    return bool(
        baseline
        and has_repeats_left
        and any(baseline.judge(point).verdict == "inconclusive" for point in _live_points(combination))
    )
