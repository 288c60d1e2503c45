"""Full disks, vanishing inputs, small devices and bad caches."""

import os
import resource
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from runner.compute.execution_object import ExecutionObject
from runner.errors import JobError
from runner.frames.spec import image_spec
from runner.job.model import ExecutorKeys
from runner.task.planner import Planner
from tests import files, harness
from tests.conftest import RUNNER
from tests.streaming import streamed

NOISE = {"pattern": "noise", "format": "gray", "size": "512x512", "frames": 40}


@pytest.mark.parametrize("name", ["a.raw", "a.npy", "%stem.y4m"])
def test_a_write_that_fails_keeps_the_earlier_output(project, name):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5 << 20, 5 << 20))

    earlier = project.write(name.replace("%stem", "noise"), b"yesterday's")
    result = project.run(project.job({"input": NOISE, "output": name}), preexec_fn=limited).only
    assert (result["status"], earlier.read_bytes()) == ("error", b"yesterday's")
    assert f"cannot write {earlier.name}: File too large" in result["message"]


def test_a_full_device_and_a_read_only_folder(project):
    outcome = project.run(
        project.job({"input": NOISE, "output": "/dev/full"}, {"input": NOISE, "output": "/proc/a.raw"})
    )
    full, read_only = (each["message"] for each in outcome.executors.values())
    assert "No space left on device" in full and "cannot write /proc/a.raw" in read_only


def test_a_run_that_cannot_fit_says_so_first(project):
    frames = int(0.6 * os.statvfs(".").f_bavail * os.statvfs(".").f_frsize) // 512**2
    jobs = [
        project.job({"input": NOISE | {"frames": frames}, "output": f"{name}.raw"}, file=f"{name}.yaml")
        for name in "ab"
    ]
    outcome = project.run(*jobs, timeout=60)
    assert (outcome.code, "b.raw needs" in outcome.err, "with the outputs before it" in outcome.err) == (2, True, True)
    assert sorted(os.listdir()) == jobs


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("os.truncate('in/1.raw', 20 << 18)", ("became shorter", "input shrinks")),
        ("os.truncate('in/1.raw', (40 << 18) - 7)", ("became shorter",)),
        ("os.truncate('in/2.raw', 8 << 18)", ("became shorter",)),
        ("os.remove('in/2.raw')", ("No such file",)),
    ],
)
def test_an_input_that_shrinks_or_vanishes(project, harm, words):
    for number in (1, 2):
        project.write(f"in/{number}.raw", bytes([number]) * (40 << 18))
    project.write(
        "harm.py", f"import os, functools\nharm = functools.cache(lambda: {harm})\ndef f(frame): harm(); return frame"
    )
    keys = {"pipeline": [{"python": {"file": "harm.py", "function": "f"}}], "batch": 4, "retries": 1, "output": "a.raw"}
    result = project.run(project.job({"input": {"path": "in", "format": "gray", "size": "512x512"}, **keys})).only
    assert (result["status"], result["attempts"], os.path.exists("a.raw")) == ("error", 1, False)
    assert any(each in result["message"] for each in words), result["message"]


def test_a_run_outlives_the_reader_of_its_log(project):
    project.write("say.py", "def f(frame): print('hello'); return frame")
    job = project.job(
        {"input": NOISE, "pipeline": [{"python": {"file": "say.py", "function": "f"}}], "output": "a.raw"}
    )
    with subprocess.Popen([*RUNNER, "run", job], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert (process.returncode, os.path.getsize("a.raw")) == (0, 40 << 18)


def planner(memory, **keys):
    device = replace(harness.schedules()["cpu"], memory=memory << 18)
    return Planner(harness.parse(["flip"]), files.parse(ExecutorKeys, **keys), device, 40, False)


def test_default_batch_and_depth_shrink_to_fit():
    spec = image_spec("gray", 512, 512)
    assert [((each := planner(memory)).plan_for(spec).batch, each.depth) for memory in (13, 7, 5, 3)] == [
        (2, 3),
        (1, 3),
        (1, 2),
        (1, 1),
    ]
    for too_small in (planner(1), planner(5, depth=3), planner(7, batch=4)):
        with pytest.raises(JobError, match=r"needs .* and .* has"):
            too_small.plan_for(spec)


@pytest.mark.parametrize(("frames", "gigabytes", "grows"), [(10**6, 80, True), (2000, 80, False), (10**6, 8, False)])
def test_a_gpus_default_batch_grows_for_a_long_input_if_there_is_memory(frames, gigabytes, grows):
    device = replace(harness.schedules()["gpu-on-cpu"], memory=gigabytes << 30, max_buffer=gigabytes << 28)
    blur, spec = {"recursive_gaussian": {"sigma": 2}}, image_spec("gray", 512, 512)
    stages = harness.parse([{"resize": {"size": "2048x2048"}}, blur, {"resize": {"size": "8x8"}}])
    usual, chosen = (
        Planner(stages, files.parse(ExecutorKeys), device, total, False).plan_for(spec) for total in (None, frames)
    )
    assert chosen.batch > usual.batch if grows else chosen.batch == usual.batch
    assert not grows or sum(chosen.scratch_bytes) <= device.memory / 16


def test_they_shrink_too_where_others_hold_the_memory(monkeypatch):
    def prepare(self, plan, slots):
        if sum(plan.allocations(len(self.slots))) > 5 << 18:
            raise MemoryError

    monkeypatch.setattr(ExecutionObject, "prepare", prepare)
    source = files.source(**NOISE)
    found, (queue,) = streamed(["flip"], source, [planner(10_000).device], prepare_for=source.peek())
    chosen = queue.planner
    assert chosen.depth == 2
    np.testing.assert_array_equal(found, np.flip(files.arrays(**NOISE), 2))


def test_a_cold_corrupt_or_unwritable_kernel_cache(project):
    job = project.job({"input": NOISE, "pipeline": ["flip"], "golden": "flipped.npy"})
    np.save("flipped.npy", np.flip(files.arrays(**NOISE), 2))
    cached = os.environ | {"XDG_CACHE_HOME": str(project / "cache"), "TMPDIR": str(project / "tmp")}
    os.mkdir("tmp")
    crowd = [
        subprocess.Popen(
            [*RUNNER, "run", job], env=cached | {"RUNNER_LOCK_FILE": f"{n}.lock"}, stdout=subprocess.DEVNULL
        )
        for n in range(8)
    ]
    assert [process.wait() for process in crowd] == [0] * 8
    (entry,) = (path for path in (project / "cache").rglob("*") if path.is_file())
    whole = entry.stat().st_size
    os.truncate(entry, whole // 2)
    assert (project.run(job, env=cached).code, entry.stat().st_size > whole // 2) == (0, True)
    assert project.run(job, env=cached | {"XDG_CACHE_HOME": "/proc/none"}).code == 0
    assert not os.listdir("tmp")
