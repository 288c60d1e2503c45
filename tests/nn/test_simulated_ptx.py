"""Runs the kernels for NVIDIA's tensor cores on Oclgrind, with simulated_ptx.cl in place of their PTX instructions.

That checks their indexing, packing and barriers without a card. It cannot check that a driver accepts the instructions.
"""

import itertools
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from runner.compute.probe import take_inventory
from runner.compute.programs import ProgramCache
from runner.nn.kernels import tensor_cores
from runner.nn.kernels.tensor_cores import MmaTile
from tests import harness
from tests.conftest import ROOT
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.test_blocks import conv

SHAPE = (3, 10, 14)


def first_layer(g):
    return conv(g, g.Relu(conv(g, "x", 3, 40, 7, strides=[2, 2])), 40, 5, 1, 2)


def residual(g):
    x = conv(g, "x", 3, 24, 3)
    return conv(g, g.Relu(g.Add(conv(g, x, 24, 24, 3, 2), x)), 24, 8, 1, 4, strides=[2, 2])


def gated(g):
    x = conv(g, "x", 3, 72, 2, pads=[0] * 4, strides=[2, 2])
    gate = g.Sigmoid(conv(g, g.GlobalAveragePool(x), 72, 72, 1, 2))
    return conv(g, g.Relu(g.Add(g.Mul(x, gate), normal(4, 72, 1, 1))), 72, 136, 1, 6)


def attention(g):
    x = g.Reshape(conv(g, "x", 3, 64, 3, strides=[1, 2]), [1, 1, 64, 70])
    q, k, v = g.Split(x, [16, 16, 32], axis=2, outputs=3)
    mask = np.where(np.tri(70, k=-1), 0, -np.inf).astype(np.float32)
    weights = g.Softmax(g.Add(g.Mul(g.MatMul(g.Transpose(q, perm=[0, 1, 3, 2]), k), 0.2), mask))
    mixed = g.MatMul(v, g.Transpose(g.Where(g.IsNaN(weights), 0.0, weights), perm=[0, 1, 3, 2]))
    return conv(g, g.Reshape(mixed, [1, 32, 10, 7]), 32, 8)


def product(g):
    x = g.Reshape("x", [1, 35, 12])
    return g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))


def integers(g):
    x = "x"
    for at, (given, made, size, stride) in enumerate([(3, 32, 3, 2), (32, 8, 1, 1)]):
        scale, zero = np.float32(0.05), np.uint8(90)
        x = g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)
        filters = np.random.default_rng(at).integers(-60, 60, (made, given, size, size), np.int8)
        filters = g.DequantizeLinear(filters, np.float32(0.003), np.int8(0))
        x = g.Conv(x, filters, pads=[size // 2] * 4, strides=[stride] * 2)
    return x


MODELS = {each.__name__: each for each in (first_layer, residual, gated, attention, product, integers)}
CASES = [
    *(
        (name, "fp16", major)
        for name in MODELS
        for major in (8, 9)
        if major == 8 or name not in ("attention", "product")
    ),
    *((name, "fp32", 8) for name in ("first_layer", "attention", "product")),
]
WGMMA_TILES = [MmaTile(64, 96, 4, 1, 3, 8), MmaTile(128, 32, 4, 1, 4, 4, 1), MmaTile(128, 64, 8, 1, 4, 8, 1)]
_FUNCTIONS = {"ex2": "exp2(b)", "rcp": "1 / b", "max": "LARGER(a, b)", "min": "SMALLER(a, b)"}


def simulated(source):
    """Returns a program's source with OpenCL C in place of its PTX."""
    source = re.sub(
        r'(?m)^INSTRUCTION\((\w+), "(\w+).*',
        lambda found: f"INLINE value {found[1]}(value a, value b) {{ return {_FUNCTIONS[found[2]]}; }}",
        source,
    )
    simulation = Path(__file__).with_name("simulated_ptx.cl").read_text()
    source = re.sub(r'(?s)#line 1 "ptx.cl".*?(?=// A float is the sum)', lambda _: simulation, source)
    source = re.sub(r'(?s)#line 1 "wgmma.cl".*?(INLINE ulong matrix_at[^\n]*\n).*?(?=#line)', r"\1", source)
    source = re.sub(
        r"INLINE float4 (product_\w+)\((.*?)\) \{",
        r"#define \1(...) \1_(__VA_ARGS__, shared)\nINLINE float4 \1_(\2, __local uint *shared) {",
        source,
    )
    # The simulation needs every warp at each of its barriers.
    source = source.replace("if (top >= rows) continue;", "")
    return re.sub(r"(?s)(\n__kernel .*?\) \{\n)", r"\1__local uint shared[256 * 8];\n", source)


def check(folder, name, precision, major):
    device = replace(take_inventory().cpu, kind="gpu", avx512=False, avx512f=False, capability=(major, 0))
    device = replace(device, uses_wgmma=major == 9)
    harness.schedules, build, sources = lambda: {"simulated": device}, ProgramCache._build, []

    def build_simulated(self, program):
        sources.append(program.source)
        return build(self, replace(program, source=simulated(program.source), options=("-w",), ptx_target=None))

    # These layers are too small to be given most tiles.
    tiles = itertools.cycle(WGMMA_TILES[len(name) % len(WGMMA_TILES) :] + WGMMA_TILES)
    tensor_cores._choose_wgmma_tile = lambda conv, dtype: next(tiles)
    ProgramCache._from_cache = build_simulated
    ProgramCache.builds = lambda self, program: True
    g, frames = Onnx(x=(1, *SHAPE)), normal(9, 2, *SHAPE)
    path = g.save(f"{folder}/model.onnx", MODELS[name](g))
    for frame, made in zip(frames, models.run(path, frames, "simulated", precision=precision), strict=True):
        (expected,) = models.by_onnxruntime(path, {"x": frame[None]}).values()
        assert models.error(made, expected) < {"fp32": 1e-5, "fp16": 4e-3}[precision]
    assert any(re.search("conv_tensor_cores|#define TENSOR_CORES", each) for each in sources)
    assert any("#define WGMMA" in each for each in sources) == (major == 9)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_tensor_core_kernels_agree_with_onnxruntime_without_a_race(tmp_path, case):
    simulator = ["oclgrind", "--data-races", "--local-mem-size", str(256 << 10)]
    script = f"from {__name__} import check; check(*{(str(tmp_path), *case)})"
    done = subprocess.run([*simulator, sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, re.sub(r"\d+ warnings? generated.\n", "", done.stderr)[:3000]) == (0, "", "")
