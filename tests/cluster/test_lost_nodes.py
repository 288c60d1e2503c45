"""Runs on real workers that are killed or frozen partway."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import runner
from scripts.chaos import descendants
from tests.conftest import RUNNER, wait_until

FRAMES = np.arange(200, dtype=np.uint8).reshape(-1, 1, 1) + np.zeros((64, 200), np.uint8)
STAGE = """
import os, time
def f(frame):
    with open("seen", "a") as seen:
        print(frame[0, 0], os.getpid(), file=seen)
    time.sleep(0.015)
    return 255 - frame if os.path.exists(f"spoil-{os.getpid()}") else frame
"""


def slow_job(project, **keys):
    np.save("in.npy", FRAMES)
    project.write("stage.py", STAGE)
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    return project.job({"input": "in.npy", "pipeline": pipeline, "output": "out.npy", "golden": "in.npy", **keys})


def seen(project):
    """Returns each frame's number, with the id of the process that made it."""
    lines = (project / "seen").read_text().split("\n")[:-1] if (project / "seen").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def maker_of(project, frame):
    return wait_until(lambda: dict(seen(project)).get(frame))


def worker_of(rack, pid):
    return next(worker for worker in rack.workers if pid in descendants(worker.pid))


def is_alive(pid):
    with suppress(OSError), open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0] != "Z"
    return False


def start(*args):
    return subprocess.Popen([*RUNNER, *map(str, args)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize(("shards", "frame", "is_shut_down"), [(1, 150, False), (2, 90, True)])
def test_the_work_of_a_killed_worker_resumes_on_another(project, own_rack, shards, frame, is_shut_down):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, slow_job(project, shards=shards), cluster=own_rack.address)
        worker = worker_of(own_rack, maker_of(project, frame))
        if is_shut_down:  # As SLURM does it, to every process.
            for pid in reversed(descendants(worker.pid)):
                os.kill(pid, signal.SIGTERM)
            time.sleep(0.3)
        worker.send_signal(signal.SIGTERM if is_shut_down else signal.SIGKILL)
        result = running.result().jobs[0].executors[0]
    assert (result.status, result.frames, result.attempts, result.golden.checked) == ("pass", 200, 2, 200)
    assert "was lost" in result.notes[0] and result.resumed_from > 0
    assert [number for number, _ in seen(project)].count(0) == 1
    assert np.array_equal(np.load("out.npy"), FRAMES)


@pytest.mark.parametrize(
    "output", ["out.npy", pytest.param("out/%03d.npy", marks=pytest.mark.slow)], ids=["one file", "numbered"]
)
def test_an_attempt_that_outlives_its_worker_cannot_damage_the_output(project, own_rack, monkeypatch, output):
    """The worker stays frozen, so nothing stops its executor, which wakes and writes wrong frames while it can."""
    monkeypatch.setattr("runner.cluster.nodes.SILENT_SECONDS", 3)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, slow_job(project, output=output), cluster=own_rack.address)
        old = maker_of(project, 100)
        os.kill(old, signal.SIGSTOP)
        worker_of(own_rack, old).send_signal(signal.SIGSTOP)
        project.write(f"spoil-{old}", "")
        wait_until(lambda: any(number > 130 and pid != old for number, pid in seen(project)))
        os.kill(old, signal.SIGCONT)
        assert running.result()
    wait_until(lambda: not is_alive(old))
    assert "%" in output or max(number for number, pid in seen(project) if pid == old) > 110
    files = sorted(path for path in project.folder.rglob("*") if "out" in str(path.relative_to(project.folder)))
    assert np.array_equal(np.concatenate([np.load(path) for path in files if path.is_file()]), FRAMES)


def test_a_revoked_lease_stops_every_change(project):
    script = """
    import os, pathlib, pytest
    from runner.storage import lease
    from runner.storage.output_file import OutputFile, publish
    from runner.storage.checkpoint_store import CheckpointStore
    os.mkdir("lease")
    lease.hold(lease.Lease(os.path.realpath("lease"), False))
    (store := CheckpointStore("job.yaml", [])).save({}, False)
    (file := OutputFile(os.path.abspath("out"))).sync_and_close()
    os.rmdir("lease")
    before = {path: path.is_file() and path.read_bytes() for path in pathlib.Path().rglob("*")}
    new = os.path.abspath("new")
    for change in (lambda: publish("out"), lambda: OutputFile(new), lambda: store.save({"a": 1}, False)):
        pytest.raises(FileNotFoundError, change)
    file.abandon(), store.discard()
    assert before == {path: path.is_file() and path.read_bytes() for path in pathlib.Path().rglob("*")}
    """
    project.write("job.yaml", "")
    assert subprocess.run([sys.executable, project.write("script.py", script)]).returncode == 0


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_the_end_of_the_submitter_stops_every_node(project, rack, stop_signal):
    job = slow_job(project, shards=2)
    with start("run", job, "--cluster", rack.address, "--report", "r.json") as process:
        makers = [maker_of(project, frame) for frame in (10, 110)]
        process.send_signal(stop_signal)
        said = process.communicate()[0]
    wait_until(lambda: not any(map(is_alive, makers)))
    assert not (project / "out.npy").exists() and "Traceback" not in said
    if stop_signal == signal.SIGINT:
        report = json.loads((project / "r.json").read_text())
        assert (process.returncode, report["jobs"][0]["executors"][0]["status"]) == (130, "interrupted")
    else:
        assert len(seen(project)) < 200
    assert runner.run(job, cluster=rack.address, resume=True)
    assert np.array_equal(np.load("out.npy"), FRAMES)
    assert stop_signal == signal.SIGKILL or [number for number, _ in seen(project)].count(0) == 1


@pytest.mark.parametrize("victim", ["scheduler", pytest.param("workers", marks=pytest.mark.slow)])
def test_a_cluster_that_goes_away_ends_in_an_error(project, own_rack, monkeypatch, victim):
    monkeypatch.setattr("runner.cluster.connection.SILENT_SECONDS", 3)
    monkeypatch.setattr("runner.cluster.work_queue.REPLACEMENT_SECONDS", 5)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, slow_job(project), cluster=own_rack.address)
        maker_of(project, 10)
        for process in [own_rack.scheduler] if victim == "scheduler" else own_rack.workers:
            process.kill()
        result = running.result().jobs[0].executors[0]
    assert result.status == "error"
    assert ("no longer answers" if victim == "scheduler" else "no node with its devices is left") in result.message


@pytest.mark.slow
def test_a_sweep_outlives_a_worker(project, own_rack):
    slow_job(project)
    executor = {"input": "in.npy", "pipeline": [{"python": {"file": "stage.py", "function": "f"}}], "batch": "$n"}
    job = project.job(executor, sweep={"matrix": {"n": [1, 2]}, "repeats": 2, "min_seconds": 0.3})
    with start("sweep", job, "--cluster", own_rack.address, "--json", "points.json") as process:
        worker_of(own_rack, maker_of(project, 3)).kill()
        said = process.communicate()[0]
    assert (process.returncode, "was lost" in said) == (0, True)
    assert [len(point["samples"]) for point in json.loads((project / "points.json").read_text())["points"]] == [2, 2]
