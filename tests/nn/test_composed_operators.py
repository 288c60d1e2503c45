"""Operators that are composed of others: Einsum, attention, onnxruntime's fused operators, and retired ones."""

import numpy as np
import onnx
import onnxruntime
import pytest

from runner.frames.spec import TensorSpec
from runner.nn.importers.onnx_model import OnnxModel
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.test_bad_models import refusal

MS = {"domain": "com.microsoft"}
INT32, INT64 = 6, 7


def assert_graph_agrees(path, shape, expected=None):
    """Checks the imported graph, for the model's whole batch and for each item, evaluated in NumPy.

    These operators have no kernels of their own, and building one for each would take most of a second.
    """
    frames = normal(0, *shape)
    graph = models.fitted(path, frames[0]).graph
    items = [graph.evaluate({graph.inputs["x"]: frame}) for frame in frames]
    for name, wanted in (expected or models.by_onnxruntime(path, {"x": frames})).items():
        made = np.concatenate([np.atleast_1d(item[graph.outputs[name]]) for item in items])
        assert made.shape == (wanted.shape or (1,)), name
        assert models.error(made, wanted) < 1e-5, name


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bchw,oc->bohw", [(2, 3, 4, 5), (6, 3)]),
        ("oc,bchw->bohw", [(6, 3), (2, 3, 4, 5)]),
        ("bqc,bchw->bqhw", [(2, 7, 3), (2, 3, 4, 5)]),
        ("...ij,...kj", [(2, 1, 3, 4), (2, 5, 6, 4)]),
        ("b...i, ...i -> b...", [(2, 3, 5, 4), (5, 4)]),
        ("bij,bjk,bkl->bli", [(2, 3, 4), (2, 4, 5), (2, 5, 6)]),
        ("bij,bij->bi", [(2, 3, 1), (2, 3, 4)]),
        ("bi,bj->bij", [(2, 3), (2, 4)]),
        ("biji,bk->bj", [(2, 3, 4, 3), (2, 5)]),
        ("iii->i", [(3, 3, 3)]),
        ("aBc", [(1, 3, 4)]),
        ("ii", [(3, 3)]),
    ],
)
def test_einsum(tmp_path, equation, shapes):
    """Operands that start with the batch of 2 come from the frame, as does a lone one. The others are constants."""
    batch = 2 if shapes[1:] else 1
    g, values, operands, arrays = Onnx(x=(batch, 200)), normal(0, batch, 200), [], []
    for at, shape in enumerate(shapes):
        is_computed, size = shape[0] == batch or batch == 1, np.prod(shape) // batch
        arrays.append(values[:, at : at + size].reshape(shape) if is_computed else normal(at, *shape))
        operands.append(g.Reshape(g.Slice("x", [at], [at + size], [1]), shape) if is_computed else arrays[-1])
    path = g.save(tmp_path / "m.onnx", g.Einsum(*operands, equation=equation, name="y"))
    assert_graph_agrees(path, values.shape, {"y": np.einsum(equation, *arrays)})


def lengths(g):
    """Returns a number from 1 to 5 for each item, which depends on its values."""
    return g.Cast(g.Add(g.ArgMax(g.ReduceMax("x", axes=[2], keepdims=0), axis=1, keepdims=0), 1), to=INT32)


def flags(g):
    return g.Cast(g.Less(np.arange(5, dtype="i4"), g.Unsqueeze(lengths(g), [1])), to=INT32)


def image(g):
    return g.Reshape("x", [0, 3, 4, 5])


def by_head(g, x="x"):
    return g.Transpose(g.Reshape(x, [0, 5, 3, 4]), perm=[0, 2, 1, 3])


VECTOR, MATRIX, FILTERS, SHIFTS = normal(1, 12), normal(2, 12, 36) / 3, normal(3, 3, 3, 1, 1), normal(4, 36)
ANGLES = normal(5, 9, 2)
FUSED = {
    "conv": lambda g: g.FusedConv(image(g), FILTERS, VECTOR[:3], image(g), activation="Relu", **MS),
    "conv clip": lambda g: g.FusedConv(image(g), FILTERS, activation="Clip", activation_params=[-0.5, 1.0], **MS),
    "conv hard sigmoid": lambda g: g.FusedConv(
        image(g), FILTERS, strides=[1, 2], activation="HardSigmoid", activation_params=[0.3, 0.4], **MS
    ),
    "gemm": lambda g: g.FusedGemm(
        g.Flatten("x"),
        normal(1, 12, 60),
        VECTOR,
        transB=1,
        beta=2.0,
        activation="LeakyRelu",
        activation_alpha=0.2,
        **MS,
    ),
    "matmul": lambda g: g.FusedMatMul("x", g.Relu("x"), transB=1, alpha=0.5, **MS),
    "gelu": lambda g: [g.Gelu("x", **MS), g.BiasGelu("x", VECTOR, **MS), g.QuickGelu("x", alpha=1.702, **MS)],
    "fast gelu": lambda g: [g.FastGelu("x", **MS), g.FastGelu("x", VECTOR, **MS)],
    "skip": lambda g: g.SkipLayerNormalization("x", g.Relu("x"), VECTOR, -VECTOR, VECTOR[::-1], outputs=4, **MS)[::3],
    "skip rms": lambda g: g.SkipSimplifiedLayerNormalization("x", g.Relu("x"), VECTOR, -VECTOR, outputs=4, **MS)[::3],
    "rms": lambda g: g.SimplifiedLayerNormalization("x", VECTOR, epsilon=0.1),
    "embed": lambda g: g.EmbedLayerNormalization(
        g.Cast(g.ArgMax("x", axis=2, keepdims=0), to=INT32),
        flags(g),
        *(normal(at, 12, 12) for at in range(3)),
        VECTOR,
        -VECTOR,
        flags(g),
        outputs=3,
        **MS,
    ),
    "attention": lambda g: g.Attention("x", MATRIX, SHIFTS, num_heads=3, **MS),
    "attention lengths": lambda g: g.Attention(
        "x", MATRIX, SHIFTS, lengths(g), num_heads=2, qkv_hidden_sizes=[8, 8, 20], scale=0.2, **MS
    ),
    "attention causal": lambda g: g.Attention(
        "x", MATRIX, SHIFTS, flags(g), "", normal(1, 1, 3, 5, 5), num_heads=3, unidirectional=1, **MS
    ),
    "heads": lambda g: g.MultiHeadAttention("x", g.Relu("x"), g.Neg("x"), SHIFTS, flags(g), num_heads=3, **MS),
    "heads split": lambda g: g.MultiHeadAttention("x", by_head(g), by_head(g, g.Relu("x")), SHIFTS, num_heads=3, **MS),
    "heads past": lambda g: g.MultiHeadAttention(
        "x", "x", g.Neg("x"), "", "", "", by_head(g), by_head(g), num_heads=3, unidirectional=1, outputs=3, **MS
    ),
    "rotary": lambda g: g.RotaryEmbedding("x", [2], np.cos(ANGLES), np.sin(ANGLES), interleaved=1, **MS),
}


@pytest.mark.parametrize("name", FUSED)
def test_onnxruntimes_own_operators_in_a_stored_batch(tmp_path, name):
    g = Onnx(x=(2, 5, 12))
    assert_graph_agrees(g.save(tmp_path / "m.onnx", *np.atleast_1d(FUSED[name](g))), (2, 5, 12))


def test_onnxruntimes_operators_that_take_the_batch_apart(tmp_path):
    g = Onnx(x=(1, 5, 12))
    past = g.Concat(*[g.Unsqueeze(by_head(g, each), [0]) for each in ("x", g.Neg("x"))], axis=0)
    outputs = [
        g.FusedMatMul(by_head(g), g.Relu(by_head(g)), transBatchA=1, transBatchB=1, transA=1, **MS),
        *g.Attention("x", MATRIX, SHIFTS, "", past, num_heads=3, unidirectional=1, outputs=2, **MS),
        g.Attention("x", MATRIX, SHIFTS, np.int32([4, 1]), num_heads=3, **MS),
        g.MultiHeadAttention("x", "x", "x", "", np.tri(5, dtype="i4")[None, ::-1], num_heads=3, **MS),
    ]
    assert_graph_agrees(g.save(tmp_path / "m.onnx", *outputs), (1, 5, 12))


def group_norm(g, x):
    planes = g.Transpose(x, perm=[0, 3, 1, 2])
    standard = g.InstanceNormalization(g.Reshape(planes, [0, 2, -1]), np.ones(2), np.zeros(2))
    y = g.Add(g.Mul(g.Transpose(g.Reshape(standard, g.Shape(planes)), perm=[0, 2, 3, 1]), VECTOR), -VECTOR)
    return g.Mul(y, g.Sigmoid(y))


def packed(g, x):
    parts = g.Split(g.Reshape(x, [0, 5, 2, 3, 2]), axis=3, outputs=3)
    return g.MultiHeadAttention(*(g.Reshape(each, [0, 5, 4]) for each in parts), num_heads=2, **MS)


# Each with the same computation in other operators. The input is [2, 5, 1, 12].
GPU_ONLY = {
    "GroupNorm": (
        lambda g: g.GroupNorm("x", VECTOR, -VECTOR, groups=2, activation=1, **MS),
        lambda g: group_norm(g, "x"),
    ),
    "SkipGroupNorm": (
        lambda g: g.SkipGroupNorm(
            "x", VECTOR, -VECTOR, g.ReduceMax("x", axes=[1, 2], keepdims=0), VECTOR, groups=2, activation=1, **MS
        ),
        lambda g: group_norm(g, g.Sum("x", g.ReduceMax("x", axes=[1, 2]), VECTOR)),
    ),
    "NhwcConv": (
        lambda g: g.NhwcConv("x", MATRIX.reshape(12, 3, 1, 12), VECTOR, pads=[1, 0, 0, 0], **MS),
        lambda g: g.Transpose(
            g.Conv(
                g.Transpose("x", perm=[0, 3, 1, 2]),
                MATRIX.reshape(12, 3, 1, 12).transpose(0, 3, 1, 2),
                VECTOR,
                pads=[1, 0, 0, 0],
            ),
            perm=[0, 2, 3, 1],
        ),
    ),
    "BiasAdd": (lambda g: g.BiasAdd("x", VECTOR, g.Relu("x"), **MS), lambda g: g.Sum("x", VECTOR, g.Relu("x"))),
    "BiasSplitGelu": (
        lambda g: g.BiasSplitGelu("x", VECTOR, **MS),
        lambda g: g.Mul((halves := g.Split(g.Add("x", VECTOR), axis=3, outputs=2))[0], g.Gelu(halves[1], **MS)),
    ),
    "GemmFastGelu": (
        lambda g: g.GemmFastGelu("x", MATRIX, SHIFTS, **MS),
        lambda g: g.FastGelu(g.MatMul("x", MATRIX), SHIFTS, **MS),
    ),
    "packed": (
        lambda g: g.MultiHeadAttention(g.Reshape("x", [0, 5, 2, 3, 2]), num_heads=2, **MS),
        lambda g: packed(g, "x"),
    ),
}


@pytest.mark.parametrize("name", GPU_ONLY)
def test_operators_that_onnxruntime_runs_only_on_a_gpu(tmp_path, name):
    shape = (2, 5, 1, 12)
    fused, plain = Onnx(x=shape), Onnx(x=shape)
    for g, make in zip((fused, plain), GPU_ONLY[name], strict=True):
        g.Identity(make(g), name="y")
    expected = models.by_onnxruntime(plain.model("y"), {"x": normal(0, *shape)})
    assert_graph_agrees(fused.save(tmp_path / "m.onnx", "y"), shape, expected)


def test_the_standards_attention_in_a_stored_batch(tmp_path):
    g, x = Onnx(opset=23, x=(2, 5, 12)), normal(0, 2, 5, 12)
    shared = g.RMSNormalization(g.Slice("x", [0], [4], [2]), VECTOR[:4])
    path = g.save(
        tmp_path / "m.onnx", g.Attention("x", shared, shared, is_causal=1, q_num_heads=3, kv_num_heads=1, name="y")
    )
    keys = x[..., :4] / np.sqrt((x[..., :4] ** 2).mean(axis=2, keepdims=True) + 1e-5) * VECTOR[:4]
    weights = np.exp(np.einsum("bqhd,bkd->bhqk", x.reshape(2, 5, 3, 4), keys) / 2) * np.tri(5)
    expected = np.einsum("bhqk,bkd->bqhd", weights / weights.sum(axis=3, keepdims=True), keys)
    assert models.error(models.run(path, x), expected) < 1e-5
    assert models.first_wrong_layer(path, x[0]) is None


def test_retired_operators(tmp_path):
    g = Onnx(opset=8, x=(2, 3, 6, 8))
    x = g.Affine(g.ImageScaler("x", scale=0.5, bias=[1.0, 2, 3]), alpha=2.0, beta=-1.0)
    outputs = g.Crop(x, border=[1, 2, 3, 0]), g.Crop(x, border=[1, 2, 0, 0], scale=[3, 4])
    assert_graph_agrees(g.save(tmp_path / "m.onnx", *outputs), (2, 3, 6, 8))


def optimised(folder, level):
    """Returns the path of a small network as onnxruntime saves it at the optimisation level `level`."""
    g, options = Onnx(x=(1, 16, 6, 6)), onnxruntime.SessionOptions()
    x = g.LeakyRelu(g.Conv("x", normal(1, 16, 16, 3, 3) / 12), alpha=0.1)
    x = g.Reshape(g.Mul(x, g.Sigmoid(x)), [1, 16, 16])
    x = g.Flatten(g.Div(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), 4.0))
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(g.model(g.Tanh(g.Gemm(x, normal(2, 256, 8) / 16))).SerializeToString(), options)
    return options.optimized_model_filepath


def test_a_model_that_onnxruntime_optimised(tmp_path):
    path = optimised(tmp_path, "ORT_ENABLE_EXTENDED")
    kinds = {each.kind.removeprefix("com.microsoft.") for each in OnnxModel(path).operations}
    assert kinds >= {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"}
    models.check(path, normal(0, 2, 16, 6, 6), tolerance=1e-4)


def test_a_model_optimised_for_one_processor_is_refused(tmp_path):
    path = optimised(tmp_path, "ORT_ENABLE_ALL")
    if not any("nchwc" in node.domain for node in onnx.load(path).graph.node):
        pytest.skip("onnxruntime has no blocked layout for this processor")
    message = refusal(path, TensorSpec("float32", (16, 6, 6)))
    assert "for one kind of hardware (com.microsoft.nchwc.Conv" in message and "ORT_ENABLE_EXTENDED" in message


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda g: g.Einsum("x", equation="ab,cd"), "the equation 'ab,cd', which is not one for 1 input(s)"),
        (lambda g: g.Einsum("x", equation="abc->a"), "cannot apply the equation 'abc->a' to [1, 4, 6, 8]"),
        (lambda g: g.Einsum("x", equation="abcc->a"), "cannot apply the equation"),
        (lambda g: g.Einsum("x", equation="abcd->e"), "repeats a label or has a new one"),
        (lambda g: g.Attention(*[g.Squeeze("x", [0])] * 3, q_num_heads=3), "cannot split [4, 6, 8] into 3 head(s)"),
        (lambda g: g.Attention("x", "x", num_heads=2, do_rotary=1, **MS), "sets do_rotary"),
        (lambda g: g.FusedConv("x", normal(0, 1, 4, 1, 1), activation="If", **MS), "has the activation 'If'"),
        (lambda g: g.Crop("x", border=[5, 0, 5, 0]), "cannot keep the samples from 5 to 3 of 8"),
    ],
)
def test_bad_attributes_are_named(tmp_path, make, words):
    g = Onnx(x=(1, 4, 6, 8))
    assert words in refusal(g.save(tmp_path / "m.onnx", make(g)))


def test_integers_to_a_float_power_are_exact(tmp_path):
    g = Onnx(x=(1, 6))
    path = g.save(tmp_path / "m.onnx", *(g.Pow(g.Cast("x", to=onnx.TensorProto.INT64), each) for each in (2.0, 0.5)))
    models.check(path, np.array([[3, 49, 48, 1500, 3000, 4000]], np.float32))


def test_an_empty_auto_pad_keeps_the_pads(tmp_path):
    g, keys = Onnx(x=(1, 4, 6, 8)), {"auto_pad": "", "pads": [1] * 4}
    made = g.Conv("x", normal(1, 4, 4, 3, 3), **keys), g.MaxPool("x", kernel_shape=[3, 3], **keys)
    assert_graph_agrees(g.save(tmp_path / "m.onnx", *made), (1, 4, 6, 8))
