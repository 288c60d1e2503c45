import csv
import json
import sqlite3
from contextlib import closing

import pytest

from runner.errors import JobError
from runner.sweep.database import Database
from tests.accuracy.scoring import executor, save_picture
from tests.conftest import ROOT

STAGE = """
    import time

    def rough(frame, info):
        return {"label": "cat" if info.frame == 0 else "dog"}

    def careful(frame, info):
        time.sleep(0.01)
        return {"label": "cat" if info.frame else "dog"}
"""


def query(statement):
    with closing(sqlite3.connect("sweeps.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_a_sweep_ranks_no_point_below_its_bound(project):
    """It is stored in a database of version 1, whose own sweep must stay as it was."""
    with closing(sqlite3.connect("sweeps.db")) as connection:
        connection.executescript((ROOT / "tests/sweep/version-1.sql").read_text())
    ((label,),), before = query("SELECT label FROM sweeps LIMIT 1"), (project / "sweeps.db").read_bytes()
    old = project.cli("report", "--label", label, "--json", "-").out
    assert json.loads(old)["points"][0]["accuracy"] is None and (project / "sweeps.db").read_bytes() == before

    for at in range(4):
        save_picture(project, f"in/cat/{at}.png")
    project.write("stage.py", STAGE)
    stage = {"file": "stage.py", "function": "$how", "with": "info"}
    keys = executor({"truth": "folders", "min_top1": 0.75}, pipeline=[{"python": stage}], batch=1, depth=1)
    job = project.job(keys, sweep={"matrix": {"how": ["rough", "careful"]}, "repeats": 1, "min_seconds": 0.05})
    swept = project.cli("sweep", job, "--json", "new.json", "--csv", "new.csv", "--html", "new.html")
    fast, slow = points = json.loads((project / "new.json").read_text())["points"]
    found = [(each["status"], each["rank"], each["accuracy"]["top1"]) for each in points]
    assert (swept.code, found) == (1, [("fail", None, 0.25), ("pass", 1, 0.75)]) and fast["fps"] and slow["fps"]
    assert "best: --set how=careful" in swept.out and "top1 is 0.2500, and min_top1 is 0.75" in swept.out
    assert [row["top1"] for row in csv.DictReader((project / "new.csv").read_text().splitlines())] == ["0.25", "0.75"]
    page = (project / "new.html").read_text()
    assert "Throughput against accuracy" in page and "below a bound" in page and ">0.7500" in page

    assert json.loads(project.cli("report", "--json", "-").out)["points"] == points
    assert (query("PRAGMA user_version"), project.cli("report", "--label", label, "--json", "-").out) == ([(2,)], old)

    query("""UPDATE points SET accuracy = '{"scores": {"top1": 7}, "bounds": {}, "below_bound": []}'""")
    with closing(Database("sweeps.db", create=False)) as database, pytest.raises(JobError, match="invalid 'accuracy'"):
        database.labelled(label, "--label")
