import pytest

from runner.errors import InputError
from runner.frames.y4m import COLOUR_SPACES
from tests import files
from tests.conftest import ffmpeg, needs_ffmpeg

FRAME = bytes(range(12))


@needs_ffmpeg
@pytest.mark.parametrize("name", COLOUR_SPACES.values())
def test_both_ways_with_rate_aspect_and_range(project, name):
    clip = ["-f", "lavfi", "-i", "testsrc=s=34x17:r=30000/1001", "-frames:v", 3, "-vf", "setsar=4/3", "-pix_fmt", name]
    ffmpeg(*clip, "-color_range", "pc", "-strict", -1, "theirs.y4m")
    frames = files.read(path="theirs.y4m")
    assert (frames[0].spec.format.name, frames[0].spec.range) == (name, "full")
    assert b"".join(frame.data.tobytes() for frame in frames) == ffmpeg("-i", "theirs.y4m", "-f", "rawvideo", "-")
    files.write("ours.y4m", *frames)
    theirs, ours = (ffmpeg("-i", f"{who}.y4m", "-f", "framemd5", "-") for who in ("theirs", "ours"))
    assert ours == theirs
    assert b"1001/30000" in ours
    assert b"#sar 0: 4/3" in ours


@pytest.mark.parametrize(
    ("header", "marker"),
    [
        (b"W4 H2", b"FRAME"),
        (b"H2 W4 F0:0 I? A0:0 C420mpeg2", b"FRAME"),
        (b"W4 H2 C420paldv XYSCSS=420PALDV X" + b"x" * 5000, b"FRAME"),
        (b"W4 H2 F25:1 Im C420jpeg", b"FRAME Itp? Xkey=1"),
    ],
)
def test_headers_as_encoders_write_them(project, header, marker):
    project.write("a.y4m", b"YUV4MPEG2 " + header + b"\n" + (marker + b"\n" + FRAME) * 2 + b"FRAME\n" + FRAME[::-1])
    frames = files.read(path="a.y4m", start=1)
    assert str(frames[0].spec) == "yuv420p 4x2 bt601 limited"
    assert [frame.data.tobytes() for frame in frames] == [FRAME, FRAME[::-1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"YUV4MPEG2 W4 H2", "ends inside its y4m header"),
        (b"YUV4MPEG2 W4 H2\n", "has no frames"),
        (b"YUV4MPEG2 W0 H2\n", "no width and height"),
        (b"YUV4MPEG2 W4 H2 C411\n", "'411' is not supported"),
        (b"YUV4MPEG2 W40000 H2\n", "at most 32768"),
        (b"YUV4MPEG2 W4 H2\nFRAME\n" + FRAME + b"FRAME\n123", "3 spare bytes"),
        (b"YUV4MPEG2 W4 H2\nFRAME\n" + FRAME + b"FLAME\n" + FRAME, "where frame 1 should begin"),
    ],
)
def test_damage_is_named(project, content, message):
    with pytest.raises(InputError, match=message):
        files.read(path=project.write("a.y4m", content))
