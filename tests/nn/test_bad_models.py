import io
import os
import tarfile

import numpy as np
import pytest
from onnx import numpy_helper

from runner.errors import JobError
from runner.frames.spec import NamedSpec, TensorSpec, image_spec
from tests import harness
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.test_nnef import write

FRAME = TensorSpec("float32", (4, 6, 8))


def refusal(model, spec=FRAME, then=(), **keys):
    """Returns the message of the JobError that checking the pipeline raises."""
    with pytest.raises(JobError) as caught:
        harness.parse([{"network": {"model": model, **keys}}, *then]).check(spec)
    return caught.value.message


def convolution(path, **options):
    g = Onnx(x=("n", 4, 6, 8))
    return g.save(path, g.Relu(g.Conv("x", normal(0, 16, 4, 3, 3), name="sums"), name="y"), **options)


def test_every_unsupported_operator_is_listed_and_outputs_can_stop_short(tmp_path):
    g = Onnx(x=(1, 4, 6, 8))
    path = g.save(tmp_path / "m.onnx", g.Unique(g.Det(g.Relu("x", name="early"))), g.Hardmax("early"))
    assert "not supported: Det, Hardmax, Unique;" in refusal(path)
    assert "did you mean 'early'" in refusal(path, outputs="erly")
    frames = normal(0, 1, 4, 6, 8)
    np.testing.assert_array_equal(models.run(path, frames, outputs="early"), frames.clip(0))


def test_a_wrong_output_name_lists_the_near_ones(tmp_path):
    g, x = Onnx(x=(1, 4, 6, 8)), "x"
    for name in ("/model.22/Sigmoid_output_0", "/model.22/Concat_output_0", "/model.9/Concat_output_0", "output0"):
        x = g.Relu(x, name=name)
    path = g.save(tmp_path / "m.onnx", x)
    assert "did you mean '/model.9/Concat_output_0' or '/model.22/Concat_output_0'? " in refusal(path, outputs="concat")
    assert "did you mean '/model.22/Sigmoid_output_0' or " in refusal(path, outputs="/model.23/Sigmoid_output_0")
    assert (
        "has no tensor 'boxes'; its own outputs are 'output0', and its last inner tensors are "
        "'/model.22/Sigmoid_output_0', '/model.22/Concat_output_0', '/model.9/Concat_output_0'; "
    ) in refusal(path, outputs="boxes")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (
            TensorSpec("float32", (4, 7, 8)),
            "takes float32 [4, 6, 8] for 'x', and gets float32 tensor [4, 7, 8]; resize",
        ),
        (TensorSpec("float32", (6, 8, 4)), "'layout'"),
        (TensorSpec("uint8", (4, 6, 8)), "put to_tensor before it"),
        (image_spec("rgba", 8, 6), "put to_tensor before it"),
        (NamedSpec.of({"a": FRAME, "b": FRAME}), "takes the named tensors 'x': float32 [4, 6, 8]"),
    ],
)
def test_a_wrong_frame(tmp_path, spec, words):
    assert words in refusal(convolution(tmp_path / "m.onnx"), spec)


def test_several_outputs_are_refused_before_a_stage_that_takes_one_tensor(tmp_path):
    path = convolution(tmp_path / "m.onnx")
    for stage in ("top_k", "argmax", "flip"):
        assert "NAME.OUTPUT, can pick one" in refusal(path, then=[stage], outputs=["sums", "y"])


def test_a_truncated_onnx_file_is_refused(tmp_path):
    whole = (tmp_path / convolution(tmp_path / "m.onnx")).read_bytes()
    for length in range(0, len(whole), 37):
        (cut := tmp_path / f"{length}.onnx").write_bytes(whole[:length])
        assert "is not a whole ONNX file" in refusal(cut)


def test_a_damaged_onnx_file_is_refused_or_planned(tmp_path):
    g = Onnx(x=(1, 4, 6, 8))
    pooled = g.MaxPool(g.Conv("x", normal(0, 2, 4, 1, 1), strides=[1, 2], pads=[1, 0, 1, 0]), kernel_shape=[2, 2])
    whole = g.model(g.Softmax(g.Reshape(g.Resize(pooled, "", [1.0, 1, 2, 2]), [1, -1]), axis=1)).SerializeToString()
    rng, refused = np.random.default_rng(0), 0
    for trial in range(1500):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.choice([0, 1, 2, 3, 7, 127, 255, rng.integers(256)])
        (path := tmp_path / f"{trial}.onnx").write_bytes(damaged)
        try:
            harness.parse([{"network": {"model": path}}]).plan(FRAME, harness.schedules()["cpu"], 1)
        except JobError:
            refused += 1
    assert refused > 700


def test_external_data(tmp_path):
    path, frames = (
        convolution(tmp_path / "m.onnx", save_as_external_data=True, location="weights"),
        normal(0, 1, 4, 6, 8),
    )
    assert models.error(models.run(path, frames), models.by_onnxruntime(path, {"x": frames})["y"]) < 1e-5
    os.truncate(tmp_path / "weights", 100)
    assert "missing or damaged weights" in refusal(path)
    os.remove(tmp_path / "weights")
    assert "missing or damaged weights" in refusal(path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "outs").write_bytes(bytes(10_000))
    (tmp_path / "inner" / "m.onnx").write_bytes((tmp_path / "m.onnx").read_bytes().replace(b"weights", b"../outs"))
    assert "outside" in refusal(tmp_path / "inner" / "m.onnx")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: os.truncate(file, 300), "has 172 bytes of data in in/w.dat, whose header promises 480"),
        (lambda file: os.truncate(file, 0), "has a weight file, in/w.dat, that is not an NNEF tensor"),
        (lambda file: file.write_bytes(file.with_name("dw.dat").read_bytes()), "declares [5, 4, 3, 2] for in/w.dat"),
        (os.remove, "lacks the weight file in/w.dat"),
        (lambda file: file.symlink_to(file.rename(file.parents[2] / "w.dat")), "outside its folder"),
    ],
)
def test_a_bad_weight_file(tmp_path, damage, words):
    path = write(tmp_path / "model", "y = conv(x, w);")
    damage(tmp_path / "model" / "in" / "w.dat")
    assert words in refusal(path)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = conv(x, dw);", "the conv that makes 'y' cannot apply a filter of [8, 1, 3, 3]"),
        ("y = conv(x, w", "is not a valid NNEF graph"),
        ("v = variable(shape = [1], label = 'in/../../w'); y = x + v;", "outside its folder"),
        ("y = asin(acos(x));", "not supported: acos, asin"),
    ],
)
def test_a_bad_graph(tmp_path, body, words):
    assert words in refusal(write(tmp_path, body))


def test_a_fixed_batch_whose_items_depend_on_each_other_is_refused(tmp_path):
    assert "mixes the 3 items" in refusal(write(tmp_path, "y = x - mean_reduce(x, axes = [0]);", batch=3))


@pytest.mark.parametrize(
    ("name", "kind"), [("../up.dat", tarfile.REGTYPE), ("/root.dat", tarfile.REGTYPE), ("w.dat", tarfile.SYMTYPE)]
)
def test_an_archive_member_outside_the_folder_is_refused(tmp_path, name, kind):
    with tarfile.open(tmp_path / "m.tgz", "w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.type = kind
        archive.addfile(member, io.BytesIO())
    assert "outside its folder" in refusal(tmp_path / "m.tgz")


def test_files_that_are_not_models_are_refused(tmp_path):
    for name, words in (
        ("m.pt", "export it as ONNX"),
        ("m.tgz", "not a whole archive"),
        ("m.nnef", "not a valid NNEF"),
    ):
        (tmp_path / name).write_bytes(b"\x80\x02 something else")
        assert words in refusal(tmp_path / name)
    assert "is a folder with no graph.nnef" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent.onnx")


@pytest.mark.parametrize("is_node", [False, True])
def test_outputs_can_stop_short_of_a_constant_of_strings(tmp_path, is_node):
    g, labels = Onnx(x=(1, 4, 6, 8)), np.array(list("abcd"), object)
    table = g.Constant(value=numpy_helper.from_array(labels)) if is_node else labels
    path = g.save(tmp_path / "m.onnx", g.Gather(table, g.ArgMax(g.Relu("x", name="scores"), axis=1)))
    assert "has a tensor of type string, which is not supported" in refusal(path)
    frames = normal(0, 1, 4, 6, 8)
    np.testing.assert_array_equal(models.run(path, frames, outputs="scores"), frames.clip(0))


def test_a_compiled_model_never_gives_a_tensor_in_the_layout_that_it_was_moved_to(tmp_path):
    g, frames = Onnx(x=(1, 4, 6, 8)), normal(0, 1, 4, 6, 8)
    other = g.Transpose(g.Tanh("x"), perm=[0, 2, 3, 1], name="other")
    sums = g.Transpose(g.Conv("x", normal(1, 4, 4, 1, 1)), perm=[0, 2, 3, 1])
    path = g.save(tmp_path / "m.onnx", g.Relu(g.Add(sums, other, name="moved")))
    built = models.compiled(path, frames[0], str(tmp_path / "built"))
    (made,) = models.run(built, frames, outputs="other")
    np.testing.assert_allclose(made, np.tanh(frames[0]).transpose(1, 2, 0), atol=1e-6)
    assert "has no tensor 'moved'" in refusal(built, outputs="moved")


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda g: g.Conv("x", normal(0, 4, 4, 3, 3), auto_pad="same"), "has the auto_pad 'same', and these"),
        (lambda g: g.ConvTranspose("x", normal(0, 4, 4, 3, 3), auto_pad="SAME"), "has the auto_pad 'SAME', and these"),
        (lambda g: g.Gelu("x", approximate="erf"), "has the approximation 'erf', and these are supported: none, tanh"),
        (lambda g: g.DepthToSpace("x", blocksize=2, mode="dcr"), "has the mode 'dcr', and these"),
        (lambda g: g.SpaceToDepth("x", blocksize=2, mode="dcr"), "has the mode 'dcr', and these"),
        (lambda g: g.Resize("x", "", [1.0, 1, 2, 2], mode="area"), "has the mode 'area', and these"),
        (lambda g: g.Resize("x", "", [1.0, 1, 2, 2], nearest_mode="round"), "has the unknown rounding 'round'"),
        (lambda g: g.Resize("x", "", "", [1, 4, 3, 4], keep_aspect_ratio_policy="fit"), "policy 'fit', and these"),
    ],
)
def test_an_unknown_value_of_an_attribute_is_refused(tmp_path, build, words):
    g = Onnx(20, x=(1, 4, 6, 8))
    assert words in refusal(g.save(tmp_path / "m.onnx", build(g)))
