"""The oracle is the same job in one process, which the other tests hold to NumPy and FFmpeg."""

import json
import shutil

import numpy as np
import pytest

import runner
from scripts import chaos
from tests.conftest import ffmpeg, needs_ffmpeg
from tests.nn.models import Onnx, normal

PATTERN = {"pattern": "bars", "format": "gray", "size": "32x16", "start": 3, "frames": 50}
CHECKSUMS = {"input": chaos.CLIPS, "output": "out/a.framemd5", "golden": "../in/all.framehash"}
KINDS = chaos.KINDS | {
    "checksums": (CHECKSUMS, []),
    "numbered, checked": ({"input": chaos.CLIP, "output": "out/%04d.png", "golden": "../in/golden.npy"}, []),
    "pattern": ({"input": PATTERN, "output": "out/a.y4m"}, []),
    "a stretch": ({"input": chaos.CLIPS | {"start": 33, "frames": 101}, "output": "out/%stem.framecrc"}, []),
    "by source frame": ({"input": chaos.CLIP | {"every": 7}, "output": "out/%stem/%03i.png"}, []),
    "clips to videos": (
        {"input": "../in/*.mkv", "output": "out/%stem.mov", "golden": "out/a.framehash"},
        ["--update-golden"],
    ),
    "nothing kept": (chaos.PHOTOS, []),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    chaos.write_inputs(folder := tmp_path_factory.mktemp("shards") / "in", pause=0)
    keys = {"input": {"path": folder / "golden.npy", "format": "gray"}, "output": folder / "all.framehash"}
    assert runner.run({"executors": [{"pipeline": [], **keys}]})
    return folder


def outcome_of(project, executor, **keywords):
    shutil.rmtree(project / "job", ignore_errors=True)
    job = project.job(executor, file="job/job.yaml")
    (result,) = runner.run(job, **keywords).to_dict()["jobs"][0]["executors"]
    return chaos.verdict_of(result) | {"notes": result["notes"]}, chaos.files_of(project / "job")


def assert_as_one_run(project, rack, executor, notes=(), **keywords):
    expected = outcome_of(project, executor, **keywords)
    expected[0]["notes"][:0] = notes
    assert outcome_of(project, executor | {"shards": 5}, cluster=rack.address, **keywords) == expected
    assert not [path for path in project.folder.rglob(".runner*/*") if path.is_dir() or path.suffix == ".spool"]
    return expected[0]


@pytest.mark.parametrize("kind", KINDS)
def test_shards_leave_the_files_and_the_verdict_of_one_run(project, rack, inputs, kind):
    (project / "in").symlink_to(inputs)
    keys, flags = KINDS[kind]
    last = {"python": {"file": "../in/stages.py", "function": "record" if kind in ("jsonl", "csv") else "frame"}}
    notes = ["ran without shards, as its stages remember every earlier frame of a file"] * ("recursive" in kind)
    verdict = assert_as_one_run(project, rack, {"pipeline": ["flip", last], **keys}, notes, update_golden=bool(flags))
    assert verdict["status"] == ("fail" if "check" in kind or kind == "y4m" else "pass")


@needs_ffmpeg
@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("../v/1.mkv", "out/%03d.png"),
        ("../v", "out/%stem.y4m"),
        ("../v", "out/%stem-%03d.png"),
        ("../v", "out/a.framemd5"),
    ],
)
def test_videos_are_cut_without_knowing_their_lengths(project, rack, source, output):
    (project / "v").mkdir()
    for number, frames in enumerate((17, 40, 9)):
        ffmpeg("-f", "lavfi", "-i", "testsrc=s=48x32", "-frames:v", frames, "-c:v", "mpeg4", f"v/{number}.mkv")
    executor = {"input": source, "pipeline": [{"convert": {"format": "gray"}}], "output": output}
    assert assert_as_one_run(project, rack, executor)["frames"] == (66 if source == "../v" else 40)


def test_each_output_of_a_network_is_joined(project, rack):
    g = Onnx(x=(1, 3, 4, 4))
    g.save(project / "model.onnx", g.Relu("x"), g.Sigmoid("x"))
    np.save("in.npy", normal(0, 11, 3, 4, 4))
    executor = {"input": "../in.npy", "pipeline": [{"network": {"model": "../model.onnx"}}], "output": "out/%name.npy"}
    assert assert_as_one_run(project, rack, executor | {"devices": "cpu"})["status"] == "pass"


def test_the_join_divides_a_batch_of_checksums_among_files(project, rack):
    executor = {"input": PATTERN, "pipeline": ["flip"], "batch": 4, "output": "out/%03i.framemd5"}
    assert assert_as_one_run(project, rack, executor)["status"] == "pass"


@pytest.mark.parametrize(("bad", "on_bad_input"), [(range(4), "skip"), (range(7), "skip"), ([8], "fail")])
def test_bad_files_count_over_the_whole_input(project, rack, inputs, bad, on_bad_input):
    for number in range(10):
        project.write(f"photos/{number}.png", b"" if number in bad else (inputs / "photos/0.png").read_bytes())
    executor = {"input": "../photos", "on_bad_input": on_bad_input}
    expected, _ = outcome_of(project, executor)
    found, _ = outcome_of(project, executor | {"shards": 5}, cluster=rack.address)
    assert (found["status"], found["message"]) == (expected["status"], expected["message"])
    assert found["status"] == ("pass" if len(bad) == 4 else "error")


def test_without_a_cluster_shards_run_in_turn(project):
    np.save("in.npy", frames := np.arange(60, dtype=np.uint8).reshape(10, 2, 3))
    assert runner.run(project.job({"input": "in.npy", "pipeline": ["flip"], "output": "out.npy", "shards": 4}))
    assert np.array_equal(np.load("out.npy"), frames[:, :, ::-1])


def test_a_resumed_run_redoes_only_the_shards_that_need_it(project, rack):
    np.save("in.npy", frames := np.arange(40, dtype=np.uint8).reshape(-1, 1, 1))
    stage = """
    import os, time
    def f(frame):
        if frame[0, 0] == 39 and not os.path.exists("mended"):
            while len(open("seen").readlines()) < 39:
                time.sleep(0.01)
            raise ValueError
        with open("seen", "a") as seen:
            print(frame[0, 0], file=seen)
        return frame
    """
    project.write("stage.py", stage)
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    job = project.job({"input": "in.npy", "pipeline": pipeline, "output": "out.npy", "shards": 4, "devices": "cpu"})
    failed = runner.run(job, cluster=rack.address).jobs[0].executors[0]
    assert (failed.status, "frame 39" in failed.message, (project / "out.npy").exists()) == ("error", True, False)

    checkpoints = {path: json.loads(path.read_text()) for path in project.folder.glob(".runner/*.json")}
    shard, record = next((path, each) for path, each in checkpoints.items() if each.get("phase") == "finished")
    shard.write_text(json.dumps(record | {"seconds": 100}))
    for keywords in ({"cluster": rack.address}, {"resume": True}):
        with pytest.raises(runner.JobError, match="minutes of work"):
            runner.run(job, **keywords)
    shard.write_text(json.dumps(record))

    project.write("mended", "")
    project.write("seen", "")
    assert runner.run(job, cluster=rack.address, resume=True)
    assert min(map(int, (project / "seen").read_text().split())) >= 20
    assert np.array_equal(np.load("out.npy"), frames)

    np.save("in.npy", frames[::-1])
    again = runner.run(job, cluster=rack.address, resume=True).jobs[0].executors[0]
    assert again.notes == ["started over, as in.npy has changed"]
    assert np.array_equal(np.load("out.npy"), frames[::-1])
