"""Operators that read, write or rank at positions which depend on the frame."""

import numpy as np
import pytest

from runner.frames.spec import TensorSpec
from tests import harness
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.test_bad_models import refusal

INT64 = 7
# The quick tests run the GPU's kernels in Oclgrind, which builds them far faster than PoCL does.
SCHEDULES = [
    pytest.param(name, marks=[] if name in models.real_schedules() else [pytest.mark.slow])
    for name in harness.schedules()
]


def detector_tail(batch=1):
    """Returns a graph with the steps that end YOLOv10 and RT-DETR, and the names of its outputs."""
    g = Onnx(x=(batch, 8, 5, 7))
    rows = g.Transpose(g.Reshape("x", [batch, 8, 35]), perm=[0, 2, 1])
    scores, flat = g.TopK(g.Reshape(rows, [batch, -1]), [20], outputs=2)
    anchors = g.Unsqueeze(g.Div(flat, 8), [2])
    picked = g.GatherElements(rows, g.Tile(anchors, [1, 1, 8]), axis=1)
    points = g.Reshape(g.Mul(picked, 0.6), [batch, 20, 4, 2])
    places = np.stack(np.meshgrid(range(batch), range(20), [6, 1], indexing="ij"), -1)
    return g, [
        scores,
        g.Mod(flat, 8),
        g.GatherND(rows, anchors, batch_dims=1),
        g.Gather(normal(1, 35, 16), g.Div(flat, 8)),
        g.GridSample("x", points),
        g.ScatterND(picked, places, g.Slice(picked, [2], [4], [2])),
        g.ScatterElements(rows, g.Tile(anchors, [1, 1, 8]), picked, axis=1, reduction="add"),
        g.CumSum(flat, 1),
        g.ReduceSum(flat, [1]),
    ]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_tail_of_a_detector(tmp_path, schedule):
    g, outputs = detector_tail()
    models.check(g.save(tmp_path / "m.onnx", *outputs), normal(0, 3, 8, 5, 7), schedule)


def test_a_stored_batch_is_taken_apart(tmp_path):
    g, outputs = detector_tail(batch=3)
    path, frames = g.save(tmp_path / "m.onnx", *outputs), normal(0, 3, 8, 5, 7)
    made = models.run(path, frames)
    for name, expected in models.by_onnxruntime(path, {"x": frames}).items():
        assert models.error([each[name] for each in made], expected) < 1e-5, name


@pytest.mark.parametrize(
    "mixing",
    [
        lambda g, at: g.Gather("x", at),
        lambda g, at: g.GatherElements("x", at),
        lambda g, at: g.ScatterElements("x", at, "x"),
        lambda g, at: g.TopK("x", [2], axis=0, outputs=2)[0],
        lambda g, at: g.CumSum("x", 0),
        lambda g, at: g.ScatterND("x", [[1, 0], [0, 1]], g.ReduceMax("x", axes=[1], keepdims=0)),
        lambda g, at: g.Einsum("x", "x", equation="ai,bi->ab"),
        lambda g, at: g.NonZero("x"),
        lambda g, at: g.NonMaxSuppression(g.Unsqueeze("x", [1]), g.ReduceMax(g.Unsqueeze("x", [1]), axes=[2]), [3]),
    ],
)
def test_indexing_across_a_stored_batch_is_refused(tmp_path, mixing):
    g = Onnx(x=(2, 4))
    path = g.save(tmp_path / "m.onnx", mixing(g, g.Cast("x", to=INT64)))
    assert "mixes the 2 items" in refusal(path, TensorSpec("float32", (4,)))


def test_verify_and_compile(project):
    g, outputs = detector_tail()
    path, frames = g.save("m.onnx", *outputs), normal(0, 1, 8, 5, 7)
    assert models.first_wrong_layer(path, frames[0]) is None
    models.check(path, frames, model=models.compiled(path, frames[0], "built"))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("shape", "k", "axis", "largest"),
    [((1, 8400 * 80), 300, 1, 1), ((1, 70_001), 70_001, 1, 0), ((3, 37, 5), 33, 1, 1), ((2, 1), 1, -1, 0)],
)
def test_top_k_gives_ties_to_the_lower_index(tmp_path, schedule, shape, k, axis, largest):
    g = Onnx(x=(1, *shape))
    path = g.save(tmp_path / "m.onnx", *g.TopK("x", [k], axis=axis + (axis > 0), largest=largest, outputs=2))
    models.check(path, normal(0, 2, *shape).round(1), schedule, tolerance=0)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_top_k_ranks_nan_first_and_long_integers_exactly(tmp_path, schedule):
    g = Onnx(x=(1, 7))
    integers = g.Add(g.Cast(g.Greater("x", 0.5), to=INT64), 2**60)
    path = g.save(tmp_path / "m.onnx", *(g.TopK(each, [7], outputs=2)[1] for each in ("x", integers)))
    (made,) = models.run(path, np.float32([[-0.0, -np.inf, -np.nan, 0, np.inf, 1, np.nan]]), schedule)
    assert [each.tolist() for each in made.values()] == [[2, 6, 4, 5, 0, 3, 1], [4, 5, 0, 1, 2, 3, 6]]


WILD = np.float32([[-5, -6, 5, 2**31, -(2**31), 2**32 + 512, -(2**62), 4]])


def wild_indices():
    """Returns a graph that uses its input as indices into axes of 5, and as points to sample."""
    g, table = Onnx(opset=20, x=(1, 8)), np.arange(1.0, 26).reshape(5, 5)
    indices = g.Cast("x", to=INT64)
    pairs, points = g.Reshape(indices, [4, 2]), g.Reshape(g.Mul("x", 1e30), [1, 2, 2, 2])
    return g, [
        g.Gather(table[0], indices),
        g.GatherND(table, g.Concat(pairs, [[-1, 0]], axis=0)),
        g.ScatterElements(table[:1], indices, np.full((1, 8), 10.0), axis=1, reduction="add"),
        g.GridSample(table[None, None], points, mode="cubic", padding_mode="reflection"),
    ]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_an_index_out_of_range_reads_zero_and_writes_nothing(tmp_path, schedule):
    g, outputs = wild_indices()
    (made,) = models.run(g.save(tmp_path / "m.onnx", *outputs), WILD, schedule)
    gathered, paired, scattered, sampled = made.values()
    assert gathered.tolist() == [1, 0, 0, 0, 0, 0, 0, 5]
    assert paired.tolist() == [0, 0, 0, 0, 21]
    assert scattered.tolist() == [11, 2, 3, 4, 15]
    assert set(sampled.flat) <= set(range(1, 26))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_last_update_of_an_element_wins(tmp_path, schedule):
    g = Onnx(x=(1, 3000))
    rows = g.Reshape(g.Cast(g.Mul("x", 9.0), to=INT64), [-1, 1])
    path = g.save(tmp_path / "m.onnx", g.ScatterND(normal(1, 50, 8), rows, updates := normal(2, 3000, 8)))
    frames, expected = normal(0, 1, 3000), normal(1, 50, 8)
    for row, update in zip((frames[0] * 9).astype(int), updates, strict=True):
        expected[row] = update
    np.testing.assert_array_equal(models.run(path, frames, schedule)[0], expected)


def test_long_sums_of_integers_are_exact(tmp_path):
    g = Onnx(x=(1, 5000))
    integers = g.Add(g.Cast(g.Mul("x", 1000.0), to=INT64), 2**40 + 1)
    outputs = (
        g.ReduceSum(integers, [1]),
        g.CumSum(integers, -1, exclusive=1, reverse=1),
        g.ReduceMean(integers, axes=[1]),
    )
    frames = normal(0, 1, 5000)
    (made,), values = (
        models.run(g.save(tmp_path / "m.onnx", *outputs), frames),
        (frames[0] * 1000).astype(int) + 2**40 + 1,
    )
    expected = [values.sum()], (values.sum() - values.cumsum()).tolist(), [values.sum() // 5000]
    assert tuple(each.tolist() for each in made.values()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
def test_grid_sample_far_outside_the_image(tmp_path, schedule, mode, border):
    g, outputs = Onnx(opset=20, x=(1, 24, 4, 6)), []
    for shape in [(2, 12, 4, 6), (1, 24, 24, 1)] + [(1, 8, 3, 4, 6)] * (mode != "cubic"):
        grid = g.Reshape(g.Mul("x", 2.0), [shape[0], -1, *[2] * (len(shape) - 3), len(shape) - 2])
        for corners in (0, 1) if min(shape[2:]) > 1 else (0,):
            outputs.append(
                g.GridSample(g.Reshape("x", shape), grid, mode=mode, padding_mode=border, align_corners=corners)
            )
    path, frames = g.save(tmp_path / "m.onnx", *outputs), normal(0, 2, 24, 4, 6)
    models.check(path, frames, schedule)
    assert models.first_wrong_layer(path, frames[0], schedule) is None


@pytest.mark.slow
@pytest.mark.parametrize("schedule", models.real_schedules())
def test_float16_tensors_are_ranked_gathered_and_sampled(tmp_path, schedule):
    g = Onnx(x=(1, 2, 6, 6))
    features = g.Conv("x", normal(1, 8, 2, 1, 1))
    grid = g.Transpose(g.Conv("x", normal(2, 2, 2, 1, 1) / 4), perm=[0, 2, 3, 1])
    best, _ = g.TopK(features, [3], axis=1, outputs=2)
    path = g.save(
        tmp_path / "m.onnx",
        g.Conv(best, normal(3, 4, 3, 1, 1)),
        g.Conv(g.GridSample(features, grid), normal(4, 4, 8, 1, 1)),
    )
    models.check(path, frames := normal(0, 2, 2, 6, 6), schedule, tolerance=1e-2, precision="fp16")
    assert models.first_wrong_layer(path, frames[0], schedule, "fp16") is None


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda g: g.TopK("x", [9], outputs=2)[0], "cannot take the top 9 of 8 values"),
        (lambda g: g.TopK("x", g.ArgMax(g.Reshape("x", [-1])), outputs=2)[0], "to be a constant"),
        (lambda g: g.Gather("x", [4], axis=1), "has the index 4 for an axis of length 4"),
        (lambda g: g.Gather("x", "x"), "needs integers as indices, not float32"),
        (lambda g: g.GatherElements("x", [[0]]), "cannot index [1, 4, 6, 8] with [1, 1]"),
        (lambda g: g.GatherND("x", [[0] * 5]), "cannot index [1, 4, 6, 8] with [1, 5]"),
        (lambda g: g.ScatterND("x", [[0, 1]], [1.0]), "needs updates of the shape [1, 6, 8], not [1]"),
        (lambda g: g.ScatterND("x", [[0]], "x", reduction="or"), "the reduction 'or', and these are supported: none"),
        (lambda g: g.GridSample("x", "x"), "cannot sample [1, 4, 6, 8] with a grid of [1, 4, 6, 8]"),
        (lambda g: g.GridSample("x", normal(0, 1, 1, 1, 2), mode="area"), "has the mode 'area'"),
    ],
)
def test_bad_operands_are_named(tmp_path, make, words):
    g = Onnx(x=(1, 4, 6, 8))
    assert words in refusal(g.save(tmp_path / "m.onnx", make(g)))


def simulated_checks(folder, schedule):
    """Runs each kernel of this file's operators, for the test that uses Oclgrind."""
    g, outputs = detector_tail()
    models.check(g.save(f"{folder}/tail.onnx", *outputs), normal(0, 2, 8, 5, 7), schedule)
    g, outputs = wild_indices()
    models.run(g.save(f"{folder}/wild.onnx", *outputs), np.r_[WILD, WILD * np.nan], schedule)
