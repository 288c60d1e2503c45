"""Writes the files of `--dump`."""

import json
import os
import re

import numpy as np
import xxhash

from runner.frames.crops import Crops
from runner.frames.frames import Record
from runner.frames.results import Item
from runner.frames.spec import ImageSpec, NamedSpec
from runner.golden.pictures import png_of
from runner.storage.template import file_name

_LONGEST_FOLDER = 255  # In bytes.


def dump_folder(root: str, job: str, executor: str) -> str:
    return os.path.join(root, _safe(job), _safe(executor))


def dump(folder: str, name: str, item: Item) -> None:
    """Writes one frame's value, under the frame's number and `name`."""
    if isinstance(item, Crops):
        for box, crop in item:
            dump(folder, f"{name}.{box:02}", crop)
        return
    os.makedirs(folder, exist_ok=True)
    stem = os.path.join(folder, f"{item.origin.first:06}-{name}")
    if isinstance(item, Record):
        with open(f"{stem}.json", "w") as record:
            json.dump(item.with_origin(), record)
        return
    if isinstance(item.spec, NamedSpec):
        for name, array in item.spec.arrays(item.array(0)).items():
            np.save(f"{stem}.{file_name(name)}.npy", array)
        return
    np.save(f"{stem}.npy", item.array(0))
    if isinstance(item.spec, ImageSpec):
        with open(f"{stem}.png", "wb") as picture:
            picture.write(png_of(item.spec, item.array(0)))


def _safe(name: str) -> str:
    """Returns the name as that of a single folder, escaped so that no other name gives the same."""
    safe = os.fsencode(re.sub(r"[%/\x00-\x1f]|^\.", lambda match: f"%{ord(match[0]):02X}", name))
    if len(safe) > _LONGEST_FOLDER:  # As the name of a case with many axes may be.
        return f"{safe[: _LONGEST_FOLDER - 17].decode(errors='ignore')}%{xxhash.xxh3_64_hexdigest(safe)}"
    return os.fsdecode(safe)
