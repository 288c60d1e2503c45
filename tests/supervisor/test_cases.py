"""Runs of jobs with a matrix."""

import json
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import runner
from runner.compute.device import Inventory
from runner.task.devices import DeviceAssignment, DeviceId, share_devices
from tests.conftest import RUNNER, needs_two_cores, wait_until

FRAMES = np.arange(120, dtype=np.uint8).reshape(10, 3, 4)
STAGES = """
import glob, os, time
def add(frame, amount):
    return frame + amount
def meet(frame, amount):
    open(f"here-{amount}", "w").close()
    while len(glob.glob("here-*")) < 2:
        time.sleep(0.01)
    return frame + amount
def crash(frame, amount):
    if amount == 1 and not os.path.exists("crashed"):
        open("crashed", "w").close()
        os.kill(os.getpid(), 9)
    return frame + amount
def wait(frame, amount):
    open(f"here-{amount}", "w").close()
    while amount == 2 and not os.path.exists("go"):
        time.sleep(0.01)
    return frame + amount
"""


def job(project, function="add", amounts=(1, 2, 3), **keys):
    np.save("in.npy", FRAMES)
    project.write("stages.py", STAGES + "".join(f"def f{n}(frame): return {function}(frame, {n})\n" for n in amounts))
    stage = {"python": {"file": "stages.py", "function": "f$n"}}
    executor = {"name": "main", "input": {"path": "in.npy", "format": "gray"}, "pipeline": [stage], "timeout": 30}
    return project.job(executor | {"output": "out/$n.npy"} | keys, matrix={"n": list(amounts)})


def results(result):
    return [each.executors[0] for each in result.jobs]


def test_each_case_has_its_own_output_golden_and_junit_case(project):
    file = job(project, golden="golden/$n.npy")
    assert runner.run(file, update_golden=True)
    for n in (1, 2, 3):
        np.testing.assert_array_equal(np.load(f"out/{n}.npy"), FRAMES + n)
        np.testing.assert_array_equal(np.load(f"golden/{n}.npy"), FRAMES + n)
    np.save("golden/2.npy", FRAMES)
    outcome = project.run(file, "--junit", "junit.xml")
    assert outcome.code == 1
    assert [(each["name"], each["case"], each["status"]) for each in outcome.report["jobs"]] == [
        ("job[n=1]", {"n": 1}, "pass"),
        ("job[n=2]", {"n": 2}, "fail"),
        ("job[n=3]", {"n": 3}, "pass"),
    ]
    cases = ElementTree.parse("junit.xml").iter("testcase")
    failed = {case.get("classname"): case.find("failure") is not None for case in cases}
    assert failed == {"job[n=1]": False, "job[n=2]": True, "job[n=3]": False}


@pytest.mark.parametrize("output", ["same.npy", "out/%stem.npy", "out/%03d.png", "-", "$n/../same.npy"])
def test_cases_that_share_an_output_are_refused(project, output):
    with pytest.raises(runner.JobError, match=r"is also the output of job\[n=1\]; put \$n in the path"):
        runner.run(job(project, output=output))
    assert {path.name for path in project.folder.iterdir()} == {"in.npy", "stages.py", "job.yaml"}


def test_the_first_case_updates_a_shared_golden_and_the_others_are_told_so(project):
    first, second = results(runner.run(job(project, amounts=(1, 2), golden="golden.npy"), update_golden=True))
    np.testing.assert_array_equal(np.load("golden.npy"), FRAMES + 1)
    assert (first.status, second.status) == ("pass", "fail")
    assert "shares a golden with job[n=1]/main" in second.notes[-1]


@pytest.mark.parametrize("golden", ["%stem.npy", "%stem/%d.png"])
def test_cases_that_each_read_one_file_share_a_folder_of_stem_goldens(project, golden):
    clips = {"day": FRAMES[:1], "100%d [night]": FRAMES[1:2]}
    for name, frames in clips.items():
        np.save(name, frames)
    executor = {"input": {"path": "$clip.npy", "format": "gray"}, "golden": f"golden/{golden}"}
    file = project.job(executor, matrix={"clip": list(clips)})
    assert runner.run(file, update_golden=True)
    made = {str(path.relative_to("golden")) for path in Path("golden").rglob("*.*")}
    assert made == {golden.replace("%d", "0").replace("%stem", name) for name in clips}
    np.save("day", FRAMES[2:3])
    assert [each.status for each in results(runner.run(file))] == ["fail", "pass"]


def test_cases_that_read_other_folders_may_not_share_stem_goldens(project):
    for name in ("day", "night"):
        np.save(project.write(f"{name}/{name}.npy", b""), FRAMES)
    file = project.job({"input": "$clips", "golden": "golden/%stem.npy"}, matrix={"clips": ["day", "night"]})
    with pytest.raises(runner.JobError, match=r"also has the goldens of job\[clips=day\].*put \$clips in the path"):
        runner.run(file)


@needs_two_cores
def test_cases_run_at_the_same_time_on_cores_of_their_own(project):
    result = runner.run(job(project, "meet", (1, 2)), devices="cpu:0-1")
    assert [(each.status, each.devices) for each in results(result)] == [("pass", ["cpu:0"]), ("pass", ["cpu:1"])]


def test_a_case_waits_for_the_case_whose_output_it_reads(project):
    np.save("0.npy", FRAMES)
    executor = {"input": {"path": "$a.npy", "format": "gray"}, "pipeline": ["transpose"], "output": "$b.npy"}
    assert runner.run(project.job(executor, matrix=[{"a": n, "b": n + 1} for n in range(3)]))
    np.testing.assert_array_equal(np.load("3.npy"), FRAMES.transpose(0, 2, 1))


def test_resume_runs_only_the_cases_that_a_killed_run_had_not_finished(project):
    command = [*RUNNER, "run", file := job(project, "wait"), "--devices", "cpu:0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(Path("here-2").exists)
        finally:
            process.send_signal(signal.SIGKILL)
    Path("go").touch()
    result = runner.run(file, resume=True)
    assert result and [each.is_from_earlier_run for each in results(result)] == [True, False, False]
    for n in (1, 2, 3):
        np.testing.assert_array_equal(np.load(f"out/{n}.npy"), FRAMES + n)


def test_a_case_that_crashes_is_retried_alone(project):
    result = runner.run(job(project, "crash", retries=1))
    assert [(each.status, each.attempts) for each in results(result)] == [("pass", 2), ("pass", 1), ("pass", 1)]
    np.testing.assert_array_equal(np.load("out/1.npy"), FRAMES + 1)


def test_fail_fast_skips_the_cases_that_have_not_started(project):
    result = runner.run(job(project, golden={"path": "in.npy", "format": "gray"}), devices="cpu:0", fail_fast=True)
    assert [each.status for each in results(result)] == ["fail", "skipped", "skipped"]


def test_a_sweep_measures_each_case(project):
    executor = {"input": {"pattern": "bars", "format": "gray", "size": "$size", "frames": 4}}
    file = project.job(executor, matrix={"size": ["8x8", "16x8"]}, sweep={"repeats": 1, "min_seconds": 0.01})
    assert project.cli("sweep", file, "--json", "points.json").code == 0
    points = json.loads(Path("points.json").read_text())["points"]
    assert [(each["job"], each["fps"] > 0) for each in points] == [("job[size=8x8]", True), ("job[size=16x8]", True)]


@pytest.mark.parametrize(
    ("kind", "count", "quota", "cases", "expected"),
    [
        ("cpu", 8, None, 100, [1] * 8),
        ("cpu", 8, None, 3, [3, 3, 2]),
        ("cpu", 8, 2, 100, [4, 4]),
        ("gpu", 1, None, 100, [1]),
        ("gpu", 4, None, 2, [2, 2]),
    ],
)
def test_cases_divide_the_devices_that_one_would_have_alone(kind, count, quota, cases, expected):
    alone = DeviceAssignment(tuple(DeviceId(kind, number) for number in range(count)), (), ())
    inventory, busy, shares = Inventory(tuple(range(8)), None, (), quota=quota), set(), []
    while len(shares) < cases and (share := share_devices([alone], inventory, busy, cases - len(shares), len(shares))):
        taken = {DeviceId(name.kind, number) for name in share[1] for number in name.numbers}
        assert taken.isdisjoint(busy) and taken <= set(alone.device_ids)
        busy |= taken
        shares.append(len(taken))
    assert shares == expected


@pytest.mark.parametrize("order", [1, -1])
def test_a_case_without_values_may_not_share_an_output_either(project, order):
    executor = {"input": {"pattern": "bars", "format": "gray", "size": "8x8", "frames": "$n"}}
    keys = {"vars": {"n": 1}, "matrix": [{}, {"n": 2}][::order]}
    with pytest.raises(runner.JobError, match=r"same.y4m is also the output of job"):
        runner.run(project.job(executor | {"output": "same.y4m"}, **keys))
    result = runner.run(project.job(executor | {"output": "$n.y4m"}, **keys))
    assert result and [(each.name, each.case) for each in result.jobs][::order] == [("job", {}), ("job[n=2]", {"n": 2})]


def test_cases_that_read_an_earlier_jobs_files_may_name_their_outputs_by_stem(project):
    first, matrix = job(project, amounts=(1, 2)), {"n": [1, 2]}
    second = project.job({"input": "out/$n.npy", "output": "last/%stem.npy"}, file="second.yaml", matrix=matrix)
    assert runner.run([first, second])
    for n in (1, 2):
        np.testing.assert_array_equal(np.load(f"last/{n}.npy"), FRAMES + n)


def test_cases_that_read_folders_which_are_yet_to_be_written_may_not_share_a_stem_path(project):
    first, matrix = job(project, amounts=(1, 2), output="out/$n.0/%stem.npy"), {"n": [1, 2]}
    second = project.job({"input": "out/$n.0", "output": "last/%stem.npy"}, file="second.yaml", matrix=matrix)
    with pytest.raises(runner.JobError, match=r"last/%stem.npy is also the output of second\[n=1\]"):
        runner.run([first, second])
