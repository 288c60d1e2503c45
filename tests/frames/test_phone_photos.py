"""HEIC and AVIF files, which are lossy, against the pictures that were encoded."""

import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from runner.errors import JobError
from runner.golden.diff import diff_files
from tests import files

pillow_heif = pytest.importorskip("pillow_heif")
needs_avifenc = pytest.mark.skipif(not shutil.which("avifenc"), reason="avifenc is not installed")

Y, X = np.mgrid[:128, :192]
PICTURE = np.stack([X, 2 * Y, 255 - X // 2 - Y], axis=-1).astype(np.uint8)
DEEP = PICTURE * np.uint16(256) + np.uint16(128)


def assert_near(found, expected, tolerance=3):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() < tolerance


def turned(orientation):
    """Returns the picture with that orientation tag, and the pixels that a viewer should show for it."""
    image = Image.fromarray(PICTURE)
    image.getexif()[0x0112] = orientation
    image.info["exif"] = image.getexif().tobytes()
    return image, np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiled_heic_is_whole_and_upright(project, orientation):
    image, upright = turned(orientation)
    pillow_heif.encode("RGB", image.size, image.tobytes(), "IMG.HEIC", exif=image.info["exif"], tile_size=64)
    assert b"grid" in (project / "IMG.HEIC").read_bytes()
    (found,) = files.arrays(path=".")
    assert_near(found, upright)


def test_a_heics_thumbnail_is_not_a_frame_and_its_other_pictures_are(project):
    burst = pillow_heif.from_pillow(Image.fromarray(PICTURE))
    burst.info["thumbnails"] = [32]
    burst.add_from_pillow(Image.fromarray(PICTURE[::-1]))
    burst.save("a.heic")
    assert_near(np.array(files.arrays(path="a.heic")), np.array([PICTURE, PICTURE[::-1]]))


def test_a_ten_bit_heic_keeps_its_depth(project):
    colour = {"transfer_characteristics": 18, "color_primaries": 9, "matrix_coefficients": 9, "full_range_flag": 1}
    pillow_heif.encode("RGB;16", (192, 128), DEEP.tobytes(), "a.heic", quality=-1, chroma=444, **colour)
    (frame,) = files.read(path="a.heic", format="rgb48le")
    assert_near(frame.array(0), DEEP, 128)
    assert (frame.spec.playback.transfer, files.read(path="a.heic")[0].spec.playback.lossless_format) == (
        "HLG",
        "rgb48le",
    )


def test_without_the_extra_a_heic_is_not_skipped(project, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(PICTURE)).save("a.heic")
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    monkeypatch.delitem(sys.modules, "runner.frames.sources.images.heif", raising=False)
    with pytest.raises(JobError, match="needs the 'images' extra; run: pip install pi-heif"):
        files.drain(files.source(skip_bad=True, path="."))


def avifenc(pixels, *options, name="a.avif"):
    cv2.imwrite("source.png", pixels[..., ::-1])
    subprocess.run(["avifenc", "-s", "10", *map(str, options), "source.png", name], check=True, capture_output=True)


@needs_avifenc
@pytest.mark.parametrize(
    ("pixels", "name", "depth"), [(PICTURE, "rgb24", 8), (DEEP, "rgb48le", 10), (DEEP, "rgb48le", 12)]
)
@pytest.mark.parametrize("quarters", [0, 1, 3])
def test_a_tiled_avif_is_whole_and_upright_at_its_depth(project, pixels, name, depth, quarters):
    avifenc(pixels, "--grid", "3x2", "--depth", depth, "--min", 0, "--max", 0, "--irot", quarters)
    (found,) = files.arrays(path="a.avif", format=name)
    assert_near(found, np.rot90(pixels, quarters), 1 if depth == 8 else 100)


@needs_avifenc
def test_diff_sees_the_low_bits_of_an_avif(project):
    for name, level in (("a.avif", 0x8080), ("b.avif", 0x80A0)):
        avifenc(np.full((16, 16, 3), level, np.uint16), "--depth", 12, "--lossless", name=name)
    assert [diff_files("a.avif", other, {})[0] for other in ("a.avif", "b.avif")] == [True, False]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_avif_is_turned_as_tagged(project, orientation):
    image, upright = turned(orientation)
    image.save("a.avif", exif=image.info["exif"], speed=10)
    assert_near(files.arrays(path="a.avif")[0], upright)


def test_an_animated_avif_is_frames(project):
    Image.fromarray(PICTURE).save("a.avif", save_all=True, append_images=[Image.fromarray(PICTURE[::-1])], speed=10)
    assert_near(np.array(files.arrays(path="a.avif")), np.array([PICTURE, PICTURE[::-1]]))
