import shlex

import pytest

from runner.checkpoint.fingerprints import digest_of
from runner.errors import JobError
from runner.job.loader import load_jobs
from runner.job.variables import parse_setting
from runner.sweep.matrix import load_combinations

JOB = """
vars: {batch: 1, size: 8x8, spare: 1, sizes: [4x4, 6x6], table: [1], devices: auto}
executors:
  - input: {pattern: bars, format: gray, size: $size, frames: 2}
    pipeline: [lut: {table: $table}]
    batch: $batch
    devices: $devices
sweep:
  """
TOGETHER = "matrix: [{size: [2x2], batch: [1, 2]}, {size: 4x4, batch: [2, 3]}]"


def combinations(project, sweep, *settings):
    return load_combinations([project.write("jobs/a.yaml", JOB + sweep)], dict(map(parse_setting, settings)))


@pytest.mark.parametrize(
    ("sweep", "settings", "expected"),
    [
        ("", [], [()]),
        ("matrix: {batch: [1, 4, 4], size: $sizes}", [], [(1, "4x4"), (1, "6x6"), (4, "4x4"), (4, "6x6")]),
        ("matrix: {batch: [1, 4], size: [2x2, 3x3]}", ["batch=9"], [(9, "2x2"), (9, "3x3")]),
        (TOGETHER, [], [("2x2", 1), ("2x2", 2), ("4x4", 2), ("4x4", 3)]),
        (TOGETHER, ["size=4x4"], [("4x4", 2), ("4x4", 3)]),
        (TOGETHER, ["size=5x5"], [("5x5", 1), ("5x5", 2), ("5x5", 3)]),
    ],
)
def test_combinations(project, sweep, settings, expected):
    found = combinations(project, sweep, *settings)
    assert [tuple(each.values.values()) for each in found] == expected
    assert [each.job.executors[0].keys.batch for each in found] == [each.values.get("batch", 1) for each in found]


def test_a_points_flags_make_the_same_job(project):
    project.write("jobs/it's a.txt", "1 2 3")
    sweep = """matrix: {table: ["it's a.txt", [3, 2]], devices: [cpu:0, [cpu:0, cpu:1]]}"""
    for each in combinations(project, sweep, "batch=3"):
        (again,) = load_jobs(["jobs/a.yaml"], dict(map(parse_setting, shlex.split(each.flags)[1::2])))
        assert digest_of(again.executors[0], False) == digest_of(each.job.executors[0], False)
        assert dict(again.executors[0].keys) == dict(each.job.executors[0].keys)


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        ("matrix: {bacth: [1]}", "did you mean 'batch'"),
        ("matrix: {spare: [1, 2]}", r"nothing in the job uses the variable 'spare'; write \$spare"),
        ("matrix: {batch: []}", "expected a list of values"),
        ("matrix: {batch: [1, 0]}", r"a.yaml:5: batch \(\$batch, from jobs/a.yaml:8\)"),
        ("matrix: [1, 2]", "expected a mapping"),
        ("repeat: 3", "did you mean 'repeats'"),
        (f"matrix: {{batch: {[*range(200)]}, size: {[*range(200)]}}}", "has 40000 combinations"),
    ],
)
def test_mistakes(project, sweep, words):
    with pytest.raises(JobError, match=words):
        combinations(project, sweep)
