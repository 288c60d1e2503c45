"""Checks every point of a sweep before the first one runs, and makes the sweep's record."""

import os
import platform
import socket
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib import metadata
from typing import NamedTuple

from runner.checkpoint import fingerprints
from runner.compute.device import Inventory
from runner.errors import JobError
from runner.job.device_names import DeviceName
from runner.job.model import SweepKeys
from runner.report.text import device_list, values_text
from runner.storage import streams
from runner.supervisor.preflight import check_jobs
from runner.sweep.baseline import Baseline
from runner.sweep.matrix import Combination
from runner.sweep.records import Machine, Point, Sweep, without_zone
from runner.task.checked import CheckedTask
from runner.task.task import Options, Task
from runner.version import __version__


@dataclass(eq=False)
class PreparedCombination:
    """A combination that has been checked and given devices, with a task and a point for each of its executors."""

    keys: SweepKeys
    points: dict[Task, Point]
    digest: str  # Covers the keys and the files, which must be unchanged for `--resume`.
    digest_in_0_1: str  # The same digest, as version 0.1 computed it.


class PreparedSweep(NamedTuple):
    """A sweep that is ready to run on one kind of machine."""

    machine: Machine
    combinations: list[PreparedCombination]
    sweep: Sweep

    def can_resume(self, earlier: Sweep) -> bool:
        """Whether `earlier` has the same jobs, files, devices and host, whichever version of runner began it."""
        in_0_1 = _sweep_digest(["0.1.0", [each.digest_in_0_1 for each in self.combinations]], self.sweep.points)
        return earlier.work in (self.sweep.work, in_0_1)


def this_machine(inventory: Inventory) -> Machine:
    versions = {"runner": __version__, "python": platform.python_version(), "linux": platform.release()}
    versions |= {name: metadata.version(name) for name in ("numpy", "pyopencl")}
    return Machine(socket.gethostname(), inventory, versions)


def prepare_on_machines(
    machines: Sequence[Machine],
    combinations: Sequence[Combination],
    limit: Sequence[DeviceName],
    label: str | None,
    is_cluster: bool,
) -> list[PreparedSweep]:
    """Prepares the sweep for each machine that can run all of it. Raises JobError if none can."""
    candidates, problems = [], []
    for machine in machines:
        try:
            prepared = _prepare_combinations(combinations, machine.inventory, limit)
            sweep = _new_sweep(machine, prepared, label, combinations[0].job.file)
            candidates.append(PreparedSweep(machine, prepared, sweep))
        except JobError as error:
            where = f"no node can run the whole sweep; on {machine.host}, " if is_cluster else ""
            problems.append(JobError(where + error.message, error.place))
    if not candidates:
        raise problems[0]
    return candidates


def choose_machine(
    candidates: Sequence[PreparedSweep], resumable: Sequence[Sweep], baseline: Baseline | None
) -> PreparedSweep:
    """Returns the candidate to run.

    One that can resume a stored sweep is preferred, then the one with the most counterparts in the baseline, and then
    the first.
    """
    known = {each.identity for each in baseline.sweep.points} if baseline else ()

    def preference(candidate: PreparedSweep) -> tuple[bool, int]:
        counterparts = sum(point.identity in known for point in candidate.sweep.points)
        return any(map(candidate.can_resume, resumable)), counterparts

    return max(candidates, key=preference)


def _prepare_combinations(
    combinations: Sequence[Combination], inventory: Inventory, limit: Sequence[DeviceName]
) -> list[PreparedCombination]:
    """Raises JobError for a mistake in a job. A broken input, or buffers that do not fit, fail only their points."""
    prepared = []
    for each in combinations:
        for executor in each.job.executors:
            if any(path.is_standard_stream or streams.is_stream(os.fspath(path)) for path in executor.input.path):
                raise executor.input.error("a sweep reads its input many times, which a pipe does not allow", "path")
        try:
            (job,) = check_jobs([each.job], inventory, limit, Options(is_sweep=True))
        except JobError as error:
            at = f" (at {values_text(each.values)})" if each.values else ""
            raise JobError(error.message + at, error.place) from None
        points = {checked.task: _point(each, checked) for checked in job.executors}
        digest, digest_in_0_1 = (
            fingerprints.digest_of_keys(
                [dict(each.keys), *(_digest_inputs(checked, fingerprints_of) for checked in job.executors)]
            )
            for fingerprints_of in (fingerprints.fingerprints_of, fingerprints.fingerprints_as_in_0_1)
        )
        prepared.append(PreparedCombination(each.keys, points, digest, digest_in_0_1))
    return prepared


def _new_sweep(
    machine: Machine, prepared: Sequence[PreparedCombination], label: str | None, job_file: str | None
) -> Sweep:
    started, host = now(), socket.gethostname()
    points = [point for each in prepared for point in each.points.values()]
    work = _sweep_digest([[each.digest for each in prepared]], points)
    label = label or without_zone(started)
    return Sweep(label, started, host, _git_commit(job_file), machine.versions, work, points)


def _sweep_digest(work: Sequence[object], points: Sequence[Point]) -> str:
    return fingerprints.digest_of_keys([socket.gethostname(), *work, [(each.identity, each.driver) for each in points]])


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def _point(combination: Combination, checked: CheckedTask) -> Point:
    task, devices = checked.task, checked.task.assignment.devices
    return Point(
        job=task.job,
        executor=task.executor.name,
        vars=combination.values,
        flags=combination.flags,
        input=fingerprints.digest_of_keys(task.executor.input),
        devices=device_list(task.assignment.labels),
        device_model=" + ".join(f"{each.units} x {each.name}" if each.is_cpu else each.name for each in devices),
        driver=", ".join(dict.fromkeys(each.driver for each in devices)),
        repeats=combination.keys.repeats,
        failure="error" if checked.problem else None,
        message=str(checked.problem or ""),
        golden="unchecked" if task.executor.goldens or task.executor.accuracy else None,
    )


def _digest_inputs(
    checked: CheckedTask, fingerprints_of: Callable[[Iterable[str]], Iterable[tuple[str, str]]]
) -> object:
    """Returns what one executor contributes to its combination's digest: its keys and its files' fingerprints."""
    executor = checked.task.executor
    paths = [*fingerprints.stage_and_golden_files(executor), *(file.path for file in checked.files)]
    keys = {name: value for name, value in executor.keys if name != "shards"}  # A sweep does not shard.
    how = [type(executor.keys).__name__, keys, sorted(executor.keys.model_fields_set - {"shards"})]
    what = fingerprints.digest_of(executor, updates_golden=False, is_timed=True)
    return what, fingerprints.digest_of_keys(how), list(fingerprints_of(paths))


def _git_commit(job_file: str | None) -> str | None:
    """Returns the commit of the repository that the job is in, followed by `-dirty` if that has changes."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        folder = os.path.dirname(os.path.abspath(job_file or "job"))
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True, timeout=20
        ).stdout.strip()
    return None
