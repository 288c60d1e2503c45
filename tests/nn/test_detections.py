"""Results whose length depends on the frame: NonMaxSuppression, NonZero, and the layers that follow them."""

import numpy as np
import pytest

from runner.frames.spec import TensorSpec
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.test_bad_models import refusal
from tests.nn.test_indexing import INT64, SCHEDULES

FLOAT = 1


def candidates(count, classes=3):
    """Returns frames of [count, 4 + classes]. Many scores tie, and the last frame has none above zero."""
    frames = np.random.default_rng(count).random((3, count, 4 + classes), np.float32)
    frames[..., 2:4] /= 2
    frames[..., 4:] = frames[..., 4:].round(2) * np.float32([1, 0.55, 0])[:, None, None]
    return frames


def suppressed(count, most=10, classes=3, **attributes):
    """Returns a graph that suppresses `candidates`, and its boxes, scores and selected indices."""
    g = Onnx(x=(1, count, 4 + classes))
    boxes, scores = g.Split("x", [4, classes], axis=2, outputs=2)
    scores = g.Transpose(scores, perm=[0, 2, 1])
    return g, boxes, scores, g.NonMaxSuppression(boxes, scores, [most], [0.3], [0.5], name="selected", **attributes)


def listed_detections(count, most=10):
    """Returns a graph that lists rows of a box, a score and a class, as YOLOv7's export does, and their number."""
    g, boxes, scores, selected = suppressed(count, most)
    found = g.GatherND(boxes, g.Gather(selected, [0, 2], axis=1), name="found")
    labels, number = g.Gather(selected, [1], axis=1), g.Slice(g.Shape(selected), [0], [1])
    best = g.Reshape(g.GatherND(scores, selected), g.Concat(number, [1], axis=0))
    rows = g.Concat(g.MatMul(found, normal(0, 4, 4)), best, g.Cast(labels, to=FLOAT), axis=1)
    ranks = g.Range(0, g.Squeeze(number), 1)
    return g, [rows, labels, number, ranks, g.Slice(rows, [0], g.Min(number, [7]))]


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("count", "most", "centres"), [(1, 5, 0), (40, 1, 0), (700, 2**63 - 1, 1), (8400, 100, 0)])
def test_suppression_keeps_what_onnxruntime_keeps(tmp_path, schedule, count, most, centres):
    g, *_, selected = suppressed(count, most, center_point_box=centres)
    models.check(g.save(tmp_path / "m.onnx", selected), candidates(count), schedule, is_padded=True)


@pytest.mark.parametrize("schedule", models.real_schedules())
def test_every_output_marks_its_padding(project, schedule):
    g, outputs = listed_detections(30)
    path, frames = g.save("m.onnx", *outputs), candidates(30)
    models.check(path, frames, schedule, is_padded=True)
    assert models.first_wrong_layer(path, frames[1], schedule) is None
    assert np.isnan(models.run(path, frames[2:], schedule, outputs="found")).all()
    built = models.compiled(path, frames[0], "built")
    models.check(path, frames, schedule, model=built, is_padded=True)
    assert "has no tensor 'found'" in refusal(built, TensorSpec("float32", (30, 7)), outputs="found")


def filled_by_the_model(count, most):
    """Returns a graph that masks, suppresses and pads to `most` rows with zeros, as Ultralytics's export does."""
    g = Onnx(x=(1, count, 5))
    boxes, scores = g.Split(g.Squeeze("x", [0]), [4, 1], axis=1, outputs=2)
    is_likely = g.Greater(g.Squeeze(scores, [1]), 0.5)
    boxes, scores = (g.GatherND(each, g.Transpose(g.NonZero(is_likely))) for each in (boxes, scores))
    shifts = g.Expand(scores, g.Concat(g.Shape(scores, end=1), [4], axis=0))
    moved = g.Unsqueeze(g.Add(g.Add(boxes, shifts), g.ConstantOfShape(g.Shape(boxes))), [0])
    selected = g.NonMaxSuppression(moved, g.Reshape(scores, [1, 1, -1]), [2**63 - 1], [0.1])
    kept = g.Slice(g.Gather(selected, 2, axis=1), [0], [most])
    rows = g.Concat(g.Gather(boxes, kept), g.Gather(scores, kept), axis=1)
    pads = g.Concat([0], g.Mul(g.Sub([most], g.Shape(rows, end=1)), 5), axis=0)
    return g, g.Reshape(g.Pad(g.Reshape(rows, [-1]), pads), [1, most, 5])


@pytest.mark.parametrize(("count", "most"), [(300, 20), (12, 20)])
def test_a_model_that_pads_its_own_rows_keeps_its_zeros(tmp_path, count, most):
    g, output = filled_by_the_model(count, most)
    models.check(g.save(tmp_path / "m.onnx", output), candidates(count, classes=1))


@pytest.mark.parametrize(
    "mixing",
    [
        lambda g, rows: g.ReduceMax(rows),
        lambda g, rows: g.Softmax(rows, axis=0),
        lambda g, rows: g.CumSum(rows, 0),
        lambda g, rows: g.TopK(rows, [2], axis=0, outputs=2)[0],
        lambda g, rows: g.ArgMax(rows),
        lambda g, rows: g.Gather(rows, 0),
        lambda g, rows: g.Gather(rows, g.ArgMax("x", axis=1)),
        lambda g, rows: g.Slice(rows, [0], [-1]),
        lambda g, rows: g.Slice(rows, [1], [5]),
        lambda g, rows: g.Concat(rows, rows, axis=0),
        lambda g, rows: g.Pad(rows, [0, 0, 1, 0]),
        lambda g, rows: g.Reshape(g.Transpose(rows), [-1]),
        lambda g, rows: g.Reshape(rows, [3, -1]),
        lambda g, rows: g.MatMul(g.Transpose(rows), rows),
        lambda g, rows: g.Add(rows, normal(0, 30, 3)),
        lambda g, rows: g.Add(g.Unsqueeze(rows, [0]), g.Unsqueeze(rows, [1])),
        lambda g, rows: g.ConstantOfShape(g.Add(g.Shape(rows), 1)),
    ],
)
def test_a_layer_that_would_mix_the_padding_in_is_refused(tmp_path, mixing):
    g, *_, selected = suppressed(30)
    path = g.save(tmp_path / "m.onnx", mixing(g, g.Cast(selected, to=FLOAT)))
    assert "does not work row by row" in refusal(path, TensorSpec("float32", (30, 7)))


def test_non_zero_of_a_constant_has_no_padding(tmp_path):
    g = Onnx(x=(1, 4))
    columns = g.Squeeze(g.NonZero(g.Cast([0.0, 2, 0, 1], to=INT64)), [0])
    models.check(g.save(tmp_path / "m.onnx", g.ReduceSum(g.Gather("x", columns, axis=1))), normal(0, 2, 4))


def simulated_checks(folder, schedule):
    """Runs the suppression kernel with more boxes than work items, for the test that uses Oclgrind."""
    g, *_, selected = suppressed(270, most=3, classes=2)
    path, frames = g.save(f"{folder}/boxes.onnx", selected), candidates(270, classes=2)[1:]
    models.check(path, frames, schedule, is_padded=True)
