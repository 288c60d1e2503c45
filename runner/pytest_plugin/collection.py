"""Makes a pytest item of each executor of each job."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from runner.errors import JobError
from runner.job.loader import job_files, load_jobs
from runner.job.model import ExecutorConfig, Job
from runner.job.selection import with_executors
from runner.pytest_plugin.session import JobSession
from runner.report.text import printable, remarks, summary

_SESSION = pytest.StashKey[JobSession]()


class JobCollection:
    """The hooks that are active when pytest has been given jobs."""

    def __init__(self, config: pytest.Config, paths: Sequence[Path], is_from_flag: bool) -> None:
        paths = [Path(os.path.abspath(path)) for path in paths]
        source = "--runner-jobs" if is_from_flag else "runner_jobs"
        for path in (each for each in paths if not each.exists()):
            raise pytest.UsageError(f"{source}: {path} does not exist")
        try:
            files = dict.fromkeys(file for path in paths for file in job_files(path))
        except JobError as error:
            raise pytest.UsageError(f"{source}: {error}") from None
        self._order = {Path(file): at for at, file in enumerate(files)}
        self._session = config.stash[_SESSION] = JobSession(config)
        config.add_cleanup(self._session.close)
        config.addinivalue_line("markers", "runner_job: an executor of one of runner's jobs")
        named = [Path(os.path.abspath(each.partition("::")[0])) for each in config.getoption("file_or_dir")]
        is_whole_project = not named and config.invocation_params.dir == config.rootpath
        # Arguments that name some of the jobs narrow the run to those.
        if (is_from_flag or is_whole_project) and not any(a.is_relative_to(b) for a in named for b in paths):
            config.args += [str(path) for path in paths if str(path) not in config.args]
        self._folders = {folder for path in paths for folder in (path, *path.parents)}

    def pytest_ignore_collect(self, collection_path: Path, config: pytest.Config) -> bool | None:
        """Lets pytest into a folder of jobs that it would pass over for its name, such as `.ci` or `build`."""
        is_passed_over = any(map(collection_path.match, config.getini("norecursedirs")))
        return False if collection_path in self._folders and is_passed_over else None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> "JobCollector | None":
        return JobCollector.from_parent(parent, path=file_path) if file_path in self._order else None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Gives the session the selected executors, in the order in which `runner run` would take them."""
        items = [item for item in session.items if isinstance(item, ExecutorItem)]
        files = {file for item in items if (file := item.getparent(JobCollector))}
        jobs = [job for file in sorted(files, key=lambda file: self._order[file.path]) for job in file.jobs]
        self._session.jobs = with_executors(jobs, {item.executor for item in items})

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tells each of xdist's workers the folder in which they share results."""
        self._session.share_with(node.workerinput)


class JobCollector(pytest.File):
    """A job file."""

    jobs: Sequence[Job] = ()

    def collect(self) -> Iterator["ExecutorItem | CaseCollector"]:
        try:
            self.jobs = self.jobs or load_jobs([self.path], {})
        except JobError as error:
            raise self.CollectError(printable(str(error))) from None
        by_name = defaultdict[str, list[tuple[Job, ExecutorConfig]]](list)
        for job in self.jobs:
            for executor in job.executors:
                # pytest reads all that follows a bracket as a test's parameters.
                by_name[_node_name(executor.name).replace("[", "(").replace("]", ")")].append((job, executor))
        for name, cases in by_name.items():
            if self.jobs[0].case:
                yield CaseCollector.from_parent(self, name=name, cases=cases)
            else:
                yield from (ExecutorItem.from_parent(self, name=name, job=job, executor=each) for job, each in cases)


class CaseCollector(pytest.Collector):
    """An executor of a job with a matrix. The case comes last in a test's id, since only there may it have brackets."""

    def __init__(self, *, cases: Sequence[tuple[Job, ExecutorConfig]], **options: Any) -> None:
        super().__init__(**options)
        self._cases = cases

    def collect(self) -> Iterator["ExecutorItem"]:
        for job, executor in self._cases:
            # pytest finds the parameters only in an id that it is given as text, and `--lf` compares those.
            name = _node_name(job.name)
            yield ExecutorItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", job=job, executor=executor)


class ExecutorItem(pytest.Item):
    """The test of one executor of one job or case."""

    def __init__(self, *, job: Job, executor: ExecutorConfig, **options: Any) -> None:
        super().__init__(**options)
        self.executor, self._title = executor, _node_name(f"{job.name}/{executor.name}")
        self.add_marker("runner_job")
        # An expression of `-k` cannot have `=`, so each value can also be written as in `clip:day`.
        labels = (label.replace("=", ":", 1) for label in job.case.labels) if job.case else ()
        self.extra_keyword_matches.update([job.name, *labels])

    def runtest(self) -> None:
        result = self.config.stash[_SESSION].result_of(self.executor)
        if result.attempts:
            self.add_report_section("call", "runner", printable("\n".join([*summary(result), *remarks(result)])))
        if result.status == "skipped":
            raise pytest.skip.Exception(printable(result.message), _use_item_location=True)
        if result.status != "pass":
            status = "" if result.status == "fail" else f"{result.status}: "
            pytest.fail(printable(status + result.message), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, (self.executor.keys.place().line or 1) - 1, self._title


def _node_name(name: str) -> str:
    """Returns a name as one part of a test's id."""
    return re.sub(":{2,}", ":", printable(name).replace("\n", "\\n"))
