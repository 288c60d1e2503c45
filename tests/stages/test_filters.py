"""Compares convolve, median, erode and dilate with OpenCV and SciPy, and checks what they refuse."""

import cv2
import numpy as np
import pytest

from runner.errors import JobError
from runner.frames.samples import unpack
from runner.frames.spec import TensorSpec, image_spec
from runner.stages.filters.taps import passes_of
from tests import harness
from tests.harness import device_output, noise, run_one
from tests.stages.test_oracles import CAT, RGB, max_error
from tests.stages.test_schedules import SHARPEN, SOBEL, UNEVEN

BORDERS = {"replicate": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT_101, "zero": cv2.BORDER_CONSTANT}
BINOMIAL = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("kernel", [SHARPEN, SOBEL, UNEVEN, BINOMIAL.tolist(), [[0.5, 0.25]], [[1], [2], [-2]]])
def test_the_reference_of_convolve_is_filter2d_rounded(kernel, border):
    for frame in (CAT, CAT[:2, :3].copy()):
        spec = image_spec("rgb24", *frame.shape[1::-1])
        made = harness.reference([{"convolve": {"kernel": kernel, "border": border}}], spec, frame)
        exact = cv2.filter2D(frame.astype(float), -1, np.array(kernel, float), borderType=BORDERS[border])
        assert max_error(made, exact.clip(0, 255)) < 0.501


def test_sharpening_several_strips_gives_opencvs_bytes():
    frame = noise(spec := image_spec("rgb48le", 3001, 150))
    expected = cv2.filter2D(frame, -1, np.array(SHARPEN, float), borderType=cv2.BORDER_REPLICATE)
    np.testing.assert_array_equal(run_one([{"convolve": {"kernel": SHARPEN}}], spec, frame), expected)


def test_a_gaussian_is_scaled_down_with_a_subsampled_plane():
    frame = noise(spec := image_spec("nv12", 4500, 140))
    made = run_one([{"convolve": {"gaussian": 1.7, "border": "reflect"}}], spec, frame)
    for before, after, sigma in zip(unpack(spec, frame), unpack(spec, made), (1.7, 0.85, 0.85), strict=True):
        assert max_error(after, cv2.GaussianBlur(before.copy(), (0, 0), sigma)) <= 2  # OpenCV's weights have 8 bits.


@pytest.mark.parametrize("sigma", [0.1, 0.6, 2, 11])
def test_a_gaussian_of_floats_is_opencvs(sigma):
    frame = noise(spec := image_spec("grayf32le", 90, 70))
    made = harness.reference([{"convolve": {"gaussian": sigma}}], spec, frame)
    assert max_error(made, cv2.GaussianBlur(frame, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)) < 1e-6


def test_an_element_type_keeps_the_signs_and_the_stored_order_of_channels():
    made = harness.reference([{"convolve": {"kernel": SOBEL, "format": "int16"}}], image_spec("bgr24", 224, 150), CAT)
    np.testing.assert_array_equal(made, cv2.Sobel(CAT, cv2.CV_16S, 1, 0, borderType=cv2.BORDER_REPLICATE), strict=True)


def test_a_column_times_a_row_takes_two_passes():
    saved = (cv2.getGaussianKernel(21, 2) * cv2.getGaussianKernel(9, 1).T).astype(np.float32)
    kernels = BINOMIAL, saved, np.ones((9, 9)), SHARPEN, UNEVEN, np.ones((9, 9)) + 1e-4 * np.eye(9)
    assert [len(passes_of(np.array(kernel, float))) for kernel in kernels] == [2, 2, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("stage", "spec", "message"),
    [
        ({"convolve": {}}, RGB, "needs either 'kernel' or 'gaussian'"),
        ({"convolve": {"kernel": SOBEL, "gaussian": 1}}, RGB, "needs either 'kernel' or 'gaussian'"),
        ({"convolve": {"kernel": [1] * 128}}, RGB, "at most 127, not 128x1"),
        ({"convolve": {"kernel": "absent.txt"}}, RGB, "absent.txt"),
        ({"convolve": {"kernel": SOBEL, "format": "gray"}}, RGB, "rgb24 can become"),
        ({"convolve": {"kernel": SOBEL, "format": "int16"}}, image_spec("nv12", 8, 8), "channels of one size"),
        ({"convolve": {"gaussian": 1}}, TensorSpec("int32", (8, 8)), "takes samples of"),
    ],
)
def test_refusals(stage, spec, message):
    with pytest.raises(JobError, match=message):
        device_output([stage], spec)
