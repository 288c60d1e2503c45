"""Selects the executors that `--only` names."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from runner.errors import JobError, Place, choose_from
from runner.job.model import ExecutorConfig, Job

_MOST_CHOICES = 30
_CASE_PATTERN = re.compile(r"([^=\[]*)\[(.*)\](?:/(.*))?", re.DOTALL)
_BETWEEN_VALUES = re.compile(r",(?=\s*(?:\w+=|\*))")  # A value that is a list has commas of its own.


def selected(jobs: Sequence[Job], patterns: Collection[str]) -> list[Job]:
    """Returns the jobs with only the executors that some pattern matches. Raises JobError if one matches none."""
    return with_executors(jobs, {executor for pattern in patterns for executor in _matching(jobs, pattern)})


def with_executors(jobs: Sequence[Job], kept: Collection[ExecutorConfig]) -> list[Job]:
    """Returns the jobs that have any of these executors, without their others."""
    narrowed = (replace(job, executors=tuple(each for each in job.executors if each in kept)) for job in jobs)
    return [job for job in narrowed if job.executors]


def _matching(jobs: Sequence[Job], pattern: str) -> list[ExecutorConfig]:
    """Tries each way to read the pattern, strictest first, and returns the executors of the first that matches."""
    literal = pattern.replace("[", "[[]")  # The brackets in a case's name stand for themselves.
    readings: list[Callable[[Job, ExecutorConfig], bool]] = [
        lambda _, executor: executor.name == pattern,  # It often has the name of its job, and is then meant alone.
        lambda job, executor: any(fnmatchcase(name, literal) for name in _names(job, executor)),
        lambda job, executor: _has_values(job, executor, pattern),
        lambda job, executor: "=" not in pattern and any(fnmatchcase(name, pattern) for name in _names(job, executor)),
    ]
    for matches in readings:
        if found := [executor for job in jobs for executor in job.executors if matches(job, executor)]:
            return found
    known = dict.fromkeys(executor.name for job in jobs for executor in job.executors)
    known |= dict.fromkeys(job.case.job_name if job.case else job.name for job in jobs)
    known |= dict.fromkeys(label for job in jobs if job.case for label in job.case.labels)
    advice = choose_from(pattern, [job.name for job in jobs] if "[" in pattern else known)
    if advice.count(",") > _MOST_CHOICES:
        advice = "'runner plan' lists the names"
    raise JobError(
        f"no job has an executor of that name, and no job or case has it; {advice}", Place(f"--only {pattern}")
    )


def _names(job: Job, executor: ExecutorConfig) -> list[str]:
    """Returns every name by which a pattern may select the executor."""
    of_job = [job.name, job.case.job_name, *job.case.labels] if job.case else [job.name]
    return [executor.name, *of_job, *(f"{name}/{executor.name}" for name in of_job)]


def _has_values(job: Job, executor: ExecutorConfig, pattern: str) -> bool:
    """Whether a pattern such as `isp[sharp=1,clip=day]/main` or `sharp=1,clip=day` lists only values of the case."""
    if job.case is None or "=" not in pattern:
        return False
    parts = _CASE_PATTERN.fullmatch(pattern)
    of_job, values, of_executor = parts.groups() if parts else (None, pattern, None)
    wanted = (each.strip().replace("[", "[[]") for each in _BETWEEN_VALUES.split(values))
    return (
        fnmatchcase(job.case.job_name, of_job or "*")
        and fnmatchcase(executor.name, of_executor or "*")
        and all(any(fnmatchcase(label, each) for label in job.case.labels) for each in wanted)
    )
