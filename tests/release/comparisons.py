"""Compares what runner makes today with what a release made."""

import json

from tests.conftest import Outcome


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored_report(path):
    return Outcome(0, "", "", json.loads(path.read_text()))


def verdicts(outcome):
    """Returns each executor's status, number of frames and golden's findings."""
    findings = ("checked", "mismatched", "first_mismatch", "max_abs_error")
    return {
        name: (each["status"], each["frames"], [each["golden"][finding] for finding in findings])
        for name, each in outcome.executors.items()
    }


def assert_verdicts_kept(outcome):
    for name, executor in outcome.executors.items():
        assert executor["notes"][0] == "finished in an earlier run, so it was not run again", name
        assert executor["resumed_from"] == executor["frames"] > 0, name


def assert_ends_as_unbroken(project, outcome):
    assert verdicts(outcome) == verdicts(stored_report(project / "unbroken.json")), outcome.err
    assert files_in(project / "out") == files_in(project / "unbroken") != {}


def field_types(value, place=""):
    """Returns the type of every field of a JSON value, by its path. Of a null, only the presence is recorded."""
    found = {(place, "present")} | (set() if value is None else {(place, type(value).__name__)})
    if isinstance(value, dict):
        found = found.union(*(field_types(each, f"{place}.{name}") for name, each in value.items()))
    elif isinstance(value, list):
        found = found.union(*(field_types(each, f"{place}[]") for each in value))
    return found
