import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from runner.errors import InputError, RunnerError
from runner.frames.sinks.keys import OutputKeys
from runner.frames.spec import image_spec
from runner.golden.keys import GoldenKeys
from tests import files
from tests.conftest import ROOT
from tests.harness import noise

CAT = Image.open(ROOT / "data/photos/cat.png").resize((45, 30))


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *(("RGB", f"a.{extension}") for extension in ("png", "JPG", "bmp", "tif", "ppm", "webp")),
        *((mode, "a.png") for mode in ("L", "P", "1", "RGBA", "LA")),
        ("CMYK", "a.jpeg"),
    ],
)
def test_every_mode_reads_as_opencv_reads_it(project, mode, name):
    CAT.convert(mode).save(name)
    (found,) = files.arrays(path=name)
    assert np.abs(found.astype(int) - cv2.imread(name)[..., ::-1]).max() <= (2 if mode == "CMYK" else 0)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(project, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    CAT.save("a.jpg", exif=exif)
    np.testing.assert_array_equal(files.arrays(path="a.jpg")[0], cv2.imread("a.jpg")[..., ::-1])


def test_sixteen_bits_are_scaled_not_clipped(project):
    cv2.imwrite("a.png", np.array([[0, 257, 32896, 65535]], np.uint16))
    assert files.arrays(path="a.png", format="gray16le")[0].tolist() == [[0, 257, 32896, 65535]]
    assert files.arrays(path="a.png")[0][0, :, 1].tolist() == [0, 1, 128, 255]


def test_an_oversized_image_is_refused_by_its_header(project):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 20_000, 20_000, 8, 0, 0, 0, 0))
    project.write("bomb.png", b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(InputError, match="is too large: 20000x20000"):
        files.read(path="bomb.png")


@pytest.fixture
def album(project):
    for name in ("1.jpg", "2.PNG", "3.jpg", "10.bmp"):
        CAT.save(name)
    project.write("3.jpg", (project / "3.jpg").read_bytes()[:700])
    project.write("Thumbs.db", b"junk")
    project.write("._1.jpg", b"junk")


def test_a_corrupt_file_fails_by_name(album):
    with pytest.raises(InputError, match=r"3\.jpg cannot be decoded"):
        files.read(path=".")


def test_a_skipped_file_is_listed_and_keeps_its_number(album):
    source = files.source(skip_bad=True, path=".")
    found = [(frame.origin.first, frame.origin.source) for frame in files.drain(source)]
    assert (found, source.skipped) == ([(0, "1.jpg"), (1, "2.PNG"), (3, "10.bmp")], ["3.jpg"])


def test_skipping_most_files_is_an_error(album, project):
    project.write("1.jpg", b"")
    project.write("2.PNG", b"<html>")
    with pytest.raises(InputError, match="most of the input is unreadable"):
        files.drain(files.source(skip_bad=True, path="."))


@pytest.mark.parametrize(
    ("name", "extension"), [("bgr24", "png"), ("bgra", "tiff"), ("gray", "bmp"), ("gray16le", "png")]
)
def test_opencv_reads_what_we_write_by_frame_number(project, name, extension):
    spec = image_spec(name, 9, 7)
    clip = [noise(spec, seed) for seed in range(2)]
    for frame in clip if name == "bgra" else ():
        frame[..., 3] = 255  # OpenCV premultiplies a TIFF's alpha.
    files.write(f"out/%06d.{extension}", files.frames(spec, clip, first=5))
    found = [cv2.imread(f"out/{number:06}.{extension}", cv2.IMREAD_UNCHANGED) for number in (5, 6)]
    np.testing.assert_array_equal(found, clip)


def test_yuv_is_not_written_as_a_picture(project):
    spec = image_spec("nv12", 4, 4)
    with pytest.raises(RunnerError, match=r"convert: \{format: rgb24\}"):
        files.write("a.png", files.frames(spec, [noise(spec)]))


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
def test_a_masks_classes_are_its_palette_indices(project, name):
    classes = np.arange(24, dtype=np.uint8).reshape(4, 6) % 3
    mask = Image.fromarray(classes)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save(name)
    np.testing.assert_array_equal(files.arrays(path=name, palette="index")[0], classes, strict=True)
    assert files.arrays(path=name)[0][0, 1].tolist() == [128, 0, 0]
    assert files.checked(files.frames(image_spec("gray", 6, 4), [classes]), path=name, palette="index").status == "pass"


def test_a_colour_photo_has_no_indices(project):
    CAT.save("a.png")
    with pytest.raises(InputError, match="has no palette"):
        files.read(path="a.png", palette="index")


@pytest.mark.parametrize("name", ["x.xml", "x.arrow", "x.exr", "x.AVIF", "x.heic", "x.h5", "x.yuv.gz", "x.vob"])
def test_a_well_known_extension_gets_raw_bytes_only_if_asked(project, name):
    with pytest.raises(RunnerError, match="cannot be written"):
        files.parse(OutputKeys, path=name)
    assert files.parse(OutputKeys, path=name, container="raw").kind == "raw"
    assert files.parse(GoldenKeys, path=name).why_not_writable()
