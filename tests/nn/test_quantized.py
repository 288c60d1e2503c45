"""Tests quantised models, as onnxruntime's tools write them, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from runner.errors import JobError
from runner.frames.spec import TensorSpec
from runner.nn import functions
from runner.nn.ops import Conv
from tests import harness
from tests.nn import models, quantized
from tests.nn.models import Onnx, normal
from tests.nn.test_convolutions import LAYERS
from tests.nn.test_detections import candidates, suppressed

# reduce_range keeps onnxruntime's own sums from saturating on a CPU without VNNI.
RECIPES = {
    "QDQ": {},
    "QDQ unsigned by channel": {"activations": "u8", "per_channel": True},
    "QDQ unsigned weights": {"activations": "u8", "weights": "u8", "per_channel": True},
    "QDQ symmetric": {"extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}},
    "QDQ in onnxruntime's domain": {"extra_options": {"UseQDQContribOps": True, "DedicatedQDQPair": True}},
    "QDQ 16 bits": {"activations": "u16", "weights": "s16", "extra_options": {"UseQDQContribOps": True}},
    "QDQ 4-bit weights": {"activations": "u8", "weights": "s4", "extra_options": {"UseQDQContribOps": True}},
    "QOperator": {"form": "QOperator", "activations": "u8", "per_channel": True, "reduce_range": True},
    "QOperator signed": {"form": "QOperator", "reduce_range": True},
    "QOperator unsigned weights": {"form": "QOperator", "activations": "u8", "weights": "u8"},
}
QUICK = ("QDQ", "QOperator")


def cases(names, quick):
    """Pairs each name with each schedule. Those of other names, and the GPU's schedule on a CPU, are slow."""
    return [
        pytest.param(name, schedule, marks=() if name in quick and schedule != "gpu-on-cpu" else pytest.mark.slow)
        for name in names
        for schedule in harness.schedules()
    ]


def convolutions(path, frame):
    stage = harness.parse([{"network": {"model": path}}]).on_device[0]
    layers = stage.fitted(TensorSpec(frame.dtype.name, frame.shape)).fused.layers
    return [layer for layer in layers if isinstance(layer.op, Conv)]


def assert_close(path, frames, made, tolerance):
    """A sum that falls on a tie may round either way, and later layers spread that step."""
    expected = [models.by_onnxruntime(path, {"x": frame[None]}) for frame in frames]
    for name in expected[0]:
        found = [each[name] if isinstance(each, dict) else each for each in made]
        assert models.error(found, [each[name] for each in expected]) < tolerance, name


@pytest.mark.parametrize(("recipe", "schedule"), cases(RECIPES, QUICK))
def test_statically_quantised_models(tmp_path, recipe, schedule):
    path, frames = quantized.classifier(tmp_path / "model.onnx")
    path = quantized.statically(path, frames, **RECIPES[recipe])
    assert_close(path, frames, models.run(path, frames, schedule), 5e-3)
    if "unsigned weights" not in recipe and "16 bits" not in recipe:
        assert [layer.inputs[1].dtype for layer in convolutions(path, frames[0])] == ["int8"] * 7


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("weights", "schedule"), cases(("u8", "s8"), ()))
def test_dynamically_quantised_models_take_their_ranges_from_each_frame(tmp_path, weights, schedule, precision):
    path, frames = quantized.classifier(tmp_path / "model.onnx")
    path = quantized.dynamically(path, weights, reduce_range=weights == "s8")
    frames = frames * np.float32([1, 50, 0.01, 0]).reshape(-1, 1, 1, 1)
    for frame, made in zip(frames, models.run(path, frames, schedule, precision=precision), strict=True):
        assert_close(path, [frame], [made], 5e-3 if precision == "fp32" else 3e-2)


@pytest.mark.parametrize(("layer", "schedule"), cases(LAYERS, ("first", "pointwise", "unpadded 3x3", "depthwise")))
@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 0), ("int8", -101)])
def test_integer_convolutions_give_onnxruntimes_bytes(tmp_path, layer, schedule, dtype, zero):
    """With scales that are powers of two, onnxruntime's floats are exact, and so are its ties."""
    channels, out_channels, sides, size, stride, pad, groups = LAYERS[layer]
    g, keys = Onnx(x=(1, channels, *sides)), {"strides": [stride] * 2, "pads": [pad] * 4, "group": groups}
    rng, zero = np.random.default_rng(0), np.array(zero, dtype)

    def requantized(x, scale, zero):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)

    def convolved(x):
        weights = rng.integers(-128, 128, (out_channels, channels // groups, size, size), np.int8)
        scales = 2.0 ** (rng.integers(-9, -6, out_channels) - np.log2(weights[0].size) // 2)
        bias = rng.integers(-64, 64, out_channels) / 64
        return requantized(g.Conv(x, g.DequantizeLinear(weights, scales, axis=0), bias, **keys), 2**-5, np.int8(9))

    x = requantized("x", 2**-6, zero)
    path = g.save(tmp_path / "model.onnx", g.QuantizeLinear(g.Add(convolved(x), convolved(x)), 2**-5, zero))
    frames = normal(3, 5, channels, *sides)
    assert [each.output.dtype for each in convolutions(path, frames[0])] in (["int8", dtype], ["int8", dtype][::-1])
    for frame, found in zip(frames, models.run(path, frames, schedule), strict=True):
        (expected,) = models.by_onnxruntime(path, {"x": frame[None]}).values()
        assert len(np.unique(expected)) > 50
        np.testing.assert_array_equal(found, expected[0])


def ort_model(g, path, *outputs):
    model = g.model(*outputs)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    return str(path)


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_weights_alone(tmp_path, bits, has_zeros):
    rng, g, (depth, columns, block) = np.random.default_rng(0), Onnx(x=(1, 5, 80)), (80, 12, 32)
    weights = rng.integers(0, 256, (columns, 3, block * bits // 8), np.uint8)
    zeros = [rng.integers(0, 256, (columns, -(-3 * bits // 8)), np.uint8)] if has_zeros else []
    keys = {"K": depth, "N": columns, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    path = ort_model(g, tmp_path / "m.onnx", g.MatMulNBits("x", weights, normal(1, columns, 3), *zeros, **keys))
    frames = normal(2, 2, 5, 80)
    assert_close(path, frames, models.run(path, frames), 1e-5)


@pytest.mark.parametrize("kind", [0, 1], ids=["FP4", "NF4"])
def test_weights_in_four_bit_floats(tmp_path, kind):
    g, weights = Onnx(x=(1, 5, 48)), np.random.default_rng(0).integers(0, 256, 48 * 6 // 2, np.uint8)
    keys = {"K": 48, "N": 6, "block_size": 32, "quant_type": kind, "domain": "com.microsoft"}
    path = ort_model(g, tmp_path / "m.onnx", g.MatMulBnb4("x", weights, normal(1, 9), **keys))
    frames = normal(2, 2, 5, 48)
    assert_close(path, frames, models.run(path, frames), 1e-5)


@pytest.mark.parametrize("kind", ["uint8", "int4", "uint4"])
def test_a_table_of_embeddings_in_blocks(tmp_path, kind):
    g, rng = Onnx(21, x=(1, 3, 64)), np.random.default_rng(0)
    if kind == "uint8":
        table, zeros = rng.integers(0, 256, (9, 32), np.uint8), rng.integers(0, 256, (9, 2), np.uint8)
    else:
        table, zeros = (rng.integers(0, 8, (9, count)).astype(getattr(ml_dtypes, kind)) for count in (64, 4))
    rows = g.GatherBlockQuantized(table, [[8, 0, 3]], normal(1, 9, 4), zeros, block_size=16, domain="com.microsoft")
    path, frames = ort_model(g, tmp_path / "m.onnx", g.Add("x", rows)), normal(2, 2, 3, 64)
    assert_close(path, frames, models.run(path, frames), 1e-5)


def test_products_that_onnxruntimes_optimiser_has_fused(tmp_path):
    g, weights = Onnx(x=(1, 7, 40)), np.random.default_rng(0).integers(-64, 64, (40, 9), np.int8)
    scales, bias, ort = abs(normal(1, 9)), normal(2, 9), {"domain": "com.microsoft"}
    stored, scale, zero = g.DynamicQuantizeLinear("x", outputs=3)
    first = g.MatMulIntegerToFloat(stored, weights, scale, scales, zero, "", bias, **ort)
    second = g.DynamicQuantizeMatMul("x", weights, scales, np.full(9, 3, np.int8), bias, **ort)
    path, frames = ort_model(g, tmp_path / "m.onnx", first, second), normal(3, 3, 7, 40)
    assert_close(path, frames, models.run(path, frames), 1e-5)


def test_a_transformer_that_was_fused_and_then_quantised(tmp_path):
    g, rng, ort = Onnx(x=(1, 6, 32)), np.random.default_rng(0), {"domain": "com.microsoft"}
    words, positions, gain, shift = (rng.integers(0, 256, shape, np.uint8) for shape in ((9, 32), (6, 32), 32, 32))
    tables, tokens = (words, positions, "", gain, shift), np.int32([[3, 8, 0, 1, 1, 5]])
    scales, zeros = (0.02, 0.01, "", 0.004, 0.003), (np.uint8(120), np.uint8(130), "", np.uint8(3), np.uint8(128))
    embedded, _ = g.QEmbedLayerNormalization(tokens, "", *tables, "", *scales, *zeros, outputs=2, **ort)
    stored, scale, zero = g.DynamicQuantizeLinear(g.Add("x", embedded), outputs=3)
    weights = rng.integers(-64, 64, (32, 96), np.int8)
    made = g.QAttention(stored, weights, normal(1, 96), scale, 0.004, "", zero, np.int8(0), num_heads=4, **ort)
    path, frames = ort_model(g, tmp_path / "m.onnx", made), normal(3, 2, 6, 32)
    assert_close(path, frames, models.run(path, frames), 1e-4)


def steps_from_onnxruntime(path, frames, schedule="cpu"):
    """Returns how far each byte of a model's only output is from onnxruntime's."""
    expected = np.concatenate([each for x in frames for each in models.by_onnxruntime(path, {"x": x[None]}).values()])
    made = np.asarray(models.run(path, frames, schedule))
    assert (made.dtype, made.shape) == (expected.dtype, expected.shape) and len(np.unique(expected)) > 10
    return made.astype(int) - expected


def resized_bytes(tmp_path, dtype, size, **attributes):
    g = Onnx(19, x=(1, 6, 10, 12))
    stored = g.QuantizeLinear("x", 2**-6, np.array(128 if dtype == "uint8" else 0, dtype))
    return g.save(tmp_path / "m.onnx", g.Resize(stored, "", "", [1, 6, *size], **attributes)), normal(0, 2, 6, 10, 12)


@pytest.mark.parametrize("schedule", models.real_schedules())
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(("size", "share"), [((20, 48), 0), ((5, 6), 0), ((23, 31), 0.01)])
def test_a_linear_resize_of_bytes_truncates(tmp_path, schedule, dtype, size, share):
    """Where the weights are inexact, onnxruntime's floats may fall just short of a whole number."""
    path, frames = resized_bytes(tmp_path, dtype, size, mode="linear")
    steps = steps_from_onnxruntime(path, frames, schedule)
    assert abs(steps).max() <= 1 and steps.astype(bool).mean() <= share
    assert models.first_wrong_layer(path, frames[0], schedule) is None
    flat = np.arange(-3, 3, dtype=np.float32).reshape(1, 6, 1, 1) * np.full(frames[0].shape, 0.6, np.float32)
    assert not np.ptp(models.run(path, flat, schedule)[0], axis=(1, 2)).any()


@pytest.mark.parametrize("attributes", [{"mode": "cubic"}, {"mode": "linear", "antialias": 1}], ids=str)
def test_other_resizes_of_bytes_round_and_saturate(tmp_path, attributes):
    path, frames = resized_bytes(tmp_path, "uint8", (7, 31), **attributes)
    (expected,) = ReferenceEvaluator(path).run(None, {"x": frames[:1]})
    steps = models.run(path, frames[:1])[0].astype(int) - expected[0]
    assert abs(steps).max() <= 1 and steps.astype(bool).mean() < 0.01


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_max_pool_with_its_channels_last(tmp_path, dtype):
    g, window = Onnx(x=(1, 10, 13, 5)), {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
    stored = g.QuantizeLinear("x", 0.02, np.array(9, dtype))
    path = g.save(tmp_path / "m.onnx", g.NhwcMaxPool(stored, ceil_mode=1, domain="com.microsoft", **window))
    assert not steps_from_onnxruntime(path, normal(0, 2, 10, 13, 5)).any()


@pytest.mark.parametrize(("channels_last", "counts_padding"), [(0, 0), (0, 1), (1, 1)])
def test_an_average_pool_whose_last_window_overhangs(tmp_path, channels_last, counts_padding):
    g, zero = Onnx(x=(1, 8, 10, 6)), np.uint8(120)
    keys = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "domain": "com.microsoft"}
    keys |= {"channels_last": channels_last, "count_include_pad": counts_padding}
    pooled = g.QLinearAveragePool(g.QuantizeLinear("x", 2**-5, zero), 2**-5, zero, 0.01137, zero, **keys)
    assert not steps_from_onnxruntime(g.save(tmp_path / "m.onnx", pooled), normal(0, 2, 8, 10, 6)).any()


@pytest.mark.parametrize("scale", [1 / 256, 1 / 255, 1 / 300.9])
def test_a_softmax_has_a_whole_number_of_steps(tmp_path, scale):
    g, zero = Onnx(x=(1, 40, 7)), np.uint8(128)
    stored = g.QuantizeLinear("x", 2**-5, zero)
    made = g.QLinearSoftmax(stored, 2**-5, zero, scale, np.uint8(0), axis=-1, opset=13, domain="com.microsoft")
    assert not steps_from_onnxruntime(g.save(tmp_path / "m.onnx", made), normal(0, 2, 40, 7)).any()


def test_quantised_detections_can_be_joined(tmp_path):
    (g, boxes, _, selected), zero = suppressed(30), np.uint8(3)
    found = g.GatherND(g.QuantizeLinear(boxes, 2**-7, zero), g.Gather(selected, [0, 2], axis=1))
    parts = found, 2**-7, zero, g.Slice(found, [0], [2]), 2**-6, zero
    joined = g.QLinearConcat(2**-7, zero, *parts, axis=0, domain="com.microsoft")
    path = g.save(tmp_path / "m.onnx", g.DequantizeLinear(joined, 2**-7, zero))
    models.check(path, candidates(30)[:2], is_padded=True)


def test_a_type_that_cannot_be_quantised_to_is_named(tmp_path):
    g = Onnx(x=(1, 4))
    with pytest.raises(JobError, match=r"the QuantizeLinear that makes .* quantises to int32"):
        models.run(g.save(tmp_path / "m.onnx", g.QuantizeLinear("x", 0.5, np.int32(0))), normal(0, 1, 4))


@pytest.mark.parametrize("device", ["cpu", *["gpu"] * ("card0" in harness.schedules())])
def test_a_job_passes_verify_and_its_compiled_model_gives_the_same_bytes(project, device):
    path, frames = quantized.classifier(project.folder / "model.onnx")
    path = quantized.statically(path, frames, per_channel=True)
    np.save("in.npy", frames)
    assert project.cli("compile", path, "-o", "compiled", "--devices", device).code == 0
    for model, flag in ((path, "--update-golden"), ("compiled", "--verify"), (path, "--verify")):
        pipeline = [{"network": {"model": model}}]
        job = project.job({"devices": device, "input": "in.npy", "pipeline": pipeline, "golden": "%name.npy"})
        assert (outcome := project.run(job, flag)).code == 0, outcome.out


def test_verify_finds_a_layer_that_rounds_wrongly(tmp_path, monkeypatch):
    from runner.nn.layer_check import first_wrong_layer, layer_results

    right = functions.FUNCTIONS["round_to_int8"]
    monkeypatch.setitem(
        functions.FUNCTIONS, "round_to_int8", right._replace(code=right.code.replace("{0}", "{0} + 0.1f"))
    )
    path, frames = quantized.classifier(tmp_path / "model.onnx")
    stage = harness.parse([{"network": {"model": quantized.statically(path, frames)}}]).on_device[0]
    fitted, device = stage.fitted(TensorSpec("float32", frames[0].shape)), harness.execution_object("cpu")
    results = layer_results(fitted, device.device, "fp32", lambda plan: device.run_one(plan, frames[0]))
    assert first_wrong_layer(fitted, "fp32", frames[0], results).startswith("layer 1 (QuantizeLinear")
