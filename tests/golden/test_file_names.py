"""File names that are not UTF-8, in records, goldens, reports and checkpoints."""

import csv
import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest

from tests import files
from tests.checkpoint.test_breaks import attempt

NAME = os.fsdecode(b"caf\xe9.npy")


@pytest.mark.parametrize("golden", ["g.csv", "g.jsonl"])
def test_a_golden_matches_the_records_that_made_it(project, golden):
    def made(level):
        return [files.record({NAME: NAME, "top": [{"label": NAME}], "in": [NAME], "level": level}, name=NAME)]

    files.checked(*made(1), update=True, path=golden)
    assert files.checked(*made(1), path=golden).status == "pass"
    assert files.checked(*made(2), path=golden).result.first.source == NAME


def test_reports_and_resuming(project):
    os.mkdir("in")
    for name in (NAME, "z.npy"):
        np.save(f"in/{name}", np.arange(4, dtype=np.uint8).reshape(4, 1))
    project.write("stage.py", "def f(frame):\n    return {'caf\\udce9': frame[0]}")
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    job = project.job({"input": "in", "pipeline": pipeline, "output": "out.csv", "golden": "g.csv"})
    attempt(["--update-golden"], save_at=2, break_at=3)
    assert attempt(["--update-golden"], resume=True)["resumed_from"] == 2
    with open("out.csv", encoding="utf-8", newline="") as file:
        rows = [(row["source"], row["caf\\udce9"]) for row in csv.DictReader(file)]
    assert rows == [(name, str(level)) for name in ("caf\\udce9.npy", "z.npy") for level in range(4)]
    assert attempt()["status"] == "pass"
    np.save(f"in/{NAME}", np.ones((4, 1), np.uint8))
    attempt()
    kept = project.run(job, "--resume", "--junit", "r.xml", "--html", "r.html").only
    assert (kept["status"], kept["golden"]["first"]["source"], "not run" in kept["notes"][0]) == ("fail", NAME, True)
    assert "caf\\udce9.npy" in ElementTree.parse("r.xml").find(".//failure").text
    assert json.dumps(NAME)[1:-1] in (project / "r.html").read_text()
