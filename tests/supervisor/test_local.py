"""Real processes that crash, hang and are killed."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from scripts.chaos import descendants
from tests.conftest import RUNNER, needs_two_cores, wait_until

BARS = {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 5}
ENDLESS = BARS | {"frames": 10**12}
GOOD = {"name": "good", "input": BARS, "output": "good.raw"}


def with_kernel(project, body, **keys):
    project.write("k.cl", f"__kernel void k(__global const uchar *in, __global uchar *out) {{\n{body}\n}}")
    return {"name": "faulty", "devices": "cpu:0", "input": BARS, "pipeline": [{"kernel": {"source": "k.cl"}}], **keys}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def running(project):
    """A run whose executor is writing, and the processes under it. The executor is the last."""
    job = project.job({"name": "long", "devices": "cpu:0", "input": ENDLESS, "output": "long.framecrc"})
    later = project.job(GOOD, file="later.yaml")
    command = [*RUNNER, "run", job, later, "--report", "r.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True) as process:
        partial = project / "long.framecrc.partial"
        try:
            wait_until(lambda: partial.exists() and partial.stat().st_size)
            yield process, descendants(process.pid)
        finally:
            process.kill()


def reported(project):
    report = json.loads((project / "r.json").read_text())
    return report["status"], [executor["status"] for job in report["jobs"] for executor in job["executors"]]


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("out[1L << 44] = 1;", "error", "crashed with SIGSEGV"),
        ("while (*(volatile __global uchar *)in != 77) out[0]++;", "timeout", "no frame or build finished in 4 s"),
        ("out[0] = nonsense;", "error", "k.cl:2:"),
    ],
)
def test_a_faulty_kernel_ends_only_its_executor(project, body, status, reason):
    project.write("faulty.raw", b"yesterday's")
    faulty = with_kernel(project, body, output="faulty.raw", timeout=4 if status == "timeout" else 300)
    outcome = project.run(project.job(faulty, GOOD))
    assert (outcome.code, outcome.statuses) == (1, {"faulty": status, "good": "pass"})
    assert reason in outcome.executors["faulty"]["message"]
    assert reason in outcome.out
    assert not is_alive(outcome.executors["faulty"]["pid"])
    assert ((project / "faulty.raw").read_bytes(), (project / "good.raw").stat().st_size) == (b"yesterday's", 320)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_report_and_no_process(project, running, number):
    process, others = running
    os.killpg(process.pid, number)
    assert process.wait(30) == 128 + number
    assert b"Traceback" not in process.stdout.read()
    assert len(others) == 2
    assert not any(map(is_alive, others))
    assert reported(project) == ("interrupted", ["interrupted", "skipped"])
    assert not (project / "long.framecrc").exists()


def test_executors_die_with_a_killed_supervisor(running):
    process, others = running
    process.kill()
    assert wait_until(lambda: not any(map(is_alive, others)), seconds=2)


@pytest.mark.parametrize("victim", [0, -1], ids=["fork server", "executor"])
def test_a_killed_process_is_an_error_and_later_jobs_run(project, running, victim):
    process, others = running
    os.kill(others[victim], signal.SIGKILL)
    assert process.wait(60) == 1
    assert b"killed (SIGKILL)" in process.stdout.read()
    assert reported(project) == ("fail", ["error", "pass"])


@needs_two_cores
def test_every_thread_of_an_executor_stays_on_its_core(running):
    threads = [int(task.name) for task in Path(f"/proc/{running[1][-1]}/task").iterdir()]
    assert len(threads) > 2
    assert {frozenset(os.sched_getaffinity(thread)) for thread in threads} == {
        frozenset({min(os.sched_getaffinity(0))})
    }


@needs_two_cores
def test_executors_run_at_the_same_time(project):
    os.mkfifo("pipe")
    writer = {"name": "writer", "input": BARS | {"frames": 50_000}, "output": "pipe"}
    reader = {"name": "reader", "input": {"path": "pipe", "format": "gray", "size": "8x8"}}
    executors = project.run(project.job(writer, reader), timeout=60).executors
    assert [(each["status"], each["frames"]) for each in executors.values()] == [("pass", 50_000)] * 2
    assert executors["writer"]["pid"] != executors["reader"]["pid"]


def test_a_later_job_reads_what_an_earlier_one_wrote_or_is_skipped(project):
    first = project.job(GOOD, {"name": "bad", "input": "gone.y4m", "output": "bad.y4m"})
    reads = {"name": "reads", "input": {"path": "good.raw", "format": "gray", "size": "8x8"}}
    later = project.job(reads, {"name": "starved", "input": "bad.y4m"}, file="later.yaml")
    assert project.run(first, later).statuses == {"good": "pass", "bad": "error", "reads": "pass", "starved": "skipped"}


@needs_two_cores
def test_fail_fast_stops_the_rest(project):
    first = project.job({"name": "bad", "input": "gone.y4m"}, {"name": "long", "input": ENDLESS})
    outcome = project.run(first, project.job(GOOD, file="later.yaml"), "--fail-fast")
    assert (outcome.code, outcome.statuses) == (1, {"bad": "error", "long": "interrupted", "good": "skipped"})


def test_a_wrong_later_job_stops_everything_before_it_starts(project):
    later = project.job({"input": BARS | {"format": "nv12"}, "pipeline": ["to_tensor"]}, file="later.yaml")
    outcome = project.run(project.job(GOOD), later)
    assert (outcome.code, outcome.report, outcome.err.count("\n")) == (2, None, 1)
    assert "later.yaml:" in outcome.err
    assert sorted(os.listdir()) == ["job.yaml", "later.yaml"]


def test_a_truncated_input_touches_no_output(project):
    project.write("in.raw", bytes(100))
    project.write("out.raw", b"kept")
    source = {"path": "in.raw", "format": "gray", "size": "8x8"}
    result = project.run(project.job({"input": source, "output": "out.raw"})).only
    assert result["status"] == "error"
    assert "36 spare bytes" in result["message"]
    assert sorted(path.name for path in project.folder.glob("out*")) == ["out.raw"]
    assert (project / "out.raw").read_bytes() == b"kept"
