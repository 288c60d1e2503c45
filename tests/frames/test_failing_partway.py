"""With `on_bad_input: skip`, a file that fails partway is left out whole."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import files
from tests.checkpoint.test_breaks import attempt, check_breaks, edit
from tests.conftest import ffmpeg, needs_ffmpeg

LENGTH, SIDE = 30, 64
KINDS = [pytest.param("mp4", marks=needs_ffmpeg), "y4m", "raw", "npz"]


def write_clips(kind):
    """Writes a, b and c, and damages b in its second half. Returns the input's keys and the frames of a and c."""
    os.makedirs("in", exist_ok=True)
    clips = np.random.default_rng(0).integers(0, 256, (3, LENGTH, SIDE, SIDE), np.uint8)
    keys = {"path": f"in/*.{kind}", "format": "gray"} | ({"size": f"{SIDE}x{SIDE}"} if kind == "raw" else {})
    for name, clip in zip("abc", clips, strict=True):
        path = Path(f"in/{name}.{kind}")
        if kind == "mp4":
            source = ("-f", "rawvideo", "-pix_fmt", "gray", "-s", f"{SIDE}x{SIDE}", "-i", "-")
            ffmpeg(*source, "-c:v", "png", "-movflags", "+faststart", path, stdin=clip.tobytes())
        elif kind == "y4m":
            frames = b"".join(b"FRAME\n" + frame.tobytes() for frame in clip)
            path.write_bytes(f"YUV4MPEG2 W{SIDE} H{SIDE} F25:1 Cmono\n".encode() + frames)
        else:
            np.savez(path, clip) if kind == "npz" else clip.tofile(path)
    size = os.path.getsize(bad := f"in/b.{kind}")
    if kind == "y4m":  # The marker of frame 20, which opening the file does not look at.
        edit(bad, size - 10 * (SIDE * SIDE + 6))
    elif kind == "npz":  # Only the checksum at the end shows this.
        edit(bad, size * 2 // 3)
    else:
        os.truncate(bad, size * 2 // 3 + 1)
    return keys, clips[[0, 2]].reshape(-1, SIDE, SIDE)


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_left_out_whatever_part_of_the_input_is_taken(project, kind):
    keys, good = write_clips(kind)
    whole = files.drain(source := files.source(skip_bad=True, **keys))
    np.testing.assert_array_equal([frame.array(0) for frame in whole], good)
    assert source.skipped == [f"b.{kind}"] and "its earlier frames are left out too" in source.notes[0]
    numbers = [frame.origin.first for frame in whole]
    for start in (5, LENGTH, numbers[LENGTH] + 2):
        found = files.drain(files.source(skip_bad=True, start=start, **keys))
        assert [frame.origin.first for frame in found] == [number for number in numbers if number >= start]
        np.testing.assert_array_equal([frame.array(0) for frame in found], good[-len(found) :])
    looped = files.drain(files.source(skip_bad=True, loop=True, frames=numbers[-1] + 1 + LENGTH + 5, **keys))
    np.testing.assert_array_equal([frame.array(0) for frame in looped], np.tile(good, (2, 1, 1))[: len(looped)])
    assert len(looped) >= 3 * LENGTH


@pytest.mark.parametrize("kind", KINDS)
def test_its_earlier_output_stays_and_it_gets_no_golden(project, kind):
    keys, good = write_clips(kind)
    project.write("out/b.npy", b"from a good night")
    for batch in (1, 50):
        outputs = {"output": "out/%stem.npy", "golden": "goldens/%stem.framemd5"}
        project.job({"input": keys, "on_bad_input": "skip", "batch": batch, **outputs})
        result = attempt(["--update-golden"] if batch == 1 else [])
        assert (result["status"], result["frames"], result["skipped_inputs"]) == ("pass", len(good), [f"b.{kind}"])
        np.testing.assert_array_equal(np.concatenate([np.load("out/a.npy"), np.load("out/c.npy")]), good)
        assert (Path("out/b.npy").read_bytes(), len(os.listdir("out"))) == (b"from a good night", 3)
        assert sorted(os.listdir("goldens")) == ["a.framemd5", "c.framemd5"]


@pytest.mark.parametrize("kind", [KINDS[0], "npz"])
def test_a_broken_run_ends_as_an_unbroken_one(project, kind):
    keys, good = write_clips(kind)

    def fresh():
        shutil.rmtree(".runner", ignore_errors=True)
        project.job({"input": keys, "on_bad_input": "skip", "output": "out/all.framemd5", "batch": 1})
        return []

    assert check_breaks(fresh, total=len(good))["frames"] == len(good)


def test_a_file_that_shrinks_before_its_turn(project):
    keys, good = write_clips("raw")
    good[:LENGTH].tofile("in/b.raw")
    source = files.source(skip_bad=True, **keys)
    os.truncate("in/b.raw", SIDE * SIDE)
    np.testing.assert_array_equal([frame.array(0) for frame in files.drain(source)], good)
    source.require_unshrunk()
    assert source.skipped == ["b.raw"]


@pytest.mark.parametrize("whole_pages", [1, 3])
def test_a_stack_that_is_cut_short(project, whole_pages):
    os.mkdir("in")
    pages = [Image.new("L", (SIDE, SIDE), level) for level in range(5)]
    for name in "abc":
        pages[0].save(f"in/{name}.tif", save_all=True, append_images=pages[1:])
    os.truncate("in/b.tif", os.path.getsize("in/b.tif") * whole_pages // 5)
    source = files.source(skip_bad=True, path="in", format="gray")
    assert [frame.array(0)[0, 0] for frame in files.drain(source)] == [*range(5)] * 2
    assert source.skipped == ["b.tif"]


@needs_ffmpeg
def test_a_sweep_goes_on(project):
    keys, _ = write_clips("mp4")
    job = project.job({"input": keys | {"start": 40}, "on_bad_input": "skip"}, sweep={"repeats": 1, "min_seconds": 0.1})
    assert project.cli("sweep", job).code == 0
