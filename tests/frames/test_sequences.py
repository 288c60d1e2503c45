import hashlib

import numpy as np
import pytest
from PIL import Image

from runner.errors import InputError, RunnerError
from runner.frames.spec import image_spec
from tests import files

PIXEL = {"format": "gray", "size": "1x1"}


@pytest.fixture
def clips(project):
    """Writes raw files in which each frame is one byte, whose value is the frame's index in natural order."""
    for name, frames in {"c2.raw": [0, 1], "c10.RAW": [2], "sub/ü 1.raw": [3, 4, 5]}.items():
        project.write(f"in/{name}", bytes(frames))


def listed(**keys):
    return [(frame.origin.first, frame.origin.source, frame.data.item()) for frame in files.read(**PIXEL, **keys)]


def test_a_glob_recurses_in_natural_order(clips):
    sources = ["c2.raw"] * 2 + ["c10.RAW"] + ["sub/ü 1.raw"] * 3
    assert listed(path="in/**/*.raw") == [(number, source, number) for number, source in enumerate(sources)]


def test_a_folder_and_a_list(clips):
    assert [value for *_, value in listed(path="in")] == [0, 1, 2]
    assert [value for *_, value in listed(path=["in/sub", "in/c10.RAW"])] == [3, 4, 5, 2]


def test_frames_keep_their_numbers_whatever_is_left_out(clips):
    assert [(n, value) for n, _, value in listed(path="in/**", start=1, frames=3)] == [(1, 1), (2, 2), (3, 3)]
    looped = listed(path="in", start=2, frames=5, loop=True)
    assert [(number, value) for number, _, value in looped] == [(2, 2), (3, 0), (4, 1), (5, 2), (6, 0)]


@pytest.mark.parametrize("start", [0, 1, 4])
@pytest.mark.parametrize("bad", [None, 2])
def test_looped_photos_repeat_in_order_over_many_laps(project, start, bad):
    for number in range(5):
        Image.new("L", (1, 1), number).save(f"{number}.png")
    if bad:
        project.write(f"{bad}.png", (project / f"{bad}.png").read_bytes()[:40])
    frames = files.drain(files.source(skip_bad=True, path="*.png", start=start, frames=203, loop=True, format="gray"))
    expected = [(number, number % 5) for number in range(start, start + 203) if number % 5 != bad]
    assert [(frame.origin.first, frame.data.item()) for frame in frames] == expected


def test_a_name_with_brackets_is_itself(project):
    project.write("take[1].raw", b"\7")
    assert listed(path="take[1].raw") == [(0, "take[1].raw", 7)]


def test_a_new_golden_in_a_folder_with_brackets_is_one_file(project):
    project.write("take[1]/a.raw", b"\7")
    frames = files.read(path="take[1]/*.raw", **PIXEL)
    assert files.checked(*frames, path="take[1]/g.md5", update=True).status == "pass"
    assert (project / "take[1]/g.md5").read_text().split()[0] == hashlib.md5(b"\7").hexdigest()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("in/*.yuv", "has no files"),
        ("gone.raw", "gone.raw: No such file"),
        ("take[1]/gone.raw", "gone.raw: No such file"),
        ("take[a/b].raw", "No such file"),
    ],
)
def test_nothing_there(project, clips, path, message):
    project.write("take[1]/a.raw", b"\7")
    with pytest.raises(InputError, match=message):
        listed(path=path)


def test_stem_makes_a_file_for_each_input_file(clips, project):
    files.write("out/%stem.bin", *files.read(path="in/**", **PIXEL))
    written = {str(path.relative_to(project / "out")): path.read_bytes() for path in (project / "out").rglob("*.*")}
    assert written == {"c2.bin": b"\0\1", "c10.bin": b"\2", "sub/ü 1.bin": b"\3\4\5"}


def test_numbered_files_left_from_a_longer_run_are_reported(clips):
    frames = files.read(path="in/**", **PIXEL)
    files.write("out/%03d.png", *frames)
    note = "2 numbered files left over from another run: out/004.png to 005.png"
    assert files.write("out/%03d.png", *frames[:4]).leftover_note() == [note]
    assert [frame.item() for frame in files.arrays(path="out/%03d.png", format="gray")] == list(range(6))


def test_one_stack_does_not_take_two_sizes(project):
    frames = [files.frames(image_spec("gray", side, 1), np.zeros((1, side), np.uint8)) for side in (1, 2)]
    with pytest.raises(RunnerError, match="put resize in the pipeline"):
        files.write("out.npy", *frames)
    assert not (project / "out.npy").exists()


@pytest.mark.parametrize("pattern", ["noise", "bars"])
def test_a_pattern_depends_on_frame_number_and_seed_alone(pattern):
    keys = {"pattern": pattern, "format": "p010le", "size": "33x5"}
    clip = files.arrays(**keys, frames=7)
    np.testing.assert_array_equal(files.arrays(**keys, start=4, frames=3), clip[4:])
    assert len({frame.tobytes() for frame in [*clip, *files.arrays(**keys, frames=1, seed=9)]}) == 8
    assert not (np.array(clip) & 63).any()


@pytest.mark.parametrize("name", ["a.raw", "padded.raw", "a.y4m"])
def test_large_frames_are_read_and_written_side_by_side(project, name):
    clip = np.random.default_rng(0).integers(0, 256, (7, 1001, 1111), np.uint8)
    clip.tofile("a.raw")
    np.pad(clip, ((0, 0), (0, 7), (0, 9))).tofile("padded.raw")
    project.write("a.y4m", b"YUV4MPEG2 W1111 H1001 Cmono\n" + b"".join(b"FRAME\n" + frame.tobytes() for frame in clip))
    keys = {"a.y4m": {}, "a.raw": {"format": "gray", "size": "1111x1001"}}
    keys["padded.raw"] = keys["a.raw"] | {"stride": 1120, "scanlines": 1008}
    found = files.read(path=name, start=1, **keys[name])
    files.write("out/%d.raw", files.frames(found[0].spec, [frame.array(0) for frame in found], first=1))
    np.testing.assert_array_equal(
        [np.fromfile(f"out/{n}.raw", np.uint8).reshape(1001, -1) for n in range(1, 7)], clip[1:]
    )
