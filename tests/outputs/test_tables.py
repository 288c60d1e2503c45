"""Records and tensors as JSON and Parquet."""

import json
import math

import numpy as np
import pytest

import runner
from runner.frames.sinks import parquet
from tests import files

pq = pytest.importorskip("pyarrow.parquet")

FIELDS = [
    {"boxes": [], "count": 1, "mixed": 1, "empty": {}},
    {"boxes": [{"label": "a", "score": 1}], "count": 2.5, "mixed": "one", "text": 'a "b",\n\udce9'},
    {"boxes": [{"label": "b", "score": 0.5, "more": [1, 2]}], "count": None, "huge": 10**30},
]
RECORDS = [files.record(fields, frame) for frame, fields in enumerate(FIELDS)]
ORIGIN = {"source": "a.jpg", "width": 64, "height": 48, "time": 0.0, "source_frame": 0}


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def test_json_is_one_strict_array(project):
    files.write("a.json", *RECORDS, files.record({"odd": [math.nan, math.inf]}, 3))
    expected = [{"frame": at, **ORIGIN, **fields} for at, fields in enumerate([*FIELDS, {"odd": [None, None]}])]
    assert strict_json(project / "a.json") == expected


@pytest.mark.parametrize("group_bytes", [1, 1 << 20])
def test_parquet_columns_fit_every_row(project, monkeypatch, group_bytes):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", group_bytes)
    files.write("a.parquet", *RECORDS)
    table = pq.read_table("a.parquet").to_pydict()
    assert list(table)[:2] + list(table)[-2:] == ["frame", "source", "time", "source_frame"]
    assert table["boxes"] == [[], [{"label": "a", "score": 1.0, "more": None}], FIELDS[2]["boxes"]]
    assert (table["count"], table["text"]) == ([1, 2.5, None], [None, 'a "b",\n\\udce9', None])
    assert (table["mixed"], table["empty"], table["huge"]) == (
        ["1", '"one"', None],
        ["{}", None, None],
        [None, None, str(10**30)],
    )


def test_an_integer_that_no_float_holds_stays_exact(project, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 1)
    files.write("a.parquet", files.record({"n": 2**60 + 1}), files.record({"n": 0.5}))
    assert pq.read_table("a.parquet")["n"].to_pylist() == [str(2**60 + 1), "0.5"]


def test_no_records_make_an_empty_table(project):
    files.write("a.json")
    files.write("a.parquet")
    assert (strict_json(project / "a.json"), pq.read_table("a.parquet").num_rows) == ([], 0)


@pytest.mark.parametrize("name", ["a.json", "a.parquet"])
def test_either_can_be_a_golden(project, name):
    assert files.checked(*RECORDS, path=name, update=True).result.updated == [name]
    assert files.checked(*RECORDS, path=name).status == "pass"
    for change in ({"count": 2}, {"mixed": "1"}, {"boxes": [{}]}, {"new": 0}):
        assert files.checked(files.record(FIELDS[0] | change), *RECORDS[1:], path=name).status == "fail", change
    project.write(name, (project / name).read_bytes()[:-9])
    with pytest.raises(runner.RunnerError, match=f"{name} is not valid"):
        files.checked(*RECORDS, path=name)


@pytest.mark.parametrize(
    ("dtype", "shape", "kind"), [("float32", (5,), "float"), ("float16", (2, 3), "float"), ("uint8", (1,), "uint8")]
)
def test_tensors_keep_their_file_names(project, dtype, shape, kind):
    tensors = (np.random.default_rng(0).random((3, *shape)) * 99).astype(dtype)
    np.save("a.npy", tensors[:2])
    np.save("b.npy", tensors[2:])
    executor = {"input": "*.npy", "pipeline": [], "output": ["e.parquet", "e.json", "e.jsonl"]}
    assert runner.run({"executors": [executor]})
    lines = [json.loads(line) for line in (project / "e.jsonl").read_text().splitlines()]
    assert pq.read_table("e.parquet").to_pylist() == strict_json(project / "e.json") == lines
    assert [(each["source"], each["value"]) for each in lines] == list(
        zip(["a.npy", "a.npy", "b.npy"], tensors.tolist(), strict=True)
    )
    assert str(pq.read_schema("e.parquet").field("value").type).endswith(f": {kind}" + ">" * len(shape))
    assert runner.run({"executors": [executor | {"output": None, "golden": ["e.parquet", "e.json"]}]})


@pytest.mark.parametrize("name", ["x.json", "x.parquet"])
def test_images_are_refused(project, name):
    source = {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 1}
    with pytest.raises(runner.JobError, match="holds records, not gray 8x8"):
        runner.run({"executors": [{"input": source, "pipeline": [], "output": name}]})


def test_a_golden_need_not_have_times_but_wrong_ones_fail(project):
    project.write("without.csv", "frame,source,width,height,count\n0,a.jpg,64,48,1\n")
    project.write("wrong.csv", "frame,source,count,time,source_frame\n0,a.jpg,1,0.04,0\n")
    assert files.checked(files.record({"count": 1}), path="without.csv").status == "pass"
    assert files.checked(files.record({"count": 1, "time": 0}), path="without.csv").status == "fail"
    assert "time is 0.0, expected 0.04" in files.checked(files.record({"count": 1}), path="wrong.csv").message
    files.write("with.jsonl", files.record({"count": 1}))
    assert (
        project.cli("diff", "with.jsonl", "without.csv").code
        == project.cli("diff", "without.csv", "with.jsonl").code
        == 0
    )
