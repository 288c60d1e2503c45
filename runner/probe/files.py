"""Decides what kind of file a path names, and returns the facts about it."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from runner.errors import Place, RunnerError, shown
from runner.frames import containers, signatures
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import list_files, names_many, subfolder_notes
from runner.frames.sources.reader import BadFile
from runner.keys.tree import from_python
from runner.probe.frames import facts_of_frames
from runner.probe.goldens import facts_of_golden
from runner.probe.models import facts_of_model, is_model
from runner.probe.raw import facts_of_raw
from runner.storage import streams

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


def probe_path(text: str, shapes: Shapes, counts: bool, notes: list[str]) -> Iterator[dict[str, Any]]:
    """Yields the facts about a file or a model, or about each file of frames in a folder or a glob.

    A file that cannot be read has the field `error`, after whatever was learned before the failure. What a
    folder leaves out is added to `notes`.
    """
    keys = InputKeys.parse(from_python({"path": text}, Place("FILE")))
    paths = ["-" if keys.path[0].is_standard_stream else os.fspath(keys.path[0])]
    try:
        if names_many(keys.path[0]) and not is_model(paths[0]):
            paths = [file.path for file in list_files(keys).files]
            notes += subfolder_notes(keys)
    except RunnerError:
        # It has no frames that a job could read without further keys, but may have goldens, models or raw files.
        inside = sorted(glob.glob(os.path.join(glob.escape(paths[0]), "*")))
        if not (paths := [each for each in inside if os.path.isfile(each) or is_model(each)]):
            advice = "; ** in a glob looks in subfolders" if inside else ""
            yield {"path": text, "error": f"found no files in {text}{advice}"}
    for path in paths:
        facts: dict[str, Any] = {"path": (name := shown(path))}
        try:
            for field, value in _facts(path, keys, shapes, counts):
                facts[field] = value
        except BadFile as problem:
            facts["error"] = f"{name} {problem}"
        except OSError as error:
            facts["error"] = f"{name}: {error.strerror or error}"
        except RunnerError as error:
            facts["error"] = error.message
        yield facts


def _facts(path: str, keys: InputKeys, shapes: Shapes, counts: bool) -> Iterator[tuple[str, Any]]:
    if streams.is_stream(path):
        return facts_of_frames(path, "y4m", keys, counts)
    if is_model(path):
        return facts_of_model(path, shapes)
    with open(path, "rb") as file:
        head = file.read(signatures.SIGNATURE_BYTES)
    if not head:
        raise BadFile("is empty")
    named, (signed, description) = containers.by_extension(path), signatures.by_signature(head)
    if named in (*containers.CHECKSUMS, *containers.RECORDS):
        return facts_of_golden(path)
    if not named and signed == "archive":
        raise BadFile(f"is {description}; unpack it, or export it as ONNX if it is a model")
    if kind := named or signed:
        return facts_of_frames(path, kind, keys, counts)
    if (extension := os.path.splitext(path)[1].lower()) in (".yaml", ".yml"):
        raise BadFile("is YAML; 'runner plan' describes a job")
    if b" " in head and b"\n" in head and not re.search(rb"[\0-\x08\x0e-\x1f]", head):
        raise BadFile("is text, and its extension is not that of checksums or records")
    if not containers.is_writable(extension):
        raise BadFile(f"is a {extension} file, which runner does not read as frames, a golden or a model")
    return facts_of_raw(path)
