import csv
import json

import numpy as np
import pytest

FRAMES = np.arange(3 * 4 * 6, dtype=np.uint8).reshape(3, 4, 6)


def run(project, body, output, fmt="gray"):
    np.save("in.npy", FRAMES)
    project.write("own/helper.py", "TWO = 2")
    project.write("own/f.py", f"import numpy as np\nfrom helper import TWO\ndef f(x):\n    {body}\n")
    stage = {"python": {"file": "own/f.py", "function": "f"}}
    source = {"path": "in.npy", "format": fmt} if fmt == "gray" else {"path": "in.raw", "format": fmt, "size": "6x4"}
    FRAMES.tofile("in.raw")
    return project.run(project.job({"input": source, "pipeline": [stage], "output": output}))


def test_an_array_is_a_frame_and_prints_go_to_standard_error(project):
    outcome = run(project, "print('seen'); return x.astype(np.float32).T * TWO", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), FRAMES.transpose(0, 2, 1) * np.float32(2), strict=True)
    assert (outcome.err.count("seen"), outcome.out.count("seen")) == (3, 0)


def test_a_dict_is_a_record_and_yuv_comes_as_planes(project):
    run(project, "return {'sizes': [plane.shape for plane in x], 'first': x[0][0, 0]}", "out.jsonl", "nv12")
    records = [json.loads(line) for line in (project / "out.jsonl").read_text().splitlines()]
    shared = {"source": "in.raw", "width": 6, "height": 4, "sizes": [[4, 6], [2, 3], [2, 3]]}
    assert records == [shared | {"frame": at, "first": 36 * at, "time": at / 25, "source_frame": at} for at in (0, 1)]


def test_csv_has_a_row_for_each_label_and_keeps_text_as_text(project):
    run(project, "return {'top': [{'label': 'a,\"b\"\\n'}, {'label': '=1+1'}][: x[0, 0] // 24]}", "out.csv")
    with open("out.csv", newline="") as file:
        rows = [(row["frame"], row["label"]) for row in csv.DictReader(file)]
    assert rows == [("0", ""), ("1", 'a,"b"\n'), ("2", 'a,"b"\n'), ("2", "'=1+1")]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", "own/f.py:4: ZeroDivisionError: division by zero (frame 0 of in.npy)"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import asyncio; raise asyncio.CancelledError('late')", "own/f.py:4: CancelledError: late (frame 0"),
        ("import numpy; return numpy.array(['a'], 'T')", "and not one with numbers in it"),
        ("return 3", "returned int, and not"),
        ("return {'a': 1}", "the pipeline makes records"),
    ],
)
def test_a_faulty_function_is_its_executors_error(project, body, message):
    outcome = run(project, body, "out.npy")
    assert (outcome.code, outcome.only["status"]) == (1, "error")
    assert message in outcome.only["message"]
    assert not (project / "out.npy").exists()
