"""Networks in whole jobs, as users run them."""

import json
import os
from dataclasses import replace
from pathlib import Path

import nnef
import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import runner
from runner.compute.probe import take_inventory
from runner.frames.spec import NamedSpec, TensorSpec
from runner.job.loader import load_jobs
from runner.nn import layer_check
from runner.nn.compiled import CompiledModel, write_compiled
from runner.nn.lowering import convolution as conv_lowering
from runner.nn.opening import open_model
from runner.supervisor.preflight import check_jobs
from runner.task.task import Options
from tests import harness
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.random_graphs import RandomGraph

ODD_NAME = '../a*/ "b"; #error %06d\n'


def network(model="m.onnx", **keys):
    return [{"network": {"model": model, **keys}}]


@pytest.fixture
def two_input_model(project):
    """Writes a model with two inputs and two outputs, and `in.npz`. Returns the inputs and onnxruntime's outputs."""
    g = Onnx(image=("n", 3, "h", "w"), gain=("n", 1))
    sums = g.Conv("image", normal(1, 5, 3, 3, 3), normal(2, 5), name="sums")
    scaled = g.Relu(g.Mul(sums, g.Unsqueeze("gain", [2, 3])), name=ODD_NAME)
    path = g.save("m.onnx", scaled, g.ArgMax(g.Flatten(g.GlobalAveragePool(sums)), axis=1, name="best"))
    inputs = {"gain": normal(3, 7, 1).astype(">f8"), "image": np.asfortranarray(normal(4, 7, 3, 6, 5))}
    np.savez_compressed("in.npz", **inputs)
    return inputs, models.by_onnxruntime(path, {name: array.astype("f4") for name, array in inputs.items()})


def test_several_inputs_and_outputs(project, two_input_model):
    _, expected = two_input_model
    job = project.job(
        {"input": "in.npz", "pipeline": network(), "batch": 3, "output": "%name.npy", "golden": "gold/%name.dat"}
    )
    outcome = project.run(job, "--update-golden", "--verify", "--dump", "dump")
    assert outcome.code == 0, outcome.out
    odd = "_._a____b____error__06d_"
    assert sorted(os.listdir("gold")) == [f"{odd}.dat", "best.dat"]
    assert models.error(np.load(f"{odd}.npy"), expected[ODD_NAME]) < 1e-5
    np.testing.assert_array_equal(np.load("best.npy"), expected["best"], strict=True)
    with open(f"gold/{odd}.dat", "rb") as file:
        np.testing.assert_array_equal(nnef.read_tensor(file), np.load(f"{odd}.npy"))
    (dumped,) = project.folder.glob("dump/job/executor-0/000002-01-network-*-sums.npy")
    assert np.load(dumped).shape == (5, 4, 3)

    with open("gold/best.dat", "r+b") as file:
        file.seek(128 + 4 * 8)
        file.write(b"\x63")
    failed = project.run(job).only
    assert (failed["status"], failed["golden"]["first_mismatch"]) == ("fail", 4)
    assert failed["message"].startswith("output 'best': frame 4 differs")
    assert [path.name for path in project.folder.glob("*.failed.*")] == ["best.failed.npy"]


def test_named_tensors_in_python(project, two_input_model):
    inputs, expected = two_input_model
    frames = [{name: array[at] for name, array in inputs.items()} for at in range(7)]
    with runner.Pipeline(network(outputs=["best", "sums"])) as pipeline:
        assert [int(each["best"][0]) for each in pipeline.map(frames)] == expected["best"].ravel().tolist()
    project.write("f.py", "def f(tensors): return {'best': tensors['best'][0]}")
    pipeline = [*network(), {"python": {"file": "f.py", "function": "f"}}]
    assert (
        project.run(
            project.job({"input": {"path": "in.npz", "start": 5}, "pipeline": pipeline, "output": "o.jsonl"})
        ).code
        == 0
    )
    assert [json.loads(line)["best"] for line in (project / "o.jsonl").read_text().splitlines()] == expected["best"][
        5:, 0
    ].tolist()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"output": "out.npy"}, "put %name in the path"),
        ({"golden": "gold.npy"}, "put %name in the path"),
        ({"output": "out.npz"}, ".npz cannot be written"),
        ({"output": "%name.npy", "golden": "%name.npy"}, "is also a golden"),
        ({"pipeline": [], "output": "%name.npy"}, "the pipeline ends in none"),
        ({"pipeline": [], "output": "out.npy"}, "only a network or a python stage takes several"),
        ({"pipeline": [*network(outputs="best"), "top_k"], "output": "out.npy"}, "write .jsonl or .csv"),
        (
            {"pipeline": network(outputs="best"), "output": {"path": "m.onnx", "container": "raw"}},
            "is also read by a stage",
        ),
        ({"pipeline": network("in.npz")}, "export it as ONNX"),
    ],
)
def test_mistakes_are_found_before_anything_runs(project, two_input_model, keys, words):
    job = project.job({"input": "in.npz", "pipeline": network(), **keys})
    with pytest.raises(runner.JobError, match=words):
        check_jobs(load_jobs([job], {}), take_inventory(), (), Options())


def test_no_name_reaches_kernel_source(two_input_model):
    spec = NamedSpec.of({"image": TensorSpec("float32", (3, 6, 5)), "gain": TensorSpec("float32", (1,))})
    for device in harness.schedules().values():
        assert not any("#error" in step.program.source for step in harness.parse(network()).plan(spec, device, 1).steps)


def test_a_segmenter_takes_photos_of_any_size(project):
    g = Onnx(x=("n", 3, "h", "w"))
    path = g.save("m.onnx", g.Conv("x", normal(0, 6, 3, 3, 3), pads=[1] * 4, name="y"))
    (project / "in").mkdir()
    for seed, size in enumerate([(20, 31), (33, 8)]):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)).save(f"in/{seed}.png")
    outcome = project.run(
        project.job({"input": "in", "pipeline": ["to_tensor", *network(), "argmax"], "output": "out/%stem.png"})
    )
    assert outcome.code == 0, outcome.out
    for seed in (0, 1):
        x = np.asarray(Image.open(f"in/{seed}.png"), np.float32).transpose(2, 0, 1)[None]
        np.testing.assert_array_equal(
            Image.open(f"out/{seed}.png"), models.by_onnxruntime(path, {"x": x})["y"][0].argmax(0)
        )


def chain(gain=1.0):
    g, x = Onnx(x=(1, 4, "h", "w")), "x"
    for name in ("first", "second", "third"):
        x = g.Relu(g.Mul(g.Conv(x, normal(0, 4, 4, 3, 3), pads=[1] * 4), gain), name=name)
    np.save("in.npy", frames := normal(1, 2, 4, 9, 8))
    return g.save("m.onnx", x), frames


@pytest.mark.slow
def test_verify_names_the_layer_that_overflows_float16(project):
    chain(gain=200.0)
    job = project.job({"input": "in.npy", "pipeline": network(precision="$p")}, vars={"p": "fp32"})
    assert project.run(job, "--verify").code == 0
    failed = project.run(job, "--verify", "--set", "p=fp16").only
    assert failed["status"] == "fail"
    assert "layer 2 (Conv + Mul + Relu 'second')" in failed["message"] and "try fp32" in failed["message"]


def test_verify_finds_a_slightly_wrong_kernel(project, monkeypatch):
    _, frames = chain()
    right = conv_lowering.launches_for
    monkeypatch.setattr(
        conv_lowering,
        "launches_for",
        lambda conv: right(replace(conv, filters=conv.filters * (1.0002 if "second" in conv.label else 1))),
    )
    fitted, device = (
        harness.parse(network()).on_device[0].fitted(TensorSpec("float32", (4, 9, 8))),
        harness.execution_object("cpu"),
    )
    results = layer_check.layer_results(fitted, device.device, "fp32", lambda plan: device.run_one(plan, frames[0]))
    assert layer_check.first_wrong_layer(fitted, "fp32", frames[0], results).startswith("layer 2 ")


def test_verify_accepts_a_mean_whose_terms_cancel(tmp_path):
    g = Onnx(x=(1, 50, 96))
    path = g.save(tmp_path / "m.onnx", g.ReduceMean(g.LayerNormalization("x", np.ones(96)), axes=[2]))
    assert models.first_wrong_layer(path, normal(0, 50, 96)) is None


@pytest.mark.parametrize("is_constant", [True, False])
def test_verify_accepts_a_product_whose_terms_cancel(tmp_path, is_constant):
    """D-FINE's head takes the mean of a nearly uniform distribution over offsets that are symmetric about zero."""
    g, offsets = Onnx(x=(1, 50, 33)), np.linspace(-4, 4, 33).reshape(-1, 1)
    offsets = offsets if is_constant else g.Mul(offsets, g.ReduceMax("x"))
    path = g.save(tmp_path / "m.onnx", g.MatMul(g.Softmax("x"), offsets))
    frame = normal(0, 50, 33) * np.float32(1e-5)
    assert models.first_wrong_layer(path, frame) is None
    fitted, device = models.fitted(path, frame), harness.execution_object("cpu")
    results = layer_check.layer_results(fitted, device.device, "fp32", lambda plan: device.run_one(plan, frame))
    (output,) = fitted.fused.outputs.values()
    results[output] = results[output] + 1e-5
    assert "MatMul" in layer_check.first_wrong_layer(fitted, "fp32", frame, results)


def test_compile(project):
    path, frames = chain()
    helper.set_model_props(model := onnx.load(path), metadata := {"names": "{0: 'café'}"})
    onnx.save(model, path)
    expected = models.by_onnxruntime(path, {"x": frames[1:]})["third"]
    assert "--shape: is needed" in project.cli("compile", path, "-o", "built").err
    assert "has other files" in project.cli("compile", path, "-o", ".", "--shape", "4,9,8").err
    assert project.cli("compile", path, "-o", "built", "--shape", "4,5,5", "--precision", "fp16").code == 0
    outcome = project.cli("compile", path, "-o", "built", "--shape", "4,9,8")
    assert "9 layers before folding" in outcome.out and "3 layers after folding" in outcome.out
    assert open_model(path, True).metadata == open_model("built", True).metadata == metadata
    os.remove(path)
    files = sorted((project / "built").iterdir())
    kernels = len(files) // 2 - 1
    assert sorted(file.suffix for file in files) == [*[".bin"] * kernels, *[".cl"] * kernels, ".json", ".json", ".npz"]
    assert kernels >= 2
    assert (
        project.run(project.job({"input": "in.npy", "pipeline": network("built"), "output": "o.npy"}), "--verify").code
        == 0
    )
    assert models.error(np.load("o.npy")[1], expected) < 1e-5

    def binaries(device):
        return {
            bool(step.program.binary)
            for step in harness.parse(network("built")).plan(TensorSpec("float32", (4, 9, 8)), device, 2).steps
        }

    own = harness.schedules().get("card0") or harness.schedules()["cpu"]
    assert (binaries(own), binaries(replace(own, driver="another"))) == ({True}, {False})
    for file in files:
        if file.suffix == ".bin":
            os.truncate(file, 100)
    assert models.error(models.run("built", frames)[1], expected) < 1e-5
    os.truncate(files[-1], 100)
    assert "damaged; compile it again" in project.run("job.yaml").err
    project.write("built/runner-model.json", '{"version": 99}')
    assert "is of version 99" in project.run("job.yaml").err


@pytest.mark.parametrize("seed", range(20))
def test_a_stored_graph_computes_the_same(tmp_path, seed):
    graph = RandomGraph(seed)
    path, frame = graph.g.save(tmp_path / "m.onnx", *graph.outputs), normal(0, *graph.shape)
    folded = harness.parse(network(path)).on_device[0].fitted(TensorSpec("float32", graph.shape[1:])).folded
    write_compiled(str(tmp_path / "built"), folded, harness.schedules()["cpu"], {})
    loaded = CompiledModel(str(tmp_path / "built")).graph({}, graph.outputs)
    values = loaded.evaluate({loaded.inputs["x"]: frame})
    for name, expected in models.by_onnxruntime(path, {"x": frame}).items():
        assert models.error(values[loaded.outputs[name]], expected) < 1e-4


def test_a_model_compiled_in_version_1_still_runs():
    model, frames = Path(__file__).parent / "compiled-1", normal(0, 1, 2, 6, 6)
    for name, expected in models.by_onnxruntime(every_operator(), {"x": frames}).items():
        assert models.error(models.run(model, frames)[0][name], expected) < 1e-5


def every_operator():
    """Returns the model that `compiled-1` was compiled from. That folder leaves out the kernels."""
    g = Onnx(x=(1, 2, 6, 6))
    x = g.AveragePool(g.Tanh(g.Conv("x", normal(1, 3, 2, 3, 3), normal(2, 3), strides=[1, 2])), kernel_shape=[2, 1])
    x = g.Reshape(g.Concat(x, g.MaxPool(x, kernel_shape=[2, 2], pads=[1, 1, 0, 0]), axis=1), [1, 6, 6])
    return g.model(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]), name="y"), g.ArgMin(x, axis=1, name="z"))
