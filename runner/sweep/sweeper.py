"""Takes a sweep's measurements, in an order that lets drift hit all points alike."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from runner.compute.device import Inventory
from runner.report.sample import Sample
from runner.sweep.backend import Backend, Outcome, Stopped, SweepRun
from runner.sweep.baseline import LEAST_SAMPLES, Baseline
from runner.sweep.database import Database
from runner.sweep.preparation import Setup, Trial, now
from runner.sweep.records import Point, Sweep
from runner.sweep.views.progress import SweepProgress

_MOST_REPEATS = 4  # Times those asked for, where a baseline needs more to decide.


class Sweeper:
    def __init__(self, backend: Backend, database: Database, progress: SweepProgress) -> None:
        self._backend, self._database, self._progress = backend, database, progress

    def run(self, setup: Setup, baseline: Baseline | None, resume: bool) -> Sweep:
        """Returns the sweep as it then stands, which with `resume` may be an earlier one."""
        machine, trials, sweep = setup
        with suppress(Stopped), self._backend.reserved([task for trial in trials for task in trial.points]):
            if resume and (earlier := self._earlier(setup, baseline)):
                sweep, stored = earlier, iter(earlier.points)
                trials = [replace(trial, points={task: next(stored) for task in trial.points}) for trial in trials]
            else:
                self._database.add(sweep)
            self._measure(trials, machine.inventory, baseline)
            sweep.finished = sweep.finished or now()
            self._database.finish(sweep)
        return sweep

    def _earlier(self, setup: Setup, baseline: Baseline | None) -> Sweep | None:
        like = setup.sweep
        is_labelled = like.label != like.started[:19]
        alike = [
            each
            for each in self._database.sweeps()
            if setup.can_resume(each) and (not is_labelled or each.label == like.label)
        ]
        if not alike or (baseline and baseline.sweep.id >= alike[-1].id):  # No sweep is judged against itself.
            self._progress.say("starting anew, as there is no sweep of these very jobs, files and devices to resume")
            return None
        if (begun_by := alike[-1].versions.get("runner")) != like.versions.get("runner"):
            self._progress.say(f"resuming a sweep that runner {begun_by} began, so its runs may be of both versions")
        return self._database.with_points(alike[-1])

    def _measure(self, trials: Sequence[Trial], inventory: Inventory, baseline: Baseline | None) -> None:
        def take(chosen: Iterable[Trial], is_check: bool) -> None:
            begun: dict[SweepRun, tuple[Trial, str]] = {}

            def runs() -> Iterator[SweepRun]:
                for trial in chosen:
                    is_extra = not is_check and not _runs_missing(trial)
                    self._progress.expect(sum(_runs_missing(each) + _needs_check(each) for each in trials) + is_extra)
                    tasks = [task for task, point in trial.points.items() if not is_check or _is_unchecked(point)]
                    run = SweepRun(tasks, inventory, None if is_check else trial.keys.min_seconds)
                    what = "checking" if is_check else f"run {_runs_done(trial) + 1}"
                    begun[run] = trial, self._progress.begin(next(iter(trial.points.values())), what)
                    yield run

            for run, outcome in self._backend.outcomes(runs()):
                trial, title = begun.pop(run)
                self._take_outcome(trial, outcome, is_check)
                self._progress.end(title, trial.points.values())

        take(filter(_needs_check, trials), is_check=True)
        for trial in trials:
            self._record(trial)
        for turn in range(max(max(trial.keys.repeats, LEAST_SAMPLES) for trial in trials) * _MOST_REPEATS):
            # There and back, so that a steady drift favours no point.
            due = (trial for trial in trials[:: -1 if turn % 2 else 1] if _runs_done(trial) == turn)
            if wanted := [trial for trial in due if _runs_missing(trial) or _is_undecided(trial, baseline)]:
                take(wanted, is_check=False)

    def _take_outcome(self, trial: Trial, outcome: Outcome, is_check: bool) -> None:
        samples: dict[Point, Sample] = {}
        for point in (point for point in trial.points.values() if point.executor in outcome):
            if isinstance(found := outcome[point.executor], Sample):
                samples |= {} if point.failure else {point: found}
                continue
            point.golden = "checked" if is_check else point.golden
            if found.status != "pass":
                point.failure, point.message = found.status, found.message
        if samples:
            self._database.record([], samples)
        else:
            self._record(trial)
        for point, sample in samples.items():
            point.samples.append(sample)

    def _record(self, trial: Trial) -> None:
        """A wrong executor still runs, as a load for the others. Without one that cannot, their rates would flatter."""
        points = list(trial.points.values())
        if broken := next((point for point in points if point.failure in ("error", "timeout")), None):
            for point in (each for each in points if not each.failure):
                point.failure, point.message = "skipped", f"it is timed beside '{broken.executor}', which could not run"
        if any(point.failure or point.golden for point in points):
            self._database.record(points, {})


def _alive(trial: Trial) -> list[Point]:
    points = trial.points.values()
    return (
        []
        if any(point.failure in ("error", "timeout") for point in points)
        else [each for each in points if not each.failure]
    )


def _needs_check(trial: Trial) -> bool:
    return any(map(_is_unchecked, _alive(trial)))


def _is_unchecked(point: Point) -> bool:
    return point.golden == "unchecked" and not point.failure


def _runs_done(trial: Trial) -> int:
    return max(len(point.samples) for point in trial.points.values())


def _runs_missing(trial: Trial) -> int:
    return max(trial.keys.repeats - _runs_done(trial), 0) if _alive(trial) else 0


def _is_undecided(trial: Trial, baseline: Baseline | None) -> bool:
    has_repeats_left = _runs_done(trial) < max(trial.keys.repeats, LEAST_SAMPLES) * _MOST_REPEATS
    return bool(
        baseline
        and has_repeats_left
        and any(baseline.judge(point).verdict == "inconclusive" for point in _alive(trial))
    )
