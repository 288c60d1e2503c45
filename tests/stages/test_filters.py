"""Compares convolve, median, erode and dilate with OpenCV, and checks what they refuse."""

import cv2
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from runner.errors import JobError
from runner.frames.samples import unpack
from runner.frames.spec import TensorSpec, image_spec
from runner.stages.filters.taps import passes_of
from tests import harness
from tests.harness import device_output, noise, run_one
from tests.stages.test_oracles import CAT, RGB, max_error
from tests.stages.test_schedules import LARGE, SHARPEN, SOBEL, UNEVEN

BORDERS = {"replicate": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT_101, "zero": cv2.BORDER_CONSTANT}
BINOMIAL = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("kernel", [SHARPEN, SOBEL, UNEVEN, LARGE, BINOMIAL.tolist(), [[0.5, 0.25]], [[1], [2], [-2]]])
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


@pytest.mark.parametrize("shape", [(31, 31), (127, 100)])
def test_the_spectra_of_a_large_kernel_keep_16_bits(shape, tmp_path):
    kernel, frame = np.random.default_rng(0).random(shape), noise(spec := image_spec("gray16le", 300, 280))
    np.save(tmp_path / "kernel.npy", kernel := kernel / kernel.sum())
    made = harness.reference([{"convolve": {"kernel": str(tmp_path / "kernel.npy")}}], spec, frame)
    assert max_error(made, cv2.filter2D(frame.astype(float), -1, kernel, borderType=cv2.BORDER_REPLICATE)) < 0.55


def photo(name, width, height):
    """Returns a frame that spans several strips and bands, with smooth areas, edges and noise."""
    frame = cv2.resize(CAT if name == "rgb24" else CAT[..., 1].copy(), (width, height))
    frame = frame * np.uint16(257) if name == "gray16le" else frame
    frame[40:70] = noise(spec := image_spec(name, width, height))[40:70]
    frame[90:, ::50], frame[100:120, 30:700] = 0, spec.format.peak
    return spec, frame


@pytest.mark.parametrize("schedule", harness.schedules())
@pytest.mark.parametrize(
    ("name", "size"),
    [("rgb24", 5), ("gray", 21), *(pytest.param("gray", size, marks=pytest.mark.slow) for size in (3, 7, 9, 11, 255))],
)
def test_median_gives_opencvs_bytes(name, size, schedule):
    spec, frame = photo(name, 1100, 141)
    made = harness.run([{"median": {"size": size}}], spec, [frame], schedule)[0]
    np.testing.assert_array_equal(made, cv2.medianBlur(frame, size))


def test_a_tall_gaussian_over_several_strips_and_bands():
    spec, frame = photo("rgb24", 1500, 171)
    expected = cv2.GaussianBlur(frame.astype(float), (37, 37), 6, borderType=cv2.BORDER_REPLICATE)
    assert max_error(run_one([{"convolve": {"gaussian": 6}}], spec, frame), expected) < 0.501


def test_a_large_median_at_16_bits():
    spec, frame = photo("gray16le", 300, 141)
    expected = np.median(sliding_window_view(np.pad(frame, ((4, 4), (5, 5)), "edge"), (9, 11)), axis=(2, 3))
    np.testing.assert_array_equal(run_one([{"median": {"size": "11x9"}}], spec, frame), expected)


def test_erode_and_dilate_give_opencvs_bytes():
    spec, frame = photo("gray", 17000, 141)
    expected = cv2.dilate(cv2.erode(frame, np.ones((7, 18), np.uint8)), None)
    np.testing.assert_array_equal(run_one([{"erode": {"size": "18x7"}}, "dilate"], spec, frame), expected)


@pytest.mark.slow
@pytest.mark.parametrize("schedule", harness.schedules())
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (5, 17), (65, 64), (1023, 1023)])
def test_dilate_of_any_size_gives_opencvs_bytes(size, schedule):
    spec, frame = photo("gray", 1100, 141)
    made = harness.run([{"dilate": {"size": list(size)}}], spec, [frame // 2 + noise(spec) // 255], schedule)[0]
    np.testing.assert_array_equal(made, cv2.dilate(frame // 2 + noise(spec) // 255, np.ones(size[::-1], np.uint8)))


def test_floats_have_one_order_with_nan_and_signed_zeros():
    row = np.array([[-np.nan, -np.inf, -2, -1, -0.0, 0, 1, np.inf, np.nan]], np.float32)
    made = harness.reference([{"erode": {"size": "2x1"}}], TensorSpec("float32", row.shape), row)
    assert made[0, 1:].tobytes() == row[0, :-1].tobytes()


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
        ({"median": {"size": 4}}, RGB, "4x4 has no centre; give it odd sides, such as 5x5"),
        ({"median": {"size": 257}}, RGB, "expected a side from 1 to 255"),
        ({"median": {"size": 33}}, TensorSpec("float32", (8, 8)), "at most 31"),
        ({"erode": {"size": "3x0"}}, RGB, "expected a side from 1 to 1023"),
        ({"dilate": {"size": 2.5}}, RGB, "expected a side from 1 to 1023"),
    ],
)
def test_refusals(stage, spec, message):
    with pytest.raises(JobError, match=message):
        device_output([stage], spec)
