import numpy as np
import pytest

from runner.frames.spec import image_spec
from tests import harness

PREPROCESSING = [{"convert": {"format": "rgb24"}}, {"resize": {"size": "224x224"}}, {"to_tensor": {}}]
FUSABLE = [
    {"convert": {"format": "rgb24"}},
    {"convert": {"format": "yuv420p"}},
    {"convert": {"format": "gray"}},
    {"resize": {"size": "40x30"}},
    {"resize": {"size": "51x47", "method": "nearest", "fit": "letterbox"}},
    {"flip": {"axis": "horizontal"}},
    {"lut": {"gamma": 1.8}},
    "transpose",
]


def plan(pipeline, spec, frame_capacity=None):
    return harness.parse(pipeline).plan(spec, harness.schedules()["cpu"], 1, frame_capacity)


def test_preprocessing_is_one_launch_with_nothing_stored_between():
    made = plan(PREPROCESSING, image_spec("nv12", 1920, 1080))
    assert ([step.label for step in made.steps], made.scratch_bytes) == (["convert + resize + to_tensor"], [])


def test_a_new_size_needs_no_new_kernel():
    sizes = [(640, 480), (33, 1999), (4000, 3000)]
    assert (
        len(
            {plan(PREPROCESSING, image_spec("rgb24", *size), frame_capacity=1 << 20).steps[0].program for size in sizes}
        )
        == 1
    )


@pytest.mark.parametrize("seed", range(10))
def test_fused_stages_give_the_bytes_of_the_stages_run_apart(seed):
    pipeline = [FUSABLE[at] for at in np.random.default_rng(seed).integers(len(FUSABLE), size=4)]
    spec = image_spec("nv12", 67, 45)
    frame = harness.noise(spec, seed)
    fused = harness.run_one(pipeline, spec, frame)
    assert len(plan(pipeline, spec).steps) < len(pipeline)
    for stage in pipeline:
        spec, frame = plan([stage], spec).output_spec, harness.run_one([stage], spec, frame)
    np.testing.assert_array_equal(fused, frame, strict=True)
