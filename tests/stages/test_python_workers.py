"""The worker processes of a python stage."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from runner.checkpoint.fingerprints import digest_of
from runner.errors import ProcessCrash, RunnerError
from runner.job.loader import load_jobs
from runner.stages.python.workers import WorkerPool
from tests import files
from tests.checkpoint.test_breaks import attempt
from tests.conftest import RUNNER, wait_until
from tests.stages.python_stages import python, run, save_clips
from tests.streaming import streamed

OWN = """
    import ctypes, os, random, signal, time
    import numpy as np

    np.random.seed(0)
    random.seed(0)
    draws = []
    open(f"pid-{os.getpid()}", "w").close()

    def uneven(frame, info):
        time.sleep(0.11 if info.frame in (290, 450) else 0)
        if frame[0, 0] % 5:
            return np.tile(frame, (1 + int(frame[0, 1]) % 40, 1))

    def fail(frame, info): return {"quotient": 1 // (info.frame - 7)}
    def killed(frame, info): return frame if info.frame != 7 else os.kill(os.getpid(), signal.SIGKILL)
    def crash(frame, info): return frame if info.frame != 7 else ctypes.string_at(0)
    def leave(frame, info): return frame if info.frame != 7 else os._exit(3)

    def crash_once(frame):
        print("seen", frame[0, 0])
        if not os.path.exists("crashed"):
            open("crashed", "w").close()
            ctypes.string_at(0)
        return frame

    def hang(frame):
        open(f"hung-{os.getpid()}-{os.getppid()}", "w").close()
        time.sleep(600)

    def about(frame):
        time.sleep(0.01)
        draws.append([np.random.random(), random.random()])
        links = [f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd") if each not in "12"]
        return {"pid": os.getpid(), "draw": draws[0], "open": [os.readlink(x) for x in links if os.path.exists(x)]}

    def meet(frame):
        open(f"met-{os.getpid()}", "w").close()
        for _ in range(2000):
            if sum(name.startswith("met-") for name in os.listdir()) == 3:
                return frame
            time.sleep(0.01)
        raise TimeoutError

    def depend(frame, info):
        if info.frame == 3:
            import beside
            return frame + beside.OFFSET + int(open("offset.txt").read())
        return frame

    def source_frame(frame, info): return {"at": info.source_frame}
"""


@pytest.fixture
def frames(project):
    project.write("own.py", OWN)
    return np.concatenate(save_clips())


def worker_ids():
    return [int(path.name[4:]) for path in Path().glob("pid-*")]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def job(project, function, stage=(), **keys):
    return project.job({"input": "[012].npy", "pipeline": [python(function, **{"workers": 2, **dict(stage)})], **keys})


@pytest.mark.parametrize(("workers", "batch"), [(2, 1), (3, 250), ("auto", 64)])
def test_results_of_any_size_and_cost_come_in_order(project, workers, batch):
    project.write("own.py", OWN)
    frames = np.concatenate(save_clips((400, 3, 200)))
    expected = [np.tile(each, (1 + int(each[0, 1]) % 40, 1)) for each in frames if each[0, 0] % 5]
    made = run([python("uneven", with_="info", workers=workers)], batch)
    assert [each.tobytes() for each in made] == [each.tobytes() for each in expected]
    assert [each.shape for each in made] == [each.shape for each in expected]


def test_a_cheap_function_gets_several_frames_in_a_message(project, monkeypatch):
    project.write("own.py", OWN)
    save_clips((800,))
    sizes, answer = [], WorkerPool._answer
    monkeypatch.setattr(WorkerPool, "_answer", lambda self, calls: sizes.append(len(calls)) or answer(self, calls))
    assert run([python("source_frame", with_="info", workers=2)], batch=100) == [{"at": at} for at in range(800)]
    assert max(sizes) > 10


def test_the_first_default_batch_of_a_short_input_has_a_frame_for_each_worker(frames):
    made, _ = streamed([python("meet", workers=3), "flip"], files.source(path="2.npy"))
    np.testing.assert_array_equal(made, frames[12:, :, ::-1])


def test_workers_have_their_own_random_state_hold_nothing_of_the_executor_and_end(frames):
    with open("held", "w"):
        by_pid = {each["pid"]: each for each in run([python("about", workers=3)], batch=18)}
    assert sorted(by_pid) == sorted(worker_ids()) and len(by_pid) == 3 and os.getpid() not in by_pid
    assert len({number for each in by_pid.values() for number in each["draw"]}) == 6
    for each in by_pid.values():
        others = [name for name in each["open"] if name != os.devnull and "memfd:python stage" not in name]
        assert [name.partition(":")[0] for name in others] == ["socket"]
    assert not any(os.path.exists(f"/proc/{pid}") for pid in by_pid)


@pytest.mark.parametrize("code", [OWN, "import missing_module\ndef fail(frame, info): pass"], ids=["call", "load"])
def test_an_exception_has_the_same_message_as_without_workers(project, frames, code):
    project.write("own.py", code)
    messages = []
    for workers in (1, 3):
        with pytest.raises(RunnerError, match=r"own.py:\d+: (ZeroDivision.*frame 7 of|ModuleNotFound)") as raised:
            run([python("fail", with_="info", workers=workers)], batch=9)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("function", "cause"),
    [("killed", r"was killed \(SIGKILL\)"), ("crash", "crashed with SIGSEGV"), ("leave", "exited with status 3")],
)
def test_the_death_of_a_worker_names_its_frame_and_cause(frames, function, cause):
    with pytest.raises(ProcessCrash, match=f"a worker ended while it ran {function} on frame 7 of 0.npy: .*{cause}"):
        run([python(function, with_="info", workers=2), "flip"])
    assert not any(map(is_running, worker_ids()))


def test_a_crash_is_retried_and_prints_appear(project, frames):
    outcome = project.run(job(project, "crash_once", retries=1, output="out/all.npy"))
    assert (outcome.only["status"], outcome.only["attempts"]) == ("pass", 2)
    np.testing.assert_array_equal(np.load("out/all.npy"), frames)
    assert all(f"seen {each[0, 0]}\n" in outcome.err for each in frames)


def test_a_hang_runs_into_the_timeout(project, frames):
    assert project.run(job(project, "hang", timeout=2)).only["status"] == "timeout"
    wait_until(lambda: not any(map(is_running, worker_ids())))
    assert len(worker_ids()) == 2


def test_workers_die_with_their_executor(project, frames):
    with subprocess.Popen([*RUNNER, "run", job(project, "hang", retries=0)], stdout=subprocess.DEVNULL) as command:
        try:
            wait_until(lambda: len(list(Path().glob("hung-*"))) == 2)
            executor = int(next(Path().glob("hung-*")).name.split("-")[2])
            command.send_signal(signal.SIGSTOP)  # The supervisor would otherwise kill the executor's whole group.
            os.kill(executor, signal.SIGKILL)
            wait_until(lambda: not any(map(is_running, worker_ids())))
        finally:
            command.send_signal(signal.SIGCONT)
            command.terminate()


@pytest.mark.parametrize(("name", "text"), [("offset.txt", "1"), ("beside.py", "OFFSET = 1")])
def test_what_a_worker_opens_counts_for_a_resume(project, frames, name, text):
    project.write("offset.txt", "0")
    project.write("beside.py", "OFFSET = 0")
    job(project, "depend", {"with": "info"}, golden="[012].npy")
    assert attempt()["status"] == "pass"
    assert "not run again" in attempt(resume=True)["notes"][0]
    project.write(name, text)
    result = attempt(resume=True)
    assert (result["status"], result["golden"]["first_mismatch"], name in result["notes"][0]) == ("fail", 3, True)


@pytest.mark.parametrize("save_at", [5, 14])
def test_a_resume_with_other_workers_goes_on_inside_a_file(project, frames, save_at):
    job(project, "source_frame", {"with": "info"}, output="out.jsonl")
    attempt(save_at=save_at, break_at=save_at + 1)
    job(project, "source_frame", {"with": "info", "workers": 1}, output="out.jsonl")
    assert attempt(resume=True)["notes"] == [f"resumed from frame {save_at}"]
    records = map(json.loads, (project / "out.jsonl").read_text().splitlines())
    assert [each["at"] for each in records] == [*range(11), 0, *range(6)]


def test_workers_count_for_a_sweeps_digest_only(project, frames):
    pipelines = [[python("hang", **keys)] for keys in ({}, {"workers": 2}, {"workers": "auto"})]
    jobs = [load_jobs([project.job({"input": "0.npy", "pipeline": each})], {})[0] for each in pipelines]
    digests = [{digest_of(each.executors[0], False, is_timed) for each in jobs} for is_timed in (False, True)]
    assert list(map(len, digests)) == [1, 3]
