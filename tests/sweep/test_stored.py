"""The comparison with a baseline, the database and the views, on sweeps whose rates are made up."""

import csv
import json
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pytest

from runner.report.sample import Sample
from runner.sweep.baseline import Baseline
from runner.sweep.database import Database
from runner.sweep.preparation import PreparedCombination
from runner.sweep.records import Point, Sweep
from runner.sweep.sweeper import Sweeper

STEADY, NOISY = [99, 100, 101, 100, 100], [60, 140, 90, 120, 75]
NEEDS_ESCAPING = "=<script>$x^$ [red]'; DROP TABLE points"


def sample(fps):
    launches = [{"label": "lut", "kernel": "lut", "seconds": 0.9 / fps, "flops": 0}]
    return Sample(
        fps,
        100,
        100 / fps,
        4,
        3,
        0.01,
        0.02,
        1 << 20,
        1 << 10,
        {"read": 0.1 / fps, "lut": 0.9 / fps},
        launches,
        "lut",
        "host",
    )


def point(rates, model="a CPU", **values):
    made = Point("job", "executor", values, "--set n=1", "input", "cpu:0", model, "a driver", 5)
    made.samples, made.failure = list(map(sample, rates)), None if rates else "fail"
    return made


def sweep(label, *points, finished="later"):
    return Sweep(label, "2026-01-01T00:00:00", "host", None, {"runner": "0.1.0"}, "", list(points), finished)


def store(*sweeps):
    with closing(Database("sweeps.db", create=True)) as database:
        for each in sweeps:
            database.add(each)
            for stored in each.points:
                for run in stored.samples:
                    database.record([], {stored: run})


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (point([fps * 0.93 for fps in STEADY], n=1), "ok"),
        (point([fps * 1.5 for fps in NOISY[1:] * 2], n=1), "ok"),
        (point([fps / 1.3 for fps in STEADY], n=1), "slower"),
        (point(NOISY, n=1), "inconclusive"),
        (point([], n=1), "failed"),
        (point(STEADY, n=2), "no counterpart"),
        (point(STEADY, n=3), "no counterpart"),
        (point(STEADY, "another CPU", n=1), "no counterpart"),
    ],
)
def test_verdicts(new, verdict):
    assert Baseline(sweep("main", point(STEADY, n=1), point([], n=2)), 10).judge(new).verdict == verdict


def test_repeats_are_interleaved_and_only_an_undecided_point_gets_more(project):
    rates, order = {1: iter(STEADY), 2: iter(NOISY * 4), 3: iter([50] * 5)}, []
    points = {n: point([], n=n) for n in rates}
    for each in points.values():
        each.failure = None

    def outcomes(runs):
        for run in runs:
            order.extend(run.tasks)
            yield run, {points[n].executor: sample(next(rates[n])) for n in run.tasks}

    quiet = SimpleNamespace(**dict.fromkeys(("expect", "begin", "end", "record"), lambda *_: None))
    sweeper = Sweeper(SimpleNamespace(outcomes=outcomes), quiet, quiet)
    baseline = Baseline(sweep("main", *(point(STEADY, n=n) for n in rates)), 10)
    combinations = [
        PreparedCombination(SimpleNamespace(repeats=5, min_seconds=1), {n: points[n]}, "", "") for n in rates
    ]
    sweeper._measure(combinations, None, baseline)
    assert order == [1, 2, 3, 3, 2, 1] * 2 + [1, 2, 3] + [2] * 15
    assert [baseline.judge(each).verdict for each in points.values()] == ["ok", "inconclusive", "slower"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.links = [], "", []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("src", "href")) and not value.startswith("#")]

    def handle_data(self, data):
        self.text += data


def test_report(project):
    def grid(scale):
        return [
            point([fps * scale * n for fps in STEADY], n=n, fps=name) for n in (1, 2) for name in ("a", NEEDS_ESCAPING)
        ]

    store(
        sweep("main", *grid(2)),
        sweep("main", *grid(1)),
        sweep(NEEDS_ESCAPING, *grid(0.95)),
        sweep("main", *grid(3), finished=None),
    )
    flags = ("report", "--label", NEEDS_ESCAPING, "--baseline", "main")
    outcome = project.cli(*flags, "--html", "r.html", "--csv", "r.csv", "--json", "r.json")
    assert (outcome.code, "-5.0%" in outcome.out, NEEDS_ESCAPING in outcome.out) == (0, True, True)
    assert project.cli(*flags, "--max-slowdown", "2%").code == 1
    assert [each["fps"] for each in json.loads(Path("r.json").read_text())["points"]] == [95, 95, 190, 190]
    with open("r.csv", newline="") as file:
        assert [(row["vars.fps"], float(row["fps"])) for row in csv.DictReader(file)][:2] == [
            ("a", 95),
            (f"'{NEEDS_ESCAPING}", 95),
        ]
    page = Page(Path("r.html").read_text())
    assert ("script" in page.tags, page.tags.count("svg"), page.links, NEEDS_ESCAPING in page.text) == (
        False,
        5,
        [],
        True,
    )
    assert "unfinished" in project.cli("report").out


def test_unusable_databases_are_refused(project):
    project.write("text.db", "not a database, and long enough to show it")
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE theirs (x)")
    store(sweep("main"))
    with closing(sqlite3.connect("sweeps.db")) as ours:
        ours.execute("PRAGMA user_version = 3")
    for name, words in (
        ("text", "cannot open"),
        ("other", "not a database of sweeps"),
        ("sweeps", "version 3"),
        ("no", "not exist"),
    ):
        outcome = project.cli("report", "--db", f"{name}.db")
        assert (outcome.code, words in outcome.err) == (2, True), outcome.err


def test_a_database_of_version_1_opens_whole(project):
    with closing(sqlite3.connect("sweeps.db")) as database:
        database.executescript(Path(__file__).with_name("version-1.sql").read_text())
    with closing(Database("sweeps.db", create=False)) as database:
        (found,) = database.labelled("main", "").points
    assert (found.vars, found.samples) == ({"n": 1}, list(map(sample, STEADY)))
