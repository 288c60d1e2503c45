"""Tests the NNEF importer against Khronos's reference interpreter."""

import re
import struct
import tarfile

import nnef
import numpy as np
import pytest

from tests.nn import models
from tests.nn.models import SHARED, needs_shared, normal, write_nnef

# The operations that the interpreter can run only by expanding them into their definitions.
LOWERED = """separable_conv separable_deconv rms_pool local_response_normalization local_mean_normalization
l1_normalization l2_normalization batch_normalization area_downsample nearest_downsample nearest_upsample moments
leaky_relu prelu clamp add_n copy_n selu elu silu gelu softplus""".split()  # noqa: SIM905
WEIGHTS = {
    "w": (5, 4, 3, 2),
    "dw": (8, 1, 3, 3),
    "pw": (5, 8, 1, 1),
    "up": (4, 3, 3, 4),
    "b": (1, 5),
    "c": (1, 4),
    "m": (7, 192),
}
BODIES = [
    "y = conv(x, w, b);",
    "y = conv(x, w, 0.5, stride = [2, 1], dilation = [1, 2], padding = [(0, 2), (1, 0)]);",
    "y = conv(x, dw, groups = 0, stride = [2, 2]);",
    "y = separable_conv(x, dw, pw, b);",
    "y = deconv(x, up, stride = [2, 2]);",
    "y = deconv(x, up, stride = [2, 3], padding = [(1, 0), (0, 2)]);",
    "y = deconv(x, up, stride = [2, 2], output_shape = [1, 3, 11, 15]);",
    "f = reshape(x, shape = [0, -1]); y = linear(f, m, 1.5);",
    "y = matmul(x, x, transposeA = true);",
    "y = max_pool(x, size = [1, 1, 3, 3], stride = [1, 1, 2, 2]);",
    "y = max_pool(x, size = [1, 2, 3, 2], border = 'ignore');",
    "y = avg_pool(x, size = [1, 1, 3, 3], stride = [1, 1, 2, 2]);",
    "y = avg_pool(x, size = [1, 1, 3, 3], border = 'ignore');",
    "y = rms_pool(x, size = [1, 1, 2, 2]);",
    "y = box(x, size = [1, 3, 1, 2]);",
    "s = sum_reduce(x, axes = [1]); t = max_reduce(x, axes = [2, 3]); y = s * t + mean_reduce(x, axes = [0, 3]);",
    "y = argmax_reduce(x, axes = [1]);",
    "y = softmax(x);",
    "y = softmax(x, axes = [3]);",
    "v = sqr(c); y = batch_normalization(x, c, v, 0.5, c, epsilon = 0.01);",
    "y = local_response_normalization(x, size = [1, 3, 1, 1], alpha = 0.5, beta = 0.75, bias = 2.0);",
    "y = l2_normalization(x, axes = [1]) + l1_normalization(x, axes = [2]);",
    "s, t = moments(x, axes = [2, 3]); y = (x - s) / sqrt(t);",
    "y = leaky_relu(x, alpha = 0.1) + prelu(x, c) + clamp(x, -0.5, 0.3) + elu(x) + softplus(x);",
    "y = tanh(x) + sigmoid(x) * exp(-x) - log(abs(x) + 1.0) + pow(abs(x), 1.5) + min(x, c) + max(x, 0.0);",
    "y = select(x > c, floor(x), rcp(abs(x) + 1.0));",
    "[s, t] = split(x, axis = 1, ratios = [1, 3]); y = concat([t, x, s], axis = 1);",
    "y = slice(x, axes = [2, 3], begin = [1, -5], end = [0, -1]);",
    "y = pad(x, padding = [(0, 0), (1, 0), (2, 1), (0, 3)], value = 2.0);",
    "y = pad(x, padding = [(0, 0), (0, 0), (2, 1), (3, 3)], border = 'reflect');",
    "y = pad(x, padding = [(0, 0), (0, 0), (2, 1), (3, 3)], border = 'reflect-even');",
    "s = reshape(x, shape = [2, 4, 3], axis_start = 1, axis_count = 2); y = transpose(s, axes = [0, 3, 1, 4, 2]);",
    "s = squeeze(x, axes = [0]); t = unsqueeze(s, axes = [0, 2]); y = tile(t, repeats = [1, 1, 2, 1, 2]);",
    "y = nearest_upsample(x, factor = [2, 3]);",
    "y = area_downsample(x, factor = [2, 2]) + nearest_downsample(x, factor = [2, 2]);",
    "y = multilinear_upsample(x, factor = [2, 2]);",
    "y = multilinear_upsample(x, factor = [2, 2], method = 'asymmetric', border = 'constant');",
]


def graph_text(body, weights=WEIGHTS, batch=1):
    variables = (f"{name} = variable(shape = {list(shape)}, label = 'in/{name}');" for name, shape in weights.items())
    lines = [f"x = external(shape = [{batch}, 4, 6, 8]);", *variables, body]
    return (
        "version 1.0;\nextension KHR_enable_operator_expressions;\ngraph g(x) -> (y)\n{\n" + "\n".join(lines) + "\n}\n"
    )


def write(folder, body, **keys):
    return write_nnef(
        folder, graph_text(body, **keys), {f"in/{name}": normal(1, *shape) for name, shape in WEIGHTS.items()}
    )


def by_khronos(path, x):
    with nnef.Session(path, lowered=LOWERED) as session:
        return session(x)[0]


@pytest.mark.parametrize("schedule", models.real_schedules())
@pytest.mark.parametrize("body", BODIES)
def test_operations(tmp_path, body, schedule):
    path, frames = write(tmp_path, body), normal(0, 2, 4, 6, 8)
    made, expected = models.run(path, frames, schedule)[1], by_khronos(path, frames[1:])
    assert made.shape == expected.shape[1:]
    assert models.error(made, expected) < 1e-5


def test_a_model_with_a_fixed_batch_takes_any_number_of_frames(tmp_path):
    path = write(tmp_path, "f = reshape(relu(x), shape = [3, 192]); y = softmax(linear(f, m));", batch=3)
    frames = normal(0, 3, 4, 6, 8)
    assert models.error(models.run(path, frames[:2]), by_khronos(path, frames)[:2]) < 1e-5


def test_every_way_of_storing_a_model_gives_the_same(tmp_path):
    final, frames = (
        write(tmp_path / "final", "s = conv(x, w, b) # (a comment) = ;\n;y = relu(s);"),
        normal(0, 1, 4, 6, 8),
    )
    with tarfile.open(tmp_path / "model.nnef.tgz", "w:gz") as archive:
        archive.add(final, "model")
    old = tmp_path / "provisional"
    (old / "in").mkdir(parents=True)
    text = graph_text("s = conv(x, w, b) # (a comment) = \ny = relu(s)").replace(";", "")
    (old / "graph.nnef").write_text("\ufeff" + text.replace("\n", "\r\n"), newline="")
    for name, shape in WEIGHTS.items():
        header = struct.pack(f"<I{len(shape)}IBBH", len(shape), *shape, 0, 32, 0)
        (old / "in" / f"{name}.dat").write_bytes(
            b"\x4e\xef\x01\x00" + struct.pack("<I", 8 + len(header)) + header + normal(1, *shape).tobytes()
        )
    for path in (final, f"{final}/graph.nnef", tmp_path / "model.nnef.tgz", old):
        assert models.error(models.run(path, frames), by_khronos(final, frames)) < 1e-5


def khronos_example(folder, name):
    """Writes one of Khronos's example graphs with random weights.

    Returns the path of the original text, and that of a folder whose text has the semicolons that the interpreter
    needs.
    """
    text = (SHARED / "nnef" / name).read_text()
    final = text if "final" in name else re.sub(r"(?m)^(version .*\d|[^#\n]*=.*\))\s*$", r"\1;", text)
    weights = {}
    for number, each in enumerate(op for op in nnef.parse_string(final).operations if op.name == "variable"):
        shape, label = each.attribs["shape"], each.attribs["label"]
        values = normal(number, *shape) / np.sqrt(np.prod(shape[1:]) if shape[0] > 1 else 100)
        weights[label] = 1 + abs(values) if re.search("variance|gamma|scale", label) else values
    write_nnef(folder, final, weights)
    (folder / "original.nnef").write_text(text)
    return str(folder / "original.nnef"), str(folder)


EXAMPLES = [f"graphs-final/{name}.txt" for name in ("alexnet", "googlenet", "resnet", "vgg")]
EXAMPLES += [f"graphs-provisional/{name}_flat.txt" for name in ("alexnet", "googlenet", "resnet", "vgg19")]


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_khronos_examples(tmp_path, name):
    ours, theirs = khronos_example(tmp_path, name)
    frames = normal(0, 1, 3, 224, 224)
    expected = by_khronos(theirs, frames)
    assert np.isfinite(expected).all() and expected.std() > 1e-2 * abs(expected).mean()
    assert models.error(models.run(ours, frames), expected) < 1e-4
