"""Encoded video, as FFmpeg and ffprobe read it back."""

import os
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import runner
from runner.frames.sinks.options import WriteOptions
from runner.frames.spec import image_spec
from tests import videos
from tests.conftest import ROOT, ffmpeg, needs_ffmpeg

pytest.importorskip("av")
pytestmark = needs_ffmpeg

UNEVEN = ("-vf", "select='lt(mod(n,11),4)+gt(n,170)'", "-vsync", "passthrough")
TAGS = ("color_space", "color_primaries", "color_transfer", "color_range", "sample_aspect_ratio")
FAST = {"vp9": {"cpu-used": 8}, "av1": {"preset": 12}, "hevc": {"preset": "ultrafast"}}


def run(source, output, pipeline=(), **keys):
    result = runner.run({"executors": [{"input": source, "pipeline": list(pipeline), "output": output, **keys}]})
    (executor,) = result.jobs[0].executors
    assert executor.status == "pass", executor.message
    return executor


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[("a.mp4", codec) for codec in (None, "hevc", "av1", "vp9")],
        *[("a.mov", codec) for codec in (None, "prores")],
        *[("a.mkv", codec) for codec in (None, "hevc", "ffv1", "prores")],
        *[("a.webm", codec) for codec in (None, "av1")],
    ],
)
def test_each_codec_keeps_frames_times_and_tags(project, name, codec):
    tags = ("-colorspace", "bt709", "-color_primaries", "bt709", "-color_trc", "bt709", "-color_range", "tv")
    videos.clip("in.mp4", *UNEVEN, *tags, "-aspect", "2:1", seconds=9, rate="30000/1001")
    expected = codec or ("vp9" if name == "a.webm" else "h264")
    run("in.mp4", {"path": name, "options": FAST.get(expected, {}), **({"codec": codec} if codec else {})})
    (made,), (source,) = videos.streams(name), videos.streams("in.mp4")
    assert (made["codec_name"], *map(made.get, TAGS)) == (expected, *map(source.get, TAGS))
    tolerance = 6e-4 if name[2:] in ("mkv", "webm") else 2e-6
    np.testing.assert_allclose(videos.frame_times(name), videos.frame_times("in.mp4"), atol=tolerance)
    assert min(map(videos.psnr, videos.decoded(name), videos.decoded("in.mp4"))) > 26
    assert sorted(path.name for path in project.folder.glob("a.*")) == [name]


@pytest.mark.parametrize(
    "pixel_format",
    [
        "yuv420p",
        "nv12",
        "yuyv422",
        "yuv444p12le",
        "p010le",
        "gray",
        "gray16le",
        "rgb24",
        "rgba",
        "gbrp",
        "rgb48le",
        "rgba64le",
    ],
)
def test_ffv1_gives_the_frames_back(project, pixel_format):
    source = {"pattern": "noise", "format": pixel_format, "size": "34x18", "frames": 30}
    run(source, [{"path": "a.mkv", "codec": "ffv1"}, "a.raw"])
    assert videos.decoded("a.mkv", pixel_format).tobytes() == (project / "a.raw").read_bytes()


def test_av1_leaves_every_thread_its_scheduling_policy():
    from runner.frames.sinks.videos.encoding import opened_encoder

    encoder = opened_encoder(image_spec("yuv420p", 64, 64), WriteOptions(codec="av1"))
    policies = set()
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            policies.add(os.sched_getscheduler(int(thread)))
    assert encoder.is_open and os.SCHED_FIFO not in policies


def test_lossless_h264_gives_the_frames_back(project):
    run(
        {"pattern": "noise", "format": "yuv420p", "size": "34x18", "frames": 250},
        [{"path": "a.mp4", "crf": 0}, "a.raw"],
    )
    assert videos.decoded("a.mp4").tobytes() == (project / "a.raw").read_bytes()


@pytest.mark.parametrize(
    ("options", "pipeline"),
    [
        ("-vf scale=out_range=pc -color_range pc -colorspace smpte170m", []),
        ("-pix_fmt yuv420p10le -colorspace bt2020nc -color_primaries bt2020 -color_trc arib-std-b67", ["flip"]),
        ("-colorspace bt470bg -color_primaries bt470bg", [{"convert": {"format": "rgb24"}}]),
        ("-colorspace bt709", [{"convert": {"format": "rgb24"}}]),
        ("", []),
    ],
)
def test_colour_tags_follow_the_source(project, options, pipeline):
    result = run(videos.clip("in.mp4", *options.split()), "a.mp4", pipeline)
    (made,), (source,) = videos.streams("a.mp4"), videos.streams("in.mp4")
    assert [made.get(name) for name in (*TAGS, "pix_fmt")] == [source.get(name) for name in (*TAGS, "pix_fmt")]
    assert result.notes == []


def test_photos_become_a_video_at_their_rate_and_in_their_colours(project):
    colours = [(190, 46, 31), (20, 200, 90), (30, 40, 220)]
    for number, colour in enumerate(colours):
        Image.new("RGB", (64, 48), colour).save(f"{number}.png")
    run({"path": "*.png", "rate": 2}, "a.mp4")
    assert (videos.frame_times("a.mp4").tolist(), videos.streams("a.mp4")[0]["pix_fmt"]) == ([0, 0.5, 1], "yuv420p")
    np.testing.assert_allclose(videos.decoded("a.mp4", "rgb24")[:, :3], colours, atol=4)
    assert float(videos.streams("a.mp4")[0]["duration"]) == 1.5


def test_an_odd_size_is_kept(project):
    result = run({"pattern": "bars", "format": "rgb24", "size": "65x47", "frames": 2}, "a.mp4")
    assert [videos.streams("a.mp4")[0][name] for name in ("width", "height", "pix_fmt")] == [65, 47, "yuv444p"]
    assert result.notes == ["a.mp4 is written as yuv444p, which few players take, since a side of 65x47 is odd"]


@pytest.mark.parametrize(
    ("source", "codec", "name"),
    [
        ("in.mp4", "aac", "a.mp4"),
        ("in.mp4", "aac", "a.mkv"),
        ("in.mkv", "aac", "a.mp4"),
        ("in.mkv", "flac", "a.mkv"),
        ("in.mov", "ac3", "a.mov"),
        ("in.webm", "libopus", "a.webm"),
        ("in.webm", "libvorbis", "a.mkv"),
        ("in.avi", "libmp3lame", "a.mp4"),
    ],
)
def test_sound_is_the_sources_packets_and_stays_in_step(project, source, codec, name):
    result = run(videos.clip(source, sound=codec), name)
    (made, times), (expected, source_times) = (zip(*videos.sound_packets(each), strict=True) for each in (name, source))
    assert (made, result.notes) == (expected, [])
    video, source_video = videos.frame_times(name)[0], videos.frame_times(source)[0]
    np.testing.assert_allclose(np.subtract(times, video), np.subtract(source_times, source_video), atol=0.002)
    assert abs(video - source_video) < 0.002


@pytest.mark.parametrize(
    ("source", "codec", "name", "is_copied"),
    [
        ("in.mp4", "aac", "a.mp4", True),
        ("in.mp4", "aac", "a.mkv", True),
        ("in.mov", "pcm_s16le", "a.mov", True),
        ("in.webm", "libopus", "a.webm", True),
        ("in.mp4", "aac", "a.webm", False),
        ("in.mov", "pcm_s24le", "a.mp4", False),
        ("in.webm", "libvorbis", "a.mov", False),
    ],
)
@pytest.mark.parametrize("part", [{}, {"start": 33, "frames": 40}])
def test_sound_is_cut_with_the_frames(project, source, codec, name, is_copied, part):
    videos.clip(source, "-cpu-used", 8, sound=codec, seconds=4, sound_rate=48000 if "opus" in codec else 44100)
    result, times = run({"path": source, **part}, {"path": name}), videos.frame_times(source)[part.get("start", 0) :]
    made_times, sound, original = videos.frame_times(name), videos.heard(name), videos.heard(source)
    assert made_times[0] == pytest.approx(0 if part else times[0], abs=0.001)
    for frame in (2, 30):
        assert videos.heard_at(sound, made_times[frame], original) == pytest.approx(times[frame], abs=0.003)
    assert len(sound) / 8000 == pytest.approx(made_times[-1] + 0.04, abs=0.05)
    if is_copied:
        assert result.notes == []
        assert "pcm" in codec or dict(videos.sound_packets(name)).keys() <= dict(videos.sound_packets(source)).keys()
    else:
        (note,) = result.notes
        assert note.startswith(f"the sound of {source} is encoded again") and f"{name[1:]} cannot hold its" in note


@pytest.mark.parametrize(("source", "name"), [("in.mp4", "a.mp4"), ("in.mkv", "a.mkv"), ("in.mkv", "a.webm")])
def test_sound_is_found_far_into_a_clip(project, source, name):
    run({"path": videos.clip(source, "-g", 20, sound="aac", seconds=11, size="32x32"), "start": 230}, name)
    expected = videos.frame_times(source)[235]
    assert videos.heard_at(videos.heard(name), 0.2, videos.heard(source)) == pytest.approx(expected, abs=0.003)


def test_sound_that_begins_late_and_a_transport_stream(project):
    sound = ("-itsoffset", 0.5, "-f", "lavfi", "-i", videos.CHIRP.format(rate=48000, seconds=2), "-c:a", "aac")
    run(videos.clip("in.ts", *sound, "-c:v", "libx264", seconds=3), "a.mp4")
    lags = [videos.sound_packets(each)[0][1] - videos.frame_times(each)[0] for each in ("in.ts", "a.mp4")]
    assert lags[1] == pytest.approx(lags[0], abs=0.002) and lags[0] > 0.4


@pytest.mark.parametrize("others", [("aac", "aac"), (None, "ac3")])
def test_clips_follow_one_another_with_their_sound(project, others):
    for number, sound in enumerate(("aac", *others)):
        videos.clip(f"in{number}.mp4", sound=sound, seconds=1.24)
    result = run("in*.mp4", "a.mp4")
    np.testing.assert_allclose(videos.frame_times("a.mp4"), np.arange(93) / 25, atol=1e-6)
    sound, tolerance = videos.heard("a.mp4"), 0.022 if others[0] else 0.002
    assert videos.heard_at(sound, 2.48 + 0.5, videos.heard("in2.mp4")) == pytest.approx(0.5, abs=tolerance)
    assert (np.abs(sound[11000:19000]).max() > 0.1, result.notes == []) == (bool(others[0]),) * 2


def test_every_track_is_kept_unless_audio_is_none(project):
    tracks = ("-map", 0, "-map", 1, "-map", 1, "-c:a:1", "ac3", "-metadata:s:a:1", "language=fin")
    run(videos.clip("in.mkv", *tracks, sound="aac"), ["a.mp4", {"path": "silent.mp4", "audio": "none"}])
    found = [(each["codec_name"], each["tags"]["language"]) for each in videos.streams("a.mp4", "a")]
    assert (found, videos.streams("silent.mp4", "a")) == ([("aac", "und"), ("ac3", "fin")], [])


@pytest.mark.parametrize(
    ("keys", "bounds", "numbers"),
    [
        ({}, {"min": {"time": 0.5}, "max": {"source_frame": 40}}, range(13, 41)),
        ({"every": 5}, {"min": {"mean": 0}}, range(0, 50, 5)),
    ],
)
def test_frames_that_are_left_keep_their_times_and_the_sound(project, keys, bounds, numbers):
    source = {"path": videos.clip("in.mp4", sound="aac"), **keys}
    result = run(source, {"path": "a.mp4", "from": "source"}, ["measure", {"select": bounds}])
    np.testing.assert_allclose(videos.frame_times("a.mp4"), np.array(numbers) / 25, atol=1e-6)
    assert videos.sound_packets("a.mp4") == videos.sound_packets("in.mp4")
    assert result.notes == ["frames of in.mp4 are left out; the others keep their times, and its sound is kept whole"]


def test_a_golden_is_compared_before_the_frames_are_converted(project):
    source = {"pattern": "bars", "format": "rgb24", "size": "64x48", "frames": 5}
    run(source, "golden.raw")
    run(source, "a.mp4", golden="golden.raw")
    assert videos.psnr(videos.decoded("a.mp4", "rgb24").ravel(), np.fromfile("golden.raw", np.uint8)) > 25
    project.job({"input": source | {"seed": 1}, "output": "b.mp4", "golden": "golden.raw"})
    assert "rgb24" in (plan := project.cli("plan", "job.yaml").out) and "yuv420p 64x48 bt709 limited, for b.mp4" in plan
    assert project.run("job.yaml").only["status"] == "fail"
    assert [path.name for path in project.folder.glob("b.*")] == ["b.failed.mp4"]


def test_bytes_do_not_depend_on_what_new_memory_holds(project, monkeypatch):
    videos.clip("in.mp4")
    for fill in ("1", "200"):
        monkeypatch.setenv("MALLOC_PERTURB_", fill)
        assert project.run(project.job({"input": "in.mp4", "pipeline": ["flip"], "output": f"{fill}.mp4"})).code == 0
    assert (project / "1.mp4").read_bytes() == (project / "200.mp4").read_bytes()


def test_bytes_depend_on_neither_batch_nor_depth(project):
    videos.clip("in.mp4", seconds=11, sound="aac")
    for name, batch, depth in (("a", 1, 1), ("b", 37, 4)):
        run("in.mp4", [f"{name}.mp4", f"{name}.mkv"], ["flip"], batch=batch, depth=depth)
    assert all((project / f"a.{each}").read_bytes() == (project / f"b.{each}").read_bytes() for each in ("mp4", "mkv"))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"path": "a.avi"}, ".avi cannot be written; write .mp4, .mov, .mkv, .webm or .y4m"),
        ({"path": "a.webm", "codec": "h264"}, ".webm cannot hold h264"),
        ({"path": "a.mp4", "codec": "prorez"}, "did you mean 'prores'"),
        ({"path": "a.mp4", "crf": 60}, "is at most 51 for h264"),
        ({"path": "a.mkv", "codec": "ffv1", "crf": 1}, "does not apply to ffv1"),
        ({"path": "a.mp4", "options": {"prest": "slow"}}, "libx264 has no option 'prest'; did you mean 'preset'"),
        ({"path": "a.mp4", "options": {"preset": "warp"}}, "libx264 refuses yuv420p 8x8 bt709 limited, preset warp"),
        ({"path": "a.mp4", "options": "-preset slow"}, "expected a mapping of options"),
        ({"path": "a.mp4", "quality": 80}, "a video takes 'crf'"),
        ({"path": "a.png", "crf": 20}, "applies only to video"),
        ({"path": "%03d.mp4"}, "its path takes no number"),
    ],
)
def test_bad_keys_are_refused_before_the_run(project, output, message):
    with pytest.raises(runner.JobError, match=message.replace(".", r"\.")):
        run({"pattern": "bars", "format": "rgb24", "size": "8x8", "frames": 1}, output)


def test_clips_of_two_sizes_need_two_files(project):
    ffmpeg("-i", ROOT / "data/scene.png", "-s", "32x32", "-pix_fmt", "yuv420p", "in1.mp4")
    project.job({"input": [videos.clip("in0.mp4"), "in1.mp4"], "output": "a.mp4"})
    assert "put resize in the pipeline, or %stem in the path" in project.run("job.yaml").only["message"]
    assert not (project / "a.mp4").exists()


def y4m_with(project, tags):
    return project.write("in.y4m", f"YUV4MPEG2 W64 H16 {tags} C420\nFRAME\n".encode() + bytes(1536)).name


@pytest.mark.parametrize("tags", ["F3000000001:100000000", "F25:1 A1:9999999999"])
def test_a_ratio_beyond_32_bits_is_refused(project, tags):
    outcome = project.run(project.job({"input": y4m_with(project, tags), "output": "a.mkv"}))
    assert f"{tags.split()[-1][1:]}, does not fit in 32 bits" in outcome.err


def test_a_display_aspect_beyond_32_bits_leaves_a_readable_file(project):
    run(y4m_with(project, "F25:1 A2000000000:1"), "a.mkv")
    assert len(videos.frame_times("a.mkv")) == 1
