"""One child's trouble must not reach the others."""

import ctypes
import json
import os
import subprocess
from contextlib import suppress

import pytest

from tests.conftest import RUNNER, needs_two_cores, wait_until
from tests.supervisor.test_local import BARS, is_alive

PTRACE_SEIZE = 0x4206
STAGES = """
    import gc, os, signal, time

    def hang(frame):
        with open("pid.partial", "w") as file:
            file.write(str(os.getpid()))
        os.rename("pid.partial", "pid")
        time.sleep(1000)

    def wait_for_go(frame):
        while not os.path.exists("go"):
            time.sleep(0.02)
        return frame

    def freeze_in_a_message(frame):
        (channel,) = (each for each in gc.get_objects() if type(each).__name__ == "Channel")
        channel._sending.acquire()
        channel.socket.sendall((1000).to_bytes(8, "little") + b"half")
        os.kill(os.getpid(), signal.SIGSTOP)
"""
# The first fork lists the devices, and the second starts the first executor.
THIRD_FORK_FAILS = """
    import errno, os

    real_fork, calls = os.fork, []

    def fork():
        calls.append(None)
        if len(calls) == 3:
            open("go", "w").close()
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        return real_fork()

    os.fork = fork
"""


def executor(project, name, function, **keys):
    project.write("stages.py", STAGES)
    return {"name": name, "input": BARS, "pipeline": [{"python": {"file": "stages.py", "function": function}}], **keys}


@needs_two_cores
def test_a_failed_fork_is_an_error_of_that_executor_alone(project):
    project.write("site/sitecustomize.py", THIRD_FORK_FAILS)
    first = project.job(
        executor(project, "running", "wait_for_go", devices="cpu:0"), {"name": "unlucky", "input": BARS}
    )
    later = project.job({"name": "later", "input": BARS}, file="later.yaml")
    environment = os.environ | {"PYTHONPATH": f"{project / 'site'}:{os.environ['PYTHONPATH']}"}
    outcome = project.run(first, later, "--devices", "cpu", env=environment, timeout=120)
    assert outcome.statuses == {"running": "pass", "unlucky": "error", "later": "pass"}
    assert "could not start a process for the executor: Resource temp" in outcome.executors["unlucky"]["message"]


def test_a_child_that_freezes_in_the_middle_of_a_message_times_out(project):
    frozen = executor(project, "frozen", "freeze_in_a_message", timeout=3)
    later = project.job({"name": "later", "input": BARS}, file="later.yaml")
    assert project.run(project.job(frozen), later, timeout=120).statuses == {"frozen": "timeout", "later": "pass"}


@needs_two_cores
def test_a_child_that_cannot_be_reaped_holds_up_no_other(project):
    """A traced process that dies cannot be reaped by its parent until its tracer has waited for it."""
    stuck = executor(project, "stuck", "hang", devices="cpu:0", timeout=4, retries=1)
    first = project.job(stuck, executor(project, "other", "wait_for_go", devices="cpu:1"))
    later = project.job({"name": "later", "input": BARS}, file="later.yaml")
    command, log, pid = [*RUNNER, "run", first, later, "--report", "r.json"], project / "log", None
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT) as process:
        try:
            pid = int(wait_until(lambda: os.path.exists("pid") and (project / "pid").read_text()))
            if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, None, None):
                pytest.skip("may not trace processes here")
            wait_until(lambda: not is_alive(pid))
            project.write("go", "")
            wait_until(lambda: "job/other: pass" in log.read_text())
            assert "job/stuck: timeout" not in log.read_text()
            assert process.wait(60) == 1
        finally:
            process.kill()
            with suppress(ChildProcessError):
                os.waitpid(pid or process.pid, os.WNOHANG)
    results = [each for job in json.loads((project / "r.json").read_text())["jobs"] for each in job["executors"]]
    assert [(each["status"], each["attempts"]) for each in results] == [("timeout", 1), ("pass", 1), ("pass", 1)]
    assert results[0]["notes"] == [f"process {pid} was killed, but has not exited; a driver or a disk may be stuck"]
