"""Skipping a video's frames gives what FFmpeg decodes from the start, and decodes few of them where that is exact."""

import numpy as np
import pytest

from runner.errors import InputError
from tests import files, videos
from tests.conftest import ffmpeg, needs_ffmpeg

pytest.importorskip("av")
pytestmark = needs_ffmpeg

X264, X265 = ("-c:v", "libx264", "-g", 20), ("-c:v", "libx265", "-g", 20, "-x265-params", "log-level=none")
# The options of each clip, and whether frames can be skipped in it.
CLIPS = {
    "h264.mp4": (X264, True),
    "h264.mkv": (X264, True),
    "headers at each key frame.mkv": ((*X264, "-x264-params", "repeat-headers=1"), True),
    "variable rate.mp4": ((*X264, "-vf", "setpts=N*N/100/TB", "-vsync", "passthrough"), True),
    "open groups.mov": (X265, True),
    "vp9.webm": (("-g", 20, "-cpu-used", 8), True),
    "ffv1.mkv": (("-c:v", "ffv1"), True),
    "open groups.mp4": ((*X264, "-x264-params", "open-gop=1:b-adapt=0"), False),
    "intra refresh.mp4": ((*X264, "-intra-refresh", 1), False),
    "interlaced.mp4": ((*X264, "-flags", "+ildct"), False),
    "mpeg4.mp4": (("-c:v", "mpeg4", "-bf", 2), False),
    "h264.ts": (X264, False),
}


@pytest.fixture
def decoded(monkeypatch):
    """A list that gains an item for each frame that comes out of a decoder."""
    from runner.frames.sources.videos.decoding import VideoDecoder

    found, frames = [], VideoDecoder._frames
    monkeypatch.setattr(VideoDecoder, "_frames", lambda self: (found.append(0) or each for each in frames(self)))
    return found


def pixels(**keys):
    return np.array([frame.data[0] for frame in files.read(**keys)])


@pytest.mark.parametrize("name", CLIPS)
def test_skipping_is_exact(project, decoded, name):
    options, can_skip = CLIPS[name]
    expected = videos.decoded(videos.clip(name, *options, seconds=24, size="64x64"))
    for start in (1, 19, 20, 21, 298, 299, 300, 301, 590):
        decoded.clear()
        np.testing.assert_array_equal(pixels(path=name, start=start, frames=10), expected[start:][:10])
        assert len(decoded) < 70 if can_skip else len(decoded) > start
    decoded.clear()
    np.testing.assert_array_equal(pixels(path=name, every=145), expected[::145])
    assert len(decoded) < 200 or not can_skip
    np.testing.assert_array_equal(pixels(path=name, every=3, start=150), expected[450::3])


def test_a_sparse_fps_decodes_little(project, decoded):
    expected = videos.decoded(videos.clip("a.mp4", *X264, seconds=60, size="32x32"))
    np.testing.assert_array_equal(pixels(path="a.mp4", fps=0.1), expected[::250])
    assert len(decoded) < 250


@pytest.mark.parametrize("codec", [X264, X265])
@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "twice.mp4"])
def test_clips_that_were_cut_or_joined_without_encoding(project, codec, name):
    videos.clip("whole.mp4", *codec, seconds=12, size="64x64")
    project.write("list.txt", "file whole.mp4\nfile whole.mp4\n")
    source = ("-f", "concat", "-i", "list.txt") if "twice" in name else ("-ss", 1.3, "-i", "whole.mp4")
    ffmpeg(*source, "-c", "copy", name)
    expected = videos.decoded(name)
    for start in (5, 100, len(expected) - 90, len(expected) - 1):
        np.testing.assert_array_equal(pixels(path=name, start=start), expected[start:])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_cut_file_is_an_error_though_its_end_is_skipped(project, name):
    whole = (project / videos.clip(name, *X264, "-movflags", "faststart", seconds=20)).read_bytes()
    project.write(name, whole[: len(whole) * 9 // 10])
    with pytest.raises(InputError, match="cut short"):
        files.read(path=name, every=400)


def test_an_index_that_is_wrong_costs_only_time(project, monkeypatch):
    from runner.frames.sources.videos import seeking

    index_of = seeking.index_of

    def wrong(*args):
        return (each._replace(timestamp=each.timestamp + (each.number > 50)) for each in index_of(*args))

    monkeypatch.setattr(seeking, "index_of", wrong)
    expected = videos.decoded(videos.clip("a.mp4", *X264, seconds=8))
    np.testing.assert_array_equal(pixels(path="a.mp4", start=150), expected[150:])
