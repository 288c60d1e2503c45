import json
import os

import numpy as np
import pytest
import typer
import yaml
from PIL import Image
from typer.testing import CliRunner

from runner.cli.app import app
from runner.errors import JobError
from runner.frames.sources.keys import InputKeys


def printed_job(*args):
    return CliRunner().invoke(app, ["apply", *args, "--print-job"], catch_exceptions=False).output


def test_it_runs_the_stages_and_the_printed_job_does_the_same(project):
    clip = np.random.default_rng(0).integers(0, 256, (7, 6, 12), np.uint8)
    project.write("my $clip: 1e3.raw", clip.tobytes())
    args = ["my $clip: 1e3.raw", "--format", "gray", "--size", "10x6", "--stride", "12", "--every", "3"]
    args += ["-s", "transpose: {as: turned}", "-s", "measure", "-o", "-", "-o", "{path: out/$a.npy, from: turned}"]
    project.write("job.yaml", printed_job(*args))
    assert not os.path.exists("out")
    for command in (["apply", *args], ["run", "job.yaml"]):
        outcome = project.cli(*command)
        assert outcome.code == 0, outcome.err
        np.testing.assert_array_equal(np.load("out/$a.npy"), clip[::3, :, :10].transpose(0, 2, 1))
        assert [json.loads(line)["max"] for line in outcome.out.splitlines()] == list(clip[::3, :, :10].max((1, 2)))
        os.remove("out/$a.npy")


@pytest.mark.slow
def test_several_inputs_are_converted_without_a_stage(project):
    photos = np.random.default_rng(1).integers(0, 256, (2, 5, 7, 3), np.uint8)
    for name, photo in zip("ab", photos, strict=True):
        Image.fromarray(photo).save(f"{name}.png")
    assert project.cli("apply", "a.png", "b.png", "-o", "%stem.bmp", "-q").code == 0
    np.testing.assert_array_equal([np.asarray(Image.open(f"{name}.bmp")) for name in "ab"], photos)
    before = (project / "a.png").read_bytes()
    assert project.cli("apply", "a.png", "-s", "flip", "-o", "a.png").code == 2
    assert (project / "a.png").read_bytes() == before


def test_every_key_of_an_input_is_a_flag():
    flags = {flag for each in typer.main.get_command(app).commands["apply"].params for flag in each.opts}
    assert {f"--{key.replace('_', '-')}" for key in InputKeys.model_fields} - flags == {"--path"}


def test_the_printed_job_has_numbers_lists_and_flags_as_one_would_write_them(project):
    flags = ["--dtype", "float32", "--shape", "3,8,8", "--fps", "0.5", "--loop", "--frames", "9", "--devices", "cpu:0"]
    text = printed_job("1e3", *flags, "-s", "[flip, transpose]", "-o", "0o7")
    source = {"path": "1e3", "dtype": "float32", "shape": [3, 8, 8], "fps": 0.5, "frames": 9, "loop": True}
    executor = {"devices": "cpu:0", "input": source, "pipeline": ["flip", "transpose"], "output": "0o7"}
    assert yaml.safe_load(text) == {"executors": [executor]}
    assert "'1e3'" in text and "'0o7'" in text  # YAML 1.2 would read them as numbers.


def test_a_stage_may_be_a_pipeline_file(project):
    project.write("my prep.yaml", "pipeline: [flip]")
    (executor,) = yaml.safe_load(printed_job("a.png", "-s", "my prep.yaml", "-o", "b.png"))["executors"]
    assert executor["pipeline"] == "my prep.yaml"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "name an INPUT or a --pattern"),
        (["a.png", "--every", "x"], "--every: expected a number, not 'x'"),
        (["a.png", "-s", "resize: {sise: 4x4}"], "-s 'resize: {sise: 4x4}': sise: unknown key 'sise'; did you mean"),
        (["a.png", "-s", "resize=4x4"], "write its keys as in 'resize: {key: value}'"),
        (["a.png", "-s", "resize 4x4"], "write its keys as in 'resize: {key: value}'"),
        (["a.png", "-s", "flip", "-s", "prep.yaml"], "prep.yaml is a whole pipeline"),
        (["a.png", "-s", "resize: {size: 4x4"], "close each [ and {"),
        (["a.png", "-o", "{path: b.png, crf: 1}"], "crf: applies only to video"),
    ],
)
def test_an_error_names_the_argument(project, args, message):
    with pytest.raises(JobError) as refusal:
        printed_job(*args, "-o", "out.png")
    assert message in str(refusal.value)
