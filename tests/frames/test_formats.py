"""Every pixel format, against FFmpeg in both directions."""

import cv2
import numpy as np
import pytest

from runner.errors import InputError, JobError
from runner.frames.formats import FORMATS
from runner.frames.samples import pack, unpack
from runner.frames.spec import image_spec
from tests import files
from tests.conftest import ffmpeg, needs_ffmpeg
from tests.harness import noise

# FFmpeg 5 cannot convert these, so their layouts are checked: the indices of each component's samples in a 2x2 frame.
BY_LAYOUT = {
    "yv12": [[0, 1, 2, 3], [5], [4]],
    "nv16": [[0, 1, 2, 3], [4, 6], [5, 7]],
    "p012le": [[0, 1, 2, 3], [4], [5]],
    "rgbf32le": [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]],
    "rgbaf32le": [[0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15]],
}
MOSAICS = [name for name in FORMATS if name.startswith("bayer")]  # test_mosaics.py has these.
WORDS = ("rgb565le", "bgr565le", "rgb555le")


def planar_twin(fmt):
    """Returns a format with a plane for each component, into which FFmpeg converts `fmt` without loss."""
    if fmt.model == "gray":
        return fmt.name
    layout = {(0, 0): "yuv444p", (1, 0): "yuv422p", (1, 1): "yuv420p"}[fmt.chroma]
    layout = layout if fmt.model == "yuv" else "gbrap" if len(fmt.components) == 4 else "gbrp"
    return layout + ("" if fmt.depth == 8 else "f32le" if fmt.is_float else f"{fmt.depth}le")


def as_twin(spec, frame):
    components = unpack(spec, frame)
    order = [1, 2, 0, 3] if spec.format.model == "rgb" else [0, 1, 2]
    return b"".join(components[at].tobytes() for at in order if at < len(components))


def within_ffmpegs_reach(spec, components):
    """Avoids values that FFmpeg's scaler changes: it rounds high alpha up, and zeroes some odd widths' last column."""
    if len(components) == 4 and spec.dtype == "uint8":
        components[3] >>= 1
    if spec.width % 2 and spec.format.name in ("yuyv422", "uyvy422", "yvyu422", "p010le", "p016le"):
        for samples in components[spec.format.name[0] == "p" :]:
            samples[:, -1] = 0
    return components


def converted(data, source, target, size):
    raw = ["-f", "rawvideo", "-pix_fmt"]
    return ffmpeg(*raw, source, "-s", size, "-i", "-", *raw, target, "-", stdin=data)


@needs_ffmpeg
@pytest.mark.parametrize(("width", "height"), [(34, 18), (33, 17)])
@pytest.mark.parametrize("name", sorted(set(FORMATS) - {*MOSAICS, *BY_LAYOUT, "rgbp", "bgrp", *WORDS}))
def test_ffmpeg_reads_what_we_write_and_we_read_what_it_writes(project, name, width, height):
    spec, size = image_spec(name, width, height), f"{width}x{height}"
    clip = [pack(spec, within_ffmpegs_reach(spec, unpack(spec, noise(spec, seed)))) for seed in range(2)]
    planar, twin = b"".join(as_twin(spec, frame) for frame in clip), planar_twin(spec.format)
    files.write("ours.raw", files.frames(spec, clip))
    assert converted((project / "ours.raw").read_bytes(), name, twin, size) == planar
    project.write("theirs.raw", converted(planar, twin, name, size))
    assert b"".join(as_twin(spec, each) for each in files.arrays(path="theirs.raw", format=name, size=size)) == planar


@pytest.mark.parametrize("name", BY_LAYOUT)
def test_layouts_that_ffmpeg_cannot_convert(name):
    spec = image_spec(name, 2, 2)
    frame = (np.arange(spec.count) * (16 if name == "p012le" else 1)).astype(spec.dtype)
    assert [samples.ravel().tolist() for samples in unpack(spec, frame)] == BY_LAYOUT[name]


@needs_ffmpeg
@pytest.mark.parametrize("name", WORDS)
def test_every_word_of_sixteen_bit_rgb(name):
    spec, words = image_spec(name, 256, 256), np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    theirs = np.frombuffer(converted(words.tobytes(), name, "rgb24", "256x256"), np.uint8).reshape(256, 256, 3)
    np.testing.assert_array_equal(np.stack(unpack(spec, words), -1), theirs)
    np.testing.assert_array_equal(pack(spec, np.moveaxis(theirs, 2, 0)), words & 0x7FFF if "555" in name else words)


def test_a_golden_counts_levels_of_colour_and_not_padding(project):
    spec, pixels = image_spec("bgr0", 2, 1), np.array([[[1, 2, 3, 0], [4, 5, 6, 0]]], np.uint8)
    project.write("golden.raw", (pixels + np.uint8([0, 0, 0, 9])).tobytes())
    assert files.checked(files.frames(spec, [pixels]), path="golden.raw").status == "pass"
    red = files.frames(image_spec("rgb565le", 1, 1), np.array([[[1 << 11]]], np.uint16))
    cv2.imwrite("golden.png", np.array([[[0, 0, 9]]], np.uint8))
    assert [files.checked(red, path="golden.png", atol=atol).status for atol in (0, 1)] == ["fail", "pass"]


@pytest.mark.parametrize(("name", "order"), [("rgbp", [0, 1, 2]), ("bgrp", [2, 1, 0])])
def test_planar_rgb_that_ffmpeg_lacks(name, order):
    planes = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
    np.testing.assert_array_equal(unpack(image_spec(name, 3, 2), planes), planes[order])


@pytest.mark.parametrize(
    ("written", "name"), [("I420", "yuv420p"), ("YUY2", "yuyv422"), ("rgb", "rgb24"), ("p010", "p010le")]
)
def test_aliases(written, name):
    assert files.read(pattern="noise", format=written, size="2X2", frames=1)[0].spec.format.name == name


@pytest.mark.parametrize(
    ("name", "stride", "stored"),
    [
        ("nv12", 16, [(8, 16), (4, 16)]),
        ("yuv420p", 16, [(8, 16), (4, 8), (4, 8)]),
        ("yuv420p", [12, 16, 7], [(8, 12), (4, 16), (4, 7)]),
        ("rgb48le", 64, [(8, 64)]),
    ],
)
def test_a_camera_dump_with_stride_scanlines_and_offset(project, name, stride, stored):
    spec, rng = image_spec(name, 9, 5), np.random.default_rng(0)
    planes = [rng.integers(0, 256, shape, np.uint8) for shape in stored * 2]
    project.write("dump.bin", b"header!" + b"".join(plane.tobytes() for plane in planes))
    visible = {"nv12": [(5, 9), (3, 10)], "yuv420p": [(5, 9), (3, 5), (3, 5)], "rgb48le": [(5, 54)]}[name] * 2
    expected = b"".join(plane[:rows, :length].tobytes() for plane, (rows, length) in zip(planes, visible, strict=True))
    found = files.arrays(path="dump.bin", format=name, size="9x5", stride=stride, scanlines=8, offset=7)
    assert (len(found), found[0].nbytes) == (2, spec.nbytes)
    assert b"".join(frame.tobytes() for frame in found) == expected


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (bytes(29), {}, "after 2 frames of 12 bytes .* 5 spare bytes"),
        (b"", {}, "has no frames"),
        (bytes(24), {"frames": 3}, "has 2 frames, not 3"),
        (bytes(24), {"start": 2}, "has only 2 frames"),
        (b"YUV4MPEG2 W4", {}, "declared as raw frames, but it is a y4m file"),
        (b"\x89PNG\r\n\x1a\n1234", {}, "it is a PNG image"),
        (b"\0\0\0\x18ftypisom", {}, "it is a video file"),
    ],
)
def test_a_raw_file_that_is_not_what_its_keys_say(project, content, keys, message):
    with pytest.raises(InputError, match=message):
        files.read(path=project.write("a.raw", content), format="gray", size="4x3", **keys)


def test_frames_may_stop_short_of_a_ragged_tail(project):
    assert len(files.read(path=project.write("a.raw", bytes(29)), format="gray", size="4x3", frames=2)) == 2


def test_a_raw_file_needs_its_keys(project):
    with pytest.raises(JobError, match="needs 'format' and 'size'"):
        files.read(path=project.write("a.yuv", bytes(12)))
