import csv
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from benchmarks.architectures import mobilenet_v2
from tests.conftest import ROOT
from tests.nn import models
from tests.nn.models import SHARED, needs_shared, normal

CAT, ESPRESSO = 285, 967
SCHEDULES = [(schedule, precision) for schedule in models.real_schedules() for precision in models.TOLERANCES]


def in_float32(path):
    """Returns the model converted to float32. In float16, onnxruntime would round its tensors and be the less exact."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f4"), tensor.name))
    for port in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def check(path, port, frames, schedule, precision):
    made = models.run(path, frames, schedule, precision=precision)[-1]
    for name, expected in models.by_onnxruntime(in_float32(path), {port: frames[-1:]}).items():
        assert models.error(made[name] if isinstance(made, dict) else made, expected) < models.TOLERANCES[precision]


@needs_shared
@pytest.mark.parametrize(("schedule", "precision"), SCHEDULES)
@pytest.mark.parametrize(
    ("name", "port", "shape"),
    [
        ("mnist-8", "Input3", (1, 28, 28)),
        ("super_resolution", "input", (1, 224, 224)),
        ("squeezenet_fp16", "data_0", (3, 224, 224)),
        ("ultraface-slim-320-nopost", "input", (3, 240, 320)),
    ],
)
def test_public_onnx_models(name, port, shape, schedule, precision):
    check(str(SHARED / "onnx" / f"{name}.onnx"), port, normal(0, 2, *shape), schedule, precision)


@needs_shared
def test_the_public_nnef_model_matches_its_own_output(project):
    folder = SHARED / "nnef" / "mnist"
    golden = {"path": str(folder / "output.dat"), "atol": 1e-5, "rtol": 1e-4}
    pipeline = [{"network": {"model": str(folder)}}]
    outcome = project.run(
        project.job({"input": str(folder / "input.dat"), "pipeline": pipeline, "golden": golden}), "--verify"
    )
    assert (outcome.code, outcome.only["golden"]["checked"]) == (0, 3), outcome.out


@pytest.mark.slow
@pytest.mark.parametrize(("schedule", "precision"), SCHEDULES)
def test_mobilenet(tmp_path, schedule, precision):
    onnx.save(mobilenet_v2(), tmp_path / "m.onnx")
    check(str(tmp_path / "m.onnx"), "image", normal(0, 2, 3, 224, 224), schedule, precision)


@pytest.mark.parametrize("depth", [18, pytest.param(50, marks=pytest.mark.slow)])
def test_timms_resnet_labels_photos(project, depth):
    fetch = pytest.importorskip("scripts.fetch_resnet").fetch
    try:
        model = str(fetch(depth, project / "models", half=depth == 18))
    except Exception as error:  # The hub's client raises many different types when there is no network.
        pytest.skip(f"the model hub is out of reach: {type(error).__name__}")
    shutil.copytree(ROOT / "jobs" / "resnet", "jobs/resnet")
    (project / "photos").mkdir()
    for name in ("cat", "coffee"):
        Image.open(ROOT / "data" / "photos" / f"{name}.png").save(f"photos/{name}.jpg", quality=95)
    outcome = project.run("jobs/resnet", "--set", "photos=photos", "--set", f"model={model}")
    assert outcome.code == 0, outcome.out
    with open("out/labels.csv", newline="") as file:
        best = [(int(row["index"]), row["label"]) for row in csv.DictReader(file)][::5]
    assert best == [(CAT, "Egyptian cat"), (ESPRESSO, "espresso")]
    photo = np.asarray(Image.open("photos/cat.jpg").resize((224, 224)), np.float32).transpose(2, 0, 1) / 58 - 2
    for schedule, precision in SCHEDULES:
        check(model, "image", photo[None], schedule, precision)
