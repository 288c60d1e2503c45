import re
from collections import Counter

import numpy as np
import onnx
import pytest

from runner.errors import JobError
from tests import harness
from tests.conftest import ROOT
from tests.nn import models
from tests.nn.standard_cases import EXCLUSIONS, cases, prepared

# The standard counts taps that only `ceil_mode` adds, and onnxruntime and PyTorch do not.
FOLLOWS_ONNXRUNTIME = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def outcome(name, case, path, schedule):
    """Runs and checks one case. Returns "pass", "ceil_mode", or the reason in EXCLUSIONS for refusing it."""
    model, frame, expected = prepared(case)
    onnx.save(model, path)
    try:
        harness.parse([{"network": {"model": path}}]).on_device[0].opened()
        arrays = {
            port: np.atleast_1d(each.astype("u1") if each.dtype == bool else each) for port, each in frame.items()
        }
        (made,) = models.run(path, [arrays], schedule)
    except JobError as refusal:
        reasons = [reason for reason, signs in EXCLUSIONS.items() if any(sign in refusal.message for sign in signs)]
        assert reasons, f"{name}: {refusal}"
        return reasons[0]
    # Before onnx 1.24 the expected outputs of downsampling with align_corners matched no runtime's.
    if name == FOLLOWS_ONNXRUNTIME or re.fullmatch("resize_downsample_scales_.*_align_corners", name):
        expected = models.by_onnxruntime(model, frame)
    for port, wanted in expected.items():
        found = made[port] if isinstance(made, dict) else made
        if model.graph.node[0].op_type in ("NonMaxSuppression", "NonZero", "Compress"):
            found = models.without_padding(found, wanted.shape)
        assert found.shape == (wanted.shape or (1,)), name
        # Every float is computed as float32, and not rounded to a narrower type of the model's.
        rtol = {"float16": 2e-3, "bfloat16": 1e-2, "float32": case.rtol, "float64": case.rtol}.get(wanted.dtype.name, 0)
        wanted = wanted.astype(float) if rtol else wanted
        np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol, 1e-5 if rtol else 0, err_msg=name)
    return "ceil_mode" if name == FOLLOWS_ONNXRUNTIME else "pass"


def test_the_standards_cases_of_windows_and_layouts(tmp_path):
    """Runs the cases that share a few kernels. Each elementwise operator and type would need another build."""
    kinds = (
        "conv|maxpool_[123]d_[^u]|averagepool|global|resize|upsample|slice|split|concat|transpose|.*tospace|gemm|matmul"
    )
    names = [name for name in cases() if re.match(kinds, name)]
    assert [outcome(name, cases()[name], str(tmp_path / f"{name}.onnx"), "cpu") for name in names].count("pass") > 150


@pytest.mark.slow
@pytest.mark.parametrize("schedule", models.real_schedules())
def test_all_the_standards_cases_pass_or_are_refused_as_the_manual_says(tmp_path, schedule):
    found = Counter(outcome(name, case, str(tmp_path / f"{name}.onnx"), schedule) for name, case in cases().items())
    manual = (ROOT / "docs" / "networks.md").read_text()
    version, total, passed = re.search(r"onnx (\S+) has (\d+) cases.*?(\d+) pass", manual, re.DOTALL).groups()
    if not onnx.__version__.startswith(version):
        assert found["pass"] > 0.7 * found.total()
        return
    assert (found.total(), found["pass"]) == (int(total), int(passed))
    assert all(f"| {found[reason]} | {reason} |" in manual for reason in EXCLUSIONS), found
