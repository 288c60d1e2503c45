"""Takes a sweep's measurements, in an order that lets drift hit all points alike."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from runner.compute.device import Inventory
from runner.execution.allotment import lock_names
from runner.execution.claim import in_use
from runner.execution.launcher import Launcher
from runner.execution.locks import Locks
from runner.execution.watched import POLL_SECONDS
from runner.report.sweep_progress import SweepProgress
from runner.sweep.baseline import LEAST_SAMPLES, Baseline
from runner.sweep.database import Database
from runner.sweep.preparation import Trial, now
from runner.sweep.records import Point, Sweep
from runner.sweep.scratch import scratch_folder, stored_outputs
from runner.sweep.timed_run import Bench, Stopped

_MOST_REPEATS = 4  # Times those asked for, where a baseline needs more to decide.


class Sweeper:
    def __init__(self, launcher: Launcher, locks: Locks, database: Database, progress: SweepProgress) -> None:
        self._locks, self._database, self._progress = locks, database, progress
        self._bench = Bench(launcher, locks.descriptor, lambda: self._is_stopped)
        self._is_stopped = False

    def interrupt(self) -> None:
        """Safe in a signal handler."""
        self._is_stopped = True

    def run(
        self, sweep: Sweep, trials: Sequence[Trial], inventory: Inventory, baseline: Baseline | None, resume: bool
    ) -> Sweep:
        """Returns the sweep as it then stands, which with `resume` may be an earlier one."""
        with suppress(Stopped):
            self._take_devices(trials, inventory)
            if resume and (earlier := self._earlier(sweep, baseline)):
                sweep, stored = earlier, iter(earlier.points)
                trials = [replace(trial, points={task: next(stored) for task in trial.points}) for trial in trials]
            else:
                self._database.add(sweep)
            self._measure(trials, baseline)
            sweep.finished = sweep.finished or now()
            self._database.finish(sweep)
        return sweep

    def _take_devices(self, trials: Sequence[Trial], inventory: Inventory) -> None:
        """For the whole sweep, so that nothing runs between its repeats either."""
        names, tasks = lock_names(inventory), [task for trial in trials for task in trial.points]
        units = {unit: names[unit] for task in tasks for unit in task.allotment.units}
        folders = {scratch_folder(keys) for task in tasks for keys in stored_outputs(task.executor).values()}
        said = ""
        while not self._locks.take([*units.values(), *folders]):
            if (awaited := in_use(self._locks, units, folders)) and awaited != said:
                self._progress.say(f"waiting for {(said := awaited)}")
            if self._is_stopped:
                raise Stopped
            time.sleep(POLL_SECONDS)

    def _earlier(self, like: Sweep, baseline: Baseline | None) -> Sweep | None:
        is_labelled = like.label != like.started[:19]
        alike = [
            each
            for each in self._database.sweeps()
            if each.work == like.work and (not is_labelled or each.label == like.label)
        ]
        if not alike or (baseline and baseline.sweep.id >= alike[-1].id):  # No sweep is judged against itself.
            self._progress.say("starting anew, as there is no sweep of these very jobs, files and devices to resume")
            return None
        return self._database.with_points(alike[-1])

    def _measure(self, trials: Sequence[Trial], baseline: Baseline | None) -> None:
        self._progress.expect(sum(_runs_missing(trial) + _needs_check(trial) for trial in trials))
        for trial in filter(_needs_check, trials):
            self._check(trial)
            self._progress.expect(sum(_runs_missing(trial) + _needs_check(trial) for trial in trials))
        for trial in trials:
            self._record(trial)
        most = max(max(trial.keys.repeats, LEAST_SAMPLES) for trial in trials) * _MOST_REPEATS
        for turn in range(most):
            # There and back, so that a steady drift favours no point.
            for trial in trials[:: -1 if turn % 2 else 1]:
                if _runs_done(trial) == turn and (_runs_missing(trial) or _is_undecided(trial, baseline)):
                    self._progress.expect(sum(map(_runs_missing, trials)) + (not _runs_missing(trial)))
                    self._time(trial)

    def _check(self, trial: Trial) -> None:
        self._progress.begin(next(iter(trial.points.values())), "checking")
        tasks = [task for task, point in trial.points.items() if point.golden == "unchecked" and not point.failure]
        for task, result in self._bench.check(tasks).items():
            point = trial.points[task]
            point.golden = "checked"
            if result.status != "pass":
                point.failure, point.message = result.status, result.message
        self._record(trial)
        self._progress.end(trial.points.values())

    def _time(self, trial: Trial) -> None:
        self._progress.begin(next(iter(trial.points.values())), f"run {_runs_done(trial) + 1}")
        outcome = self._bench.time(list(trial.points), trial.keys.min_seconds)
        if isinstance(outcome, dict):
            samples = {point: outcome[task] for task, point in trial.points.items() if not point.failure}
            self._database.record([], samples)
            for point, sample in samples.items():
                point.samples.append(sample)
        else:
            task, result = outcome
            trial.points[task].failure, trial.points[task].message = result.status, result.message
            self._record(trial)
        self._progress.end(trial.points.values())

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
    return any(point.golden == "unchecked" for point in _alive(trial))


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
