"""Breaks at chosen points, in this process. test_kills.py has the real ones."""

import hashlib
import json
import os
import random
import shutil
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from runner.checkpoint import checkpoints
from runner.compute.probe import take_inventory
from runner.errors import JobError
from runner.executor.attempt import Attempt
from runner.frames.sinks import output_files as output
from runner.job.loader import load_jobs
from runner.outputs.sink_group import SinkGroup
from runner.process.progress import Progress
from runner.storage import spill
from runner.storage.checkpoint_store import CheckpointStore
from runner.supervisor.preflight import check_jobs
from runner.task.task import Options
from scripts import chaos
from tests.conftest import ffmpeg, needs_ffmpeg
from tests.nn.models import Onnx

inventory = cache(take_inventory)


class Broken(BaseException):
    pass


class Notes(list):
    standard_output = 1
    notify = list.append


def task_of(flags=(), **options):
    options = Options(update_golden="--update-golden" in flags, **options)
    return check_jobs(load_jobs(["job.yaml"], {}), inventory(), (), options)[0].executors[0].task


def attempt(flags=(), save_at=None, break_at=None, names=None, **options):
    """Saves and breaks once so many frames are out, or breaks once so many `names` are given."""
    notes, progress, publish, named = Notes(), Progress(), output.publish, []
    save_on_a_thread = checkpoints.Checkpoints.offer

    def offer(self, snapshot):
        if save_at and progress.frames >= save_at and not notes.count("saved"):
            save_on_a_thread(self, snapshot)
            notes.append("saved")
        if break_at and progress.frames >= break_at:
            self.wait()
            raise Broken

    def publish_or_break(*args, **keys):
        if len(named) == names:
            raise Broken
        named.append(publish(*args, **keys))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints.Checkpoints, "offer", offer)
        patch.setattr(checkpoints.Checkpoints, "is_due", lambda self: True)
        patch.setattr(SinkGroup, "is_ready_for_checkpoint", True)
        patch.setattr(output, "publish", publish_or_break)
        run = Attempt(notes, task_of(flags, **options), progress)
        try:
            run.run()
        except Broken:
            return None
    return asdict(run.result) | {"notes": notes}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "PAGE", 5)
    chaos.write_inputs(tmp_path / "in", pause=0)
    return lambda kind: (chaos.write_job(kind, tmp_path / "work"), monkeypatch.chdir(tmp_path / "work"))[0]


def files():
    return chaos.files_of(Path.cwd())


def change_job(**keys):
    job = json.loads(Path("job.yaml").read_text())
    job["executors"][0] |= keys
    Path("job.yaml").write_text(json.dumps(job))


def check_breaks(fresh, total=chaos.FRAMES - 5, seed=""):
    flags, rng = fresh(), random.Random(seed)
    unbroken, expected = attempt(flags), files()
    for last in (total, rng.randrange(total // 2, total)):
        fresh()
        for save_at in (*sorted(rng.sample(range(1, total // 2), 2)), unbroken["frames"] if last == total else last):
            assert (
                attempt(flags, save_at, min(save_at + rng.choice((0, 1, 45)), unbroken["frames"]), resume=True) is None
            )
        result = attempt(flags, resume=True)
        assert result["notes"] == [f"resumed from frame {result['resumed_from']}"]
        assert (chaos.verdict_of(result), files()) == (chaos.verdict_of(unbroken), expected)
    again = attempt(flags, break_at=1, resume=True)
    assert (chaos.verdict_of(again), files()) == (chaos.verdict_of(unbroken), expected)
    return unbroken


@pytest.mark.parametrize("kind", [kind for kind in chaos.KINDS if "video" in kind])
@pytest.mark.parametrize("saves", [(1, 119), (60, 120), (121, 139)])
def test_a_broken_video_ends_as_an_unbroken_one(folder, kind, saves):
    """A checkpoint is complete only once its segment is, so each break comes a segment after it."""
    folder(kind)
    unbroken, expected = attempt(), files()
    folder(kind)
    scale, segment = (2, 10) if kind == "video by clip" else (1, 120)
    for save_at in (-(-each // scale) for each in saves):
        assert attempt((), save_at, save_at + segment + 1, resume=True) is None
    result = attempt(resume=True)
    assert result["notes"] == [f"resumed from frame {result['resumed_from']}"]
    assert (chaos.verdict_of(result), files()) == (chaos.verdict_of(unbroken), expected)


@pytest.mark.parametrize("kind", [kind for kind in chaos.KINDS if "video" not in kind])
def test_a_broken_run_ends_as_an_unbroken_one(folder, kind):
    unbroken = check_breaks(lambda: folder(kind), 130 if kind == "sampled" else chaos.FRAMES - 5, seed=kind)
    assert unbroken["status"] == ("fail" if kind in ("y4m", "by clip, checked") else "pass")


@pytest.mark.parametrize("golden", ["g.md5", "g.framecrc", "g/%03d.png", "g.y4m", "g.csv", "g/%stem.jsonl"])
def test_every_kind_of_golden_covers_the_frames_before_the_break(folder, golden):
    def fresh():
        folder("jsonl" if golden.endswith(("csv", "jsonl")) else "by clip")
        change_job(input=chaos.CLIPS, golden=f"../{golden}")
        return []

    fresh()
    attempt(["--update-golden"])
    clip = np.load("../in/clips/0.npy")
    clip[0, 0, 0] ^= 1
    np.save("../in/clips/0.npy", clip)
    unbroken = check_breaks(fresh, seed=golden)
    assert (unbroken["status"], unbroken["golden"]["checked"]) == ("fail", chaos.FRAMES)


@needs_ffmpeg
def test_videos(folder):
    def fresh():
        folder("npy")
        change_job(input={"path": "../*.mkv", "start": 3, "frames": 100, "loop": True})
        return []

    fresh()
    for number in range(3):
        ffmpeg(
            "-f",
            "lavfi",
            "-i",
            f"testsrc=s=32x24:r={10 + number}:d=1",
            "-c:v",
            "ffv1",
            "-pix_fmt",
            "gray",
            f"../{number}.mkv",
        )
    assert check_breaks(fresh, total=100)["frames"] == 100


def test_several_outputs(folder):
    def fresh():
        folder("npy")
        change_job(pipeline=["to_tensor", {"network": {"model": "../m.onnx"}}], output="out/%name.npy", batch=1)
        return []

    fresh()
    g = Onnx(x=(1, 1, 48, 64))
    g.save("../m.onnx", g.Identity("x", name="a"), g.Transpose("x", perm=[0, 1, 3, 2], name="b"))
    check_breaks(fresh)
    assert len(files()) == 2


@pytest.mark.parametrize(("kind", "names"), [("by clip, checked", 5), ("by photo", 0), ("by photo", 100), ("csv", 1)])
def test_a_break_while_files_take_their_names(folder, kind, names):
    flags = folder(kind)
    unbroken, expected = attempt(flags), files()
    folder(kind)
    assert attempt(flags, save_at=10, names=names) is None
    for _ in range(2):
        result = attempt(flags, break_at=1, resume=True)
        assert (chaos.verdict_of(result), files()) == (chaos.verdict_of(unbroken), expected)


def test_a_resumed_md5_is_md5sums(folder):
    flags = folder("md5")
    attempt(flags, 77, 90)
    attempt(flags, resume=True)
    assert Path("out/a.md5").read_text()[:32] == hashlib.md5(np.load("../in/all.npy")[:, :, ::-1].tobytes()).hexdigest()


def edit(path, at=-1):
    """Keeps its size and its time."""
    stat, content = os.stat(path), bytearray(Path(path).read_bytes())
    content[at] ^= 0x2A  # A line's end becomes a space.
    Path(path).write_bytes(content)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def checkpoint_file(suffix):
    (path,) = Path(".runner").glob(f"*.{suffix}")
    return path


CHANGES = {
    "the job has changed": lambda _: change_job(golden={"path": "../in/golden.raw", "max_bad_frames": 0.4}),
    "all.npy has changed": lambda _: edit("../in/all.npy"),
    "golden.raw has changed": lambda _: edit("../in/golden.raw"),
    "stages.py has changed": lambda _: edit("../in/stages.py"),
    "table.npy has changed": lambda _: edit("table.npy"),
    "k.h has changed": lambda _: edit("k.h"),
    "a.raw.partial is gone": lambda _: shutil.rmtree("out"),
    "or has changed": lambda _: edit("out/a.raw.partial", 0),
    "is damaged": lambda _: edit(checkpoint_file("journal"), 30),
    "json, is damaged": lambda _: os.truncate(checkpoint_file("json"), 50),
    "is of version 2": lambda _: checkpoint_file("json").write_text('{"version": 2}'),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_change_is_named_and_starts_over(folder, monkeypatch, reason):
    folder("raw")
    np.save("table.npy", np.arange(256, dtype=np.uint8))
    Path("k.h").write_text("#define AT (get_global_id(1) * WIDTH + get_global_id(0))\n")
    Path("k.cl").write_text(
        '#include "k.h"\n__kernel void k(__global uchar *in, __global uchar *out) { out[AT] = in[AT]; }'
    )
    last = {"python": {"file": "../in/stages.py", "function": "frame"}}
    change_job(pipeline=["flip", {"lut": {"table": "table.npy"}}, {"kernel": {"source": "k.cl"}}, last])
    attempt(save_at=100, break_at=120)
    CHANGES[reason](monkeypatch)
    result = attempt(resume=True)
    (note,) = result["notes"]
    assert (note.startswith("started over"), reason in note, result["resumed_from"]) == (True, True, 0), note
    assert result["golden"]["checked"] == result["frames"] == chaos.FRAMES


def test_what_does_not_decide_the_result_may_change(folder):
    folder("by clip")
    attempt(save_at=50, break_at=55)
    shutil.copy("../in/clips/0.npy", "../in/clips/1.npy")
    os.utime("../in/clips/0.npy")
    change_job(timeout=9, batch=3, retries=1)
    result = attempt(resume=True)
    assert (result["resumed_from"], result["frames"], "out/1.npy" in files()) == (50, chaos.FRAMES, False)


def test_a_finished_executor_runs_again_once_its_output_is_touched(folder):
    folder("numbered")
    attempt()
    expected = files()
    for damage in (lambda: os.remove("out/0100.png"), lambda: os.truncate("out/0007.png", 9)):
        damage()
        assert "started over" in attempt(resume=True)["notes"][0]
        assert files() == expected


def test_over_a_minute_of_work_is_discarded_only_on_request(folder, project, monkeypatch):
    folder("npy")
    attempt(save_at=50, break_at=55)
    project.folder = Path.cwd()
    save = CheckpointStore.save
    monkeypatch.setattr(
        CheckpointStore, "save", lambda self, state, is_durable: save(self, state | {"seconds": 90}, is_durable)
    )
    attempt(save_at=60, break_at=70)
    with pytest.raises(JobError, match="--restart discards it"):
        attempt()
    refused = project.run("job.yaml")
    assert (refused.code, "1.5 minutes of work" in refused.err) == (2, True)
    assert project.run("job.yaml", "--resume").only["resumed_from"] == 200 + 60
    attempt(save_at=60, break_at=70)
    assert (project.run("job.yaml", "--restart").only["resumed_from"], project.run("job.yaml").code) == (0, 0)
