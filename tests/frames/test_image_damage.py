"""Broken metadata never makes an image unreadable, and broken pixels are never read as good ones."""

import random
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from runner.errors import InputError
from tests import files

PIXELS = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8), (3, 3), 0)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")


def encoded(extension, *options, pixels=PIXELS):
    return cv2.imencode(extension, pixels, options)[1].tobytes()


def decoded(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def exif(*entries):
    """Returns an EXIF block. Each entry is a tag, a type, a count and four bytes."""
    return (
        b"II*\0\x08\0\0\0"
        + struct.pack("<H", len(entries))
        + b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
        + bytes(4)
    )


def with_segment(jpeg, marker, body):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + jpeg[2:]


def chunk(kind, body, flaw=0):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body) ^ flaw)


TURNED = (0x0112, 3, 1, b"\x06")


@pytest.mark.parametrize(
    "other", [(0x011A, 2, 3, b"72"), (0x0131, 2, 999, b"\xff\xff"), (0x8769, 4, 1, b"\xff\xff"), (0x0128, 99, 1, b"")]
)
def test_a_good_orientation_beside_a_broken_tag(project, other):
    project.write("a.jpg", with_segment(encoded(".jpg"), 0xE1, b"Exif\0\0" + exif(TURNED, other)))
    np.testing.assert_array_equal(files.arrays(path="a.jpg")[0], np.rot90(decoded(encoded(".jpg")), -1))


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        (0xE0, b"JFIF"),
        (0xE1, b"Exif\0\0"),
        (0xE1, b"Exif\0\0II*\0"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"MPF\0"),
        (0xED, b"Photoshop 3.0\08BIM"),
    ],
)
def test_any_bytes_in_a_jpegs_metadata(project, marker, name):
    rng, jpeg = random.Random(marker), encoded(".jpg")
    for length in (0, 1, 3, 9, 60):
        project.write("a.jpg", with_segment(jpeg, marker, name + rng.randbytes(length)))
        np.testing.assert_array_equal(files.arrays(path="a.jpg")[0], decoded(jpeg))


@pytest.mark.parametrize(
    "broken",
    [
        chunk(b"tEXt", b"Title\0x", flaw=1),
        chunk(b"iCCP", b"name\0\x07junk"),
        chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(2 << 20))),
        chunk(b"pHYs", b"\0"),
        chunk(b"eXIf", b"junk"),
    ],
    ids=lambda broken: broken[4:8].decode(),
)
@pytest.mark.parametrize("place", [33, -12], ids=["before", "after"])
def test_a_pngs_broken_metadata(project, broken, place):
    png = encoded(".png")
    project.write("a.png", png[:place] + broken + png[place:])
    np.testing.assert_array_equal(files.arrays(path="a.png")[0], PIXELS[..., ::-1])


JPEGS = {
    "baseline": encoded(".jpg"),
    "gray": encoded(".jpg", pixels=PIXELS[..., 0]),
    "progressive": encoded(".jpg", cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
    "restarts": encoded(".jpg", cv2.IMWRITE_JPEG_RST_INTERVAL, 2),
}


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_needs_no_end_marker_and_may_have_a_trailer(project, name):
    for content in (JPEGS[name][:-2], JPEGS[name][:-1], JPEGS[name] + b"a phone's \xff\xd8 trailer"):
        np.testing.assert_array_equal(files.arrays(path=project.write("a.jpg", content))[0], decoded(JPEGS[name]))


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_that_lacks_pixels_is_an_error(project, name):
    jpeg = JPEGS[name]
    last_part = max(jpeg.rfind(marker) for marker in (b"\xff\xc4", b"\xff\xd0"))
    for content in (jpeg[:-5], jpeg[:last_part], jpeg[:-40] + b"\xff\xd9"):
        with pytest.raises(InputError, match="cannot be decoded"):
            files.read(path=project.write("a.jpg", content))


def test_a_png_needs_no_end_chunk_but_whole_pixels(project):
    png = bytearray(encoded(".png", cv2.IMWRITE_PNG_COMPRESSION, 0))
    np.testing.assert_array_equal(files.arrays(path=project.write("a.png", png[:-12]))[0], PIXELS[..., ::-1])
    png[-100] ^= 1
    with pytest.raises(InputError, match="cannot be decoded"):
        files.read(path=project.write("a.png", png))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.apng"])
def test_pillows_limit_in_the_calling_program_is_neither_applied_nor_changed(project, monkeypatch, name):
    image = Image.fromarray(PIXELS).convert("RGB" if name == "a.apng" else "P")
    image.save(name, save_all=name != "a.png", append_images=[image.rotate(180)] * (name != "a.png"), disposal=1)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(files.arrays(path=name)[0], image.convert("RGB"))
    assert Image.MAX_IMAGE_PIXELS == 100
