"""Each frame's time and number in its file, and the input keys `rate`, `every` and `fps`."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from runner.errors import JobError
from runner.frames.sources.keys import InputKeys
from tests import files, videos
from tests.conftest import ffmpeg, needs_ffmpeg

pytest.importorskip("av")
pytestmark = needs_ffmpeg

UNEVEN = ("-vf", "select='lt(mod(n,11),4)+gt(n,70)'", "-vsync", "passthrough")


def taken_by_fps(times, fps):
    """Returns the numbers of the first frames at or after each multiple of 1 / fps."""
    multiples = (step / fps for step in range(math.ceil(times[-1] * fps) + 1))
    return sorted({at for each in multiples for at in [np.searchsorted(times, each - 1e-6)] if at < len(times)})


@pytest.mark.parametrize("options", [(), UNEVEN])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "a.ts", "a.flv"])
def test_times_are_ffprobes_from_the_start_of_the_file(project, name, options):
    expected = videos.frame_times(videos.clip(name, *options, seconds=3, rate="30000/1001", size="32x32"))
    origins = [frame.origin for frame in files.read(path=name)]
    np.testing.assert_allclose([each.time for each in origins], expected - expected[0], atol=2e-6)
    assert [each.source_frame for each in origins] == list(range(len(expected)))


@pytest.mark.parametrize(
    ("name", "keys", "rate"), [("a.avi", {}, 10), ("a.h264", {}, 10), ("a.h264", {"rate": 50}, 50)]
)
def test_files_without_timestamps_go_by_their_rate(project, name, keys, rate):
    videos.clip(name, "-c:v", "libx264", rate=10)
    assert [frame.origin.time for frame in files.read(path=name, **keys)] == [at / rate for at in range(20)]


def test_time_goes_on_where_recordings_are_joined(project):
    part = (project / videos.clip("part.ts", seconds=1)).read_bytes()
    project.write("joined.ts", part * 2)
    assert [frame.origin.time for frame in files.read(path="joined.ts")] == [at / 25 for at in range(50)]


@pytest.mark.parametrize("options", [(), UNEVEN])
@pytest.mark.parametrize("fps", [0.5, 1, 7, 25, 60])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_fps_takes_the_first_frame_at_or_after_each_multiple(project, name, fps, options):
    videos.clip(name, *options, "-c:v", "libx264", "-g", 12, seconds=5, size="32x32")
    times = videos.frame_times(name)
    numbers, found = taken_by_fps(times - times[0], fps), files.read(path=name, fps=fps)
    assert [frame.origin.source_frame for frame in found] == numbers
    assert [frame.origin.first for frame in found] == list(range(len(numbers)))
    np.testing.assert_allclose([frame.origin.time for frame in found], times[numbers] - times[0], atol=2e-6)
    np.testing.assert_array_equal([frame.data[0] for frame in found], videos.decoded(name)[numbers])


def test_rounded_timestamps_lose_no_frames_at_the_clips_own_rate(project):
    assert len(files.read(path=videos.clip("a.mkv", rate=30), fps=30)) == 60


@pytest.mark.parametrize("name", ["a.mp4", "a.y4m", "a.npy", "a.tif"])
@pytest.mark.parametrize(
    ("keys", "numbers"), [({"every": 7}, range(0, 50, 7)), ({"fps": "10/3"}, [0, 8, 15, 23, 30, 38, 45])]
)
def test_every_kind_of_file_is_sampled_on_its_own(project, name, keys, numbers):
    pages = np.repeat(np.arange(0, 250, 5, np.uint8), 256).reshape(50, 16, 16)
    np.save("a.npy", pages)
    Image.fromarray(pages[0]).save("a.tif", save_all=True, append_images=[*map(Image.fromarray, pages[1:])])
    for clip in ("a.mp4", "a.y4m"):
        ffmpeg("-f", "rawvideo", "-pix_fmt", "gray", "-s", "16x16", "-i", "-", "-qp", 0, clip, stdin=pages.tobytes())
    found = files.read(path=[name, name], start=2, frames=len(numbers) + 1, **keys)
    expected = [*numbers, *numbers][2 : len(numbers) + 3]
    assert [(frame.origin.source_frame, frame.origin.time) for frame in found] == [(at, at / 25) for at in expected]
    assert [frame.data[0, 0] // 5 for frame in found] == expected


def test_records_and_names_have_the_time_and_the_source_frame(project):
    for name in ("a", "b"):
        videos.clip(project.write(f"clips/{name}.mp4", b""), rate=10)
    outputs = [{"path": "set/%stem/%04i.png", "from": "source"}, "set/index.csv", "set/index.jsonl"]
    project.job({"input": {"path": "clips", "every": 8}, "pipeline": ["measure"], "output": outputs})
    assert project.run("job.yaml").only["frames"] == 6
    assert sorted(str(path.relative_to(project / "set")) for path in project.folder.glob("set/*/*")) == [
        f"{name}/{at:04}.png" for name in "ab" for at in (0, 8, 16)
    ]
    header, *rows = (project / "set/index.csv").read_text().splitlines()
    assert header.endswith(",change,time,source_frame")
    assert [row.split(",")[-2:] for row in rows] == [["0.0", "0"], ["0.8", "8"], ["1.6", "16"]] * 2
    records = [json.loads(line) for line in (project / "set/index.jsonl").read_text().splitlines()]
    assert [(each["frame"], each["time"], each["change"] is None) for each in records[2:4]] == [
        (2, 1.6, False),
        (3, 0, True),
    ]


def test_two_files_cannot_share_a_name_by_their_source_frames(project):
    np.save("a.npy", np.zeros((3, 4, 4), np.uint8))
    np.save("b.npy", np.ones((3, 4, 4), np.uint8))
    project.job({"input": "*.npy", "output": "out/%02i.png"})
    assert "out/00.png would be written twice, again for b.npy" in project.run("job.yaml").only["message"]
    assert not np.asarray(Image.open("out/00.png")).any()


@pytest.mark.parametrize(
    ("keys", "tag"),
    [
        ({"rate": "30000/1001"}, b"F30000:1001"),
        ({"rate": 29.97}, b"F2997:100"),
        ({"rate": 60, "every": 4}, b"F15:1"),
        ({"fps": 2}, b"F2:1"),
    ],
)
def test_the_rate_reaches_a_y4m_output(project, keys, tag):
    project.job({"input": {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 3, **keys}, "output": "a.y4m"})
    assert project.run("job.yaml").only["frames"] == 3
    assert (project / "a.y4m").read_bytes().split()[3] == tag


def test_a_rate_that_does_not_apply_gets_a_note(project):
    project.job({"input": {"path": videos.clip("a.mp4"), "rate": 60}})
    assert project.run("job.yaml").only["notes"] == ["a.mp4 states its own frame rate, so 'rate' does not apply to it"]


def test_sampling_photos_gets_a_note(project):
    source = files.source(path=str(videos.PHOTO.parent), every=2)
    assert (len(files.drain(source)), source.notes) == (
        3,
        ["'every' chooses within each file, so it takes every photo"],
    )


def test_keys():
    assert files.parse(InputKeys, path="a", fps="1/60").fps == Fraction(1, 60)
    for keys, message in [({"fps": 0}, "from"), ({"every": 1.5}, "whole"), ({"every": 2, "fps": 1}, "not both")]:
        with pytest.raises(JobError, match=message):
            files.parse(InputKeys, path="a", **keys)
