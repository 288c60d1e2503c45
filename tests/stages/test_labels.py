"""Labels from files and from a model's metadata."""

import json
from pprint import pformat

import pytest

from runner.errors import JobError
from tests import harness
from tests.stages.detection import detect, write_model
from tests.stages.test_top_k import top

NAMES = ["no", "potter's wheel", "007"]
DATA_YAML = "path: ../a\nnc: 3\nnames:\n  0: no\n  2: 007\n  1: potter's wheel  # Clay.\ndownload: |\n  a: b\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", DATA_YAML),
        ("DATA.YML", "\ufeff" + DATA_YAML.replace("\n", "\r\n")),
        ("data.yaml", "train: a\nnames: [no, \"potter's wheel\", '007']\n"),
        ("list.yaml", "- no\n- potter's wheel\n- 007\n"),
        ("index.json", json.dumps({at: [f"n0{at}", name] for at, name in enumerate(NAMES)})),
        ("labels.txt", "\r".join(NAMES)),
        ("labels.txt", pformat(dict(enumerate(NAMES)), width=25)),
        ("labels.txt", json.dumps(NAMES).replace(", ", ",\n")),
    ],
)
def test_files(project, name, text):
    project.write(name, text.encode())
    assert [each["label"] for each in top([3, 2, 1], labels=name)] == NAMES


def test_a_label_may_start_with_a_bracket(project):
    project.write("labels.txt", b"[none]\n{a}\nb")
    assert [each["label"] for each in top([3, 2, 1], labels="labels.txt")] == ["[none]", "{a}", "b"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "nc: 3\n", 'alone or under "names"'),
        ("data.yaml", "nc: 4\nnames: [a, b, c]", "has 3 names, and its 'nc' says otherwise"),
        ("data.yaml", "names: {1: a, 2: b, 3: c}", "has none for the class 0"),
        ("data.yaml", "names:\n\t0: a", "not valid YAML on line 2"),
        ("data.yaml", "names: [a, \0]", "not valid YAML"),
        ("data.yaml", "names: [a, {b: c}, d]", "each label to be text"),
        ("index.json", '["a",\n]', "not valid JSON on line 2"),
        ("labels.txt", "\n", "has no labels"),
        ("data.yaml.txt", "path: a\nnc: 3\nnames: [a, b, c]", "looks like YAML"),
        ("data.txt", "nc: 1\nnames :  # One.\n  - a", "looks like YAML"),
        ("data.txt", "path: a\nnc: 1\nnames: {0: a}", "looks like YAML"),
        pytest.param("deep.json", "[" * 10_000, "nested too deeply", id="deep"),
        pytest.param("long.txt", "a\n" * 10_000, "larger than the limit", id="long"),
    ],
)
def test_refusals(project, monkeypatch, name, text, message):
    monkeypatch.setattr("runner.limits.LABEL_BYTES", 10_000)
    with pytest.raises(JobError, match=message):
        top([3, 2, 1], labels=project.write(name, text.encode()))


@pytest.mark.parametrize(
    ("metadata", "keys", "expected"),
    [
        ({"names": str(dict(enumerate(NAMES)))}, {}, NAMES),
        ({"labels": json.dumps(NAMES)}, {}, NAMES),
        ({"names": str(NAMES)}, {"labels": list("abc")}, list("abc")),
        ({"names": str(NAMES[:2])}, {}, list("012")),
        ({"names": "__import__('os')", "classes": "3", "labels": "{[]: 1}"}, {}, list("012")),
    ],
)
def test_metadata(project, metadata, keys, expected):
    record = detect({"out": [3.0, 2.0, 1.0]}, {"top_k": keys}, metadata=metadata)
    assert [each["label"] for each in record["top"]] == expected


def test_a_compiled_model_keeps_its_labels(project):
    to_tensor, _ = write_model({"out": [3.0, 2.0, 1.0]}, {"names": str(dict(enumerate(NAMES)))}, shape=(8, 8))
    outcome = project.cli("compile", "m.onnx", "--output", "compiled")
    assert outcome.code == 0, outcome.err
    (project / "m.onnx").unlink()
    pipeline = [to_tensor, {"network": {"model": "compiled"}}, "top_k"]
    assert harness.parse(pipeline).listed[-1].class_names(3) == tuple(NAMES)
