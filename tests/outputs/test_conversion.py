"""Frames that an image file or y4m cannot hold are converted, and `quality` sets that of a JPEG or a WebP."""

import cv2
import numpy as np
import pytest
from PIL import Image

import runner
from tests import videos
from tests.conftest import ffmpeg, needs_ffmpeg

STAGES = """
    def same(frame): return frame
    def box(frame): return {"boxes": [dict(cx=0.5, cy=0.5, w=1.0, h=1.0)]}
"""


def run(source, output, pipeline=(), **keys):
    result = runner.run({"executors": [{"input": source, "pipeline": list(pipeline), "output": output, **keys}]})
    assert result, result.jobs[0].executors[0].message
    return result.jobs[0].executors[0]


def noise(pixel_format, frames=1):
    return {"pattern": "noise", "format": pixel_format, "size": "34x18", "frames": frames}


@pytest.mark.parametrize(
    ("given", "name", "held", "lost"),
    [
        ("nv12", "a.png", "rgb24", ""),
        ("yuv420p10le", "a.png", "rgb48le", ""),
        ("gray10le", "a.png", "gray16le", ""),
        ("rgb24", "a.y4m", "yuv420p", ""),
        ("p010le", "a.y4m", "yuv420p10le", ""),
        ("uyvy422", "a.y4m", "yuv422p", ""),
        ("grayf32le", "a.png", "gray16le", "the depth"),
        ("rgba64le", "a.bmp", "rgb24", "the depth and the alpha"),
    ],
)
def test_the_file_is_that_of_a_convert_stage(project, given, name, held, lost):
    result = run(noise(given), name)
    run(noise(given), f"expected/{name}", [{"convert": {"format": held}}])
    assert (project / name).read_bytes() == (project / "expected" / name).read_bytes()
    assert result.notes == [f"{name} is written as {held}, and loses {lost} of {given}"] * bool(lost)


@pytest.mark.parametrize(
    ("pipeline", "name"),
    [
        ([{"python": {"file": "stages.py", "function": "same"}}], "%d.png"),
        (
            [
                {"python": {"file": "stages.py", "function": "box", "as": "boxes"}},
                {"each_box": {"from": "source", "boxes": "boxes", "size": "34x18", "pipeline": []}},
            ],
            "%d%01b.png",
        ),
    ],
)
def test_frames_that_are_made_on_the_host(project, pipeline, name):
    project.write("stages.py", STAGES)
    run(noise("yuv444p", 3), f"made/{name}", pipeline)
    run(noise("yuv444p", 3), "expected.npy", [{"convert": {"format": "rgb24"}}])
    np.testing.assert_array_equal(
        [Image.open(path) for path in sorted(project.folder.glob("made/*"))], np.load("expected.npy")
    )


@needs_ffmpeg
def test_a_later_file_may_need_another_conversion_than_the_first(project):
    for name, pixel_format in (("a", "gray"), ("b", "yuv444p")):
        ffmpeg("-i", videos.PHOTO, "-pix_fmt", pixel_format, f"{name}.y4m")
    run("*.y4m", "%stem.png")
    assert Image.open("a.png").mode == "L"
    np.testing.assert_allclose(np.asarray(Image.open("b.png"), int), Image.open(videos.PHOTO), atol=2)


def test_each_output_gets_its_own_format_and_the_golden_none(project):
    run(noise("nv12", 9), "golden.raw")
    run(noise("nv12", 9), ["%d.png", "a.y4m", "a.raw"], golden="golden.raw", batch=4)
    assert (project / "a.raw").read_bytes() == (project / "golden.raw").read_bytes()
    assert b" C420" in (project / "a.y4m").read_bytes()[:60] and Image.open("8.png").mode == "RGB"
    plan = project.cli("plan", project.job({"input": noise("nv12"), "output": "a.png"})).out
    assert "-> rgb24 34x18, for a.png" in plan and "download convert" in plan


@pytest.mark.parametrize(
    "pipeline",
    [
        [],
        [{"convert": {"format": "yuv420p", "matrix": "bt709"}}],
        [{"python": {"file": "stages.py", "function": "same"}}],
    ],
)
@pytest.mark.parametrize("quality", [30, 90])
@pytest.mark.parametrize("width", [224, 225])
def test_jpeg_quality_is_libjpegs(project, pipeline, quality, width):
    project.write("stages.py", STAGES)
    cv2.imwrite("in.png", photo := cv2.imread(str(videos.PHOTO))[:, :width])
    run("in.png", {"path": "a.jpg", "quality": quality}, pipeline)
    cv2.imwrite("expected.jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, quality])
    assert Image.open("a.jpg").quantization == Image.open("expected.jpg").quantization
    assert (project / "a.jpg").stat().st_size == pytest.approx((project / "expected.jpg").stat().st_size, rel=0.02)
    assert videos.psnr(cv2.imread("a.jpg"), photo) > videos.psnr(cv2.imread("expected.jpg"), photo) - 0.2


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_without_a_quality_a_jpeg_has_95_and_full_chroma(project, mode):
    (photo := Image.open(videos.PHOTO).convert(mode)).save("expected.jpg", quality=95, subsampling=0)
    photo.save("in.png")
    run({"path": "in.png", "format": "gray" if mode == "L" else "rgb24"}, "a.jpg")
    np.testing.assert_array_equal(Image.open("a.jpg"), Image.open("expected.jpg"))


def test_a_webp_is_lossless_unless_it_has_a_quality(project):
    run(str(videos.PHOTO), ["a.webp", {"path": "b.webp", "quality": 40}])
    Image.open(videos.PHOTO).save("expected.webp", quality=40)
    np.testing.assert_array_equal(Image.open("a.webp"), Image.open(videos.PHOTO))
    np.testing.assert_array_equal(Image.open("b.webp"), Image.open("expected.webp"))


@pytest.mark.parametrize(("name", "longest"), [("a.webp", 16_383), ("a.jpg", 65_500)])
def test_a_side_that_the_format_cannot_hold_is_refused(project, name, longest):
    np.save("fits.npy", np.zeros((1, 2, longest), np.uint8))
    run("fits.npy", name)
    assert Image.open(name).size == (longest, 2)
    np.save("tall.npy", np.zeros((1, longest + 1, 2), np.uint8))
    outcome = project.run(project.job({"input": "tall.npy", "output": name}))
    assert f"holds sides of up to {longest} pixels, not 2x{longest + 1}" in outcome.err
