"""A database of sweeps that is damaged gives a message, and is left as it was."""

import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runner.errors import RunnerError
from runner.sweep.baseline import Baseline
from runner.sweep.database import Database
from runner.sweep.views.data import as_csv, as_json
from runner.sweep.views.text import remarks_on, table_of
from tests.sweep.test_stored import STEADY, point, store, sweep


@pytest.fixture
def stored(project):
    store(*(sweep(label, point(STEADY, n=1), point(STEADY, n="caf\udce9")) for label in ("main", "new")))
    return Path("sweeps.db")


def change(statement):
    with closing(sqlite3.connect("sweeps.db")) as database:
        database.executescript(statement)


def show_and_add():
    with closing(Database("sweeps.db", create=True)) as database:
        baseline, new = Baseline(database.labelled("main", ""), 10), database.labelled("new", "")
        database.history(new, 5)
        shown = as_json(new, baseline), as_csv(new, baseline), table_of(new.points, baseline)
        remarks = list(remarks_on(new.points, baseline))
        database.add(sweep("next", point(STEADY)))
    return shown, remarks


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("UPDATE sweeps SET versions = '{' WHERE id = 2", "row 2 of table 'sweeps' has an invalid 'versions'"),
        ("UPDATE points SET vars = '[]'", "row 1 of table 'points' has an invalid 'vars'"),
        ("UPDATE points SET failure = 'odd'", "invalid 'failure'"),
        ("UPDATE samples SET steps = x'ff'", "invalid 'steps'"),
        ("UPDATE samples SET launches = '[{}]'", "invalid 'launches'"),
        ("UPDATE samples SET fps = 'fast'", "invalid 'fps'"),
        ("UPDATE samples SET fps = 0", "invalid 'fps'"),
        ("DELETE FROM points", "sweep 1 has no points"),
        ("DROP TABLE samples", "table 'samples' has no column"),
        ("ALTER TABLE points RENAME COLUMN flags TO other", "table 'points' has no column 'flags'"),
    ],
)
def test_a_bad_row_is_named(stored, statement, words):
    change(statement)
    before = stored.read_bytes()
    with pytest.raises(RunnerError, match=f"sweeps.db is damaged: .*{words}"):
        show_and_add()
    assert stored.read_bytes() == before


def test_random_damage_gives_a_message_or_a_result(stored):
    whole, rng, refusals = stored.read_bytes(), random.Random(0), 0
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(150):
        content, at = bytearray(whole), rng.choice(used)
        if length := rng.choice((0, 1, 1, 1, 8, 4096)):
            content[at : at + length] = rng.randbytes(length)
        else:
            del content[at + 2 :]
        stored.write_bytes(content)
        try:
            show_and_add()
        except RunnerError as error:
            assert "sweeps.db" in str(error) and stored.read_bytes() == content
            refusals += 1
    assert refusals > 75


def test_the_commands_refuse_before_they_measure(project, stored):
    job = project.job({"input": {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 3}})
    content = stored.read_bytes()[:-4096] + b"\xff" * 4096
    stored.write_bytes(content)
    os.mkdir("folder.db")
    for *command, words in (
        ["sweep", job, "damaged"],
        ["report", "damaged"],
        ["report", "--db", "folder.db", "folder"],
    ):
        outcome = project.cli(*command)
        assert (outcome.code, words in outcome.err, outcome.out) == (2, True, ""), outcome.err
    assert stored.read_bytes() == content


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_read_only_database_is_shown_and_not_added_to(stored):
    stored.chmod(0o444)
    with pytest.raises(RunnerError, match="readonly"):
        show_and_add()
    with closing(Database("sweeps.db", create=False)) as database:
        assert database.labelled("new", "").points[0].rates == STEADY
