import json
import os
import shutil
import socket
import sqlite3

import numpy as np
import pytest

import runner
from runner.cluster.leases import Leases
from tests.conftest import ROOT
from tests.racks import started_rack

FRAMES = np.arange(120, dtype=np.uint8).reshape(10, 3, 4)
MEETING = """
import glob, os, time
def f(frame):
    open(f"here-{min(os.sched_getaffinity(0))}", "w").close()
    while len(glob.glob("here-*")) < 2:
        time.sleep(0.01)
    print("met")
    return frame
"""
NOISE = {"pattern": "noise", "format": "gray", "size": "64x64", "frames": 16}


def python(project, source):
    project.write("stage.py", source)
    return [{"python": {"file": "stage.py", "function": "f"}}]


def test_jobs_run_side_by_side_and_are_reported_as_local_ones(project, rack):
    np.save("in.npy", FRAMES)
    np.save("wrong.npy", FRAMES ^ 1)
    shared = {"input": {"path": "in.npy", "format": "gray"}, "pipeline": python(project, MEETING), "timeout": 30}
    jobs = [
        project.job({"name": name, "golden": f"{name}.npy", **shared}, file=f"{name}.yaml") for name in ("in", "wrong")
    ]
    reports = ["--html", "r.html", "--junit", "r.xml", "--trace", "t.json"]
    there = project.run(*jobs, "--cluster", rack.file, *reports)
    here = project.run(*jobs, "--devices", "cpu")
    assert (there.code, there.statuses) == (1, {"in": "pass", "wrong": "fail"})
    for name, result in there.executors.items():
        assert result.keys() == here.executors[name].keys()
        assert (result["host"], here.executors[name]["host"]) == (socket.gethostname(), None)
        assert all(result[key] == here.executors[name][key] for key in ("message", "golden", "frames", "attempts"))
    assert f"in/in: started on cpu:0 of {socket.gethostname()}" in there.out and "wrong/wrong: met" in there.err
    assert "data:image/png" in (project / "r.html").read_text()
    assert len({event["pid"] for event in json.loads((project / "t.json").read_text())["traceEvents"]}) == 2


def test_jobs_that_share_a_file_keep_their_order(project, rack):
    np.save("in.npy", FRAMES)
    slowly = python(project, "import time\ndef f(frame):\n    time.sleep(0.05)\n    return frame")
    executors = [
        {"input": "in.npy", "pipeline": slowly, "output": "a.npy", "shards": 2},
        {"input": "a.npy", "pipeline": slowly, "output": "b.npy"},
        {"input": "in.npy", "pipeline": ["flip"], "output": "a.npy"},
        {"input": "missing.npy", "output": "c.npy"},
        {"input": "c.npy", "output": "d.npy"},
    ]
    result = runner.run(
        [project.job(each, file=f"{at}.yaml") for at, each in enumerate(executors)], cluster=rack.address
    )
    assert [job.executors[0].status for job in result.jobs] == ["pass", "pass", "pass", "error", "skipped"]
    assert np.array_equal(np.load("b.npy"), FRAMES) and np.array_equal(np.load("a.npy"), FRAMES[:, :, ::-1])


def test_a_job_that_cannot_get_all_its_leases_frees_its_files(project, rack, monkeypatch):
    grant = Leases.grant

    def grant_but_one(leases, task):
        if task.executor.name == "second":
            raise FileNotFoundError(2, "No such file or directory")
        return grant(leases, task)

    monkeypatch.setattr(Leases, "grant", grant_but_one)
    first, second = {"input": NOISE, "output": "a.npy"}, {"name": "second", "input": NOISE}
    jobs = project.job(first, second), project.job(first, file="later.yaml")
    result = runner.run(list(jobs), cluster=rack.address)
    assert [job.executors[0].status for job in result.jobs] == ["error", "pass"]


def test_fail_fast_stops_the_other_nodes(project, rack):
    endless = project.job({"input": NOISE | {"frames": 10**12}}, file="endless.yaml")
    result = runner.run([endless, project.job({"input": "missing.npy"})], cluster=rack.address, fail_fast=True)
    assert [job.executors[0].status in ("interrupted", "skipped") for job in result.jobs] == [True, False]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"devices": "cpu:1"}, "no node can run this; on .* there is no cpu:1"),
        ({"devices": "accel"}, "no node can run this"),
        ({"output": "-"}, "a pipe does not reach"),
        ({"input": "/proc/self/cwd/in.npy"}, "does not see /proc/self/cwd/in.npy"),
    ],
)
def test_what_no_node_can_do_is_refused(project, rack, keys, words):
    np.save("in.npy", FRAMES)
    with pytest.raises(runner.JobError, match=words):
        runner.run(project.job({"input": "in.npy", **keys}), cluster=rack.address)


def test_a_scheduler_that_is_not_there_is_named(project, monkeypatch):
    monkeypatch.setattr("runner.cluster.connection._CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (silent, closed)]
        for address in (*addresses, "nonsense://127.0.0.1:1", "gone.json", ""):
            with pytest.raises(runner.JobError, match=f"--cluster: .*{address}"):
                runner.run(project.job({"input": NOISE}), cluster=address)


def test_no_workers_and_a_worker_of_another_version_are_refused(project, monkeypatch):
    monkeypatch.setattr("runner.cluster.connection._FIRST_WORKER_SECONDS", 0)
    shutil.copytree(ROOT / "runner", project / "old/runner")
    project.write("old/runner/version.py", '__version__ = "0.0.0"')
    job = project.job({"input": NOISE})
    with started_rack(project.folder, workers=0) as rack:
        with pytest.raises(runner.JobError, match="has no workers"):
            runner.run(job, cluster=rack.address)
        rack.add_workers([min(os.sched_getaffinity(0))], folder=project / "old")
        with pytest.raises(runner.JobError, match=r"the worker tcp://\S+ has runner 0\.0\.0, and this is"):
            runner.run(job, cluster=rack.address)


def test_a_sweep_is_spread_over_alike_nodes_only(project, own_rack):
    first, second = sorted(os.sched_getaffinity(0))[:2]
    own_rack.add_workers([first, second])
    stage = "import os\ndef f(frame):\n    open(f'on-{sorted(os.sched_getaffinity(0))}', 'w').close()\n    return frame"
    executor = {
        "input": NOISE,
        "pipeline": python(project, stage),
        "batch": "$n",
        "output": "out/a.raw",
        "golden": NOISE,
    }
    job = project.job(executor, sweep={"matrix": {"n": [1, 2, 4]}, "repeats": 2, "min_seconds": 0.05})
    outcome = project.cli("sweep", job, "--cluster", own_rack.address, "--json", "points.json")
    assert (outcome.code, "left out, as their hardware is not" in outcome.out) == (0, True)
    assert {path.name for path in project.folder.glob("on-*")} == {f"on-{[first]}", f"on-{[second]}"}
    points = json.loads((project / "points.json").read_text())["points"]
    assert [(point["vars"]["n"], len(point["samples"])) for point in points] == [(1, 2), (2, 2), (4, 2)]
    assert sqlite3.connect("sweeps.db").execute("SELECT count(*) FROM samples").fetchone() == (6,)
    assert not (project / "out").exists() and not list(project.folder.glob(".runner*"))


def test_cases_run_side_by_side_and_resume(project, rack):
    for name in ("day", "night"):
        np.save(f"{name}.npy", FRAMES + len(name))
    source = {"path": "$clip.npy", "format": "gray"}
    executor = {"input": source, "pipeline": python(project, MEETING), "output": "out/%stem.npy", "timeout": 30}
    job = project.job(executor, matrix={"clip": ["day", "night"]})
    for resume in (False, True):
        result = runner.run(job, cluster=str(rack.file), resume=resume)
        found = [(each.name, each.status, each.executors[0].is_from_earlier_run) for each in result.jobs]
        assert found == [("job[clip=day]", "pass", resume), ("job[clip=night]", "pass", resume)]
    for name in ("day", "night"):
        np.testing.assert_array_equal(np.load(f"out/{name}.npy"), FRAMES + len(name))
