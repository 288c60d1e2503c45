import base64
import io
import json
import os
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from rich.console import Console

from runner.report.terminal import watching

ODD = '<script>alert("x")</script> & [bold]é[/] \x1b[31m'
SHOWN = ODD.replace("\x1b", "\\x1b")


@pytest.fixture
def outcome(project):
    clip = np.random.default_rng(0).integers(0, 200, (6, 20, 30, 3), np.uint8)
    np.save("in.npy", clip)
    clip[4, 7, 9, 1] += 50
    np.save("g.npy", clip)
    job = project.job(
        {"name": "good", "golden": "in.npy"},
        {"name": ODD, "golden": "g.npy"},
        {"name": "broken", "input": "<b>.y4m"},
        {"name": "unchecked"},
        defaults={"input": {"path": "in.npy", "format": "rgb24"}},
    )
    return project.run(job, "--junit", "r/junit.xml", "--html", "r/page.html")


class ReportPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_every_view_tells_the_same_result_and_keeps_text_as_text(project, outcome):
    assert (outcome.code, outcome.report["version"], outcome.report["status"]) == (1, 1, "fail")
    assert outcome.statuses == {"good": "pass", ODD: "fail", "broken": "error", "unchecked": "pass"}
    failed = outcome.executors[ODD]
    expected = {"checked": 6, "mismatched": 1, "first_mismatch": 4, "max_abs_error": 50}
    assert expected.items() <= failed["golden"].items()
    assert (failed["frames"], failed["attempts"], failed["resumed_from"], failed["skipped_inputs"]) == (6, 1, 0, [])
    assert failed["fps"] == pytest.approx(6 / failed["seconds"])
    assert list(failed["busy"]) == ["read", "upload", "compute", "download", "write"]
    assert 0 < failed["busy"]["compute"] <= 1
    assert outcome.executors["unchecked"]["golden"] is None

    assert re.search(rf"{re.escape(SHOWN)} .* FAIL .* 1 of 6 differ", outcome.out)
    assert re.search(r"unchecked .* PASS .* not compared", outcome.out)

    suite = ElementTree.parse("r/junit.xml").getroot()[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "0"]
    cases = {case.get("name"): case[0] for case in suite}
    assert (cases[SHOWN].tag, cases[SHOWN].text, cases["broken"].tag) == ("failure", failed["message"], "error")

    page = ReportPage((project / "r/page.html").read_text())
    assert SHOWN in page.text
    assert "<b>.y4m" in page.text
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("svg"), {"script", "link", "b"} & set(tags)) == (1, set())
    made, golden, heat = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(attributes["src"].partition("base64,")[2]))))
        for tag, attributes in page.tags
        if tag == "img"
    )
    np.testing.assert_array_equal([made, golden], [np.load("in.npy")[4], np.load("g.npy")[4]])
    assert np.argwhere(heat.any(axis=2)).tolist() == [[7, 9]]


BARS = {"input": {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 2}}


JOB = {"executors": [BARS | {"pipeline": []}]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", yaml.safe_dump(JOB).encode()),
        ("flow.yml", yaml.safe_dump(JOB, default_flow_style=True).encode()),
        ("bom.yaml", yaml.safe_dump(JOB).encode("utf-8-sig")),
        ("wide.yaml", yaml.safe_dump(JOB).encode("utf-16")),
        ("nightly.job", b"# At night.\n" + yaml.safe_dump(JOB).encode()),
        ("nightly", yaml.safe_dump(JOB, default_flow_style=True).encode("utf-8-sig")),
        ("broken.yaml", b"exectors: ["),
        ("quoted.yaml", json.dumps(JOB).encode()),
        ("a.json", json.dumps(JOB, indent=2).encode()),
        ("stages.json", b'{"pipeline": ["flip"]}'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_flag_without_its_value_does_not_replace_a_job(project, name, content):
    project.write(name, content)
    outcome = project.cli("run", "--junit", name, project.job(BARS))
    assert (outcome.code, (project / name).read_bytes()) == (2, content)
    assert f"--junit: {name} looks like a job or a pipeline" in outcome.err


def test_reports_replace_those_of_an_earlier_run(project):
    flags = ["--report", "result.yaml", "--trace", "trace.json", "--junit", "junit.xml", "--html", "page.html"]
    for name in ("earlier", "later"):
        assert project.cli("run", project.job(BARS | {"name": name}), *flags).code == 0
    assert all("later" in (project / file).read_text() for file in flags[1::2])


def test_progress_gives_no_time_left_for_a_run_that_is_meant_to_be_endless():
    out = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=200)
    with watching(out, quiet=False) as observer:
        for name, total in (("endless", 10**15), ("short", 130)):
            observer.started("job", name, ["cpu:0"])
            observer.progressed("job", name, 10, total, 2.0)
    assert re.search(r"10/1000000000000000 frames, 2.0 frames/s(?!,)", out.file.getvalue())
    assert "10/130 frames, 2.0 frames/s, 0:01:00 left" in out.file.getvalue()


def test_a_report_and_frames_do_not_share_standard_output(project):
    outcome = project.cli("run", project.job(BARS | {"output": "-"}, file="jobs/a.yaml"), "--report", "-")
    assert (outcome.code, outcome.out) == (2, "")
    assert "--report: standard output is also an executor's output" in outcome.err


def test_a_report_to_dev_stdout_is_alone_there_and_a_dump_finds_the_home_folder(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    monkeypatch.setenv("HOME", str(project / "home"))
    outcome = project.cli("run", project.job(BARS), "--report", "/dev/stdout", "--dump=~/dump")
    assert json.loads(outcome.out)["status"] == "pass"
    assert (project / "home/dump/job/executor-0/000000-00-input.png").exists()
