"""A Result as JUnit XML: a suite for each job, and a case for each executor."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runner.report.text import printable, remarks, summary
from runner.result import ExecutorResult, Result

_ELEMENTS = {"fail": "failure", "error": "error", "timeout": "error", "interrupted": "error", "skipped": "skipped"}


def render(result: Result) -> str:
    root = Element(
        "testsuites", _counts([executor for job in result.jobs for executor in job.executors]), name="runner"
    )
    for job in result.jobs:
        suite = SubElement(root, "testsuite", _counts(job.executors), name=printable(job.name))
        for executor in job.executors:
            names = {"classname": printable(job.name), "name": printable(executor.name)}
            case = SubElement(suite, "testcase", names, time=_time([executor]))
            if executor.status in _ELEMENTS:
                message = printable(executor.message)
                SubElement(
                    case, _ELEMENTS[executor.status], type=executor.status, message=message.partition("\n")[0]
                ).text = message
            lines = [*summary(executor), *remarks(executor)]
            SubElement(case, "system-out").text = printable("\n".join(lines))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _counts(executors: Sequence[ExecutorResult]) -> dict[str, str]:
    elements = [_ELEMENTS.get(executor.status) for executor in executors]
    counts = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    return {
        "tests": str(len(executors)),
        **{name: str(elements.count(e)) for name, e in counts.items()},
        "time": _time(executors),
    }


def _time(executors: Sequence[ExecutorResult]) -> str:
    return f"{sum(executor.setup_seconds + executor.seconds for executor in executors):.3f}"
