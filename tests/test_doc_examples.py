"""The manual's jobs, pipelines and scripts run as they are printed."""

import re
import shutil

import numpy as np
import pytest
import yaml

import runner
from scripts import chaos
from tests.conftest import ROOT, needs_two_cores
from tests.nn.models import Onnx, normal

BLOCKS = {
    f"{page.stem} {number}": block
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if page.stem != "recipes"  # tests/test_recipes.py runs those.
    for number, block in enumerate(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text()), 1)
}


def blocks(language, pattern="", page=""):
    found = (each for each in BLOCKS.items() if each[1][0] == language and each[0].startswith(page))
    return {name: text for name, (_, text) in found if re.search(pattern, text, re.MULTILINE)}


# The job that reads a pipe runs between two FFmpegs in tests/outputs/test_losses.py.
JOBS = {name: text for name, text in blocks("yaml", "^executors:").items() if "'-'" not in text}
PIPELINES = blocks("yaml", "^pipeline:|^- ")


@pytest.fixture
def checkout(project):
    for folder in ("jobs", "configs", "data"):
        shutil.copytree(ROOT / folder, folder)
    return project


@needs_two_cores
@pytest.mark.parametrize("name", JOBS)
def test_jobs(checkout, name):
    checkout.write("jobs/clip.nv12", bytes(1920 * 1080 * 3 // 2))
    if "clips/" in JOBS[name]:
        pytest.importorskip("av")
        chaos.write_clip(
            checkout.write("jobs/clips/a.mkv", b""), np.random.default_rng(0).integers(0, 256, (60, 48, 64), np.uint8)
        )
    result = runner.run(checkout.write("jobs/printed.yaml", JOBS[name]), update_golden="--update-golden" in JOBS[name])
    assert result, result


@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines(checkout, name):
    g = Onnx(x=(1, 3, 224, 224))
    g.save(checkout / "resnet18.onnx", g.MatMul(g.Flatten(g.GlobalAveragePool("x")), normal(0, 3, 8)))
    g = Onnx(x=(1, 3, 256, 256))
    g.save(checkout / "matte.onnx", g.Sigmoid(g.Conv("x", normal(0, 1, 3, 1, 1))))
    checkout.write("imagenet.txt", "\n".join("abcdefgh"))
    checkout.write("sobel.txt", "-1 0 1\n-2 0 2\n-1 0 1\n")
    checkout.write("homography.txt", "1.1 0.1 -3\n0 0.9 2\n0.0002 0 1\n")
    np.save(checkout / "lens.npy", np.mgrid[:60, :80][::-1] * 4.5)
    checkout.write("invert.cl", *blocks("c").values())
    checkout.write("sobel.txt", "-1 0 1\n-2 0 2\n-1 0 1\n")
    pipeline = "printed.yaml" if "pipeline:" in PIPELINES[name] else yaml.safe_load(PIPELINES[name])
    checkout.write("printed.yaml", PIPELINES[name])
    result = runner.run(checkout.job({"input": "data/photos", "pipeline": pipeline}), verify=True)
    assert result, result


@needs_two_cores
def test_python(checkout, capsys):
    for script in blocks("python", page="python").values():
        exec(script, {})
    printed = capsys.readouterr().out
    assert "blur pass" in printed and printed.count("(3, 224, 224)") == 2

    checkout.write("stage.py", *blocks("python", page="stages").values())
    with runner.Pipeline([{"python": {"file": "stage.py", "function": "exposure"}}], format="gray") as pipeline:
        assert list(pipeline.map([np.array([[0, 100]], np.uint8)])) == [{"mean": 50, "dark": 0.5}]
    stages = [{"function": "first_second", "with": "info", "workers": 2}, {"function": "Brightest"}]
    frames = np.random.default_rng(0).integers(0, 256, (30, 2, 2), np.uint8)
    with runner.Pipeline([{"python": {"file": "stage.py", **each}} for each in stages], format="gray") as pipeline:
        for clip in (frames, frames[::-1]):
            made = [each for each in pipeline.map(clip) if each is not None]
            np.testing.assert_array_equal(made, np.maximum.accumulate(clip[:25]))
