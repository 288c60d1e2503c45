import pytest

from runner.errors import InputError
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.sequence import FileSequence
from tests import files
from tests.conftest import ffmpeg, needs_ffmpeg

pytest.importorskip("av")
pytestmark = needs_ffmpeg

CLIP = ["-f", "lavfi", "-i", "testsrc=s=66x50:r=30", "-frames:v", 40]


@pytest.mark.parametrize(
    ("name", "options", "described"),
    [
        ("a.mp4", ["-pix_fmt", "yuv420p", "-colorspace", "bt709"], "yuv420p 66x50 bt709 limited"),
        ("a.MKV", ["-c:v", "ffv1", "-pix_fmt", "yuv422p10le"], "yuv422p10le 66x50 bt601 limited"),
        ("a.avi", ["-c:v", "ffv1", "-pix_fmt", "gray"], "gray 66x50"),
    ],
)
def test_frames_are_those_that_ffmpeg_decodes(project, name, options, described):
    ffmpeg(*CLIP, *options, name)
    frames = files.read(path=name)
    assert (str(frames[0].spec), frames[0].spec.playback.rate) == (described, (30, 1))
    assert b"".join(frame.data.tobytes() for frame in frames) == ffmpeg("-i", name, "-f", "rawvideo", "-")
    assert [each.tobytes() for each in files.arrays(path=name, start=38)] == [f.data.tobytes() for f in frames[38:]]


def test_a_phones_rotation_is_applied(project):
    ffmpeg(*CLIP, "-pix_fmt", "yuv420p", "flat.mp4")
    # FFmpeg 6 replaced the one way of tagging a rotation with the other.
    if b"display_rotation" in ffmpeg("-h", "full"):
        ffmpeg("-display_rotation", 90, "-i", "flat.mp4", "-c", "copy", "a.mp4")
    else:
        ffmpeg("-i", "flat.mp4", "-c", "copy", "-metadata:s:v", "rotate=90", "a.mp4")
    frames = files.read(path="a.mp4")
    assert frames[0].spec.width == 50
    assert b"".join(frame.data.tobytes() for frame in frames) == ffmpeg("-i", "a.mp4", "-f", "rawvideo", "-")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_half_a_file_is_an_error(project, name):
    ffmpeg(*CLIP, "-c:v", "mpeg4", "-g", 1, "-movflags", "faststart", name)
    whole = (project / name).read_bytes()
    project.write(name, whole[: len(whole) // 2])
    with pytest.raises(InputError, match=name):
        files.read(path=name)


def test_passing_over_frames_counts_as_progress(project):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=32x24:r=25:d=2", "-c:v", "ffv1", "long.mkv")
    ticks = []
    sequence = FileSequence(files.parse(InputKeys, path="long.mkv"), on_progress=lambda: ticks.append(None))
    sequence.go_to(45)
    assert [frame.origin.first for frame in files.drain(sequence)] == [45, 46, 47, 48, 49]
    assert len(ticks) >= 45
