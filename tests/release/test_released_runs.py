"""Goldens, checkpoints, compiled models and reports of a release."""

import shutil
from xml.etree import ElementTree

from tests.release.comparisons import (
    assert_ends_as_unbroken,
    assert_verdicts_kept,
    field_types,
    files_in,
    stored_report,
    verdicts,
)


def test_goldens_of_every_kind_stage_and_pixel_format_match(released):
    project = released("goldens")
    outputs = files_in(project / "out")
    shutil.rmtree(project / "out")
    outcome = project.run("jobs")
    assert outcome.code == 0, outcome.out + outcome.err
    assert verdicts(outcome) == verdicts(stored_report(project / "unbroken.json"))
    assert files_in(project / "out") == outputs


def test_finished_checkpoints_of_every_stage_keep_their_verdicts(released):
    """A checkpoint holds a digest of its job, so this fails if a stage's class or one of its keys is renamed."""
    project = released("goldens")
    outcome = project.run("jobs", "--resume")
    assert_verdicts_kept(outcome)
    assert verdicts(outcome) == verdicts(stored_report(project / "unbroken.json"))


def test_unfinished_checkpoints_resume(released):
    project = released("checkpoints")
    outcome = project.run("jobs", "--resume")
    for name, executor in outcome.executors.items():
        assert 0 < executor["resumed_from"] < executor["frames"], (name, executor["notes"])
    assert_ends_as_unbroken(project, outcome)
    assert [name for name, status in outcome.statuses.items() if status != "pass"] == ["y4m"]


def test_a_compiled_model_gives_its_scores_and_keeps_its_checkpoint(released):
    project = released("model")
    assert_verdicts_kept(project.run("jobs", "--resume"))
    result = project.run("jobs").only
    assert (result["status"], result["resumed_from"], result["golden"]["checked"]) == ("pass", 0, 4)


def junit_fields(element, place=""):
    """Returns the path of every element, attribute and text, with the kind of value that it holds."""

    def kind(text):
        return "whole" if text.isdigit() else "decimal" if text.replace(".", "", 1).isdigit() else "text"

    place += f"/{element.tag}[{element.get('name', '')}]"
    values = element.attrib | ({"#text": element.text} if (element.text or "").strip() else {})
    found = {(place, name, kind(value)) for name, value in values.items()}
    return found.union(*(junit_fields(child, place) for child in element))


def test_every_field_of_the_reports_remains_with_its_type(released):
    project = released("reports")
    outcome, old = project.run("jobs", "--junit", "today.xml"), stored_report(project / "released.json")
    assert (outcome.code, outcome.statuses, outcome.report["version"]) == (1, old.statuses, old.report["version"])
    assert field_types(old.report) - field_types(outcome.report) == set()
    for name, executor in old.executors.items():
        assert field_types(executor) - field_types(outcome.executors[name]) == set(), name
    then, today = (junit_fields(ElementTree.parse(project / name).getroot()) for name in ("released.xml", "today.xml"))
    assert then - today == set()
