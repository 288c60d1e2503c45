import copy
import datetime
import decimal
import json

import numpy as np
import pytest

from runner.errors import InputError
from tests import files


def box(cx, **others):
    return {"index": 1, "label": "cat", "score": 0.9, "cx": cx, "cy": 0.5, "w": 0.2, "h": 0.2} | others


def top(*labels, score=0.5):
    return {"top": [{"index": ord(label[0]), "label": label, "score": score} for label in labels]}


def against(path, made, golden, **keys):
    files.write(path, files.record(golden))
    return files.checked(files.record(made), path=path, **keys)


@pytest.mark.parametrize("path", ["g.jsonl", "g.csv"])
@pytest.mark.parametrize(
    ("made", "golden", "keys", "status"),
    [
        (top("a", "=b", "007"), top("a", "=b", "007"), {}, "pass"),
        (top("a", "b"), top("b", "a"), {"atol": 99}, "fail"),
        (top("a"), top("a", "b"), {"atol": 99}, "fail"),
        (top("a", score=0.51), top("a"), {"atol": 0.02}, "pass"),
        (top("a", score=0.53), top("a"), {"atol": 0.02}, "fail"),
        (top("a", score=float("nan")), top("a"), {"atol": 99}, "fail"),
        ({"boxes": []}, {"boxes": []}, {}, "pass"),
        ({"boxes": []}, {"boxes": [box(0.1)]}, {"min_iou": 0}, "fail"),
        ({"boxes": [box(0.1), box(0.7)]}, {"boxes": [box(0.7), box(0.1)]}, {}, "pass"),
        ({"boxes": [box(0.1), box(0.1)]}, {"boxes": [box(0.7), box(0.1)]}, {"min_iou": 0.5}, "fail"),
        ({"boxes": [box(0.15)]}, {"boxes": [box(0.1)]}, {"min_iou": 0.59}, "pass"),
        ({"boxes": [box(0.15)]}, {"boxes": [box(0.1)]}, {"min_iou": 0.61}, "fail"),
        ({"boxes": [box(0.1)]}, {"boxes": [box(0.1, label="1")]}, {}, "pass"),
        ({"boxes": [box(0.1)]}, {"boxes": [box(0.1, label="2")]}, {}, "fail"),
        ({"boxes": [box(0.1, label="1")]}, {"boxes": [box(0.1)]}, {}, "fail"),
        ({"boxes": [box(0.1, label="dog")]}, {"boxes": [box(0.1)]}, {"min_iou": 0.5}, "fail"),
        # The first box fits either partner, and the second only the first.
        ({"boxes": [box(0.15), box(0.05)]}, {"boxes": [box(0.1), box(0.2)]}, {"min_iou": 0.5}, "pass"),
        ({"a": 1}, {"a": 1, "b": 2}, {}, "fail"),
        ({"a": 1, "b": 2}, {"a": 1}, {}, "fail"),
        ({"a": True, "b": None, "c": [1.5, {"d": "x"}]}, {"a": True, "b": None, "c": [1.5, {"d": "x"}]}, {}, "pass"),
    ],
)
def test_verdict(project, path, made, golden, keys, status):
    assert against(path, made, golden, **keys).status == status


@pytest.mark.parametrize("path", ["g.jsonl", "g.csv"])
def test_changing_any_field_is_caught_and_named(project, path):
    golden = {"boxes": [box(0.1), box(0.7)]}
    for at in range(2):
        for name, value in golden["boxes"][at].items():
            made = copy.deepcopy(golden)
            made["boxes"][at][name] = value * 2
            assert f"boxes[{at}].{name} is {value * 2!r}, expected {value!r}" in against(path, made, golden).message


def test_records_pair_up_by_source_and_top_1_agreement_is_reported(project):
    files.write("g.jsonl", *(files.record(top(name), at, f"{name}.jpg") for at, name in enumerate("dcba")))
    made = [
        files.record(top(label), at, f"{name}.jpg") for at, (name, label) in enumerate(zip("abcd", "abcx", strict=True))
    ]
    status, _, result = files.checked(*made, path="g.jsonl", max_bad_frames=0.25)
    assert (status, result.top1_agreement, result.first.source) == ("pass", 0.75, "d.jpg")
    assert "1 record that the output lacks" in files.checked(*made[:3], path="g.jsonl", max_bad_frames=1).message
    stranger = files.record(top("e"), 4, "e.jpg")
    assert "no record for it" in files.checked(*made, stranger, path="g.jsonl", max_bad_frames=1).message


def test_a_golden_from_another_program(project):
    project.write("g.jsonl", b"\xef\xbb\xbf" + json.dumps({"source": "a.jpg", **top("é")}).encode() + b"\r\n\r\n")
    assert files.checked(files.record(top("é")), path="g.jsonl").status == "pass"
    project.write("g.csv", "source, index, label, score\r\n \r\na.jpg, 233, é, 0.5\r\n".encode("utf-8-sig"))
    assert files.checked(files.record(top("é")), path="g.csv").status == "pass"
    project.write("g.jsonl", b'{"source": "a.jpg"}\n{"sour')
    with pytest.raises(InputError, match="line 2"):
        files.checked(path="g.jsonl")


@pytest.mark.parametrize("value", [datetime.date(2020, 1, 2), decimal.Decimal("1.5"), b"abc"])
def test_a_parquet_column_of_a_type_that_json_lacks_is_a_mismatch(project, value):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"source": ["a.npy"], "value": [[1]], "other": [[value]]}), "g.parquet")
    np.save("a.npy", np.ones((1, 1), np.uint8))
    result = project.run(project.job({"input": "a.npy", "golden": "g.parquet"})).only
    assert (result["status"], result["golden"]["first"]["golden"]) == ("fail", [str(value)])


def test_values_that_python_cannot_parse_are_reported(project):
    project.write("g.json", '[{"source": "a.jpg", "n": ' + "1" * 5000 + "}]")
    with pytest.raises(InputError, match="is not valid JSON"):
        files.checked(path="g.json")
    project.write("g.csv", "source,n\na.jpg," + "[" * 100_000)
    assert "n is 1, expected '[[[" in files.checked(files.record({"n": 1}), path="g.csv").message
