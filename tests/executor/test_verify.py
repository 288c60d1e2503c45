import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests import oracles
from tests.conftest import ROOT

NOISE = {"pattern": "noise", "format": "gray", "size": "16x8", "frames": 5}
AT = "int at = get_global_id(1) * WIDTH + get_global_id(0);"


def test_verify_names_the_first_stage_whose_kernel_is_wrong(project):
    shutil.copytree(ROOT / "runner", "broken/runner")
    flip = project / "broken/runner/stages/flip.py"
    flip.write_text(flip.read_text().replace("components, *position)", "components, x, y)"))
    job = project.job({"input": NOISE, "pipeline": [{"lut": {"gamma": 2}}, "flip", "transpose"], "output": "out.raw"})
    assert project.run(job, "--verify").only["notes"] == ["verified 3 stages on 3 frames"]
    os.remove("out.raw")
    done = subprocess.run(
        [sys.executable, "-m", "runner", "run", project / job, "--verify"], cwd="broken", capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "stage 2 (flip) is wrong: it differs from its reference at frame 0" in done.stdout
    assert not os.path.exists("out.raw")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("out[at] = in[at];", None),
        ("out[at] = 0xA5;", None),
        ("out[at + 2] = in[at];", "writes outside its output: 2 bytes, up to 2 past the end"),
        ("out[at] = out[-1] = in[at];", "1 byte, up to 1 before the start"),
        ("if (at != 37) out[at] = in[at];", "1 of 128 samples (the first at plane 0 (y), x 5, y 2)"),
        ("out[at] += 1;", "set 'zero: true'"),
    ],
)
def test_verify_guards_a_users_kernel(project, body, message):
    project.write("k.cl", f"__kernel void k(__global const uchar *in, __global uchar *out) {{ {AT} {body} }}")
    result = project.run(project.job({"input": NOISE, "pipeline": [{"kernel": {"source": "k.cl"}}]}), "--verify").only
    assert result["status"] == ("fail" if message else "pass")
    assert (message or "") in result["message"]


def test_dump_writes_each_stage_and_the_run_loses_no_frame(project):
    pipeline = [{"lut": {"gamma": 2}}, {"to_tensor": {}}]
    job = project.job({"name": "../up", "input": NOISE, "pipeline": pipeline, "output": "out.npy"})
    assert project.run(job, "--dump", "dump").code == 0
    (folder,) = (project / "dump/job").iterdir()
    names = ["00-input.npy", "00-input.png", "01-lut.npy", "01-lut.png", "02-to_tensor.npy"]
    assert sorted(os.listdir(folder)) == [f"00000{frame}-{name}" for frame in range(3) for name in names]
    expected = oracles.gamma(np.load(folder / "000002-00-input.npy"), 2)
    np.testing.assert_array_equal(Image.open(folder / "000002-01-lut.png"), expected)
    assert np.load("out.npy").shape == (5, 1, 8, 16)
    np.testing.assert_array_equal(np.load("out.npy")[2, 0], expected)
