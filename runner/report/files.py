"""The files that a command is asked to report to."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from runner import limits
from runner.errors import JobError, Place, RunnerError, os_problem
from runner.storage import streams
from runner.storage.output_file import write_whole

_JOB_KEY = re.compile(rb"^[^\w\n]{0,8}(executors|pipeline)\W?\s?:", re.MULTILINE)


@dataclass(frozen=True)
class ReportFile:
    """A report to write: the flag that asked for it, and its path."""

    flag: str
    path: str  # `-` for standard output.

    def check(self) -> None:
        """Raises JobError if the path cannot be written, so that a typo is found before the run and not after it."""
        if os.path.isdir(self.path) or self.path.endswith("/"):
            raise JobError(f"{self.path} is a folder; name a file", Place(self.flag))
        if _may_be_job(self.path):  # As in `--junit jobs/*.yaml`, where the flag takes the first job for its value.
            raise JobError(f"{self.path} looks like a job or a pipeline; name the file to write", Place(self.flag))
        folder = os.path.dirname(os.path.abspath(self.path))
        while not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        if not streams.is_stream(self.path) and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise JobError(f"{folder} is not a folder that can be written to", Place(self.flag))

    def write(self, text: str) -> None:
        try:
            if self.path == "-":
                write_whole("-", text.encode(errors="backslashreplace"), os.dup(1))
            else:
                write_whole(os.path.abspath(self.path), text.encode(errors="backslashreplace"))
        except OSError as error:
            raise RunnerError(os_problem(error), Place(self.flag)) from None


def _may_be_job(path: str) -> bool:
    """Whether the file has the key of a job or a pipeline, or is named as YAML and is not JSON.

    No report is YAML other than JSON, so that is not parsed, and a job with a mistake in it is safe too.
    """
    if not os.path.isfile(path) or os.path.getsize(path) > limits.JOB_FILE_BYTES:
        return False
    is_named_yaml = path.lower().endswith((".yaml", ".yml"))
    try:
        document = json.loads(content := Path(path).read_bytes())
    except OSError:
        return is_named_yaml
    except (ValueError, RecursionError):
        is_markup = content.startswith(b"<")  # An HTML or XML report may quote a job.
        return is_named_yaml or (not is_markup and bool(_JOB_KEY.search(content)))
    return isinstance(document, dict) and ("executors" in document or "pipeline" in document)


def checked_files(paths: Mapping[str, str | None]) -> list[ReportFile]:
    """Returns a checked ReportFile for each flag in `paths` that has a value."""
    named = {flag: "-" if path == "/dev/stdout" else path for flag, path in paths.items()}
    files = [ReportFile(flag, os.path.expanduser(path)) for flag, path in named.items() if path]
    for file in files:
        file.check()
    return files


def write_all(files: list[ReportFile], render: Callable[[str], str]) -> None:
    """Writes `render(flag)` to each file. If one cannot be written, the others are written before that is raised."""
    problems = []
    for file in files:
        try:
            file.write(render(file.flag))
        except RunnerError as problem:
            problems.append(problem)
    if problems:
        raise problems[0]
