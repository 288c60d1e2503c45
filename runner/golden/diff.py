"""Compares two files, the second as the golden of the first."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing

import numpy as np

from runner.errors import InputError, JobError, Place, counted, os_problem
from runner.frames import containers
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.sequence import FileSequence
from runner.golden.golden import open_check
from runner.golden.keys import GoldenKeys
from runner.golden.record_check import RecordCheck
from runner.golden.tally import Tally
from runner.keys.tree import ConfigNode, from_flag

_RAW_KEYS = ("size", "dtype", "shape", "stride", "scanlines", "offset")
_BYTES_AT_A_TIME = 1 << 22


def diff_files(a: str, b: str, options: Mapping[str, str]) -> tuple[bool, str]:
    """Returns whether the files match, and the text to print. `options` are a golden's keys, for both files."""
    if containers.by_extension(a) in containers.CHECKSUMS:
        if containers.by_extension(b) in containers.CHECKSUMS:
            raise JobError("both files hold checksums; one must hold the frames")
        a, b = b, a
    golden = GoldenKeys.parse(_node(b, "B", options))
    tally = Tally(golden)
    items: Iterator[FramesOrRecord]
    try:
        with closing(open_check(golden, tally)) as check:
            if containers.by_extension(a) in containers.RECORDS:
                if not isinstance(check, RecordCheck):
                    raise JobError(f"{a} holds records, and {b} does not")
                items = RecordCheck(GoldenKeys.parse(_node(a, "A", {})), Tally(golden)).records()
            else:
                described = {name: value for name, value in options.items() if name in InputKeys.model_fields}
                items = _frames(InputKeys.parse(_node(a, "A", described)))
            for item in items:
                check.write(item)
            check.finish()
    except OSError as error:
        raise InputError(os_problem(error)) from None
    result = tally.finish(with_details=False)
    facts = {"largest difference": result.max_abs_error, "least PSNR": result.min_psnr, "least SSIM": result.min_ssim}
    facts["top-1 agreement"] = result.top1_agreement
    measured = "".join(f"; {name} {value:.6g}" for name, value in facts.items() if value is not None)
    summary = f"{counted(result.checked, 'frame')} compared, {result.mismatched} differ{measured}"
    return tally.passed, f"PASS: {summary}" if tally.passed else f"FAIL: {summary}\n{tally.explanation(b)}"


def _node(path: str, label: str, options: Mapping[str, str]) -> ConfigNode:
    """Returns the keys for one file. A file that describes itself does not get the options meant for a raw one."""
    kind, folder = containers.by_extension(path), os.getcwd()
    unwanted: tuple[str, ...] = ()
    if kind in (*containers.CHECKSUMS, *containers.RECORDS):
        unwanted = (*_RAW_KEYS, "format")
    elif kind is not None:
        unwanted = _RAW_KEYS if kind == "npy" or "size" not in options else (*_RAW_KEYS, "format")
    entries = {"path": ConfigNode(path, Place(label), folder)}
    entries |= {name: from_flag(name, value) for name, value in options.items() if name not in unwanted}
    return ConfigNode(entries, Place(label), folder)


def _frames(keys: InputKeys) -> Iterator[Frames]:
    with closing(FileSequence(keys, photos_as="gray")) as source:
        while spec := source.peek():
            rows = np.empty((max(1, _BYTES_AT_A_TIME // spec.nbytes), spec.nbytes), np.uint8)
            origin = source.read(rows)
            yield Frames(origin, spec, rows[: origin.count])
