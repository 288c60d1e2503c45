import json
import os
import textwrap

import pytest

from runner.errors import JobError
from runner.job.loader import load_jobs
from runner.job.variables import parse_setting

CLEAN = """\
vars: {size: 64x48}
defaults:
  input: {path: clips/é.raw, format: nv12, size: $size}
executors:
  - name: no
    devices: [cpu:0]
    pipeline:
      - recursive_gaussian: {sigma: 1e0}
      - transpose
"""


def load(project, text, *settings, file="jobs/a.yaml", only=()):
    project.write(file, text)
    return load_jobs([file], dict(map(parse_setting, settings)), only)[0]


def essence(job):
    (executor,) = job.executors
    stages = [(stage.label, dict(stage)) for stage in executor.stages.on_device]
    return executor.name, dict(executor.keys), dict(executor.input), stages


def test_a_clean_job(project):
    job = load(project, CLEAN)
    (executor,) = job.executors
    assert (job.name, executor.name, executor.stages.on_device[0].sigma) == ("a", "no", 1)
    assert os.fspath(executor.input.path[0]) == str(project / "jobs/clips/é.raw")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}...\n".encode(),
        CLEAN.replace("64x48", "64X48").replace("nv12", "NV12").replace("cpu", "CPU").replace("tra", "Tra").encode(),
        CLEAN.replace("64x48", "[64, 48]").replace("[cpu:0]", "cpu:0").replace("1e0", "2/2").encode(),
    ],
)
def test_a_job_as_people_save_it(project, saved):
    assert essence(load(project, saved)) == essence(load(project, CLEAN))


def test_variables_keep_their_type_and_the_nearest_setting_wins(project):
    project.write("configs/p.yaml", "vars: {a: 1, b: 1, c: 1}\npipeline: [to_tensor: {scale: [$a, $b, $c]}]")
    text = """
        vars: {b: 2, c: 2, n: 7}
        executors: [{name: '$$${n}x$c', batch: $n, input: a.y4m, pipeline: ../configs/p.yaml}]
    """
    (executor,) = load(project, text, "c=3").executors
    assert (executor.name, executor.keys.batch, executor.stages.on_device[0].scale) == ("$7x3", 7, (1, 2, 3))


def test_a_path_counts_from_where_it_was_written(project, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    project.write("configs/p.yaml", "pipeline: [kernel: {source: k.cl}]")
    text = "executors: [{input: $folder/a.y4m, output: ~/b.y4m, golden: c.y4m, pipeline: ../configs/p.yaml}]"
    (executor,) = load(project, text, "folder=here").executors
    paths = executor.input.path[0], executor.outputs[0].path, executor.goldens[0].path[0], executor.stages.files()[0]
    expected = project / "here/a.y4m", "/home/me/b.y4m", project / "jobs/c.y4m", project / "configs/k.cl"
    assert list(map(os.fspath, paths)) == list(map(str, expected))


def test_anchors_merge_and_an_own_value_replaces_a_default_whole(project):
    text = """
        defaults: {input: {path: a.y4m, frames: 3}, pipeline: []}
        executors:
          - &first {batch: 2, depth: 2}
          - {<<: *first, depth: 5, input: b.y4m}
    """
    found = [(e.name, e.keys.batch, e.keys.depth, e.input.frames) for e in load(project, text).executors]
    assert found == [("executor-0", 2, 2, 3), ("executor-1", 2, 5, None)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("devices", "device", ":6: device: unknown key 'device'; did you mean 'devices'?"),
        ("transpose", "transpos", ":9: pipeline: unknown stage 'transpos'; did you mean 'transpose'?"),
        ("sigma: 1e0", "sigma: wide", ":8: sigma: expected a number, not 'wide'"),
        ("sigma: 1e0", "sigma:2", ":8: sigma:2: unknown key 'sigma:2'; put a space after the colon"),
        ("sigma: 1e0", "sigma: 2,5", "write decimals with a point"),
        ("sigma: 1e0", "", ":8: recursive_gaussian: needs the key 'sigma'"),
        ("nv12", "nv13", ":3: format: 'nv13' is not known here; did you mean"),
        ("$size", "$sise", ":3: size: unknown variable $sise; did you mean 'size'?"),
        ("$size", "${size}", "quote this"),
        ("- transpose", "- pad: {fill: #00b140, size: 99x99}", "# begins a comment, so write '#00b140' in quotes"),
        ("- transpose", "- pad: {fill: #00b140}\n      - flip", "write '#00b140' in quotes"),
        ("- transpose", "- pad:\n          size: 99x99\n          fill: #00b140", "such as '#00ff00' in quotes"),
        ("- transpose", "- pad: {size: 99x99, fill: green}", "such as '#00ff00' in quotes, not 'green'"),
        ("64x48", "0x48", "WIDTHxHEIGHT"),
        ("64x48", "40000x48", ":3: size ($size, from jobs/a.yaml:1): a frame's sides are 1 to 32768"),
        ("64x48", "$size", "in terms of itself"),
        ("name: no", "name: 12", ":5: name: expected text, not 12; quote this"),
        ("name: no", "name: a\n    name: b", ":6: name: repeated key; it is also on line 5"),
        ("cpu:0", "cpu: 0", ":6: devices: write cpu:0, with no space"),
        ("cpu:0", "cuda:0", "did you mean 'gpu'?"),
        ("devices: [cpu:0]", "batch: 0", ":6: batch: expected a whole number from 1"),
        ("devices: [cpu:0]", "output: *.png", "quote this"),
        ("devices: [cpu:0]", "output: -", "write '-'"),
        ("devices: [cpu:0]", "output: a.avi", "or .y4m"),
        ("    devices", "\tdevices", ":6: not valid YAML"),
        ("size: $size", "size: $size, loop: yes", "expected true or false"),
        ("size: $size", "size: $size, loop: true", "would never end"),
        ("size: $size", "size: $size, stride: 63", "has 64, not 63"),
        ("- transpose", "- transpose\n  - {name: no, pipeline: []}", ":10: name: another executor is named 'no'"),
        ("clips/é.raw", r'"\ud800.raw"', r":3: path: has the escape \ud800"),
        ("clips/é.raw", r'"\U00110000.raw"', "an escape or a version is out of range"),
        ("clips/é.raw", r'"\UFFFFFFFF.raw"', "an escape or a version is out of range"),
        ("1e0", "!!python/name:os.system ''", "is not supported"),
    ],
)
def test_an_error_gives_its_place_and_what_would_be_right(project, old, new, message):
    with pytest.raises(JobError) as raised:
        load(project, CLEAN.replace(old, new))
    assert str(raised.value).startswith("jobs/a.yaml:")
    assert message in str(raised.value)


def laughs(reference):
    lines = [f"  v{n}: &v{n} [{', '.join([reference.format(n - 1)] * 10)}]" for n in range(1, 12)]
    return "\n".join(["vars:", "  v0: &v0 x", *lines, "executors: [{input: $v11}]"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "#" * 1_000_000, "larger than the 1000000 bytes"),
        (laughs("*v{}"), "anchors expand to more than"),
        (laughs("$v{}"), "variables expand to more than"),
        ("executors: &a [*a]", "refer to itself"),
        ("[" * 5000, "nested more than"),
        ("", "needs the key 'executors'"),
    ],
    ids=range(6),
)
def test_limits(project, text, message):
    with pytest.raises(JobError, match=message):
        load(project, text)


def test_set_and_only_need_one_job_to_know_the_name(project):
    project.write("jobs/b10.yml", textwrap.dedent("executors: [{name: other, input: a.y4m, pipeline: []}]"))
    project.write("jobs/b9.yaml", CLEAN)
    assert [job.name for job in load_jobs(["jobs"], dict([parse_setting("size=2x2")]))] == ["b9", "b10"]
    assert [job.name for job in load_jobs(["jobs"], {}, ["other"])] == ["b10"]
    with pytest.raises(JobError, match="did you mean 'size'"):
        load_jobs(["jobs"], dict([parse_setting("sise=2x2")]))
    with pytest.raises(JobError, match="did you mean 'other'"):
        load_jobs(["jobs"], {}, ["othr"])


@pytest.mark.parametrize("name", ["\N{CAT}.y4m", os.fsdecode(b"\xe9.y4m")], ids=["emoji", "not UTF-8"])
def test_a_job_from_json_dumps_names_the_same_file(project, name):
    job = load(project, json.dumps({"executors": [{"input": name, "pipeline": []}]}))
    assert os.fspath(job.executors[0].input.path[0]) == str(project / "jobs" / name)
