"""Lists of outputs and goldens, each of a value of its own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from runner.errors import JobError
from runner.job.loader import load_jobs
from tests.checkpoint.test_breaks import attempt, task_of
from tests.nn.models import Onnx

CLIPS = {name: np.random.default_rng(at).integers(0, 256, (4, 6, 8), np.uint8) for at, name in enumerate("abc")}
MEAN = {"python": {"file": "own.py", "function": "mean", "from": "source", "as": "stats"}}
PIPELINE = [MEAN, {"flip": {"from": "source", "as": "flipped"}}, "transpose"]


@pytest.fixture(autouse=True)
def clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("own.py").write_text("def mean(frame):\n    return {'mean': frame.mean()}\n")
    for name, clip in CLIPS.items():
        np.save(f"in/{name}.npy", clip)


def job(**keys):
    Path("job.yaml").write_text(
        json.dumps({"executors": [{"input": {"path": "in", "format": "gray"}, "pipeline": PIPELINE, **keys}]}, indent=1)
    )


def of(path, name, **keys):
    return {"path": path, "from": name, **keys}


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_each_output_gets_its_own_value():
    job(output=["o/last.npy", of("o/s.npy", "source"), of("o/f.raw", "flipped"), of("o/m.jsonl", "stats")])
    assert attempt()["status"] == "pass"
    frames = np.concatenate(list(CLIPS.values()))
    assert np.array_equal(np.load("o/s.npy"), frames)
    assert Path("o/f.raw").read_bytes() == frames[:, :, ::-1].tobytes()
    assert np.array_equal(np.load("o/last.npy"), frames[:, :, ::-1].transpose(0, 2, 1))
    means = [json.loads(line)["mean"] for line in Path("o/m.jsonl").read_text().splitlines()]
    assert means == [frame.mean() for frame in frames]


def test_an_output_may_take_one_of_a_networks_outputs():
    g = Onnx(x=(1, 1, 6, 8))
    g.save("m.onnx", g.Identity("x", name="a"), g.Neg("x", name="b"))
    pipeline = ["to_tensor", {"network": {"model": "m.onnx", "as": "net"}}, {"flip": {"from": "source"}}]
    job(pipeline=pipeline, output=[of("b.npy", "net.b"), of("o/%name.npy", "net")])
    assert attempt()["status"] == "pass"
    assert np.load("o/a.npy").any() and np.array_equal(np.load("b.npy"), -np.load("o/a.npy"))
    assert np.array_equal(np.load("b.npy"), np.load("o/b.npy"))


def test_an_input_that_fails_any_golden_has_all_its_outputs_kept_as_failed():
    outputs = ["o/%stem.npy", of("o/%stem.raw", "flipped"), of("o/all.csv", "stats")]
    job(output=outputs, golden=["g/%stem.framehash", of("g/%stem.jsonl", "stats")])
    assert len(attempt(["--update-golden"])["golden"]["updated"]) == 6
    assert (attempt()["status"], len(names("o"))) == ("pass", 7)
    shutil.rmtree("o")
    Path("g/b.jsonl").write_text(Path("g/b.jsonl").read_text().replace('"mean": ', '"mean": 1', 1))
    result = attempt()
    assert (result["status"], result["golden"]["first_mismatch"]) == ("fail", 4)
    assert "golden g/%stem.jsonl: frame 4 differs" in result["message"] and "framehash" not in result["message"]
    assert names("o") == ["a.npy", "a.raw", "all.failed.csv", "b.failed.npy", "b.failed.raw", "c.npy", "c.raw"]
    assert attempt(resume=True)["is_from_earlier_run"]


def test_an_output_without_a_golden_waits_for_the_verdict():
    job(output=of("o/%02d.png", "flipped"), golden=of("g.md5", "source"), batch=1)
    attempt(["--update-golden"])
    shutil.rmtree("o")
    assert attempt(save_at=6, break_at=8) is None
    assert {Path(name).suffix for name in names("o")} == {".partial"}
    assert attempt(resume=True)["status"] == "pass"
    assert names("o") == [f"{number:02}.png" for number in range(12)]


def test_an_update_leaves_a_protected_golden_alone():
    np.save("fixed.npy", np.zeros((12, 6, 8), np.uint8))
    job(golden=[of("fixed.npy", "source", update=False), "g.framehash"])
    result = attempt(["--update-golden"])
    assert (result["status"], result["golden"]["updated"]) == ("fail", ["g.framehash"])
    assert not np.load("fixed.npy").any()


@pytest.mark.parametrize(
    ("golden", "paths"),
    [
        (["a.png", "b.png"], [2]),
        (["a.png", {"path": "b.png"}], [1, 1]),
        (["a.y4m", "a.framehash"], [1, 1]),
        (["%stem.png", "%stem.npy"], [1, 1]),
        ([["a.png", "b.png"], "c.md5"], [2, 1]),
    ],
)
def test_a_list_of_frame_files_is_one_golden(golden, paths):
    job(golden=golden)
    assert [len(each.path) for each in load_jobs(["job.yaml"], {})[0].executors[0].goldens] == paths


@pytest.mark.parametrize(
    ("key", "second", "message"),
    [
        ("output", "./a.npy", "a.npy is the path of two entries; the first is on line 5"),
        ("golden", "{path: a.npy, from: source}", "a.npy is the path of two entries"),
        ("output", "{path: b.npy, from: stat}", "no stage makes 'stat'; did you mean 'stats'"),
        ("golden", "{path: b.npy, from: flipped.x}", "'flipped' is not made by a network"),
        ("output", "{path: b.csv, from: source}", "b.csv holds records"),
        ("golden", "{path: b.csv, from: source}", "holds records, and 'source' is frames"),
        ("output", "{path: '%name.npy', from: source}", "'source' is not a whole network's value"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_line(key, second, message):
    lines = ["executors:", "- input: in", f"  pipeline: {json.dumps(PIPELINE)}", f"  {key}:", "  - a.npy"]
    Path("job.yaml").write_text("\n".join([*lines, f"  - {second}"]))
    with pytest.raises(JobError, match=rf"job\.yaml:6: .*{message}"):
        task_of()


def test_other_mistakes_are_refused():
    job(output=["-", of("-", "source")])
    with pytest.raises(JobError, match="standard output is the path of two entries"):
        task_of()
    job(pipeline=[{"measure": {"as": "best"}}], output=of("a.npy", "best"))
    with pytest.raises(JobError, match="holds frames, and 'best' is a record"):
        task_of()
    job(output=[f"{number}.raw" for number in range(101)])
    with pytest.raises(JobError, match="has 101 entries, and the most is 100"):
        task_of()
