"""Real sweeps. They assert on what was measured, and never on how fast it was."""

import itertools
import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np

from tests.conftest import RUNNER, needs_two_cores, wait_until

BARS = {"pattern": "bars", "format": "gray", "size": "16x16", "frames": 5}
STAGES = """
import ctypes, os, time
def slow(frame):
    with open("times", "a") as times:
        print(os.getpid(), time.monotonic(), file=times)
    time.sleep(0.02)
    return frame
def wrong(frame): return frame + 1
def crash(frame): ctypes.string_at(1)
def hang(frame): time.sleep(1000)
"""


def ending_in(function):
    return [{"python": {"file": "stages.py", "function": function}}]


def points_of(project, *args):
    outcome = project.cli("sweep", *args, "--json", "points.json")
    return outcome, json.loads(Path("points.json").read_text())["points"]


def stored(query):
    with closing(sqlite3.connect("sweeps.db")) as database:
        return database.execute(query).fetchall()


def test_failing_points_are_recorded_and_the_jobs_own_files_are_untouched(project, without_gpus):
    project.write("stages.py", STAGES)
    project.write("out/in.npy", b"yesterday's")
    np.save("in.npy", np.zeros((3, 4, 4), np.uint8))
    executor = {
        "input": "$input",
        "pipeline": ending_in("$f"),
        "output": "out/%stem.npy",
        "golden": "in.npy",
        "timeout": 2,
        "batch": 2,
    }
    matrix = [{"f": ["slow", "wrong", "crash", "hang"]}, {"input": ["gone.npy"]}]
    job = project.job(
        executor, vars={"f": "slow", "input": "in.npy"}, sweep={"matrix": matrix, "repeats": 2, "min_seconds": 0.3}
    )
    outcome, points = points_of(project, job)
    assert outcome.code == 1
    assert [(each["status"], each["rank"]) for each in points] == [
        ("pass", 1),
        ("fail", None),
        ("error", None),
        ("timeout", None),
        ("error", None),
    ]
    assert (points[0]["limit"], len(points[0]["samples"]), points[1]["fps"]) == ("python", 2, None)
    # Sleeping bounds the rate from above and the latency from below, however busy the machine is.
    assert 0 < points[0]["fps"] <= 50 and 0.02 <= points[0]["latency_p50"] <= points[0]["latency_p99"]
    assert "best: --set f=slow" in outcome.out
    assert all(seconds >= 0.3 for (seconds,) in stored("SELECT seconds FROM samples"))
    assert (os.listdir("out"), Path("out/in.npy").read_bytes(), os.path.exists(".runner")) == (
        ["in.npy"],
        b"yesterday's",
        False,
    )


def test_a_mistake_stops_the_sweep_before_it_measures_and_a_point_too_large_only_fails(project):
    executor = {"input": BARS | {"size": "$size"}, "pipeline": [{"crop": {"size": "16x16"}}], "batch": "$batch"}
    job = project.job(
        executor, vars={"batch": 2}, sweep={"matrix": {"size": ["16x16", "8x8"]}, "repeats": 1, "min_seconds": 0.01}
    )
    for flags, words in (([], "(at size=8x8)"), (["--set", "size=16x16", "--baseline", "main"], "does not exist")):
        outcome = project.cli("sweep", job, *flags)
        assert (outcome.code, words in outcome.err, os.path.exists("sweeps.db")) == (2, True, False)
    outcome, (too_large,) = points_of(
        project, job, "--set", "size=8000x8000", "--set", "batch=60000", "--label", "main"
    )
    assert (outcome.code, too_large["status"], "lower 'batch'" in too_large["message"]) == (1, "error", True)
    assert "did you mean 'main'" in project.cli("sweep", job, "--set", "size=16x16", "--baseline", "mian").err


def test_a_sweep_holds_its_devices_and_resume_measures_only_what_is_missing(project):
    sweep = {"matrix": {"batch": [1, 2]}, "repeats": 3, "min_seconds": 0.2}
    job = project.job({"input": BARS, "batch": "$batch", "output": "a.y4m", "devices": "cpu:0"}, sweep=sweep)
    with subprocess.Popen([*RUNNER, "sweep", job, "--label", "night"], stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        assert f"in use by process {process.pid}" in project.cli("devices").out
        process.send_signal(signal.SIGCONT)
        process.stdout.readline()
        wait_until(lambda: list(project.folder.glob(".runner-scratch-*")))
        process.kill()
    before = stored("SELECT * FROM samples")
    outcome, points = points_of(project, job, "--resume")
    assert (outcome.code, outcome.out.count(", run "), [len(each["samples"]) for each in points]) == (
        0,
        6 - len(before),
        [3, 3],
    )
    assert stored("SELECT * FROM samples")[: len(before)] == before
    assert (stored("SELECT label FROM sweeps"), list(project.folder.glob(".runner*"))) == ([("night",)], [])


@needs_two_cores
def test_executors_are_timed_while_all_of_them_run(project):
    project.write("stages.py", STAGES)
    project.write("late.py", "import time\ntime.sleep(1.5)\nfrom stages import slow")
    late = [{"python": {"file": "late.py", "function": "slow"}}]
    job = project.job(
        {"pipeline": ending_in("slow")},
        {"pipeline": late},
        defaults={"input": BARS, "batch": 1},
        sweep={"repeats": 1, "min_seconds": 1},
    )
    assert points_of(project, job)[0].code == 0
    pids, times = np.loadtxt("times").T
    starts, ends = zip(*((times[pids == pid].min(), times[pids == pid].max()) for pid in set(pids)), strict=True)
    assert len(starts) == 2 and min(ends) - max(starts) >= 1


def test_trace(project):
    project.write("k.cl", "__kernel void k(__global uchar *in, __global uchar *out) { out[0] = in[0]; }")
    first = {
        "name": 'a "b"',
        "input": BARS | {"frames": 40},
        "pipeline": ["flip", {"kernel": {"source": "k.cl"}}],
        "batch": 4,
        "devices": "cpu:0",
        "output": "a.raw",
    }
    assert project.run(project.job(first, {"input": BARS}), "--trace", "trace.json").code == 0
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    (pid,) = (each["pid"] for each in events if each["args"].get("name") == 'job/a "b"')
    tracks = {
        each["args"]["name"]: each["tid"] for each in events if (each["name"], each["pid"]) == ("thread_name", pid)
    }
    assert list(tracks) == ["read", "upload", "kernels", "download", "write"]
    kernels, writes = (
        [each for each in events if (each["ph"], each["tid"]) == ("X", tracks[name])] for name in ("kernels", "write")
    )
    assert ([each["name"] for each in kernels], sum(each["args"]["frames"] for each in writes)) == (
        ["flip", "kernel k"] * 10,
        40,
    )
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(kernels))
    assert all(launch["ts"] <= write["ts"] + 50_000 for launch, write in zip(kernels[::2], writes, strict=True))
