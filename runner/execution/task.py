"""Task: all that one executor process needs to know."""

from dataclasses import dataclass

from runner.execution.allotment import Allotment
from runner.job.model import Executor


@dataclass(frozen=True)
class Options:
    fail_fast: bool = False
    update_golden: bool = False
    verify: bool = False
    dump: str | None = None
    exhibits: bool = False  # Whether a page will show pictures of mismatches.


@dataclass(frozen=True, eq=False)
class Task:
    job: str
    executor: Executor
    allotment: Allotment
    options: Options
    updates_golden: bool = False
    needs: tuple[Executor, ...] = ()  # Those that write what it reads, and must have passed.
