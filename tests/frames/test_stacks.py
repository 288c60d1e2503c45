"""Image files with several pictures: stacks and animations are frames, and thumbnails are not."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from runner.errors import InputError
from tests import files

PAGES = np.random.default_rng(0).integers(0, 256, (5, 16, 24, 3), np.uint8)


def save_animation(name, pages=PAGES, **options):
    first, *others = map(Image.fromarray, pages)
    first.save(name, save_all=True, append_images=others, lossless=True, **options)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.apng", "a.webp"])
def test_each_page_is_a_frame(project, name):
    save_animation(name)
    assert files.source(path=name).total == 5
    np.testing.assert_array_equal(files.arrays(path=name), PAGES)
    np.testing.assert_array_equal(files.arrays(path=name, start=3, frames=1), PAGES[3:4])


def test_the_still_picture_before_an_animation_is_not_a_frame(project):
    save_animation("a.png", default_image=True)
    np.testing.assert_array_equal(files.arrays(path="a.png"), PAGES[1:])


def test_frames_are_numbered_through_photos_and_stacks(project):
    cv2.imwrite("1.jpg", PAGES[0])
    save_animation("2.tif")
    cv2.imwrite("3.png", PAGES[0])
    found = [(frame.origin.first, frame.origin.source) for frame in files.read(path=".", start=4)]
    assert found == [(4, "2.tif"), (5, "2.tif"), (6, "3.png")]


def test_pages_may_differ_and_thumbnails_and_masks_are_left_out(project):
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(PAGES[0, ::4, ::4], subfiletype=1)
        tiff.write(PAGES[0], subifds=1)
        tiff.write(PAGES[0, ::2, ::2], subfiletype=1)
        tiff.write(PAGES[0, ..., 0] > 99, subfiletype=4, photometric="mask")
        tiff.write(PAGES[1, :9], compression="lzw")
    assert [each.tolist() for each in files.arrays(path="a.tif")] == [PAGES[0].tolist(), PAGES[1, :9].tolist()]


def test_an_imagej_stack_that_describes_only_its_first_page(project):
    tifffile.imwrite("a.tif", stack := PAGES[..., 0] * np.uint16(200), imagej=True, truncate=True)
    np.testing.assert_array_equal(files.arrays(path="a.tif", format="gray16le"), stack)


@pytest.mark.parametrize("name", ["a.tif", "stack.tif", "a.png", "a.webp"])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_a_stack_that_is_cut_short_is_an_error(project, name, share):
    if name == "stack.tif":  # Its later pages are described at its end.
        tifffile.imwrite(name, PAGES)
    else:
        save_animation(name)
    whole = (project / name).read_bytes()
    project.write(name, whole[: int(len(whole) * share)])
    with pytest.raises(InputError, match=name):
        files.read(path=name)


def test_an_animation_named_as_a_photo_is_not_cut_to_its_first_frame(project):
    save_animation("a.jpg", format="WEBP")
    with pytest.raises(InputError, match="is named as one picture, and has 5"):
        files.read(path="a.jpg")


def test_a_cameras_preview_after_a_jpeg_is_not_a_frame(project):
    save_animation("a.jpg", PAGES[:2], format="MPO")
    np.testing.assert_array_equal(files.arrays(path="a.jpg"), [cv2.imread("a.jpg")[..., ::-1]])
