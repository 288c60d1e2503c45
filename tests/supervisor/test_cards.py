"""Whole runs on a real GPU. They skip on a machine without one."""

import numpy as np
import pytest
from PIL import Image

import runner
from tests import harness
from tests.conftest import ROOT

pytestmark = pytest.mark.skipif("card0" not in harness.schedules(), reason="no GPU")

NOISE = {"pattern": "noise", "format": "rgba", "size": "640x360", "frames": 203}
BLUR = [{"recursive_gaussian": {"sigma": 4}}, {"lut": {"gamma": 2.2}}, "transpose"]


def test_the_examples_match_the_goldens_made_on_a_cpu(project):
    outcome = project.run(ROOT / "jobs", "--devices", "gpu", "--verify")
    assert outcome.code == 0, outcome.out
    assert {executor["devices"][0][:3] for executor in outcome.executors.values()} == {"gpu"}


def test_cases_wait_for_a_gpu_and_match_the_goldens_made_on_cores(project):
    executor = {"input": NOISE, "pipeline": [{"lut": {"gamma": "$gamma"}}], "golden": "$gamma.framehash"}
    job = project.job(executor, matrix={"gamma": [0.5, 1.5, 2.2]})
    assert runner.run(job, devices="cpu", update_golden=True)
    result = runner.run(job)
    assert result
    assert {device[:3] for case in result.jobs for device in case.executors[0].devices} == {"gpu"}


@pytest.mark.parametrize("devices", [["gpu:0"], ["gpu:0", "cpu"]])
def test_any_devices_give_the_bytes_of_the_cpu_in_order(project, devices):
    executor = {"input": NOISE, "pipeline": BLUR, "golden": "g.framehash"}
    assert project.run(project.job(executor | {"devices": "cpu"}), "--update-golden").code == 0
    result = project.run(project.job(executor | {"devices": devices, "batch": 4})).only
    assert (result["status"], result["golden"]["checked"]) == ("pass", 203)
    assert min(result["busy"].values()) > 0


@pytest.mark.parametrize("pipeline", [[{"resize": {"size": "64x64", "fit": "letterbox"}}, *BLUR], BLUR])
def test_photos_of_mixed_sizes(project, pipeline):
    rng = np.random.default_rng(0)
    for number, size in enumerate([*rng.integers(1, 500, (30, 2)), (3000, 4000), (9, 9)]):
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(f"{number}.bmp")
    executor = {"input": "*.bmp", "pipeline": pipeline, "golden": "g.framehash", "batch": 3}
    assert project.run(project.job(executor | {"devices": "cpu"}), "--update-golden").code == 0
    assert project.run(project.job(executor | {"devices": "gpu:0"})).code == 0


@pytest.mark.parametrize(
    ("body", "status"),
    [("out[1L << 42] = 1;", "error"), ("while (*(volatile __global uchar *)in != 77) out[0]++;", "timeout")],
)
def test_a_faulty_kernel_ends_only_its_executor_and_frees_the_card(project, body, status):
    project.write("k.cl", f"__kernel void k(__global const uchar *in, __global uchar *out) {{ {body} }}")
    bars = {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 2}
    faulty = {"name": "faulty", "devices": "gpu:0", "input": bars, "pipeline": [{"kernel": {"source": "k.cl"}}]}
    first = project.job(faulty | {"timeout": 8}, {"name": "beside", "devices": "cpu", "input": NOISE})
    later = project.job({"name": "after", "devices": "gpu:0", "input": NOISE, "pipeline": BLUR}, file="later.yaml")
    outcome = project.run(first, later)
    assert outcome.statuses == {"faulty": status, "beside": "pass", "after": "pass"}
    assert "k.cl" in outcome.executors["faulty"]["message"]


def test_verify_guards_a_kernel(project):
    project.write("k.cl", "__kernel void k(__global const uchar *in, __global uchar *out) { out[COUNT] = 1; }")
    job = project.job({"devices": "gpu:0", "input": NOISE, "pipeline": [{"kernel": {"source": "k.cl"}}]})
    assert "1 byte, up to 1 past the end" in project.run(job, "--verify").only["message"]


def test_pipeline():
    frames = [np.full((side, 2 * side, 3), side, np.uint8) for side in range(1, 40)]
    with runner.Pipeline([{"resize": {"size": "4x4"}}], "gpu:0", "rgb24") as pipeline:
        assert [made.max() for made in pipeline.map(frames)] == list(range(1, 40))


@pytest.mark.parametrize("given_as", [list, iter])
def test_large_arrays_are_uploaded_from_the_shared_memory(given_as):
    rng = np.random.default_rng(0)
    pictures = [rng.integers(0, 256, (side, 1920, 3), np.uint8) for side in (1080, 1080, 1080, 1080, 301)]
    order = rng.integers(0, 5, 300)
    with runner.Pipeline(["flip"], "gpu:0", "rgb24") as pipeline:
        for at, made in zip(order, pipeline.map(given_as([pictures[at] for at in order])), strict=True):
            assert np.array_equal(made, pictures[at][:, ::-1])


def test_photos_of_rising_size_through_a_stage_with_scratch_memory(project):
    rng = np.random.default_rng(0)
    for number, width in enumerate((1280, 1600, 1920, 2200, 2400, 2592)):
        Image.fromarray(rng.integers(0, 256, (width * 3 // 4, width, 3), np.uint8)).save(f"{number}.bmp")
    executor = {"input": "*.bmp", "pipeline": BLUR[:1], "golden": "g.framehash"}
    assert project.run(project.job(executor | {"devices": "cpu", "depth": 1}), "--update-golden").code == 0
    for depth in (2, 4, 8):
        assert project.run(project.job(executor | {"devices": "gpu:0", "depth": depth})).code == 0
