"""Writes a Result to the files that the command asked for."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass

from runner.errors import JobError, Place, RunnerError, os_problem
from runner.frames import containers
from runner.frames.sinks.output_file import write_whole
from runner.report.result import Result


def _json(result: Result) -> str:
    return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"


def _junit(result: Result) -> str:
    from runner.report.junit import render

    return render(result)


def _html(result: Result) -> str:
    from runner.report.html import render

    return render(result)


_RENDERERS: dict[str, Callable[[Result], str]] = {"--report": _json, "--junit": _junit, "--html": _html}


@dataclass(frozen=True)
class ReportFile:
    flag: str
    path: str

    def check(self) -> None:
        """Before the run, so that a night's result is not lost to a typing error."""
        if os.path.isdir(self.path) or self.path.endswith("/"):
            raise JobError(f"{self.path} is a folder; name a file", Place(self.flag))
        folder = os.path.dirname(os.path.abspath(self.path))
        while not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        if not containers.is_stream(self.path) and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise JobError(f"{folder} is not a folder that can be written to", Place(self.flag))

    def write(self, result: Result) -> None:
        text = _RENDERERS[self.flag](result)
        try:
            if self.path == "-":
                write_whole("-", text.encode(), os.dup(1))
            else:
                write_whole(os.path.abspath(self.path), text.encode())
        except OSError as error:
            raise RunnerError(os_problem(error), Place(self.flag)) from None


def write_all(files: list[ReportFile], result: Result) -> None:
    """One that cannot be written does not cost the others."""
    problems = []
    for file in files:
        try:
            file.write(result)
        except RunnerError as problem:
            problems.append(problem)
    if problems:
        raise problems[0]
