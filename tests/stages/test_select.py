"""`select`, on the records of `measure` and of a Python function."""

import json

import numpy as np
import pytest

from runner.errors import JobError, RunnerError
from tests import files, harness
from tests.engine.test_branches import every_way
from tests.streaming import streamed

FIELDS = """
    def fields(frame):
        n = int(frame.flat[0])
        return {"n": n, "boxes": [0] * n, "is_odd": n % 2 == 1, "half": None if n % 2 else n / 2, "name": "cat"}
"""


def selected(project, **keys):
    project.write("fields.py", FIELDS)
    np.save("clip.npy", np.arange(6, dtype=np.uint8).repeat(48).reshape(6, 6, 8))
    pipeline = [{"python": {"file": "fields.py", "function": "fields"}}, {"select": keys}]
    return [record["n"] for record in streamed(pipeline, files.source(path="clip.npy"))[0]]


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"min": {"n": 2}, "max": {"n": 4}}, [2, 3, 4]),
        ({"min": {"boxes": 1}, "max": {"n": "5/2"}}, [1, 2]),
        ({"min": {"is_odd": True}}, [1, 3, 5]),
        ({"max": {"is_odd": 0}}, [0, 2, 4]),
        ({"min": {"half": 2}}, [1, 3, 4, 5]),
        ({"min": {"width": 8, "frame": 4}}, [4, 5]),
        ({"min": {"n": 6}}, []),
    ],
)
def test_bounds(project, keys, kept):
    assert selected(project, **keys) == kept


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"max": {"boxs": 1}}, "max: for frame 0 of clip.npy, the record has no field 'boxs'; did you mean 'boxes'"),
        ({"min": {"n": 9, "name": 1}}, "min: for frame 0 of clip.npy, 'name' is .*cat.*, and not a number or a list"),
    ],
)
def test_a_wrong_field_is_named_at_the_first_frame(project, keys, message):
    with pytest.raises(RunnerError, match=message):
        selected(project, **keys)


@pytest.mark.parametrize(
    ("before", "keys", "message"),
    [
        ("measure", {"min": {"sharp": 1}}, "the record of measure has no field 'sharp'; did you mean 'sharpness'"),
        ("top_k", {"max": {"score": 1}}, "the record of top_k has no field 'score'"),
        ({"yolo_boxes": {"layout": "v8"}}, {"min": {"box": 1}}, "did you mean 'boxes'"),
        ("flip", {"min": {"mean": 1}}, "takes a record, and the value of flip is an image"),
        ("measure", {}, "needs the key 'min' or 'max'"),
        ("measure", {"min": 3}, "expected a mapping from fields to numbers"),
        ("measure", {"min": {"mean": float("nan")}}, "for 'mean', expected a finite number"),
        ("measure", {"min": {"mean": 5}, "max": {"mean": 4}}, "no 'mean' can be at least 5 and at most 4"),
    ],
)
def test_refusals_before_the_run(before, keys, message):
    with pytest.raises(JobError, match=message):
        harness.parse([before, {"select": keys}])


def clip_and_kept():
    """Returns a clip with dark frames and repeated ones, and the numbers of the others."""
    clip = np.random.default_rng(0).integers(0, 256, (11, 9, 40), np.uint8)
    clip[[1, 2, 7]] //= 16
    clip[[4, 10]] = clip[[3, 9]]
    np.save("clip.npy", clip)
    return clip, [0, 3, 5, 6, 8, 9]


SAMPLING = [{"measure": {"as": "stats"}}, {"select": {"min": {"mean": 20, "change": 4}}}, {"flip": {"from": "source"}}]


@every_way
def test_later_stages_get_only_the_selected_frames(project, schedules, batch, depth):
    clip, kept = clip_and_kept()
    made = streamed(SAMPLING, files.source(path="clip.npy"), schedules, batch=batch, depth=depth)[0]
    np.testing.assert_array_equal(made, clip[kept, :, ::-1])


def test_frames_keep_their_numbers_in_a_verified_job(project):
    _, kept = clip_and_kept()
    job = project.job({"input": "clip.npy", "pipeline": SAMPLING[:2], "output": "stats.jsonl"})
    assert project.run(job, "--verify", "--dump", "dump").code == 0
    assert [json.loads(line)["frame"] for line in (project / "stats.jsonl").read_text().splitlines()] == kept
