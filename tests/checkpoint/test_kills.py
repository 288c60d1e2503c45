"""Real processes, killed."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest

from scripts import chaos
from tests.conftest import RUNNER, wait_until

FRAMES = np.arange(200, dtype=np.uint8).reshape(-1, 1, 1) + np.zeros((4, 4), np.uint8)
STAGE = """
import ctypes, os, time
def f(frame):
    number = int(frame[0, 0])
    with open("seen", "a") as seen:
        print(number, file=seen)
    time.sleep(0.015)
    if number == 150 and os.path.exists("fault"):
        fault = open("fault").read()
        if "once" in fault:
            os.remove("fault")
        if "hang" in fault:
            time.sleep(1000)
        if "raise" in fault:
            raise ValueError
        ctypes.string_at(1)
    return frame
"""


def slow_job(project, **keys):
    np.save("in.npy", FRAMES)
    project.write("stage.py", STAGE)
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    return project.job(
        {"name": "slow", "input": "in.npy", "pipeline": pipeline, "output": "out.npy", "golden": "in.npy", **keys}
    )


def seen(project):
    return list(map(int, (project / "seen").read_text().split())) if (project / "seen").exists() else []


@contextmanager
def running_until(project, frame, *args):
    with subprocess.Popen([*RUNNER, "run", *args, "--report", "r.json"], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: frame in seen(project))
            yield process
        finally:
            process.kill()


def test_a_short_chaos_run(project):
    tally = chaos.chaos(project.folder, ["by clip, checked", "csv"], kills_each=3, seed=1, at_once=2)
    assert tally["kills"] >= 6


def test_after_a_killed_supervisor_only_unfinished_work_is_done(project):
    np.save("other.npy", FRAMES[:3])
    first = project.job({"name": "early", "input": "other.npy", "golden": "in.npy"}, file="first.yaml")
    with running_until(project, 140, first, slow_job(project)):
        pass
    before = seen(project)
    outcome = project.run(first, "job.yaml", "--resume")
    early, slow = outcome.executors.values()
    assert (early["status"], "not run again" in early["notes"][0], "has 200 frames" in early["message"]) == (
        "fail",
        True,
        True,
    )
    assert (slow["status"], slow["frames"], slow["golden"]["checked"]) == ("pass", 200, 200)
    assert slow["resumed_from"] > 0 and seen(project)[len(before) :][-200 + slow["resumed_from"] :] == [
        *range(slow["resumed_from"], 200)
    ]
    np.testing.assert_array_equal(np.load("out.npy"), FRAMES)


def test_a_signal_drains_and_no_frame_is_done_twice(project):
    with running_until(project, 10, slow_job(project, batch=4)) as process:
        process.terminate()
        assert process.wait(30) == 143
    (stopped,) = json.loads((project / "r.json").read_text())["jobs"][0]["executors"]
    assert (stopped["status"], "--resume" in stopped["message"]) == ("interrupted", True)
    assert project.run("job.yaml", "--resume").only["resumed_from"] == stopped["frames"] < 200
    assert seen(project) == list(range(200))


def test_a_second_signal_kills_what_cannot_drain(project):
    project.write("fault", "hang")
    with running_until(project, 150, slow_job(project)) as process:
        process.send_signal(signal.SIGINT)
        time.sleep(0.5)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait(3) == 130
    assert json.loads((project / "r.json").read_text())["status"] == "interrupted"


@pytest.mark.parametrize(
    ("fault", "status", "attempts"),
    [
        ("crash once", "pass", 2),
        ("hang once", "pass", 2),
        pytest.param("crash", "error", 3, marks=pytest.mark.slow),
        ("raise", "error", 1),
    ],
)
def test_retries(project, without_gpus, fault, status, attempts):
    project.write("fault", fault)
    result = project.run(slow_job(project, retries=2, timeout=3 if "hang" in fault else 300)).only
    assert (result["status"], result["attempts"], seen(project).count(0)) == (status, attempts, 1)
    assert os.path.exists("out.npy") == (status == "pass")
    assert status != "pass" or np.array_equal(np.load("out.npy"), FRAMES)


def test_neither_a_mismatch_nor_a_pipe_is_retried(project):
    np.save("a.npy", FRAMES[:2])
    np.save("b.npy", FRAMES[1:3])
    project.write("k.cl", "__kernel void k(__global const uchar *in, __global uchar *out) { out[1L << 44] = 1; }")
    piped = {"input": "a.npy", "pipeline": [{"kernel": {"source": "k.cl"}}], "output": "-"}
    outcome = project.run(project.job({"input": "a.npy", "golden": "b.npy"}, piped, defaults={"retries": 3}))
    assert [(each["status"], each["attempts"]) for each in outcome.executors.values()] == [("fail", 1), ("error", 1)]
