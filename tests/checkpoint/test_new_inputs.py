"""With new input files, `--resume` ends as a fresh run does."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner.errors import InputError
from runner.storage import spill
from scripts import chaos
from tests.checkpoint.test_breaks import attempt, files

STAGE = """
def frame(pixels):
    with open("seen", "a") as seen:
        print(pixels[0, 0], file=seen)
    return pixels
def numbered(pixels, info):
    return frame(pixels) + info.frame
def record(pixels):
    return {"level": frame(pixels).sum()}
"""
OLD, FRAMES_EACH = (20, 40, 60), 3


def add(*numbers, wrong=()):
    """Each clip's pixels are its number. The goldens of the `wrong` ones differ in their second frame."""
    for number in numbers:
        np.save(f"in/{number}.npy", clip := np.full((FRAMES_EACH, 2, 2), number, np.uint8))
        clip[1, 1, 1] += number in wrong
        np.save(f"goldens/{number}.npy", clip)


def job(project, **keys):
    function = "record" if keys.get("output", "").endswith("jsonl") else "frame"
    pipeline = [{"python": {"file": "stage.py", "function": function}}]
    return project.job({"input": {"path": "in", "format": "gray"}, "pipeline": pipeline, **keys})


def seen():
    """The clips that have been worked on since the last call."""
    Path("seen").touch()
    numbers = sorted(set(map(int, Path("seen").read_text().split())))
    os.remove("seen")
    return numbers


def assert_as_fresh(result):
    resumed = chaos.verdict_of(result), files()
    shutil.rmtree("out", ignore_errors=True)
    assert resumed == (chaos.verdict_of(attempt()), files())


@pytest.fixture(autouse=True)
def clips(project, monkeypatch):
    monkeypatch.setattr(spill, "PAGE", 2)
    project.write("stage.py", STAGE)
    os.mkdir("in")
    os.mkdir("goldens")
    add(*OLD)


CHECKED = {"output": "out/%stem.npy", "golden": "goldens/%stem.npy"}
NUMBERED = {
    "pipeline": [{"python": {"file": "stage.py", "function": "numbered", "with": "info"}}],
    "output": "out/%stem.npy",
}
TOLERANT = CHECKED | {"golden": {"path": "goldens/%stem.npy", "max_bad_frames": 0.1}}


@pytest.mark.parametrize(
    ("keys", "new", "wrong", "keeps_old"),
    [
        ({"output": "out/%stem.y4m"}, [10, 50, 70], [], True),
        (CHECKED, [10, 50, 70], [], True),
        (CHECKED, [10, 50], [50], True),
        (CHECKED, [70, 80], [40, 80], True),
        (CHECKED, [10], [40], False),
        (TOLERANT, [10], [10], True),
        (TOLERANT, [70], [40], False),
        ({"golden": "goldens/%stem.npy"}, [30], [30], True),
        ({"output": "out/%stem.jsonl"}, [70], [], True),
        ({"output": "out/%stem.jsonl"}, [30], [], False),
        ({"output": "out/%stem.framemd5"}, [30], [], False),
        ({"output": "out/%stem/%03d.png"}, [70], [], True),
        ({"output": "out/%03d.png"}, [30], [], False),
        (NUMBERED, [30], [], False),
        (NUMBERED, [70], [], True),
        ({"output": "out/all.npy"}, [70], [], False),
        ({"output": "out/%stem.npy", "input": {"path": "in", "start": 1}}, [10], [], False),
    ],
)
def test_a_finished_executor_takes_new_files(project, keys, new, wrong, keeps_old):
    add(*OLD, wrong=wrong)
    job(project, **keys)
    attempt()
    seen()
    add(*new, wrong=wrong)
    result = attempt(resume=True)
    assert seen() == sorted([*new, *(() if keeps_old else OLD)])
    again = attempt(resume=True)
    assert (seen(), chaos.verdict_of(again)) == ([], chaos.verdict_of(result))
    assert_as_fresh(result)


@pytest.mark.parametrize("keys", [CHECKED, {"output": "out/%stem.raw"}])
def test_breaks_and_more_files_while_new_ones_are_taken(project, keys):
    job(project, **keys)
    attempt(save_at=4, break_at=5)
    add(10, 50)
    waited = attempt(resume=True)
    assert (waited["status"], waited["frames"], "2 new input files will wait" in waited["notes"][1]) == (
        "pass",
        9,
        True,
    )
    seen()
    assert attempt(break_at=10, resume=True) is None
    assert attempt(save_at=10, break_at=14, resume=True) is None
    assert (
        attempt(resume=True, names=1 if "golden" in keys else None, break_at=None if "golden" in keys else 15) is None
    )
    add(5, 30)
    attempt(resume=True)
    result = attempt(resume=True)
    assert seen() == [5, 10, 30, 50]
    assert_as_fresh(result)


def test_a_bad_new_file_does_not_cost_the_old_ones(project):
    job(project, **CHECKED)
    attempt()
    seen()
    project.write("in/30.npy", b"broken")
    with pytest.raises(InputError, match=r"30\.npy"):
        attempt(resume=True)
    add(30)
    os.remove("goldens/30.npy")
    assert attempt(resume=True)["status"] == "error"
    os.remove("out/30.failed.npy")
    add(30)
    result = attempt(resume=True)
    assert seen() == [30]
    assert len(os.listdir(".runner")) == 3
    assert_as_fresh(result)


def test_a_golden_that_came_before_its_input(project):
    add(30)
    os.rename("in/30.npy", "30.npy")
    job(project, **CHECKED)
    assert attempt()["status"] == "fail"
    seen()
    os.rename("30.npy", "in/30.npy")
    result = attempt(resume=True)
    assert (result["status"], seen()) == ("pass", [30])
    assert_as_fresh(result)


def test_photos_among_unreadable_ones(project):
    def add_photos(good, bad):
        for number in good:
            Image.new("L", (2, 2), number).save(f"photos/{number}.png")
        project.write(f"photos/{bad}.png", b"broken")

    os.mkdir("photos")
    job(project, input={"path": "photos", "format": "gray"}, output="out/%stem.png", on_bad_input="skip")
    add_photos([2, 4, 8], bad=6)
    attempt()
    seen()
    add_photos([], bad=7)
    assert attempt(resume=True)["skipped_inputs"] == ["6.png", "7.png"]
    add_photos([1, 5], bad=3)
    result = attempt(resume=True)
    assert seen() == [1, 5]
    assert_as_fresh(result)
