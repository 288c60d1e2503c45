"""Bayer formats: their bytes, their names, and what stages and outputs do with a mosaic."""

import re

import numpy as np
import pytest
from PIL import Image

from runner.errors import JobError, RunnerError
from runner.frames.formats import ORDERS
from runner.frames.samples import pack, unpack
from runner.frames.sources.keys import InputKeys
from runner.frames.spec import image_spec
from tests import files, harness

LEVELS = {"r": 900, "g": 500, "b": 100}


def coloured(order, width, height):
    """Returns the samples of a mosaic in which each colour has a level of its own."""
    return np.array([[LEVELS[order[y % 2 * 2 + x % 2]] for x in range(width)] for y in range(height)], np.uint16)


@pytest.mark.parametrize(
    ("name", "stored", "samples"),
    [
        ("bayer_rggb10p", [0xFF, 0x00, 0x80, 0x12, 0b00_10_01_11], [0x3FF, 0x001, 0x202, 0x048]),
        ("bayer_rggb10p", [0xFF, 0x01, 0, 0, 0b10_01], [0x3FD, 0x006]),
        ("bayer_bggr12p", [0xAB, 0x12, 0x3C, 0x00, 0xFF, 0xF1], [0xABC, 0x123, 0x001, 0xFFF]),
    ],
)
def test_mipi_packing_has_the_first_pixel_in_the_lowest_bits(name, stored, samples):
    spec = image_spec(name, len(samples), 1)
    assert unpack(spec, np.uint8([stored]))[0].tolist() == [samples]
    assert pack(spec, [np.uint16([samples])]).tolist() == [stored]


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("SGRBG10_CSI2P", "bayer_grbg10p"),
        ("SBGGR12_CSI2P", "bayer_bggr12p"),
        ("V4L2_PIX_FMT_SRGGB10P", "bayer_rggb10p"),
        ("SGBRG14", "bayer_gbrg14le"),
        ("SRGGB8", "bayer_rggb8"),
        ("BA10", "bayer_grbg10le"),
        ("BYR2", "bayer_bggr16le"),
        ("pgAA", "bayer_grbg10p"),
        ("pGAA", "bayer_gbrg10p"),
        ("bayer_rggb16", "bayer_rggb16le"),
    ],
)
def test_the_names_of_v4l2_and_libcamera(alias, name):
    assert files.parse(InputKeys, path="dump.raw", format=alias, size="8x8").format == name


def test_a_stride_counts_bytes_and_need_not_be_whole_groups(project):
    rows = np.random.default_rng(0).integers(0, 256, (2, 6, 32), np.uint8)
    project.write("dump.raw", rows.tobytes())
    read = files.arrays(path="dump.raw", format="bayer_rggb10p", size="20x6", stride=32)
    np.testing.assert_array_equal(read, rows[..., :25])


@pytest.mark.parametrize("extension", ["png", "tiff", "pgm"])
@pytest.mark.parametrize(("name", "dtype"), [("bayer_grbg8", np.uint8), ("bayer_grbg16le", np.uint16)])
def test_a_gray_image_file_holds_a_mosaic(project, name, dtype, extension):
    samples = coloured("grbg", 7, 4).astype(dtype)
    Image.fromarray(samples).save(f"dump.{extension}")
    (frame,) = files.read(path=f"dump.{extension}", format=name)
    assert frame.spec.format.name == name
    np.testing.assert_array_equal(frame.array(0), samples, strict=True)


@pytest.mark.parametrize(
    ("mode", "name", "message"),
    [
        ("RGB", "bayer_rggb8", "a mosaic is stored as gray"),
        ("I;16", "bayer_rggb12le", "write bayer_rggb16le, and 'white: 4095' on demosaic"),
        ("I;16", "RAW10", "does not give the order of the colours; write bayer_rggb10le or bayer_rggb10p"),
    ],
)
def test_a_format_that_does_not_describe_the_file_is_refused(project, mode, name, message):
    Image.new(mode, (8, 8)).save("dump.png")
    with pytest.raises(RunnerError, match=re.escape(message)):
        files.read(path="dump.png", format=name)


@pytest.mark.parametrize("storage", ["10p", "12le"])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("width", "height"), [(8, 6), (7, 6), (8, 5)])
def test_stages_that_move_pixels_keep_track_of_the_order(order, storage, width, height):
    spec = image_spec(f"bayer_{order}{storage}", width, height)
    frame = pack(spec, [coloured(order, width, height)])
    crops = ({"crop": {"size": "4x3", "x": x, "y": y}} for x in (0, 1) for y in (0, 1))
    for stage in ("flip", {"flip": {"axis": "vertical"}}, "transpose", *crops):
        made = harness.device_output([stage], spec)
        samples = unpack(made, harness.reference([stage], spec, frame))[0]
        np.testing.assert_array_equal(samples, coloured(made.format.order, made.width, made.height), str(stage))
    assert harness.device_output([{"pad": {"size": "12x8", "x": 1, "y": 1}}], spec).format.order == order[::-1]


def test_lut_and_expr_work_on_the_samples_of_a_mosaic():
    spec, samples = image_spec("bayer_gbrg10p", 40, 4), coloured("gbrg", 40, 4)
    pipeline = [{"lut": {"table": list(range(1023, -1, -1)), "channels": "r"}}, {"expr": {"value": "x * 3 - 350"}}]
    assert harness.device_output(pipeline, spec) == spec
    expected = np.select([samples == LEVELS["r"], samples == LEVELS["g"]], [123 * 3 - 350, 1023], 0)
    np.testing.assert_array_equal(unpack(spec, harness.run_one(pipeline, spec, pack(spec, [samples])))[0], expected)


def test_to_tensor_makes_one_channel_of_a_mosaic():
    spec, samples = image_spec("bayer_gbrg10p", 41, 4), coloured("gbrg", 41, 4)
    made = harness.run_one([{"to_tensor": {"scale": 0.5}}], spec, pack(spec, [samples]))
    np.testing.assert_array_equal(made, [samples / 2])


@pytest.mark.parametrize(
    "stage",
    [
        {"resize": {"size": "8x8"}},
        {"recursive_gaussian": {"sigma": 1}},
        {"convolve": {"gaussian": 1}},
        {"convert": {"format": "rgb24"}},
        {"convert": {"format": "gray"}},
        {"color_matrix": {"matrix": np.eye(3).tolist()}},
        {"pad": {"size": "80x80", "fill": [1, 2, 3]}},
        {"expr": {"value": "x", "format": "gray"}},
        {"median": {"size": 3}},
        "measure",
    ],
)
def test_a_stage_that_would_mix_the_colours_says_to_demosaic_first(stage):
    with pytest.raises(JobError, match="demosaic it first"):
        harness.parse([stage]).values(image_spec("bayer_rggb8", 64, 48))


def test_mosaics_of_different_orders_do_not_mix():
    pipeline = ["flip", {"expr": {"value": "x - source"}}]
    with pytest.raises(JobError, match=re.escape("mosaics of its own order")):
        harness.parse(pipeline).values(image_spec("bayer_rggb8", 64, 48))


def test_a_golden_counts_a_packed_mosaic_in_levels(project):
    spec, samples = image_spec("bayer_grbg10p", 8, 4), coloured("grbg", 8, 4)
    project.write("golden.raw", pack(spec, [samples]).tobytes())
    samples[2, 5] -= 3
    changed = files.frames(spec, [pack(spec, [samples])])
    assert files.checked(changed, path="golden.raw", atol=3).status == "pass"
    verdict = files.checked(changed, path="golden.raw", atol=2)
    assert verdict.status == "fail" and "(r), x 5, y 2: 897, expected 900" in verdict.message


def test_a_picture_file_refuses_a_mosaic(project):
    source = {"pattern": "bars", "format": "SRGGB10_CSI2P", "size": "64x48", "frames": 1}
    outcome = project.run(project.job({"input": source, "output": "out.png"}))
    assert outcome.code == 2 and "demosaic it first" in " ".join(outcome.err.split())
