"""Tests the blocks of today's networks against onnxruntime, and that each takes the launches that it should."""

import math
from dataclasses import replace

import numpy as np
import pytest

from runner.frames.spec import TensorSpec
from runner.nn.layer_check import first_wrong_layer, layer_results
from tests import harness
from tests.nn import models
from tests.nn.models import Onnx, normal


def linear(g, x, given, made, seed=0):
    return g.Add(normal(seed, made), g.MatMul(x, normal(seed + 1, given, made) / math.sqrt(given)))


def conv(g, x, given, made, size=1, seed=0, **keys):
    channels = given // keys.get("group", 1)
    filters = normal(seed, made, channels, size, size) / math.sqrt(channels * size**2)
    return g.Conv(x, filters, normal(seed + 1, made), **{"pads": [size // 2] * 4} | keys)


def gelu(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5)


def attention(tokens, heads, width, is_masked=False):
    def block(g):
        joined = g.Reshape(linear(g, "x", 40, 3 * heads * width), [2, tokens, 3, heads, width])
        q, k, v = (g.Squeeze(each, [0]) for each in g.Split(g.Transpose(joined, perm=[2, 0, 3, 1, 4]), outputs=3))
        scores = g.MatMul(g.Mul(q, width**-0.5), g.Transpose(k, perm=[0, 1, 3, 2]))
        if is_masked:
            scores = g.Reshape(g.Add(scores, normal(3, heads, 1, tokens)), [1, 2, heads, tokens, tokens])
            masks = np.stack([np.where(np.tri(tokens).T, 0, -np.inf), normal(4, tokens, tokens)])[:, None]
            scores = g.Reshape(g.Add(scores, masks), [2, heads, tokens, tokens])
        mixed = g.Transpose(g.MatMul(g.Softmax(scores), v), perm=[0, 2, 1, 3])
        return linear(g, g.Reshape(mixed, [1, 2, tokens, -1]), heads * width, 24, 5)

    return (2, tokens, 40), block


def guarded_attention(g):
    """As PyTorch exports scaled_dot_product_attention. The mask hides the whole of the first row."""
    q, k, v = (g.Reshape(linear(g, "x", 40, 32, seed), [1, 2, 21, 32]) for seed in (0, 2, 4))
    mask = np.where(np.tri(21, k=-1), 0, -np.inf).astype(np.float32)
    weights = g.Softmax(g.Add(g.MatMul(g.Mul(q, 0.2), g.Transpose(k, perm=[0, 1, 3, 2])), mask))
    return linear(g, g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), v), 32, 24, 6)


def attention_of_pixels(g):
    """As YOLO's: the channels come first, and the values are wider than the keys."""
    q, k, v = g.Split(g.Reshape(conv(g, "x", 8, 256), [1, 2, 128, 77]), [32, 32, 64], axis=2, outputs=3)
    weights = g.Softmax(g.Mul(g.MatMul(g.Transpose(q, perm=[0, 1, 3, 2]), k), 0.1))
    return conv(g, g.Reshape(g.MatMul(v, g.Transpose(weights, perm=[0, 1, 3, 2])), [1, 128, 7, 11]), 128, 8)


def feed_forward(g):
    x = g.LayerNormalization("x", normal(1, 100), normal(2, 100))
    return g.Add("x", linear(g, gelu(g, linear(g, x, 100, 72)), 72, 100, 3))


def shifted_windows(g):
    """As Swin's: the tokens are rolled along both axes, and then grouped into windows."""
    x = g.LayerNormalization("x", normal(1, 40), normal(2, 40))
    for axis, length in ((1, 6), (2, 9)):
        x = g.Concat(*g.Split(x, [2, length - 2], axis=axis, outputs=2)[::-1], axis=axis)
    windows = g.Transpose(g.Reshape(x, [1, 2, 3, 3, 3, 40]), perm=[0, 1, 3, 2, 4, 5])
    return linear(g, g.Reshape(windows, [1, 6, 9, 40]), 40, 16)


def convnext(g):
    x = conv(g, "x", 8, 96)
    y = g.Transpose(conv(g, x, 96, 96, 7, 2, group=96), perm=[0, 2, 3, 1])
    centred = g.Sub(y, g.ReduceMean(y, axes=[-1]))
    y = g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-6)))
    y = g.Transpose(linear(g, gelu(g, linear(g, y, 96, 64)), 64, 96, 4), perm=[0, 3, 1, 2])
    return conv(g, g.Add(g.Mul(y, normal(6, 96, 1, 1)), x), 96, 8)


def dense(g):
    parts = [conv(g, "x", 8, 32)]
    for at in range(3):
        x = g.Relu(g.Mul(g.Concat(*parts, axis=1), normal(at, 32 + 16 * at, 1, 1)))
        parts.append(conv(g, x, 32 + 16 * at, 16, 3, at))
    return conv(g, g.Concat(*parts, axis=1), 80, 8)


def dense_with_bottlenecks(g):
    parts = [g.AveragePool(conv(g, "x", 8, 72), kernel_shape=[2, 2], strides=[2, 2])]
    for at, width in enumerate((72, 88, 104)):
        x = g.Relu(g.Add(normal(at, width, 1, 1), g.Mul(g.Concat(*parts, axis=1), normal(at + 1, width, 1, 1))))
        parts.append(conv(g, conv(g, x, width, 40, 1, at), 40, 16, 3, at))
    return conv(g, g.Concat(*parts, axis=1), 120, 8)


def split_and_join(g):
    first, second = g.Split(conv(g, "x", 8, 64), axis=1, outputs=2)
    return conv(g, g.Concat(conv(g, second, 32, 16, 3, 2), first, second, axis=1), 80, 8)


def partial_stages(g):
    first, second = g.Split(conv(g, "x", 8, 128), axis=1, outputs=2)
    third = g.Add(second, conv(g, second, 64, 64, 3, 1))
    fourth = g.Add(third, conv(g, third, 64, 64, 1, 2))
    pooled = g.MaxPool(fourth, kernel_shape=[3, 3], pads=[1] * 4)
    joined = g.Concat(
        third, g.Concat(fourth, pooled, axis=1), conv(g, third, 64, 64, 3, group=64), first, third, axis=1
    )
    return conv(g, joined, 384, 8)


def up_and_join(g):
    skip = g.Relu(conv(g, "x", 8, 16, 3))
    low = conv(g, g.MaxPool(skip, kernel_shape=[2, 2], strides=[2, 2]), 16, 32, 3, 2)
    up = g.ConvTranspose(low, normal(4, 32, 16, 2, 2) / 6, normal(5, 16), strides=[2, 2])
    return conv(g, g.Concat(skip, up, axis=1), 32, 8, 3)


def squeeze_and_excite(width):
    def block(g):
        x = conv(g, conv(g, "x", 8, width), width, width, 5, 2, group=width, strides=[2, 2], dilations=[1, 2])
        return conv(g, g.Mul(g.Sigmoid(conv(g, g.GlobalAveragePool(x), width, width)), x), width, 8)

    return block


def pooling_of_whole_images(g):
    x = g.Split(conv(g, "x", 8, 48), [8, 40], axis=1, outputs=2)[1]
    return conv(g, g.Concat(g.GlobalMaxPool(x), g.GlobalAveragePool(x), axis=1), 80, 13, 1, 2)


def overlapping_max_pools(g):
    x = conv(g, g.MaxPool(conv(g, "x", 8, 36), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1), 36, 20, 1, 2)
    wide = g.MaxPool(x, kernel_shape=[5, 4], pads=[2, 2, 2, 1])
    return conv(g, g.Concat(x, wide, axis=1), 40, 8, 1, 4)


def products(g):
    left, right = g.Split("x", [37, 21], axis=2, outputs=2)
    return g.MatMul(g.Transpose(g.MatMul(left, g.Transpose(right, perm=[0, 1, 3, 2])), perm=[0, 1, 3, 2]), left)


# The shape of a frame, the block, and the launches on a CPU in fp32 that are not convolutions or the last copy.
BLOCKS = {
    "attention": (*attention(70, 3, 64), "matmul_tiles map_rows matmul_tiles"),
    "masked attention": (*attention(131, 2, 32, True), "matmul_tiles map_rows matmul_tiles"),
    "attention of odd width": (*attention(9, 2, 10), "matmul_tiles map_rows matmul_tiles"),
    "guarded attention": ((2, 21, 40), guarded_attention, "matmul_tiles map_rows matmul_tiles"),
    "attention of pixels": ((8, 7, 11), attention_of_pixels, "elementwise matmul_tiles map_rows matmul_tiles"),
    "feed forward": ((19, 100), feed_forward, "map_rows"),
    "shifted windows": ((6, 9, 40), shifted_windows, "map_rows window"),
    "convnext": ((8, 14, 9), convnext, "elementwise map_rows"),
    "dense": ((8, 9, 11), dense, "elementwise " * 4),
    "dense with bottlenecks": ((8, 18, 22), dense_with_bottlenecks, "elementwise window"),
    "pooling of whole images": (
        (8, 23, 31),
        pooling_of_whole_images,
        "elementwise" + " reduction" * 4 + " elementwise" * 2,
    ),
    "overlapping max pools": ((8, 20, 29), overlapping_max_pools, "elementwise"),
    "split and join": ((8, 9, 11), split_and_join, "elementwise"),
    "partial stages": ((8, 9, 11), partial_stages, "elementwise elementwise elementwise"),
    "up and join": ((8, 12, 10), up_and_join, "elementwise window elementwise"),
    "squeeze and excite": ((8, 30, 41), squeeze_and_excite(44), "elementwise reduction reduction"),
    "wide squeeze and excite": ((8, 13, 18), squeeze_and_excite(168), "elementwise reduction"),
    "products": ((2, 58, 150), products, "matmul_tiles matmul_tiles"),
    "softmax of channels": ((45, 5, 7), lambda g: g.LogSoftmax(g.Mul("x", 30.0), axis=1), "map_rows"),
    "long rows": ((3, 4096), lambda g: g.Div("x", g.ReduceL2("x", axes=[2])), "map_rows"),
}
QUICK = {
    ("cpu", "fp32"): ("masked attention", "convnext", "partial stages", "squeeze and excite"),
    ("gpu-on-cpu", "fp16"): ("wide squeeze and excite",),
}


def cases():
    for name in BLOCKS:
        for schedule in harness.schedules():
            for precision in ("fp32", "fp16"):
                is_quick = name in QUICK.get((schedule, precision), ())
                yield pytest.param(name, schedule, precision, marks=() if is_quick else pytest.mark.slow)


def saved(folder, name):
    shape, block, _ = BLOCKS[name]
    g = Onnx(x=(1, *shape))
    return g.save(folder / "model.onnx", block(g)), normal(9, 3, *shape)


@pytest.mark.parametrize(("name", "schedule", "precision"), list(cases()))
def test_blocks_agree_with_onnxruntime_and_pass_verify(tmp_path, name, schedule, precision):
    path, frames = saved(tmp_path, name)
    for frame, made in zip(frames, models.run(path, frames, schedule, precision=precision), strict=True):
        (expected,) = models.by_onnxruntime(path, {"x": frame[None]}).values()
        assert models.error(made, expected) < {"fp32": 1e-5, "fp16": 4e-3}[precision]
    fitted = harness.parse([{"network": {"model": path}}]).on_device[0].fitted(TensorSpec("float32", frames[0].shape))
    device = harness.execution_object(schedule)
    results = layer_results(fitted, device.device, precision, lambda plan: device.run_one(plan, frames[0]))
    assert first_wrong_layer(fitted, precision, frames[0], results) is None


def simulated_checks(folder, schedule):
    """Runs a small model with each kernel of these blocks, for the test under Oclgrind."""
    g = Onnx(x=(1, 8, 5, 9))
    x = conv(g, "x", 8, 8)
    depthwise = g.Concat(x, conv(g, x, 8, 8, 3, group=8), axis=1)
    rows = g.Softmax(g.Reshape(depthwise, [1, 16, 45]))
    path = g.save(f"{folder}/blocks.onnx", g.MatMul(rows, g.Transpose(rows, perm=[0, 2, 1])))
    (expected,) = models.by_onnxruntime(path, {"x": (frames := normal(0, 1, 8, 5, 9))}).values()
    assert models.error(models.run(path, frames, schedule), expected) < 1e-5


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_need_few_launches(tmp_path, name):
    path, frames = saved(tmp_path, name)
    spec, device = TensorSpec("float32", frames[0].shape), harness.schedules()["cpu"]
    steps = harness.parse([{"network": {"model": path}}]).plan(spec, device, 1).steps
    kernels = [each.kernel for each in steps if "network: output" not in each.label]
    others = [kernel for kernel in kernels if not kernel.startswith(("conv_", "winograd_"))]
    assert others == BLOCKS[name][2].split()


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("guarded attention", "attention_tensor_cores"),
        ("attention of pixels", "attention_tensor_cores"),
        ("dense with bottlenecks", "window"),
        ("wide squeeze and excite", "global_pool"),
    ],
)
def test_blocks_need_fewer_launches_on_tensor_cores(tmp_path, name, others):
    path, frames = saved(tmp_path, name)
    spec, device = TensorSpec("float16", frames[0].shape), replace(harness.schedules()["gpu-on-cpu"], capability=(9, 0))
    steps = harness.parse([{"network": {"model": path, "precision": "fp16"}}]).plan(spec, device, 1).steps
    kernels = [each.kernel for each in steps if "network: output" not in each.label]
    assert [kernel for kernel in kernels if not kernel.startswith(("conv_", "align_"))] == others.split()


def test_verify_names_a_product_whose_bias_was_moved_into_it(tmp_path):
    path, frames = saved(tmp_path, "feed forward")
    fitted = harness.parse([{"network": {"model": path}}]).on_device[0].fitted(TensorSpec("float32", frames[0].shape))
    results = fitted.fused.evaluate({fitted.graph.inputs["x"]: frames[0]})
    assert first_wrong_layer(fitted, "fp32", frames[0], results) is None
    results[fitted.fused.layers[-1].output] = results[fitted.fused.layers[-1].output] * 1.01
    assert "(MatMul + Add " in first_wrong_layer(fitted, "fp32", frames[0], results)


@pytest.mark.parametrize("schedule", models.real_schedules())
def test_a_max_pool_ignores_its_padding_and_keeps_a_nan(tmp_path, schedule):
    g, frames = Onnx(x=(1, 1, 6, 19)), normal(0, 1, 1, 6, 19) - 9
    frames[0, 0, 2, 11] = np.nan
    copies = g.Conv("x", np.ones((20, 1, 1, 1), np.float32))
    path = g.save(tmp_path / "model.onnx", g.MaxPool(copies, kernel_shape=[3, 3], pads=[1] * 4))
    padded = np.pad(frames[0, 0], 1, constant_values=-np.inf)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).max(axis=(2, 3))
    (made,) = models.run(path, frames, schedule)
    np.testing.assert_allclose(np.squeeze(made), np.broadcast_to(expected, (20, 6, 19)), rtol=1e-5)
