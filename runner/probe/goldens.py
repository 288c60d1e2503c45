"""The facts about a file of checksums or of records."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from runner.errors import Place
from runner.golden.checksum_check import FrameChecksumCheck, Md5Check
from runner.golden.golden import open_check
from runner.golden.keys import GoldenKeys
from runner.golden.record_check import RecordCheck
from runner.golden.tally import Tally
from runner.keys.tree import from_python


def facts_of_golden(path: str) -> Iterator[tuple[str, Any]]:
    keys = GoldenKeys.parse(from_python({"path": path}, Place("FILE")))
    with closing(open_check(keys, Tally(keys))) as check:
        yield "kind", "records" if isinstance(check, RecordCheck) else "checksums"
        yield "container", keys.kind
        if isinstance(check, Md5Check):
            yield "md5", check.expected
            return
        yield "frames", check.length()
        if isinstance(check, FrameChecksumCheck):
            yield from (("hash", check.hash_name), ("layouts", check.layouts()))
        elif isinstance(check, RecordCheck):
            sources, fields = set[str](), dict[str, None]()
            for record in check.records():
                sources.add(record.origin.source)
                fields |= dict.fromkeys(record.fields)
            yield from (("sources", len(sources)), ("fields", list(fields)))
