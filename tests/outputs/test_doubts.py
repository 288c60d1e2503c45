"""A result that is legal but probably unintended gets a note."""

import os
import re

import numpy as np
import pytest
from PIL import Image

from runner.executor.attempt import Attempt
from runner.process.progress import Progress
from tests import files
from tests.checkpoint.test_breaks import Notes, task_of

LEVELS = np.random.default_rng(0).integers(0, 1024, (2, 40, 8)).astype("<u2")


def notes(project, given, output="out.raw", **keys):
    project.job({"input": given, "output": output, **keys})
    (attempt := Attempt(Notes(), task_of((), restart=True), Progress())).run()
    assert attempt.result.status == "pass", attempt.result
    return "\n".join(attempt.result.notes)


def picture(project, name, mode="RGB", **options):
    Image.new(mode, (4, 2)).save(project.write(name, b""), **options)


@pytest.mark.parametrize(
    ("fmt", "right_shift", "advice"),
    [
        ("SRGGB10", 0, "above 1023.*'format: bayer_rggb16le'.*'format: SRGGB10_CSI2P'"),
        ("SBGGR14", 0, "above 16383.*'format: bayer_bggr16le'$"),
        ("gray12le", 0, "above 4095.*'format: gray16le'$"),
        ("yuv422p10le", 0, "above 1023.*'format: yuv422p16le'$"),
        ("p210le", 6, "in the low bits.*yuv422p10le"),
    ],
)
def test_raw_samples_in_the_wrong_bits(project, fmt, right_shift, advice):
    project.write("a.raw", (LEVELS << right_shift).tobytes())
    project.write("b.raw", (LEVELS << 6 - right_shift).tobytes())
    keys = {"format": fmt, "size": "8x40"}
    assert notes(project, {"path": "a.raw", **keys}) == ""
    assert re.search(f"^b.raw has .*{advice}", notes(project, {"path": "?.raw", **keys}))


def test_a_y4m_frame_marker_is_not_taken_for_samples(project):
    project.write("a.y4m", b"YUV4MPEG2 W8 H40 F25:1 Cmono10\nFRAME\n" + LEVELS[0].tobytes())
    assert notes(project, "a.y4m") == ""


def test_padding_is_not_taken_for_samples(project):
    project.write("a.raw", b"\xff" * 3 + np.pad(LEVELS, ((0, 0), (0, 0), (0, 2)), constant_values=65535).tobytes())
    assert notes(project, {"path": "a.raw", "format": "SRGGB10", "size": "8x40", "stride": 20, "offset": 3}) == ""


@pytest.mark.parametrize("shift", [0, 6])
def test_a_pipe_is_inspected_and_loses_no_bytes(shift):
    reading, writing = os.pipe()
    os.write(writing, (LEVELS << shift).tobytes())
    os.close(writing)
    frames = files.read(path=f"/dev/fd/{reading}", format="gray10le", size="8x40")
    os.close(reading)
    assert frames[0].spec.playback.has_misplaced_bits == bool(shift)
    assert np.array_equal([frame.array(0) for frame in frames], LEVELS << shift)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("b.png", "RGBA", {}),
        ("b.png", "LA", {}),
        ("b.png", "P", {"transparency": 0}),
        ("b.tiff", "RGBA", {}),
        ("b.webp", "RGBA", {}),
    ],
)
def test_dropped_alpha(project, name, mode, options):
    for opaque in ("in/a.png", "in/c.png"):
        picture(project, opaque)
    picture(project, f"in/{name}", mode, **options)
    for given in ("in", f"in/{name}"):
        assert notes(project, given) == f"{name} has more depth or alpha than rgb24 holds; 'format: rgba' keeps it"
    assert notes(project, {"path": "in", "format": "rgb24"}) == notes(project, {"path": "in", "format": "rgba"}) == ""


def test_subfolders_that_are_left_out(project):
    for name in ("nest/top.png", "nest/.thumbnails/top.png", "nest/b/top.failed.png"):
        picture(project, name)
    project.write("nest/b/readme.txt", "text")
    os.symlink("..", "nest/b/.up")
    os.symlink("loop.txt", "nest/b/loop.txt")
    assert notes(project, "nest") == ""
    picture(project, "nest/a/2024/beach.jpg")
    expected = "left out the subfolders of nest, with files such as a/2024/beach.jpg; to read them, write nest/**/*"
    assert notes(project, "nest") == expected
    assert "subfolders" not in notes(project, "nest/**/*") + notes(project, "nest/*")
    picture(project, "nest/a/beach.jpg")
    assert "subfolders" not in notes(project, ["nest", "nest/a", "nest/a/2024"])


def test_a_glob_of_everything_leaves_out_a_readme_and_takes_a_picture_without_an_extension(project):
    picture(project, "nest/a/scan", format="PNG")
    project.write("nest/README", "text")
    assert notes(project, "nest/**/*") == "left out 1 file of no known kind: README"
    assert (project / "out.raw").read_bytes() == bytes(4 * 2 * 3)


def test_an_output_that_is_raw_by_accident(project):
    picture(project, "a.png")
    assert "x.mp is written as raw frames with no header, since .mp is no" in notes(project, "a.png", "x.mp")
    assert "for a folder of pictures write small/%stem.png" in notes(project, "a.png", "small")
    for meant in ("x.YUV", "x.nv12", "x.rgb", "x.bin", "/dev/null", {"path": "x.mp", "container": "raw"}):
        assert notes(project, "a.png", meant) == ""


def test_a_note_on_a_templates_conversion_names_the_input(project):
    picture(project, "in/a.png", "RGBA")
    assert notes(project, {"path": "in", "format": "rgba"}, "o/%stem.jpg").startswith(
        "for a.png, o/%stem.jpg is written"
    )
