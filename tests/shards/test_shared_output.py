"""Shards of one output file, large enough for each to have pages of its own. The oracles are NumPy and FFmpeg."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.shards.split_store import SplitStore
from tests.cluster.test_lost_nodes import is_alive, maker_of, seen, worker_of
from tests.conftest import ffmpeg, needs_ffmpeg, wait_until

FRAMES = np.random.default_rng(0).integers(0, 256, (200, 250, 401), np.uint8)
FRAMES[:, 0, 0] = range(200)
FLIPPED = FRAMES[:, :, ::-1]
CLIP = {"path": "in.npy", "format": "gray"}
STAGE = """
import os, time
def f(frame):
    with open("seen", "a") as seen:
        print(frame[0, 0], os.getpid(), file=seen)
    while os.path.exists(f"stop-{frame[0, 0]}"):
        if open("seen").read().count("\\n") >= int(open(f"stop-{frame[0, 0]}").read()):
            raise ValueError
    time.sleep(PAUSE)
    return 255 - frame if os.path.exists(f"spoil-{os.getpid()}") else frame
"""


@pytest.fixture
def file_sizes(project, monkeypatch):
    """Collects the size of each file in the shards' folder, just before the folder is removed."""
    sizes, discard = {}, SplitStore.discard

    def measure_and_discard(store):
        sizes.update({path.name: path.stat().st_size for path in Path().glob("**/.runner-*/*")})
        discard(store)

    monkeypatch.setattr(SplitStore, "discard", measure_and_discard)
    np.save("in.npy", FRAMES)
    return sizes


def run(project, rack, **keys):
    job = project.job({"input": CLIP, "pipeline": ["flip"], "shards": 2, "batch": 3, **keys})
    return runner.run(job, cluster=rack.address).jobs[0].executors[0]


def watched_job(project, pause=0):
    project.write("stage.py", STAGE.replace("PAUSE", str(pause)))
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    return project.job({"input": CLIP, "pipeline": pipeline, "output": "out.npy", "shards": 2})


def was_copied(file_sizes):
    return "canvas" in file_sizes or sum(file_sizes.values()) > 3 << 20


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.raw", lambda path: path.read_bytes()),
        ("out.npy", lambda path: np.load(path).tobytes()),
        pytest.param("out.y4m", lambda path: ffmpeg("-i", path, "-f", "rawvideo", "-"), marks=needs_ffmpeg),
    ],
)
def test_shards_write_one_file_in_place(project, rack, file_sizes, name, read):
    expected = np.roll(FLIPPED, -150, axis=0)
    expected.tofile("golden.raw")
    source = CLIP | {"start": 150, "frames": 200, "loop": True}
    result = run(project, rack, input=source, output=name, golden="golden.raw")
    assert (result.status, result.golden.checked, was_copied(file_sizes)) == ("pass", 200, False)
    assert read(project / name) == expected.tobytes()
    assert not list(project.folder.glob("*.partial")) + list(project.folder.glob(".runner-*"))


@needs_ffmpeg
def test_a_failed_output_is_set_aside_beyond_its_link(project, rack, file_sizes):
    golden = FLIPPED.copy()
    golden[170, 5, 5] ^= 1
    golden.tofile("g.raw")
    ffmpeg("-f", "rawvideo", "-pix_fmt", "gray", "-s", "401x250", "-i", "g.raw", "-f", "framemd5", "g.framemd5")
    (project / "far").mkdir()
    (project / "out.npy").symlink_to("far/real.npy")
    result = run(project, rack, output="out.npy", golden="g.framemd5")
    assert (result.status, result.golden.first_mismatch, result.golden.mismatched) == ("fail", 170, 1)
    assert os.listdir("far") == ["real.failed.npy"] and not was_copied(file_sizes)
    assert np.array_equal(np.load("far/real.failed.npy"), FLIPPED)


@pytest.mark.parametrize("odd", ["another size", "unreadable"])
def test_frames_that_have_no_place_make_the_join_copy(project, rack, file_sizes, odd):
    clips = [FRAMES[:130], FRAMES[130:140, :100], FRAMES[140:]]
    (project / "clips").mkdir()
    for number, clip in enumerate(clips):
        np.save(f"clips/{number}.npy", clip)
    if odd == "unreadable":
        os.truncate("clips/1.npy", 200)
        del clips[1]
    keys = {"input": {"path": "clips", "format": "gray"}, "on_bad_input": "skip"}
    assert run(project, rack, output="out.raw", **keys).status == "pass" and was_copied(file_sizes)
    assert (project / "out.raw").read_bytes() == b"".join(clip[:, :, ::-1].tobytes() for clip in clips)
    if odd == "another size":
        sharded, whole = (run(project, rack, output="out.npy", shards=shards, **keys) for shards in (2, 1))
        assert (sharded.status, sharded.message) == ("error", whole.message)


@pytest.mark.parametrize("harm", [None, os.remove, lambda path: os.truncate(path, 15_000_000)], ids=["", "gone", "cut"])
def test_a_resumed_run_keeps_the_shared_file_if_it_is_unharmed(project, rack, file_sizes, monkeypatch, harm):
    project.write("stop-99", "200")
    job = watched_job(project)
    assert not runner.run(job, cluster=rack.address)
    os.remove("stop-99")
    os.remove("seen")
    if harm:
        harm(*project.folder.glob(".runner-*/canvas"))
    else:  # Less than the output needs, but enough for what is missing.
        monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**9, 0, 15_000_000))
    result = runner.run(job, cluster=rack.address, resume=True).jobs[0].executors[0]
    assert (result.status, "is gone or has changed" in " ".join(result.notes)) == ("pass", bool(harm))
    assert (150 in dict(seen(project))) == bool(harm) and not was_copied(file_sizes)
    assert np.array_equal(np.load("out.npy"), FRAMES)


def test_a_lost_shard_that_goes_on_writing_cannot_damage_the_output(project, own_rack, file_sizes, monkeypatch):
    """The lost shard wakes after the run has ended, with the shared file open, and writes wrong frames to it."""
    monkeypatch.setattr("runner.cluster.nodes.SILENT_SECONDS", 3)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, watched_job(project, pause=0.025), cluster=own_rack.address)
        os.kill(old := maker_of(project, 160), signal.SIGSTOP)
        worker_of(own_rack, old).send_signal(signal.SIGSTOP)
        project.write(f"spoil-{old}", "")
        result = running.result().jobs[0].executors[0]
    os.kill(old, signal.SIGCONT)
    wait_until(lambda: not is_alive(old))
    assert (result.status, result.resumed_from > 100) == ("pass", True)
    assert max(number for number, pid in seen(project) if pid == old) > 161
    assert np.array_equal(np.load("out.npy"), FRAMES)


@pytest.mark.parametrize("resumes_on_the_cluster", [True, False])
def test_a_join_that_could_not_rename_the_shared_file_is_not_run_again(
    project, rack, file_sizes, resumes_on_the_cluster
):
    (project / "out.npy.partial").mkdir()
    job = watched_job(project)
    assert not runner.run(job, cluster=rack.address)
    os.rmdir("out.npy.partial")
    assert runner.run(job, cluster=rack.address if resumes_on_the_cluster else None, resume=True)
    assert len(seen(project)) == 200 and np.array_equal(np.load("out.npy"), FRAMES)
    assert not list(project.folder.glob(".runner-*"))
