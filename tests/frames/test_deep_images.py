"""Image files with more than 8 bits a sample, against OpenCV, tifffile and FFmpeg."""

import cv2
import numpy as np
import pytest
import tifffile

from runner.errors import InputError, RunnerError
from runner.frames.spec import TensorSpec, image_spec
from runner.golden.diff import diff_files
from tests import files
from tests.conftest import ffmpeg, needs_ffmpeg
from tests.harness import noise

NAMES = {1: "gray16le", 3: "rgb48le", 4: "rgba64le"}


def deep(channels, seed=0):
    return noise(image_spec(NAMES[channels], 13, 7), seed)


def opencv_order(pixels):
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.ndim == 3 else pixels


KINDS = [("a.png", 1), ("a.png", 3), ("a.png", 4), ("a.tif", 1), ("a.tif", 3), ("a.tif", 4), ("a.pgm", 1), ("a.ppm", 3)]


@pytest.mark.parametrize(("name", "channels"), KINDS)
def test_sixteen_bits_both_ways(project, name, channels):
    pixels = deep(channels)
    cv2.imwrite(name, opencv_order(pixels))
    np.testing.assert_array_equal(files.arrays(path=name, format=NAMES[channels])[0], pixels, strict=True)
    files.write(f"ours-{name}", files.frames(image_spec(NAMES[channels], 13, 7), [pixels]))
    np.testing.assert_array_equal(cv2.imread(f"ours-{name}", cv2.IMREAD_UNCHANGED), opencv_order(pixels), strict=True)


@pytest.mark.parametrize(("name", "channels"), KINDS)
def test_goldens_and_diff_see_the_lowest_bit(project, name, channels):
    pixels, spec = deep(channels), image_spec(NAMES[channels], 13, 7)
    cv2.imwrite(name, opencv_order(pixels))
    cv2.imwrite(f"other-{name}", opencv_order(pixels ^ 1))
    assert [diff_files(each, name, {})[0] for each in (name, f"other-{name}")] == [True, False]
    assert [files.checked(files.frames(spec, [each]), path=name).status for each in (pixels, pixels ^ 1)] == [
        "pass",
        "fail",
    ]
    narrow = image_spec({1: "gray", 3: "rgb24", 4: "rgba"}[channels], 13, 7)
    (cut,) = files.read(path=name, format=narrow.format.name)
    assert NAMES[channels] in files.checked(cut, path=name).message


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_colour_as_eight_bits_is_its_high_byte_and_is_marked(project, name):
    cv2.imwrite(name, opencv_order(deep(3)))
    (by_default,), (as_asked,) = files.read(path=name), files.read(path=name, format="rgb24")
    np.testing.assert_array_equal(by_default.array(0), deep(3) >> 8)
    assert (by_default.spec.playback.lossless_format, as_asked.spec.playback.lossless_format) == ("rgb48le", "")


@needs_ffmpeg
def test_sixteen_bit_gray_with_alpha(project):
    pixels = deep(4)[..., 2:]
    ffmpeg(
        "-f", "rawvideo", "-pix_fmt", "ya16be", "-s", "13x7", "-i", "-", "a.png", stdin=pixels.astype(">u2").tobytes()
    )
    np.testing.assert_array_equal(files.arrays(path="a.png", format="rgba64le")[0], pixels[..., [0, 0, 0, 1]])


@pytest.mark.parametrize(("dtype", "name"), [("uint8", "rgb24"), ("uint16", "rgb48le"), ("float32", "rgbf32le")])
@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">", "compression": "lzw"}, {"tile": (16, 16), "compression": "zlib"}, {"bigtiff": True}],
)
def test_planar_tiff(project, dtype, name, options):
    pixels = noise(TensorSpec(dtype, (3, 21, 19)))
    tifffile.imwrite("a.tif", pixels, photometric="rgb", planarconfig="separate", **options)
    np.testing.assert_array_equal(files.arrays(path="a.tif", format=name)[0], np.moveaxis(pixels, 0, 2), strict=True)


def test_floats_are_read_as_they_are_or_refused(project):
    metres = np.array([[0.5, 80.25, -1, np.nan, np.inf]], np.float32)
    cv2.imwrite("a.tif", metres)
    np.testing.assert_array_equal(files.arrays(path="a.tif", format="grayf32le")[0], metres, strict=True)
    with pytest.raises(InputError, match="format: grayf32le"):
        files.read(path="a.tif")


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32", "float16", "float64"])
def test_samples_that_no_pixel_format_holds_are_tensors(project, dtype):
    samples = noise(TensorSpec(dtype, (5, 6)))
    tifffile.imwrite("a.tif", samples, compression="zlib")
    np.testing.assert_array_equal(files.arrays(path="a.tif")[0], samples, strict=True)
    as_floats = files.arrays(path="a.tif", format="grayf32le")[0]
    np.testing.assert_array_equal(as_floats, samples.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    "spec",
    [
        *(TensorSpec("int16", shape) for shape in ((5, 6), (5, 6, 1), (5, 6, 2), (5, 6, 3), (1, 5, 6))),
        *(TensorSpec("float32", shape) for shape in ((5, 6), (5, 6, 3), (3, 5, 6), (9, 5, 6))),
        TensorSpec("uint16", (5, 6, 4)),
        *(image_spec(name, 6, 5) for name in ("grayf32le", "rgbf32le", "rgbaf32le")),
    ],
    ids=str,
)
def test_tiff_holds_floats_and_tensors_and_serves_as_their_golden(project, spec):
    frame = noise(spec)
    assert files.checked(files.frames(spec, [frame]), update=True, path="a.tif").status == "pass"
    np.testing.assert_array_equal(tifffile.imread("a.tif"), frame.squeeze(), strict=True)
    assert files.checked(files.frames(spec, [frame]), path="a.tif").status == "pass"
    frame.reshape(-1).view(np.uint8)[0] ^= 1
    assert files.checked(files.frames(spec, [frame]), path="a.tif").status == "fail"


def test_deep_planar_rgb_is_written_as_planar_tiff(project):
    spec = image_spec("gbrp16le", 6, 5)
    files.write("a.tif", files.frames(spec, [frame := noise(spec)]))
    np.testing.assert_array_equal(tifffile.imread("a.tif"), frame[[2, 0, 1]])
    assert files.checked(files.frames(spec, [frame]), path="a.tif").status == "pass"


def test_twelve_bit_files_span_sixteen_bits_or_keep_their_values(project):
    samples = np.array([[0, 1, 2048, 4095]], np.uint16)
    project.write("a.pgm", b"P5 4 1 4095\n" + samples.astype(">u2").tobytes())
    assert files.arrays(path="a.pgm", format="gray16le")[0].tolist() == [[0, 16, 32776, 65535]]
    np.testing.assert_array_equal(files.arrays(path="a.pgm", format="gray12le")[0], samples)


@pytest.mark.parametrize(
    ("name", "extension", "better"),
    [("rgb48le", "jpg", "rgb24"), ("grayf32le", "png", "gray16le"), ("rgba64le", "ppm", "rgb48le")],
)
def test_a_file_that_would_lose_depth_is_refused(project, name, extension, better):
    spec = image_spec(name, 4, 4)
    with pytest.raises(RunnerError, match=f"format: {better}"):
        files.write(f"a.{extension}", files.frames(spec, [noise(spec)]))
