import itertools
import struct
from pathlib import Path

import numpy as np
import pytest

from runner.errors import InputError
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.sequence import FileSequence
from runner.frames.spec import image_spec
from tests import files
from tests.conftest import ffmpeg, needs_ffmpeg
from tests.harness import noise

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


def ours(name, **keys):
    return b"".join(frame.data.tobytes() for frame in files.read(path=name, **keys))


def ffmpegs(name, *options, decoder=()):
    return ffmpeg(*decoder, "-i", name, *options, "-an", "-vsync", "passthrough", "-f", "rawvideo", "-")


def y4m_tags(name):
    files.write("out.y4m", *files.read(path=name))
    return Path("out.y4m").read_bytes().partition(b"\n")[0].decode().split()


def with_display_matrix(project, source, a, b, c, d):
    """Writes the matrix into the track's header, since FFmpeg 5 has an option only for rotations."""
    content = bytearray((project / source).read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    return project.write("a.mp4", content)


SIGNS = list(itertools.product((1, -1), repeat=2))


@pytest.mark.parametrize("matrix", [*((a, 0, 0, d) for a, d in SIGNS), *((0, b, c, 0) for b, c in SIGNS)], ids=str)
def test_all_eight_orientations_with_their_aspect(project, matrix):
    ffmpeg(*CLIP[:-1], 3, "-pix_fmt", "yuv420p", "-vf", "setsar=4/3", "flat.mp4")
    with_display_matrix(project, "flat.mp4", *matrix)
    assert ours("a.mp4") == ffmpegs("a.mp4")
    assert (ours("a.mp4") == ours("flat.mp4")) == (matrix == (1, 0, 0, 1))
    assert {"W66", "A4:3"} <= set(y4m_tags("a.mp4")) if matrix[0] else {"W50", "A3:4"} <= set(y4m_tags("a.mp4"))


@pytest.mark.parametrize("stored", ["bgr24", "rgb555le"])
def test_bottom_up_rows(project, stored):
    ffmpeg(*CLIP[:-1], 2, "-s", "64x48", "-c:v", "rawvideo", "-pix_fmt", stored, "down.avi")
    content = (project / "down.avi").read_bytes()
    project.write("up.avi", content.replace(struct.pack("<2i", 64, -48), struct.pack("<2i", 64, 48)))
    assert ours("up.avi") != ours("down.avi")
    np.testing.assert_array_equal(files.arrays(path="up.avi"), np.flip(files.arrays(path="down.avi"), 1))
    assert ours("up.avi", format="bgr24") == ffmpegs("up.avi", "-pix_fmt", "bgr24")


@pytest.mark.parametrize(("order", "tag"), [("tff", "It"), ("bff", "Ib"), ("prog", "Ip")])
@pytest.mark.parametrize(("name", "codec"), [("a.ts", "mpeg2video"), ("a.mp4", "libx264"), ("a.mkv", "ffv1")])
def test_interlacing_reaches_y4m(project, name, codec, order, tag):
    flags = ["-flags", "+ilme+ildct"] if order != "prog" else []
    ffmpeg(*CLIP[:-1], 4, "-s", "64x48", "-vf", f"format=yuv420p,setfield={order}", *flags, "-c:v", codec, name)
    assert tag in y4m_tags(name)


@pytest.mark.parametrize("stored", ["yuv420p12le", "yuv422p12le", "yuv444p16le", "yuv420p16le", "gray12le"])
def test_deep_video_keeps_its_depth(project, stored):
    frame = noise(image_spec(stored, 34, 18)).tobytes()
    ffmpeg("-f", "rawvideo", "-pix_fmt", stored, "-s", "34x18", "-i", "-", "-c:v", "ffv1", "a.mkv", stdin=frame)
    assert (files.read(path="a.mkv")[0].spec.format.name, ours("a.mkv")) == (stored, frame)


@pytest.mark.parametrize(
    ("stored", "name"),
    [("bgr0", "rgb24"), ("gbrp12le", "rgb48le"), ("yuva444p10le", "rgba64le"), ("yuv411p", "yuv444p")],
)
def test_other_formats_become_one_that_loses_nothing(project, stored, name):
    ffmpeg(*CLIP[:-1], 1, "-c:v", "ffv1", "-pix_fmt", stored, "a.mkv")
    assert files.read(path="a.mkv")[0].spec.format.name == name


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_the_alpha_of_a_webm(project, codec):
    ramp = "format=yuva420p,geq=lum=128:cb=128:cr=128:a=X*3"
    ffmpeg(*CLIP[:-1], 3, "-vf", ramp, "-c:v", codec, "-auto-alt-ref", 0, "a.webm")
    theirs = ffmpegs("a.webm", "-pix_fmt", "rgba", decoder=("-c:v", codec))
    assert ours("a.webm", format="rgba")[3::4] == theirs[3::4] and len(set(theirs[3::4])) > 30
    assert files.read(path="a.webm")[0].spec.playback.lossless_format == "rgba"


def test_a_title_that_is_not_utf8(project):
    ffmpeg(*CLIP, "-metadata", "title=CafX", "-metadata:s:v", "title=CafX", "clean.avi")
    project.write("a.avi", (project / "clean.avi").read_bytes().replace(b"CafX", b"Caf\xe9"))
    assert ours("a.avi") == ours("clean.avi")


H264 = ["-pix_fmt", "yuv420p", "-c:v", "libx264", "-g", 10]


@pytest.mark.parametrize("start", [0.4, 0.5, 0.7])
def test_an_open_gop_that_was_trimmed(project, start):
    ffmpeg(*CLIP, *H264, "-x264-params", "open-gop=1:b-adapt=0:scenecut=0", "whole.mp4")
    ffmpeg("-ss", start, "-i", "whole.mp4", "-c", "copy", "a.mp4")
    assert ours("a.mp4") == ffmpegs("a.mp4")


@pytest.mark.parametrize("options", [H264, [*H264, "-omit_video_pes_length", 0], ["-bf", 2]])
def test_transport_streams_that_were_joined(project, options):
    ffmpeg(*CLIP, *options, "one.ts")
    project.write("a.ts", (project / "one.ts").read_bytes() * 3)
    assert ours("a.ts") == ours("one.ts") * 3


def test_packets_lost_from_a_transport_stream_are_an_error(project):
    ffmpeg(*CLIP, *H264, "-g", 100, "whole.ts")
    whole = (project / "whole.ts").read_bytes()
    middle = len(whole) // 188 // 2 * 188
    project.write("a.ts", whole[:middle] + whole[middle + 5 * 188 :])
    with pytest.raises(InputError, match="is damaged"):
        files.read(path="a.ts")


WITH_SOUND = ["-f", "lavfi", "-i", "sine=d=1.5"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", ["-movflags", "faststart"]),
        ("a.mp4", ["-movflags", "frag_keyframe+empty_moov", "-g", 20]),
        ("a.mov", ["-movflags", "faststart", "-timecode", "01:00:00:00"]),
        ("a.mkv", ["-c:v", "ffv1"]),
        ("a.mkv", ["-live", 1]),
        *((name, []) for name in ("a.avi", "sound.avi", "a.ts")),
        ("a.flv", ["-c:v", "flv"]),
        ("a.wmv", ["-c:v", "wmv2"]),
        ("a.ogv", ["-c:v", "libtheora"]),
    ],
)
def test_a_file_that_has_lost_frames_is_an_error(project, name, options):
    ffmpeg(*WITH_SOUND if name == "sound.avi" else (), *CLIP, "-c:v", "mpeg4", "-g", 1, "-q:v", 2, *options, name)
    whole = (project / name).read_bytes()
    assert len(files.read(path=name)) == 40
    for share in (0.501, 0.901, 0.961):
        project.write(name, whole[: int(len(whole) * share) | 1])
        with pytest.raises(InputError, match=name):
            files.read(path=name)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mov"])
def test_a_cut_between_frames_or_a_tail_of_zeros_is_an_error(project, name):
    ffmpeg(*CLIP, "-c:v", "mjpeg", "-movflags", "faststart", name)
    whole = (project / name).read_bytes()
    kept = whole[: whole.rindex(b"\xff\xd9", 0, whole.rindex(b"\xff\xd8\xff")) + 2]
    for content in (kept, kept.ljust(len(whole), b"\0")):
        with pytest.raises(InputError, match=name):
            files.read(path=project.write(name, content))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_cut_that_takes_only_the_index_loses_nothing(project, name):
    ffmpeg(*CLIP, name)
    assert ours(project.write(f"cut-{name}", (project / name).read_bytes()[:-9])) == ours(name)


@pytest.mark.parametrize("muxer", ["avi", "matroska", "flv", "nut"])
def test_a_file_that_was_written_to_a_pipe(project, muxer):
    assert len(files.read(path=project.write("a.bin", ffmpeg(*CLIP, "-f", muxer, "-")))) == 40


@pytest.mark.parametrize(
    "options",
    [
        *(["-f", muxer] for muxer in ("mpegts", "flv", "vob", "mpeg2video", "m4v", "asf", "nut")),
        ["-f", "mpegts", "-mpegts_m2ts_mode", 1],
        ["-pix_fmt", "yuv420p", "-f", "h264"],
        ["-pix_fmt", "yuv420p", "-bsf:v", "h264_metadata=aud=insert", "-f", "h264"],
        ["-pix_fmt", "yuv420p", "-x265-params", "log-level=none", "-f", "hevc"],
        ["-s", "720x576", "-r", 25, "-pix_fmt", "yuv420p", "-f", "dv"],
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_a_stream_declared_as_raw_is_refused(project, options):
    project.write("a.raw", ffmpeg(*CLIP[:-1], 10, *options, "-"))
    with pytest.raises(InputError, match="declared as raw frames, but it is a video file"):
        files.read(path="a.raw", format="gray", size="2x2", frames=1)
    assert len(files.read(path="a.raw")) == 10


@pytest.mark.parametrize("width", [47, 188, 192])
def test_pixels_that_resemble_a_transport_stream_are_still_raw(project, width):
    for row in (np.full(width, 0x47), np.arange(width) + 0x47, np.arange(width) + 0x43):
        project.write("a.raw", np.tile(row.astype(np.uint8), 100))
        assert len(files.read(path="a.raw", format="gray", size=f"{width}x100")) == 1


def test_vob_and_dv_in_a_folder_are_video(project):
    ffmpeg(*CLIP[:-1], 3, "a.vob")
    ffmpeg(*CLIP[:-1], 2, "-s", "720x576", "-r", 25, "-pix_fmt", "yuv420p", "b.dv")
    assert ours(".") == ffmpegs("a.vob") + ffmpegs("b.dv")
    assert "Ib" in y4m_tags("b.dv")


def test_passing_over_frames_counts_as_progress(project):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=32x24:r=25:d=2", "-c:v", "ffv1", "long.mkv")
    ticks = []
    sequence = FileSequence(files.parse(InputKeys, path="long.mkv"), on_progress=lambda: ticks.append(None))
    sequence.go_to(45)
    assert [frame.origin.first for frame in files.drain(sequence)] == [45, 46, 47, 48, 49]
    assert len(ticks) >= 45
