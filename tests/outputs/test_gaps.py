"""Outputs and goldens of frames that are dropped, and of an image for each box."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner.errors import JobError, RunnerError
from tests.checkpoint.test_breaks import attempt, task_of
from tests.outputs.test_lists import CLIPS, job, names, of

OWN = """
import json

def keep(frame, info):
    return frame if info.frame in json.load(open("kept.json")) else None

def boxes(frame, info):
    count = json.load(open("kept.json")).count(info.frame)
    return {"boxes": [{"cx": 0.25 + at / 2, "cy": 0.5, "w": 0.5, "h": 1} for at in range(count)]}
"""
FRAMES = np.concatenate(list(CLIPS.values()))
KEEP = [{"python": {"file": "own.py", "function": "keep", "with": "info"}}, {"measure": {"as": "stats"}}]
KEEP.append({"flip": {"from": "source"}})
CROPS = [{"python": {"file": "own.py", "function": "boxes", "with": "info", "as": "found"}}]
CROPS.append({"each_box": {"from": "source", "boxes": "found", "size": "4x6", "pipeline": ["flip"]}})


@pytest.fixture(autouse=True)
def clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("own.py").write_text(OWN)
    for name, clip in CLIPS.items():
        np.save(f"in/{name}.npy", clip)


def run(kept, flags=(), **options):
    Path("kept.json").write_text(json.dumps(kept))
    return attempt(flags, **options)


def test_frames_keep_their_numbers_and_an_input_without_any_gets_no_file():
    job(pipeline=KEEP, output=["o/%02d.png", "o/%stem.npy", of("o/all.jsonl", "stats")])
    assert run([1, 3, 9])["dropped"] == 9
    assert names("o") == ["01.png", "03.png", "09.png", "a.npy", "all.jsonl", "c.npy"]
    assert np.array_equal(Image.open("o/09.png"), FRAMES[9, :, ::-1])
    assert np.array_equal(np.load("o/a.npy"), FRAMES[[1, 3], :, ::-1])
    assert [json.loads(line)["frame"] for line in Path("o/all.jsonl").read_text().splitlines()] == [1, 3, 9]


def test_with_every_frame_dropped_a_single_output_is_empty_and_older_files_are_reported(project):
    outputs = ["a.raw", "a.npy", "a.y4m", "a.md5", "a.framehash", of("a.csv", "stats"), "a.png", "o/%stem.npy"]
    job(pipeline=KEEP, output=outputs)
    run([5])
    Path("kept.json").write_text("[]")
    result = project.run("job.yaml").only
    assert (result["status"], result["frames"], result["dropped"]) == ("pass", 12, 12)
    assert [note.rpartition(": ")[2] for note in result["notes"]] == ["a.png", "o/b.npy"]
    assert not any(Path(name).read_bytes() for name in ("a.raw", "a.y4m", "a.framehash", "a.csv"))
    assert np.load("a.npy").size == 0 and Path("a.md5").read_text().startswith(hashlib.md5().hexdigest())


@pytest.mark.parametrize(
    "golden", ["g.npy", "g.md5", "g/%02d.png", "g/%stem.framehash", "g/%stem-%d.png", "g/%stem.y4m"]
)
@pytest.mark.parametrize("other", [[1, 3], [1, 3, 5, 9], [1, 9], []])
def test_a_golden_fails_if_other_frames_are_dropped_and_an_update_mends_that(golden, other):
    job(pipeline=KEEP, golden=golden, output="out.npy")
    run([1, 3, 9], ["--update-golden"])
    assert run([1, 3, 9])["golden"]["checked"] == 3
    assert run(other)["status"] != "pass" and Path("out.failed.npy").exists()
    assert run(other, ["--update-golden"])["status"] == ("pass" if other else "error")
    assert run(other or [1, 3, 9])["status"] == "pass"


@pytest.mark.parametrize("save_at", [1, 3, 6, 10, 12])
@pytest.mark.parametrize(("pipeline", "pattern"), [(KEEP, "%02d"), (CROPS, "%02d-%02b")], ids=["drops", "crops"])
def test_a_resume_ends_as_an_unbroken_run(pipeline, pattern, save_at):
    kept, record = [2, 2, 3, 9, 11], "stats" if pipeline is KEEP else "found"
    goldens = [of("g/all.jsonl", record), "g/all.md5", "g/%stem.npy", f"g/{pattern}.png"]
    job(pipeline=pipeline, output=[f"o/{pattern}.png", "o/%stem.md5", "o/all.raw"], golden=goldens, batch=1)
    run(kept, ["--update-golden"])
    expected = {path.name: path.read_bytes() for path in Path("o").iterdir()}
    shutil.rmtree("o")
    assert attempt(save_at=save_at, break_at=min(save_at + 2, 12)) is None
    result = attempt(resume=True)
    assert (result["status"], result["resumed_from"]) == ("pass", save_at), result
    assert {path.name: path.read_bytes() for path in Path("o").iterdir()} == expected


@pytest.mark.parametrize("pipeline", [KEEP, CROPS], ids=["drops", "crops"])
@pytest.mark.parametrize("output", ["o/all.npy", "o/%stem.npy", "o/%02d-%02b.png"])
def test_shards_write_the_same_files(project, pipeline, output):
    output = output if pipeline is CROPS else output.replace("-%02b", "")
    job(pipeline=pipeline, output=output, golden="g.npy")
    run([2, 2, 3, 9, 11], ["--update-golden"])
    expected = {path.name: path.read_bytes() for path in Path("o").iterdir()}
    shutil.rmtree("o")
    job(pipeline=pipeline, output=output, golden="g.npy", shards=3)
    assert project.run("job.yaml").only["status"] == "pass"
    assert {path.name: path.read_bytes() for path in Path("o").iterdir()} == expected


def test_each_crop_gets_a_file():
    job(pipeline=CROPS, output=["o/%stem-%02b.png", "all.npy"])
    run([2, 2, 9])
    expected = [FRAMES[2, :, 3::-1], FRAMES[2, :, :3:-1], FRAMES[9, :, 3::-1]]
    assert names("o") == ["a-00.png", "a-01.png", "c-00.png"]
    assert np.array_equal([Image.open(f"o/{name}") for name in names("o")], expected)
    assert np.array_equal(np.load("all.npy"), expected)
    with pytest.raises(RunnerError, match=r"a-00\.png would be written twice.*put %06d"):
        run([2, 3])


@pytest.mark.parametrize(
    ("pipeline", "path", "message"), [(["flip"], "%d-%02b.png", "not an image for each box"), (CROPS, "%d.png", "%02b")]
)
def test_a_boxs_number_is_for_crops_alone(pipeline, path, message):
    job(pipeline=pipeline, output=path)
    with pytest.raises(JobError, match=message):
        task_of()
