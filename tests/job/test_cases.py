"""Loading a job's matrix, and selecting from it."""

import json
import shlex

import jsonschema
import pytest
import yaml

from runner.errors import JobError
from runner.job.loader import load_jobs
from runner.job.schema import json_schema
from runner.job.variables import parse_setting
from runner.sweep.matrix import load_combinations

JOB = """
vars: {clip: dusk, sharp: 1, batch: 1, spare: 1, clips: [a, b]}
executors:
  - {name: cam1, input: $clip.y4m, pipeline: [lut: {gamma: $sharp}], batch: $batch}
  - {name: cam2, input: $clip.y4m, pipeline: []}
"""
MATRIX = "matrix: {clip: [day, night], sharp: [0.3, 2]}"
TOGETHER = "matrix: [{clip: day, sharp: [1, 2]}, {clip: night, sharp: 3}]"


def load(project, text, *settings, only=()):
    return load_jobs([project.write("jobs/isp.yaml", text)], dict(map(parse_setting, settings)), only)


@pytest.mark.parametrize(
    ("matrix", "settings", "expected"),
    [
        (MATRIX, [], [("day", 0.3), ("day", 2), ("night", 0.3), ("night", 2)]),
        (MATRIX, ["clip=night"], [("night", 0.3), ("night", 2)]),
        (MATRIX, ["sharp=2.0", "clip=noon"], [("noon", 2)]),
        (TOGETHER, [], [("day", 1), ("day", 2), ("night", 3)]),
        (TOGETHER, ["clip=night"], [("night", 3)]),
        ("matrix: {clip: $clips, sharp: [5, 5]}", [], [("a", 5), ("b", 5)]),
        ("matrix: {clip: $clips, sharp: 5}", ["clips=[c, d]"], [("c", 5), ("d", 5)]),
    ],
)
def test_each_combination_is_a_job_with_its_values(project, matrix, settings, expected):
    jobs = load(project, JOB + matrix, *settings)
    assert [job.name for job in jobs] == [f"isp[clip={clip},sharp={sharp}]" for clip, sharp in expected]
    loaded = [(job.executors[0].input.path[0].text, job.executors[0].stages.listed[0].gamma) for job in jobs]
    assert loaded == [(f"{clip}.y4m", sharp) for clip, sharp in expected]


def test_the_schema_takes_a_matrix_and_an_executors_vars():
    validator = jsonschema.Draft202012Validator(json_schema())
    for matrix in (MATRIX, TOGETHER):
        assert validator.is_valid(yaml.safe_load(JOB + "  - {vars: {a: 1}, input: a.y4m, pipeline: []}\n" + matrix))
    assert not validator.is_valid(yaml.safe_load(JOB + "matrix: 3"))


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["cam2"], "d0.3/2 d2/2 n0.3/2 n2/2"),
        (["isp[clip=day,sharp=0.3]"], "d0.3/1 d0.3/2"),
        (["isp[clip=day,sharp=0.3]/cam1"], "d0.3/1"),
        (["isp[clip=day,*]"], "d0.3/1 d0.3/2 d2/1 d2/2"),
        (["isp[sharp=2]/*2"], "d2/2 n2/2"),
        (["isp[sharp=2, clip=n*]"], "n2/1 n2/2"),
        (["sharp=2,clip=day"], "d2/1 d2/2"),
        (["*night*/cam1", "sharp=0.?/cam2"], "d0.3/2 n0.3/1 n0.3/2 n2/1"),
        (["isp/cam[13]"], "d0.3/1 d2/1 n0.3/1 n2/1"),
    ],
)
def test_only(project, patterns, expected):
    found = [(job.case.values, each) for job in load(project, JOB + MATRIX, only=patterns) for each in job.executors]
    assert " ".join(f"{values['clip'][0]}{values['sharp']}/{each.name[-1]}" for values, each in found) == expected


@pytest.mark.parametrize("pattern", ["clip=dya", "other[clip=day]", "isp[clip=day,clip=night]", "isp[clip=day]/cam3"])
def test_a_pattern_that_matches_nothing_is_an_error(project, pattern):
    with pytest.raises(JobError, match="no job or case has it"):
        load(project, JOB + MATRIX, only=["cam1", pattern])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (JOB + "matrix: {shrap: [1]}", "did you mean 'sharp'"),
        (JOB + "matrix: {spare: [1, 2]}", "nothing in the job uses the variable 'spare'"),
        (JOB + "matrix: {clip: []}", "expected a list of values"),
        (JOB + "matrix: {batch: [1, 0]}", r"isp.yaml:3: batch .* \(in isp\[batch=0\]\)"),
        (JOB + "matrix: {clip: ['1', 1]}", r"two cases would both be named isp\[clip=1\]"),
        (JOB + f"matrix: {{clip: {[*range(101)]}, sharp: {[*range(100)]}}}", "10100 combinations, and the limit is"),
        (
            JOB + "  - {input: a.y4m, pipeline: []}\n" * 9 + f"matrix: {{clip: {[*range(10_000)]}}}",
            "10000 cases of 11 executors, and the limit is",
        ),
        (JOB + "  - {vars: {clip: x}, input: $clip, pipeline: []}\n" + MATRIX, "is an axis of the job's matrix"),
        (JOB + "  - {matrix: {clip: [a]}, input: $clip, pipeline: []}", "write it at the top"),
        (JOB + "matrix: {clip: [a, b], exclude: [{clip: a}]}", "make 'matrix' a list of matrices"),
    ],
    ids=range(10),
)
def test_mistakes(project, text, words):
    with pytest.raises(JobError, match=words):
        load(project, text)


def test_an_executors_vars_reach_defaults_and_pipeline_files(project):
    project.write("jobs/shared.yaml", "vars: {gamma: 9}\npipeline: [lut: {gamma: $gamma}]")
    text = """
        vars: {gamma: 2, file: $side.y4m}
        defaults: {name: $side, input: $file, pipeline: shared.yaml}
        executors:
          - vars: {side: left, gamma: 3}
          - vars: {side: right}
    """

    def loaded(*settings):
        (job,) = load(project, text, *settings)
        return [(each.name, each.input.path[0].text, each.stages.listed[0].gamma) for each in job.executors]

    assert loaded() == [("left", "left.y4m", 3), ("right", "right.y4m", 2)]
    assert loaded("gamma=4") == [("left", "left.y4m", 4), ("right", "right.y4m", 4)]
    with pytest.raises(JobError, match=r"unknown variable \$side"):
        load(project, text + "      - batch: 1")


def test_a_sweep_has_each_case_at_each_of_its_own_combinations(project):
    path = project.write("jobs/isp.yaml", f"{JOB}{MATRIX}\nsweep: {{matrix: {{batch: [2, 4], sharp: [7]}}}}")
    found = load_combinations([path], {})
    assert [(each.job.name, json.dumps(each.values)) for each in found] == [
        (f"isp[clip={clip}]", f'{{"batch": {batch}, "sharp": 7}}') for batch in (2, 4) for clip in ("day", "night")
    ]
    (again,) = load_jobs([path], dict(map(parse_setting, shlex.split(found[3].flags)[1::2])))
    assert (again.name, again.executors[0].keys.batch) == ("isp[clip=night,sharp=7]", 4)
