"""Real pytest runs in a user's project."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.conftest import ROOT

FRAMES = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
(PLUGIN,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"].values()
DAY, NIGHT = (f"jobs/isp.yaml::main::isp[clip={clip}]" for clip in ("day", "night"))


def run_pytest(*args):
    """Other plug-ins are left out, as they take seconds to load."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN, "-q", "-rA", *args]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def outcomes(done):
    words = (line.split() for line in done.stdout.splitlines() if line.startswith(("PASSED ", "FAILED ", "ERROR ")))
    return {name: outcome for outcome, name, *_ in words}


@pytest.fixture
def jobs(project):
    """A job with two cases, of which `night` has a wrong golden."""
    executor = {"name": "main", "input": {"path": "$clip.npy", "format": "gray"}, "pipeline": ["transpose"]}
    project.job(executor | {"golden": "$clip-golden.npy"}, file="jobs/isp.yaml", matrix={"clip": ["day", "night"]})
    for error, clip in enumerate(("day", "night")):
        np.save(f"jobs/{clip}.npy", FRAMES)
        np.save(f"jobs/{clip}-golden.npy", FRAMES.transpose(0, 2, 1) + 3 * error)
    return project


def test_each_executor_of_each_case_is_a_test_with_the_mismatch_as_its_message(jobs):
    jobs.write("test_own.py", "import runner\ndef test_own():\n    assert runner.run('jobs', only='clip=night')")
    jobs.write("jobs/wrong.yaml", "executors: [{name: a, input: day.npy, pipeline: [], devices: 'cpu:9999'}]")
    done = run_pytest("--runner-jobs", "jobs", "--junitxml", "junit.xml")
    assert outcomes(done) == {
        DAY: "PASSED",
        NIGHT: "FAILED",
        "jobs/wrong.yaml::a": "FAILED",
        "test_own.py::test_own": "FAILED",
    }
    cases = ElementTree.parse("junit.xml").iter("testcase")
    messages = {case.get("name"): each.get("message") for case in cases for each in case.iter("failure")}
    assert "frame 0 differs from the golden" in messages["isp[clip=night]"]
    assert "would pass with atol: 3" in messages["isp[clip=night]"]
    assert "wrong.yaml:1: devices: there is no cpu:9999" in messages["a"]
    assert "isp[clip=night]/main: frame 0 differs from the golden (2 of 2 frames); first:" in messages["test_own"]


def test_the_ini_option_k_and_update_golden(jobs):
    jobs.write("pytest.ini", "[pytest]\nrunner_jobs = jobs\ntestpaths = tests")
    jobs.write("tests/test_own.py", "def test_own(): pass")
    os.remove("jobs/day-golden.npy")
    assert outcomes(run_pytest("-k", "clip:night", "--update-golden")) == {NIGHT: "PASSED"}
    np.testing.assert_array_equal(np.load("jobs/night-golden.npy"), FRAMES.transpose(0, 2, 1))
    assert not Path("jobs/day-golden.npy").exists()


def test_under_xdist_an_executor_runs_once_and_before_those_that_read_its_output(jobs):
    pytest.importorskip("xdist")
    jobs.write("jobs/count.py", "def f(frame):\n    print(file=open('calls', 'a'))\n    return frame")
    counted = [{"python": {"file": "count.py", "function": "f"}}]
    writer = {"name": "writer", "input": "day.npy", "pipeline": counted, "output": "made.npy"}
    jobs.job(writer, file="jobs/a.yaml")
    jobs.job(*({"name": name, "input": "made.npy", "golden": "day.npy"} for name in "xyz"), file="jobs/b.yaml")
    done = run_pytest("-p", "xdist", "-n", "2", "--runner-jobs", "jobs")
    passed = [DAY, "jobs/a.yaml::writer", *(f"jobs/b.yaml::{name}" for name in "xyz")]
    assert outcomes(done) == dict.fromkeys(passed, "PASSED") | {NIGHT: "FAILED"}
    assert Path("calls").read_text() == "\n" * len(FRAMES)
    listed = run_pytest("--runner-jobs", "jobs", "--last-failed", "--collect-only").stdout.splitlines()
    assert [line for line in listed if "::" in line] == [NIGHT]


def test_a_job_that_does_not_load_is_a_collection_error(jobs):
    jobs.write("jobs/wrong.yaml", "executors: [{input: day.npy, pipeline: [flp]}]")
    done = run_pytest("--runner-jobs", "jobs")
    assert done.returncode == 2 and "did you mean 'flip'" in done.stdout and "Traceback" not in done.stdout


def test_without_jobs_it_does_nothing_and_imports_nothing_heavy(jobs):
    jobs.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--update-golden', action='store_true')")
    jobs.write(
        "test_own.py",
        """
        import sys
        def test_own():
            assert {name for name in sys.modules if name.startswith("runner.")} == {"runner.pytest_plugin"}
            assert not {"numpy", "yaml", "pydantic"} & set(sys.modules)
        """,
    )
    assert outcomes(run_pytest("--update-golden")) == {"test_own.py::test_own": "PASSED"}
