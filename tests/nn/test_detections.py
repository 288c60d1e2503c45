"""Results whose length depends on the frame: NonMaxSuppression, NonZero, and the layers that follow them."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

from runner.frames.spec import TensorSpec
from runner.nn.indexing.ops import Suppression
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.test_bad_models import refusal
from tests.nn.test_functions_and_branches import branch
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


@pytest.mark.parametrize(("counts_all", "most"), [(False, 6), (True, 200)])
def test_suppression_stops_at_the_last_row_that_is_read(tmp_path, counts_all, most):
    g, *_, selected = suppressed(200, most=2**63 - 1)
    first = g.Slice(selected, [0], [6])
    path = g.save(tmp_path / "m.onnx", first, g.Shape(selected if counts_all else first))
    models.check(path, frames := candidates(200), is_padded=True)
    assert Suppression(most) in [layer.op for layer in models.fitted(path, frames[0]).graph.layers]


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


def best_of_each_class(count):
    """Returns a graph that ranks each class, joins them, and suppresses any boxes, as torchvision does."""
    g, parts = Onnx(x=(1, count, 6)), []
    boxes, *columns = g.Split(g.Squeeze("x", [0]), [4, 1, 1], axis=1, outputs=3)
    for label, column in enumerate(columns):
        likely = g.Transpose(g.NonZero(g.Greater(scores := g.Squeeze(column, [1]), 0.5)))
        most = g.ReduceMin(g.Concat([8], g.Shape(scores := g.GatherND(scores, likely)), axis=0))
        best, order = g.TopK(scores, most, outputs=2)
        labels = g.ConstantOfShape(g.Shape(best), value=numpy_helper.from_array(np.float32([label])))
        parts.append((g.Gather(g.GatherND(boxes, likely), order), best, labels))
    boxes, scores, labels = (g.Concat(*each, axis=0) for each in zip(*parts, strict=True))

    def kept(g):
        apart = g.Add(boxes, g.Unsqueeze(g.Mul(labels, g.Add(g.ReduceMax(boxes, keepdims=0), 1.0)), [1]))
        selected = g.NonMaxSuppression(g.Unsqueeze(apart, [0]), g.Unsqueeze(scores, [0, 1]), [99], [0.1])
        return g.Gather(selected, 2, axis=1)

    nothing = branch("none", lambda g: g.Identity(np.zeros(0, int)))
    chosen = g.If(g.Equal(g.Size(boxes), 0), then_branch=nothing, else_branch=branch("some", kept))
    listed = g.Concat([-1.0], g.Gather(scores, chosen), [-2.0], axis=0)
    return g, [
        g.Gather(boxes, chosen),
        g.Gather(labels, chosen),
        listed,
        g.ReduceSum(listed),
        g.TopK(listed, [2], largest=0, outputs=2)[1],
    ]


def test_rows_are_ranked_joined_and_reduced_without_their_padding(tmp_path):
    g, outputs = best_of_each_class(40)
    models.check(g.save(tmp_path / "m.onnx", *outputs), candidates(40, classes=2), is_padded=True)


@pytest.mark.slow
def test_the_stages_for_boxes_skip_the_padding(project):
    g, boxes, scores, selected = suppressed(30, center_point_box=1)
    corners = g.GatherND(boxes, g.Gather(selected, [0, 2], axis=1), name="boxes")
    path = g.save(
        "m.onnx", corners, g.GatherND(scores, selected, name="scores"), g.Gather(selected, 1, axis=1, name="classes")
    )
    np.save("in.npy", frames := candidates(30))
    keys = {"scores": "scores", "classes": "classes", "format": "cxcywh", "normalized": True, "confidence": 0, "iou": 1}
    outcome = project.run(
        project.job(
            {"input": "in.npy", "pipeline": [{"network": {"model": path}}, {"boxes": keys}], "output": "o.jsonl"}
        ),
        "--verify",
    )
    assert outcome.code == 0, outcome.out
    for frame, line in zip(frames, (project / "o.jsonl").read_text().splitlines(), strict=True):
        expected = models.by_onnxruntime(path, {"x": frame[None]})
        found = sorted((box["index"], box["score"]) for box in json.loads(line)["boxes"])
        np.testing.assert_allclose(found, sorted(zip(expected["classes"], expected["scores"], strict=True)), 1e-6)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda g, rows: g.ReduceMean(rows),
        lambda g, rows: g.Softmax(rows, axis=0),
        lambda g, rows: g.CumSum(rows, 0),
        lambda g, rows: g.TopK(rows, g.Div(g.Shape(rows, end=1), 2), axis=0, outputs=2)[0],
        lambda g, rows: g.ArgMax(rows),
        lambda g, rows: g.Gather(rows, 0),
        lambda g, rows: g.Gather(rows, g.ArgMax("x", axis=1)),
        lambda g, rows: g.Slice(rows, [0], [-1]),
        lambda g, rows: g.Slice(rows, [1], [5]),
        lambda g, rows: g.Concat(rows, normal(0, 30, 1), axis=1),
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
    assert "is not supported across the rows" in refusal(path, TensorSpec("float32", (30, 7)))


def test_non_zero_of_a_constant_has_no_padding(tmp_path):
    g = Onnx(x=(1, 4))
    columns = g.Squeeze(g.NonZero(g.Cast([0.0, 2, 0, 1], to=INT64)), [0])
    models.check(g.save(tmp_path / "m.onnx", g.ReduceSum(g.Gather("x", columns, axis=1))), normal(0, 2, 4))


def simulated_checks(folder, schedule):
    """Runs the suppression kernel with more boxes than work items, for the test that uses Oclgrind."""
    g, *_, selected = suppressed(270, most=3, classes=2)
    path, frames = g.save(f"{folder}/boxes.onnx", selected), candidates(270, classes=2)[1:]
    models.check(path, frames, schedule, is_padded=True)
