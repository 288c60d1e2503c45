"""Checks all of a command's jobs before the first starts, and turns them into Tasks."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from runner.accuracy.truth import open_scorer
from runner.compute.device import Inventory
from runner.errors import InputError, JobError, Place
from runner.frames.sources.listing import InputFile, list_files
from runner.frames.sources.sequence import FileSequence
from runner.job.device_names import DeviceName, read_devices
from runner.job.model import ExecutorConfig, Job, in_case
from runner.shards.split_store import SplitStore
from runner.supervisor.executor_files import GOLDEN, INPUT, STAGE_FILE, ExecutorFiles, Writers, reads
from runner.supervisor.golden_updates import GoldenUpdates
from runner.supervisor.path_conflicts import CaseFiles, refuse_conflicts
from runner.task.checked import CheckedTask
from runner.task.devices import assign_devices, device_requests
from runner.task.output_checks import check_outputs
from runner.task.planner import DoesNotFit
from runner.task.task import Options, Task


@dataclass(frozen=True, eq=False)
class CheckedJob:
    """A job that `check_jobs` has found fit to run, as a supervisor takes it."""

    job: Job
    executors: list[CheckedTask]
    inventory: Inventory
    limit: Sequence[DeviceName]  # The devices that `auto` may take, from `--devices`.
    executor_files: Sequence[ExecutorFiles] = ()


def device_limit(devices: str | Sequence[str] | None) -> Sequence[DeviceName]:
    try:
        return read_devices(devices if isinstance(devices, str) else list(devices)) if devices is not None else ()
    except ValueError as problem:
        raise JobError(str(problem), Place("--devices")) from None


def check_jobs(
    jobs: Sequence[Job], machine: Inventory | Callable[[Job], Inventory], limit: Sequence[DeviceName], options: Options
) -> list[CheckedJob]:
    """Makes a Task of each executor, and raises JobError for whatever is wrong with a job itself.

    `machine` has the devices to check against, or on a cluster finds a node's for each job.
    """
    checker = JobChecker(jobs, limit, options)
    return [checker.check(job, machine if isinstance(machine, Inventory) else machine(job)) for job in jobs]


class JobChecker:
    """Checks the jobs of one command. Give it each job in order, since a job may read what earlier ones write."""

    def __init__(self, jobs: Sequence[Job], limit: Sequence[DeviceName], options: Options) -> None:
        executors = [executor for job in jobs for executor in job.executors]
        for second in [each for each in executors if any(path.is_standard_stream for path in each.input.path)][1:]:
            raise second.input.error("another executor reads standard input already", "path")
        self._limit, self._options, self._writers = limit, options, Writers()
        self._updates = GoldenUpdates(executors, self._writers) if options.update_golden else None
        self._case_files = defaultdict[object, CaseFiles](CaseFiles)

    def check(self, job: Job, inventory: Inventory) -> CheckedJob:
        """Raises JobError for whatever is wrong with the job itself."""
        executor_files, tasks = [], []
        with in_case(job.case):
            assignments = assign_devices(device_requests(job.executors), inventory, self._limit)
            for executor, assignment in zip(job.executors, assignments, strict=True):
                needs = [(role, writer) for role, path in reads(executor) for writer in self._writers.of(path)]
                awaited = {role for role, _ in needs}  # Files in these roles are yet to be written.
                task = Task(
                    job.name,
                    executor,
                    assignment,
                    self._options,
                    needs=tuple(writer for _, writer in needs),
                    job_file=job.file and os.path.abspath(job.file),
                    find_other_work=SplitStore,  # An earlier run of the job on a cluster may have left some.
                )
                if self._updates:
                    task = self._updates.assigned_to(task)
                checked = _inspect(task, can_read_input=INPUT not in awaited, can_plan=STAGE_FILE not in awaited)
                tasks.append(checked if awaited - {GOLDEN} else _with_truth_checked(checked))
                has_names = INPUT not in awaited or all(map(self._writers.will_be_one_file, executor.input.path))
                files = (checked.files or _files(executor)) if has_names else None
                executor_files += [ExecutorFiles(executor, config.output, files) for config in executor.output_configs]
            refuse_conflicts(executor_files)
            if job.case:
                self._case_files[job.group].add(job.case, executor_files)
        for used in executor_files:
            self._writers.add(used)
        return CheckedJob(job, tasks, inventory, self._limit, executor_files)


def _files(executor: ExecutorConfig) -> Sequence[InputFile] | None:
    with suppress(InputError):
        return list_files(executor.input).files
    return None


def _inspect(task: Task, can_read_input: bool, can_plan: bool) -> CheckedTask:
    """Reads the first frame's spec and plans for it, unless an earlier job has yet to write the files for that."""
    executor, source = task.executor, None
    found = CheckedTask(task, executor.input.declared, executor.input.frames)
    if can_read_input:
        try:
            with closing(FileSequence(executor.input, executor.skips_bad_input, only_peeks=True)) as source:
                spec = found.spec if source.is_stream else source.peek()
                files = () if executor.input.pattern else source.files
                found = CheckedTask(
                    task, spec, source.total, source.may_vary, files, jpeg_decoding=source.jpeg_decoding
                )
        except InputError as problem:
            found = replace(found, problem=problem)
    if not can_plan:
        return replace(found, spec=None)
    if found.spec:
        check_outputs(task, found.spec, source)
        try:
            for planner in found.planners():
                planner.plan_for(found.spec)
        except DoesNotFit as problem:
            if not task.options.is_sweep:
                raise
            return replace(found, problem=problem)
    return found


def _with_truth_checked(checked: CheckedTask) -> CheckedTask:
    """Finds a problem with the truth now, since with shards only the join would."""
    executor = checked.task.executor
    try:
        if executor.accuracy and not checked.problem:
            open_scorer(executor.accuracy, executor.stages, checked.files)
    except InputError as problem:
        return replace(checked, problem=problem)
    return checked
