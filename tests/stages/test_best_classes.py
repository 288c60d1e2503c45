"""The kernels that threshold a detector's scores and suppress its boxes, alone and in whole runs, on every schedule."""

import json

import numpy as np
import pytest

import runner
from runner.compute import source
from runner.frames.spec import TensorSpec
from runner.stages.detection.survivors import LEFT_TO_HOST
from tests import files, harness
from tests.stages.detection import decoded, rows
from tests.streaming import streamed

SCHEDULES = [name for name in harness.schedules() if "narrow" not in name and "portable" not in name]
KERNEL_CASES = [
    ({"layout": "v8"}, (84, 333), "float32"),
    ({"layout": "v8", "keypoints": 2}, (11, 1), "float32"),
    ({"layout": "v5"}, (129, 9), "float16"),
    ({"layout": "v5", "keypoints": 3}, (300, 17), "float32"),
    ({"layout": "v8", "iou": 0.25}, (6, 200), "float32"),
    ({"layout": "v5", "iou": 1}, (70, 7), "float32"),
    ({"layout": "yolox", "size": "100x60"}, (140, 7), "float16"),
]


def check_kernel(keys, shape, dtype, schedule):
    rng, pipeline = np.random.default_rng(0), [{"yolo_boxes": {"size": "8x8", "confidence": 0.5} | keys}]
    # Few levels give ties, and scores that equal the threshold.
    frames = (rng.integers(0, 9, (4, *shape)) / 8 * np.reshape([1, 0.5, 0.5, 1], (4, 1, 1))).astype(dtype)
    for value in (np.nan, np.inf, -0.5, 640):
        frames[2:][rng.random(frames[2:].shape) < 0.01] = value
    spec = TensorSpec(dtype, shape)
    for made, frame in zip(harness.run(pipeline, spec, frames, schedule), frames, strict=True):
        np.testing.assert_array_equal(made, harness.reference(pipeline, spec, frame))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("keys", "shape", "dtype"), KERNEL_CASES)
def test_the_kernel_matches_its_reference(keys, shape, dtype, schedule):
    check_kernel(keys, shape, dtype, schedule)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_frames_of_a_batch_keep_their_own_boxes(project, schedule, dtype):
    rng = np.random.default_rng(1)
    fractions, scores = rng.uniform(0.1, 0.6, (150, 40, 4)), rng.random((150, 40, 3)) * rng.random((150, 1, 1))
    np.save("a.npy", np.concatenate([fractions * 64, scores], axis=2).transpose(0, 2, 1)[:, None, None].astype(dtype))
    stage = {"yolo_boxes": {"layout": "v8", "size": "64x64"}}
    made, _ = streamed([stage], files.source(path="a.npy"), [schedule], batch=100)
    assert min(counts := [len(record["boxes"]) for record in made]) == 0 < 20 < max(counts)
    for record, boxes, own in zip(made, fractions.tolist(), scores.tolist(), strict=True):
        np.testing.assert_allclose(rows(record), decoded(zip(boxes, own, strict=True)), 1e-5)


def crowded(passing):
    """Returns v8 tensors with so many candidates above the threshold. Few levels give equal scores and overlaps."""
    rng = np.random.default_rng(2)
    boxes, scores = rng.integers(1, 9, (len(passing), 1100, 4)) * 4, np.zeros((len(passing), 1100, 2))
    for own, count in zip(scores, passing, strict=True):
        own[rng.permutation(1100)[:count]] = rng.integers(2, 9, (count, 2)) / 8
    return np.concatenate([boxes, scores], axis=2, dtype="f4").transpose(0, 2, 1)


CROWDED = [{"yolo_boxes": {"layout": "v8", "size": "64x64", "iou": 0.25}}]


def check_crowded(tensors, made):
    for record, tensor in zip(made, tensors, strict=True):
        candidates = zip((tensor[:4].T / 64).tolist(), tensor[4:].T.tolist(), strict=True)
        np.testing.assert_array_equal(rows(record), decoded(candidates, iou=0.25))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_host_suppresses_the_frames_that_the_device_has_no_room_for(project, schedule):
    tensors = crowded([0, 1, 1024, 300, 1025, 40, 1100])
    tables = harness.run(CROWDED, TensorSpec("float32", (6, 1100)), tensors, schedule)
    assert np.flatnonzero(tables[:, -1, 0] == LEFT_TO_HOST).tolist() == [4, 6]
    np.save("a.npy", tensors[:, None, None])
    check_crowded(tensors, streamed(CROWDED, files.source(path="a.npy"), [schedule], batch=2)[0])


def test_a_device_without_doubles_leaves_suppression_to_the_host(project, monkeypatch):
    text = source.text
    monkeypatch.setattr(source, "text", lambda *names: text(*names).replace("#ifdef cl_khr_fp64", "#if 0"))
    spec, tensors = TensorSpec("float32", (6, 1100)), crowded([200, 30])
    np.save("a.npy", tensors[:, None, None])
    check_crowded(tensors, streamed(CROWDED, files.source(path="a.npy"))[0])
    table, stage = harness.run_one(CROWDED, spec, tensors[0]), harness.parse(CROWDED).graph(spec).stages[1]
    assert table[-1, 0] == LEFT_TO_HOST
    np.testing.assert_array_equal(stage.completed(table), harness.reference(CROWDED, spec, tensors[0]))


def test_the_scores_stay_on_the_device():
    stages = harness.parse([{"yolo_boxes": {"layout": "v8", "size": "640x640"}}])
    plan = stages.plan(TensorSpec("float32", (84, 8400)), harness.schedules()["gpu-on-cpu"], 1)
    assert [buffer.pitch for section in plan.sections for buffer in section.downloads] == [7 * 8400 * 4]


def test_checkpoints_number_the_stages_as_they_did_without_the_kernel():
    stages = harness.parse(["flip", {"yolo_boxes": {"layout": "v8"}}, "delay"])
    assert stages.stored_number(stages.last) == 3


def test_shards_join_the_values_that_follow_the_kernel(project):
    np.save("a.npy", np.random.default_rng(0).random((4, 1, 1, 5, 9), np.float32))
    pipeline = [{"yolo_boxes": {"layout": "v8", "size": "1x1", "as": "found"}}, {"delay": {"as": "before"}}]
    outputs = [{"path": f"{name}.jsonl", "from": name} for name in ("found", "before")]
    assert runner.run({"executors": [{"input": "a.npy", "pipeline": pipeline, "output": outputs, "shards": 2}]})
    found, before = (
        [json.loads(line)["boxes"] for line in (project / each["path"]).read_text().splitlines()] for each in outputs
    )
    assert len(found) == 4 and found[0] != found[1] and before == [found[0], *found[:3]]
