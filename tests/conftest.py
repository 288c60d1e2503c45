import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent
RUNNER = [sys.executable, "-m", "runner"]

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="FFmpeg is not installed")
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def ffmpeg(*args, stdin=None):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, args)]
    return subprocess.run(command, input=stdin or b"", stdout=subprocess.PIPE, check=True).stdout


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    report: dict | None

    @property
    def executors(self):
        return {executor["name"]: executor for job in self.report["jobs"] for executor in job["executors"]}

    @property
    def statuses(self):
        return {name: executor["status"] for name, executor in self.executors.items()}

    @property
    def only(self):
        (executor,) = self.executors.values()
        return executor


class Project:
    """A user's working folder."""

    def __init__(self, folder):
        self.folder = folder

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(content).lstrip("\n").encode() if isinstance(content, str) else bytes(content))
        return path

    def job(self, *executors, file="job.yaml", **keys):
        self.write(file, yaml.safe_dump({**keys, "executors": [{"pipeline": [], **each} for each in executors]}))
        return file

    def cli(self, *args, **options):
        options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run([*RUNNER, *map(str, args)], cwd=self.folder, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr, None)

    def run(self, *args, **options):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        outcome = self.cli("run", *args, "--report", report, **options)
        outcome.report = json.loads(report.read_text()) if report.exists() else None
        return outcome


@pytest.fixture(autouse=True)
def own_locks_and_checkpoints(tmp_path_factory, monkeypatch):
    """Tests that run side by side would otherwise wait for each other's cores."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("RUNNER_LOCK_FILE", str(folder / "lock"))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))


@pytest.fixture
def without_gpus(monkeypatch):
    """For tests with a short time-out. While other tests run, opening NVIDIA's driver can take seconds."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]))
    return Project(tmp_path)
