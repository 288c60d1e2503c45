"""Compares the kernels with SciPy, OpenCV, Pillow and FFmpeg."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from runner.frames.formats import FORMATS
from runner.frames.samples import unpack
from runner.frames.spec import TensorSpec, image_spec
from tests import oracles
from tests.conftest import ROOT, ffmpeg, needs_ffmpeg
from tests.harness import noise, parse, run_one

CAT = np.asarray(Image.open(ROOT / "data/photos/cat.png"))[:, :224]
RGB = image_spec("rgb24", 224, 150)


def max_error(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - b).max()


def on_cat(name, **keys):
    return run_one([{name: keys}], RGB, CAT)


def through_ffmpeg(spec, frame, filters, pix_fmt):
    source = ["-f", "rawvideo", "-pix_fmt", spec.format.name, "-s", f"{spec.width}x{spec.height}", "-i", "-"]
    made = ffmpeg(*source, "-vf", filters, "-pix_fmt", pix_fmt, "-f", "rawvideo", "-", stdin=frame.tobytes())
    return np.frombuffer(made, FORMATS[pix_fmt].dtype)


@pytest.mark.parametrize("border", ["replicate", "zero"])
@pytest.mark.parametrize("sigma", [0.1, 0.8, 3, 10, 100])
def test_blur_is_within_one_of_float64(sigma, border):
    for frame in (CAT, noise(RGB), np.where(CAT > 120, 255, 0).astype(np.uint8)):
        made = run_one([{"recursive_gaussian": {"sigma": sigma, "border": border}}], RGB, frame)
        assert max_error(made, oracles.deriche(frame, sigma, replicate=border == "replicate")) < 0.55


@pytest.mark.parametrize("order", [[1, 0], [0, 1], [2, 2], [2, 1]])
def test_derivatives_follow_float64(order):
    assert max_error(on_cat("recursive_gaussian", sigma=2, order=order), oracles.deriche(CAT, 2, order)) < 1e-3


@pytest.mark.parametrize(("order", "curve"), [(1, lambda x: x), (2, lambda x: x * x / 2)])
def test_derivatives_have_unit_gain(order, curve):
    frame = np.tile(curve(np.arange(-50, 50, dtype=np.float32)), (9, 1))
    made = run_one([{"recursive_gaussian": {"sigma": 2, "order": [order, 0]}}], TensorSpec("float32", (9, 100)), frame)
    assert made[4, 50, 0] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("sigma", [0.1, 7, 100, 10_000])
@pytest.mark.parametrize("name", ["gray", "gray10le"])
def test_a_flat_image_stays_flat(name, sigma):
    spec = image_spec(name, 301, 77)
    for level in (1, 77, spec.format.peak):
        flat = np.full(spec.shape, level, spec.dtype)
        assert (run_one([{"recursive_gaussian": {"sigma": sigma}}], spec, flat) == level).all()


def test_sigma_shrinks_with_a_subsampled_plane():
    spec = image_spec("nv12", 64, 48)
    frame = noise(spec)
    made = unpack(spec, run_one([{"recursive_gaussian": {"sigma": 6}}], spec, frame))
    for ours, given, sigma in zip(made, unpack(spec, frame), (6, 3, 3), strict=True):
        assert max_error(ours, oracles.deriche(given, sigma)) < 0.55


def test_lut_follows_opencv_and_spares_alpha_and_chroma():
    table = np.random.default_rng(0).integers(0, 256, 256, np.uint8)
    assert max_error(on_cat("lut", table=table), cv2.LUT(CAT, table)) == 0
    rgba, nv12 = image_spec("rgba", 33, 5), image_spec("nv12", 34, 6)
    frame = noise(rgba)
    expected = np.dstack([oracles.gamma(frame[..., :3], 2.2), frame[..., 3]])
    assert max_error(run_one([{"lut": {"gamma": 2.2}}], rgba, frame), expected) == 0
    frame = noise(nv12)
    assert max_error(run_one([{"lut": {"table": table}}], nv12, frame), np.vstack([table[frame[:6]], frame[6:]])) == 0


def test_lut_centres_signed_input_and_keeps_negative_entries():
    frame = np.array([-32768, -3, -2, -1, 0, 1, 2, 32767, 0], np.int16)
    made = run_one([{"lut": {"table": [-30000, -1, 5, 32767]}}], TensorSpec("int16", (9,)), frame)
    assert made.tolist() == [-30000, -30000, -30000, -1, 5, 32767, 32767, 32767, 5]


@pytest.mark.parametrize("size", [(97, 41), (112, 75), (500, 301)])
@pytest.mark.parametrize(("method", "flag"), [("bilinear", cv2.INTER_LINEAR), ("bicubic", cv2.INTER_CUBIC)])
def test_resize_follows_opencv(method, flag, size):
    assert max_error(on_cat("resize", size=size, method=method), cv2.resize(CAT, size, interpolation=flag)) <= 1


@pytest.mark.parametrize("size", [(97, 41), (56, 50), (1, 1)])
def test_area_follows_opencv(size):
    assert (
        max_error(on_cat("resize", size=size, method="area"), cv2.resize(CAT, size, interpolation=cv2.INTER_AREA)) <= 1
    )


@pytest.mark.parametrize("size", [(97, 41), (13, 200), (500, 301)])
@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_antialiased_resize_follows_pillow(method, size):
    expected = Image.fromarray(CAT).resize(size, Image.Resampling[method.upper()])
    assert max_error(on_cat("resize", size=size, method=method, antialias=True), np.asarray(expected)) <= 1


@pytest.mark.parametrize(("width", "height"), [(97, 41), (112, 75), (448, 450)])
def test_nearest_takes_the_sample_under_each_centre(width, height):
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in ((height, 150), (width, 224)))
    assert max_error(on_cat("resize", size=(width, height), method="nearest"), CAT[rows][:, columns]) == 0


def test_cover_and_letterbox_keep_the_aspect():
    small = cv2.resize(CAT, (112, 75))
    assert max_error(on_cat("resize", size="76x75", fit="cover"), small[:, 18:94]) <= 1
    boxed = ImageOps.expand(Image.fromarray(small), (0, 10), (9, 99, 199))
    assert max_error(on_cat("resize", size="112x95", fit="letterbox", fill=[9, 99, 199]), np.asarray(boxed)) <= 1


def test_geometry_follows_opencv():
    assert max_error(on_cat("flip", axis="horizontal"), cv2.flip(CAT, 1)) == 0
    assert max_error(on_cat("flip", axis="vertical"), cv2.flip(CAT, 0)) == 0
    assert max_error(on_cat("transpose"), cv2.transpose(CAT)) == 0
    assert max_error(on_cat("crop", size="100x50"), CAT[50:100, 62:162]) == 0
    padded = cv2.copyMakeBorder(CAT, 7, 3, 1, 5, cv2.BORDER_CONSTANT, value=(1, 2, 3))
    assert max_error(on_cat("pad", size="230x160", x=1, y=7, fill=[1, 2, 3]), padded) == 0


@needs_ffmpeg
@pytest.mark.parametrize(
    ("stage", "filters"),
    [
        ({"crop": {"size": "20x10", "x": 6, "y": 4}}, "crop=20:10:6:4"),
        ({"pad": {"size": "80x60", "x": 6, "y": 4}}, "pad=80:60:6:4"),
        ({"flip": {"axis": "horizontal"}}, "hflip"),
        ("transpose", "transpose=cclock_flip"),
    ],
)
def test_geometry_of_yuv_follows_ffmpeg(stage, filters):
    spec = image_spec("yuv420p", 64, 48)
    frame = noise(spec)
    assert max_error(run_one([stage], spec, frame).ravel(), through_ffmpeg(spec, frame, filters, "yuv420p")) == 0


def test_tensors_follow_opencv_both_ways():
    blob = cv2.dnn.blobFromImage(CAT, 1 / 64, mean=(128, 128, 128), swapRB=True)[0]
    assert max_error(on_cat("to_tensor", channels="bgr", scale="1/64", bias=-2), blob) == 0
    back = {"format": "bgr24", "scale": 64, "bias": 128}
    assert max_error(run_one([{"to_image": back}], TensorSpec("float32", blob.shape), blob), CAT[..., ::-1]) == 0
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    assert max_error(on_cat("to_tensor", mean=mean, std=std, layout="hwc"), (CAT / 255 - mean) / std) < 1e-6
    assert max_error(on_cat("to_tensor", dtype="float16", layout="hwc", scale=0.125), (CAT / 8).astype(np.float16)) == 0


def test_to_image_rounds_to_even_and_saturates():
    values = np.array([[0.5, 1.5, 2.5, -7, 300, np.nan, np.inf, -np.inf]], np.float32)
    assert run_one(["to_image"], TensorSpec("float32", (1, 8)), values).tolist() == [[0, 2, 2, 0, 255, 0, 255, 0]]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("nv12", cv2.COLOR_YUV2RGB_NV12),
        ("nv21", cv2.COLOR_YUV2RGB_NV21),
        ("yuv420p", cv2.COLOR_YUV2RGB_I420),
        ("yuyv422", cv2.COLOR_YUV2RGB_YUY2),
        ("uyvy422", cv2.COLOR_YUV2RGB_UYVY),
    ],
)
def test_yuv_to_rgb_follows_opencv(name, code):
    spec = image_spec(name, 64, 48)
    frame = noise(spec).clip(16, 235)
    assert max_error(run_one([{"convert": {"format": "rgb24"}}], spec, frame), cv2.cvtColor(frame, code)) <= 1


def test_gray_follows_pillow():
    assert max_error(on_cat("convert", format="gray"), np.asarray(Image.fromarray(CAT).convert("L"))) <= 1


def test_chroma_goes_down_by_averaging_and_up_as_opencv_scales():
    full, half = image_spec("yuv444p", 64, 48), image_spec("yuv420p", 64, 48)
    frame = noise(full)
    down = run_one([{"convert": {"format": "yuv420p"}}], full, frame)
    u = unpack(half, down)[1]
    assert max_error(u, frame[1].reshape(24, 2, 32, 2).mean(axis=(1, 3))) <= 0.5
    up = run_one([{"convert": {"format": "yuv444p", "chroma": "bilinear"}}], half, down)
    assert max_error(up[1], cv2.resize(u.astype(np.float32), (64, 48))) <= 0.5


@needs_ffmpeg
@pytest.mark.parametrize("colour_range", ["limited", "full"])
@pytest.mark.parametrize("matrix", ["bt601", "bt709", "bt2020"])
def test_matrices_and_ranges_follow_ffmpeg_both_ways(matrix, colour_range):
    exact = "flags=accurate_rnd+full_chroma_int+full_chroma_inp"
    yuv = on_cat("convert", format="yuv444p", matrix=matrix, range=colour_range)
    filters = f"scale=out_color_matrix={matrix}:out_range={colour_range}:{exact}"
    assert max_error(yuv.ravel(), through_ffmpeg(RGB, CAT, filters, "yuv444p")) <= 1
    spec = image_spec("yuv444p", 224, 150, matrix, colour_range)
    filters = f"scale=in_color_matrix={matrix}:in_range={colour_range}:{exact}"
    rgb = run_one([{"convert": {"format": "rgb24"}}], spec, yuv)
    assert max_error(rgb.ravel(), through_ffmpeg(spec, yuv, filters, "rgb24")) <= 1


@needs_ffmpeg
@pytest.mark.parametrize(
    ("source", "target"),
    [("nv12", "yuv420p"), ("yuv422p", "uyvy422"), ("bgra", "rgba"), ("rgb24", "gbrp"), ("yuv420p10le", "p010le")],
)
def test_repacking_gives_the_bytes_of_ffmpeg(source, target):
    spec = image_spec(source, 64, 48)
    frame = noise(spec)
    made = run_one([{"convert": {"format": target}}], spec, frame)
    assert max_error(made.ravel(), through_ffmpeg(spec, frame, "null", target)) == 0


def test_alpha_is_scaled_with_the_depth():
    pixels = np.arange(256, dtype=np.uint8).reshape(8, 8, 4)
    deep = run_one([{"convert": {"format": "rgba64le"}}], image_spec("rgba", 8, 8), pixels)
    np.testing.assert_array_equal(deep, pixels * np.uint16(257))


@pytest.mark.parametrize(("name", "made"), [("yuv420p", "yuv420p10le 4x4"), ("gbrp", "uint16 tensor [4, 4, 3]")])
def test_a_lut_chooses_the_formats_that_stored_goldens_have(name, made):
    stages = parse([{"lut": {"gamma": 2, "dtype": "uint16", "channels": "all"}}])
    assert str(stages.values(image_spec(name, 4, 4))[-1].spec).startswith(made)
