import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import pytest

from runner.supervisor.locks import Locks
from tests.conftest import RUNNER, needs_two_cores, wait_until

BARS = {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 5}


@pytest.fixture
def start(project):
    """Starts a run whose log goes to a file, and returns it once the log has those words."""
    with ExitStack() as stack:

        def started(name, words, *executors):
            job, log = project.job(*executors, file=f"{name}.yaml"), project / f"{name}.log"
            command = [*RUNNER, "run", job, "--report", f"{name}.json"]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=stack.enter_context(log.open("w")), stderr=subprocess.STDOUT)
            )
            stack.callback(process.kill)
            wait_until(lambda: words in log.read_text())
            return process

        yield started


def idling(project, **keys):
    project.write("idle.py", "import time\ndef f(frame): time.sleep(1000)")
    return {"input": BARS, "pipeline": [{"python": {"file": "idle.py", "function": "f"}}], **keys}


def result(project, name):
    return json.loads((project / f"{name}.json").read_text())["jobs"][0]["executors"][0]


def test_the_second_waits_and_says_for_whom_until_the_holder_dies(project, start):
    holder = start("first", "started", idling(project, devices="cpu:0"))
    words = f"second: waiting for cpu:0, in use by process {holder.pid} of "
    waiter = start("second", words, {"input": BARS, "devices": "cpu:0", "timeout": 2})
    quitter = start("third", "runner run first.yaml", {"input": BARS, "devices": "cpu"})
    listed = json.loads(project.cli("devices", "--json").out)["devices"]
    assert [entry["id"] for entry in listed if f"process {holder.pid} " in (entry["in_use_by"] or "")] == ["cpu:0"]
    quitter.send_signal(signal.SIGINT)
    assert (quitter.wait(30), result(project, "third")["status"]) == (130, "skipped")
    time.sleep(1)
    assert waiter.poll() is None
    holder.kill()
    assert waiter.wait(60) == 0


@needs_two_cores
def test_auto_takes_what_is_free_and_an_output_is_waited_for(project, start):
    start("first", "started", idling(project, devices="cpu:0", output="a.raw"))
    assert "cpu:0" not in project.run(project.job({"input": BARS}), "--devices", "cpu", timeout=60).only["devices"]
    os.symlink(".", "here")
    assert (
        start("second", "waiting for a.raw, in use", {"input": BARS, "devices": "cpu:1", "output": "here/a.raw"}).poll()
        is None
    )
    piped = project.run(
        project.job({"input": BARS, "devices": "cpu:0", "output": "-", "pipeline": [{"lut": {"table": [65]}}]}),
        timeout=60,
    )
    assert piped.out == "A" * 320


CONTENDER = """
import os, sys
from runner.supervisor.locks import Locks
locks = Locks()
if os.getuid() == 0 and "other" in sys.argv:
    locks.close()
    os.setuid(65534)
    locks = Locks()
for _ in range(300):
    while not locks.take(sys.argv[2:]):
        pass
    os.mkdir(sys.argv[1])
    os.rmdir(sys.argv[1])
    locks.release(sys.argv[2:])
"""


def test_contenders_in_any_order_and_of_any_user_take_turns(project, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        monkeypatch.setenv("RUNNER_LOCK_FILE", f"{folder}/lock")
        Locks().close()
        orders = (["a", "b", "c"], ["c", "b", "a"], ["other", "b"])
        processes = [
            subprocess.Popen([sys.executable, "-c", CONTENDER, f"{folder}/inside", *order]) for order in orders
        ]
        assert [process.wait(120) for process in processes] == [0, 0, 0]
