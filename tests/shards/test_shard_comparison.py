"""Shards compare their own frames with a golden. The oracles are the known faults, and the same job in one process."""

import base64
import io
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import runner
from runner.shards.split_store import SplitStore
from scripts import chaos
from tests.conftest import ffmpeg, needs_ffmpeg

FRAMES = np.random.default_rng(0).integers(8, 240, (120, 100, 101), np.uint8)
FRAMES[:, 0, 0] = range(120)
CLIP, CLIPS = {"path": "in.npy", "format": "gray"}, {"path": "clips", "format": "gray"}
FAULTS = {9: 3, 10: 2, 44: 5, 47: 7, 70: 3, 81: 4, 90: 2, 119: 3}


def save_goldens(frames):
    for folder in ("numbered", "by_clip"):
        os.makedirs(folder, exist_ok=True)
    frames.tofile("golden.raw")
    np.save("golden.npy", frames)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(f"numbered/{number:03}.png", compress_level=0)
    for first in range(0, 120, 30):
        frames[first : first + 30].tofile(f"by_clip/{first}.raw")


@pytest.fixture
def spooled(project, monkeypatch):
    """Collects the size of each spool, just before the spools are removed."""
    sizes, discard = [], SplitStore.discard

    def measure_and_discard(store):
        sizes.extend(path.stat().st_size for path in Path().glob(".runner*/**/*.spool"))
        discard(store)

    monkeypatch.setattr(SplitStore, "discard", measure_and_discard)
    np.save("in.npy", FRAMES)
    os.mkdir("clips")
    for first in range(0, 120, 30):
        np.save(f"clips/{first}.npy", FRAMES[first : first + 30])
    return sizes


def with_faults(frames):
    """Returns a golden in which every frame differs by 1, and the frames in FAULTS by more."""
    golden = frames.copy()
    golden[:, 2, 2] += 1
    for number, error in FAULTS.items():
        golden[number, 5, 6] += error
    return golden


def job_of(project, **keys):
    return project.job({"input": CLIP, "pipeline": [], "shards": 3, "batch": 4, **keys})


def as_one_run(project, rack, **keys):
    results = (runner.run(job_of(project, **keys), cluster=cluster) for cluster in (None, rack.address))
    whole, sharded = (chaos.verdict_of(each.to_dict()["jobs"][0]["executors"][0]) for each in results)
    assert json.dumps(sharded) == json.dumps(whole)
    return sharded


@pytest.mark.parametrize(
    ("source", "golden"),
    [(CLIP, "golden.raw"), (CLIPS, "golden.npy"), (CLIP, "numbered/%03d.png"), (CLIPS, "by_clip/%stem.raw")],
)
def test_only_the_worst_frames_so_far_wait_for_the_join(project, rack, spooled, source, golden):
    save_goldens(with_faults(FRAMES))
    verdict = as_one_run(project, rack, input=source, golden={"path": golden, "atol": 1, "min_psnr": 30})
    found = verdict["golden"]
    assert (found["checked"], found["mismatched"], found["first_mismatch"], found["worst"]["frame"]) == (120, 8, 9, 47)
    assert 0 < sum(spooled) < FRAMES.nbytes / 5


def test_the_page_shows_the_worst_frame(project, rack, spooled):
    save_goldens(with_faults(FRAMES))
    project.cli("run", job_of(project, golden="golden.raw"), "--html", "page.html", "--cluster", rack.address)
    pictures = re.findall("data:image/png;base64,([^\"']+)", Path("page.html").read_text())
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(pictures[0]))).convert("L"), FRAMES[47])


def test_a_range_that_matches_leaves_no_pixels(project, rack, spooled):
    FRAMES[17:].tofile("golden.raw")
    verdict = as_one_run(project, rack, input=CLIP | {"start": 17}, golden="golden.raw", output="out/%03d.png")
    assert (verdict["status"], verdict["golden"]["checked"]) == ("pass", 103)
    assert 0 < sum(spooled) < FRAMES[0].nbytes


@pytest.mark.parametrize("harm", ["short", "long", "spare bytes", "a broken file", "a missing file"])
def test_a_damaged_golden_gives_the_verdict_of_one_run(project, rack, spooled, harm):
    save_goldens({"short": FRAMES[:61], "long": FRAMES[[*range(120), 0]]}.get(harm, FRAMES))
    golden = {"a broken file": "numbered/%03d.png", "a missing file": "by_clip/%stem.raw"}.get(harm, "golden.raw")
    os.truncate("numbered/052.png", 100)
    os.remove("by_clip/30.raw")
    if harm == "spare bytes":
        os.truncate("golden.raw", FRAMES.nbytes - 1)
    verdict = as_one_run(project, rack, input=CLIPS if "%stem" in golden else CLIP, golden=golden)
    assert verdict["status"] == ("error" if "file" in harm else "fail")


def test_a_file_that_is_left_out_moves_the_frames_after_it(project, rack, spooled):
    save_goldens(FRAMES)
    os.truncate("numbered/052.png", 100)
    np.save("golden.npy", np.delete(FRAMES, 52, axis=0))
    photos = {"path": "numbered", "format": "gray"}
    verdict = as_one_run(project, rack, input=photos, on_bad_input="skip", golden="golden.npy")
    assert (verdict["status"], verdict["golden"]["checked"]) == ("pass", 119)


@needs_ffmpeg
def test_frames_of_videos_are_named_by_their_place_in_the_whole(project, rack, spooled):
    golden = with_faults(FRAMES)
    for first in range(0, 120, 30):
        for folder, frames in (("videos", FRAMES), ("goldens", golden)):
            os.makedirs(folder, exist_ok=True)
            frames[first : first + 30].tofile("part.raw")
            raw = ("-f", "rawvideo", "-pix_fmt", "gray", "-s", "101x100")
            ffmpeg(*raw, "-i", "part.raw", "-c:v", "ffv1", f"{folder}/{first}.mkv")
    verdict = as_one_run(project, rack, input="videos", golden={"path": "goldens/%stem.mkv", "atol": 1})
    assert (verdict["golden"]["mismatched"], verdict["golden"]["worst"]["frame"]) == (8, 47)
    assert 0 < sum(spooled) < FRAMES.nbytes / 5


@pytest.mark.parametrize("has_new_golden", [False, True])
def test_findings_outlast_a_failure_but_not_their_golden(project, rack, spooled, monkeypatch, has_new_golden):
    os.mkdir("goldens")
    for first in range(0, 120, 30):
        np.save(f"goldens/{first}.npy", FRAMES[first : first + 30])
    stage = """
    import os, time
    def f(frame):
        if frame[0, 0] == 110 and not os.path.exists("mended"):
            raise ValueError
        time.sleep(0.01)
        return frame
    """
    project.write("stage.py", stage)
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    job = project.job({"input": CLIPS, "pipeline": pipeline, "golden": "goldens/%stem.npy", "shards": 3, "batch": 1})
    assert runner.run(job, cluster=rack.address).jobs[0].executors[0].status == "error"
    project.write("mended", "")
    if has_new_golden:
        np.save("goldens/0.npy", with_faults(FRAMES)[:30])
    result = runner.run(job, cluster=rack.address, resume=True).jobs[0].executors[0]
    assert (result.golden.checked, result.golden.mismatched) == (120, 30 * has_new_golden)
    assert bool(result.resumed_from) != has_new_golden
