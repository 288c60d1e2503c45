"""Resumed and sharded runs score as one unbroken run does, which the other tests hold to their oracles."""

import json
import os
import subprocess

import pytest

import runner
from tests.accuracy.scoring import (
    AS_CLASS_MAP,
    DICTATED,
    by_pycocotools,
    dictate,
    executor,
    random_detections,
    random_masks,
    top,
)
from tests.checkpoint.test_breaks import attempt
from tests.conftest import RUNNER, wait_until
from tests.racks import rack  # noqa: F401


@pytest.fixture(params=["labels", "boxes", "masks"])
def keys(request, project):
    if request.param == "labels":
        dictate(project, {f"{'abc'[at % 3]}/{at}.png": top(*"abcb"[at % 4 :]) for at in range(12)})
        return executor({"truth": "folders", "min_top1": 0.9}, output="out/%stem.json", batch=1)
    if request.param == "boxes":
        random_detections(project, 0)
        return executor("truth.json", batch=1)
    random_masks(project, 0, 12)
    return executor({"truth": "masks/%stem.png", "min_miou": 0.1}, output="out/%stem.png", batch=1, **AS_CLASS_MAP)


def verdict(result):
    return result["status"], result["message"], result["accuracy"]


def test_a_resumed_run_has_the_same_scores_and_pictures(project, keys):
    project.job(keys)
    unbroken = attempt(wants_pictures=True)
    assert attempt((), 3, 5, restart=True) is attempt((), 8, 9, resume=True) is None
    resumed = attempt(resume=True, wants_pictures=True)
    assert (resumed["notes"], verdict(resumed)) == (["resumed from frame 8"], verdict(unbroken))
    assert verdict(attempt(break_at=1, resume=True)) == verdict(unbroken)


def test_a_resumed_record_golden_lists_the_same_files(project):
    dictate(project, {f"{at}.png": top("a") for at in range(6)})
    project.job(executor(None, golden="golden.jsonl", batch=1))
    attempt(["--update-golden"])
    dictate(project, {f"{at}.png": top("ab"[at % 2]) for at in range(6)})
    assert attempt((), 3, 4) is None
    resumed = attempt(resume=True)
    assert (resumed["resumed_from"], [each["frame"] for each in resumed["golden"]["wrong_files"]]) == (3, [1, 3, 5])


def test_changed_truth_is_not_resumed(project):
    dictate(project, {f"{at}.png": top("a") for at in range(4)})
    project.job(executor("truth.csv", batch=1))
    project.write("truth.csv", "0,a\n1,a\n2,a\n3,a\n")
    assert attempt((), 2, 3) is None
    os.utime(project.write("truth.csv", "0,b\n1,a\n2,a\n3,a\n"), (0, 0))
    result = attempt(resume=True)
    assert (result["accuracy"]["top1"], result["resumed_from"]) == (0.75, 0) and "truth.csv" in result["notes"][0]


@pytest.mark.slow
def test_shards_have_the_same_scores(project, keys, rack):  # noqa: F811
    def result(job, **keywords):
        return runner.run(job, **keywords).to_dict()["jobs"][0]["executors"][0]

    whole = result(project.job(keys))
    sharded = result(project.job(keys | {"shards": 3}), cluster=rack.address)
    assert (verdict(sharded), sharded["notes"]) == (verdict(whole), whole["notes"])


@pytest.mark.slow
def test_a_sweep_on_a_cluster_has_the_same_scores(project, keys, rack):  # noqa: F811
    job = project.job(keys, sweep={"repeats": 1, "min_seconds": 0.01})
    whole = runner.run(job).jobs[0].executors[0]
    (point,) = json.loads(project.cli("sweep", job, "--cluster", rack.address, "--json", "-").out)["points"]
    assert (point["status"], point["accuracy"]) == (whole.status, whole.accuracy.metrics) and point["fps"]


@pytest.mark.slow
def test_a_killed_run_resumes_to_pycocotools_scores(project):
    expected = by_pycocotools("truth.json", random_detections(project, 1, images=40))[0]
    slow = (
        "import pathlib, time\ndef wait(frame):\n    time.sleep(0.1)\n    pathlib.Path(f'{time.time()}.seen').touch()"
    )
    project.write("slow.py", f"{slow}\n    return frame")
    pipeline = [{"python": {"file": "slow.py", "function": "wait"}}, *DICTATED]
    job = project.job(executor("truth.json", pipeline=pipeline, batch=1))
    with subprocess.Popen([*RUNNER, "run", job], stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: len(list(project.folder.glob("*.seen"))) > 25)
        process.kill()
    resumed = project.run(job, "--resume").only
    assert 0 < resumed["resumed_from"] < 40 and resumed["accuracy"]["map"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_a_page_from_a_cluster_has_the_pictures_of_the_wrong_files(project, rack, shards):  # noqa: F811
    dictate(project, {f"{'ab'[at % 2]}/{at}.png": top("a") for at in range(6)})
    project.cli(
        "run", project.job(executor({"truth": "folders"}, shards=shards)), "--cluster", rack.address, "--html", "r.html"
    )
    assert (project / "r.html").read_text().count("data:image/jpeg") == 3
