"""A release's database of sweeps, and its JSON and CSV."""

import csv
import json
import socket
import sqlite3
from contextlib import closing

import xxhash

from tests.release.comparisons import field_types


def query(project, statement, *values, database="sweeps.db"):
    with closing(sqlite3.connect(project / database)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def move_to_this_machine(project):
    """Makes the database as it would be had the release run here, since a sweep belongs to its host and devices.

    The release's digest is taken again from the very text that the release hashed, with only those names replaced.
    """
    executor = {"input": {"pattern": "noise", "format": "gray", "size": "8x8", "frames": 4}, "devices": "cpu:0"}
    probe = project.job(executor, sweep={"repeats": 1, "min_seconds": 0.001})
    assert project.cli("sweep", probe, "--db", "probe.db").code == 0
    devices = "SELECT DISTINCT device_model, driver FROM points"
    (here,), (there,) = query(project, devices, database="probe.db"), query(project, devices)
    assert here[0].partition(" x ")[0] == there[0].partition(" x ")[0]  # The number of cores, which is not to move.
    ((work,),) = query(project, "SELECT DISTINCT work FROM sweeps")
    text = (project / "digests" / work).read_text()
    for old, new in zip(("release-host", *there), (socket.gethostname(), *here), strict=True):
        text = text.replace(json.dumps(old), json.dumps(new))
    query(project, "UPDATE sweeps SET work = ?", xxhash.xxh3_128_hexdigest(text.encode()))
    query(project, "UPDATE points SET device_model = ?, driver = ?", *here)


def test_a_stored_sweep_is_reported_as_the_release_reported_it(released):
    project = released("sweep")
    assert project.cli("report", "--label", "complete", "--json", "today.json", "--csv", "today.csv").code == 0
    then, today = (json.loads((project / name).read_text()) for name in ("sweep.json", "today.json"))
    assert field_types(then) - field_types(today) == set()
    rows = [list(csv.DictReader((project / name).read_text().splitlines())) for name in ("sweep.csv", "today.csv")]
    for old, new in [*zip(then.pop("points"), today["points"], strict=True), *zip(*rows, strict=True), (then, today)]:
        assert {name: new[name] for name in old} == old


def test_a_killed_sweep_resumes_and_is_judged_against_a_baseline(released):
    project = released("sweep")
    move_to_this_machine(project)
    before = query(project, "SELECT id, point, fps FROM samples ORDER BY id")
    assert query(project, "SELECT label FROM sweeps WHERE finished IS NULL") == [("killed",)]

    resumed = project.cli("sweep", "jobs", "--resume", "--label", "killed")
    after = query(project, "SELECT id, point, fps FROM samples ORDER BY id")
    assert query(project, "SELECT label, finished IS NOT NULL FROM sweeps") == [("complete", 1), ("killed", 1)]
    assert (resumed.code, after[: len(before)], len(before) < len(after) == 12) == (0, before, True)

    project.cli("report", "--label", "killed", "--baseline", "complete", "--json", "judged.json")
    baseline, judged = (json.loads((project / name).read_text())["points"] for name in ("sweep.json", "judged.json"))
    assert [point["baseline_fps"] for point in judged] == [point["fps"] for point in baseline]


def test_a_new_sweep_finds_its_counterparts_in_a_released_baseline(released):
    project = released("sweep")
    move_to_this_machine(project)
    # The threshold is so wide that the verdict, which depends on this machine's speed, seldom takes extra runs.
    flags = "--set", "batch=4", "--baseline", "complete", "--max-slowdown", "99", "--json", "judged.json"
    project.cli("sweep", "jobs", *flags)
    baseline, judged = (json.loads((project / name).read_text())["points"] for name in ("sweep.json", "judged.json"))
    assert [point["baseline_fps"] for point in judged] == [baseline[1]["fps"]]
