"""Reads the names of classes from the files and the metadata in which training tools store them."""

import ast
import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import yaml

from runner import limits

_METADATA_KEYS = ("names", "labels", "class_names", "classes", "id2label")
_YAML_NAMES = re.compile(r"names\s*:\s*($|[\[{#])")
_LISTS_KEPT = 8  # Labels are asked for again for each size of frame.


def listed_names(items: list[Any]) -> tuple[str, ...]:
    if not all(isinstance(item, str) or type(item) is int for item in items):
        raise ValueError("expected each label to be text or a whole number; quote the others")
    return tuple(map(str, items))


@lru_cache(_LISTS_KEPT)
def in_file(content: bytes, extension: str) -> tuple[str, ...]:
    """Returns the labels in a file's bytes. Raises ValueError with the reason if it has none."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    try:
        if extension == ".json":
            return _in_document(json.loads(text))
        if extension in (".yaml", ".yml"):
            return _in_document(yaml.load(text, yaml.BaseLoader))  # It keeps `no`, `on` and `007` as text.
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON on line {error.lineno}: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"it is not valid YAML{line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"it is not valid YAML: {error.reason}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if text.lstrip().startswith(("[", "{")) and (names := _in_literal(text)):
        return names  # ImageNet's labels are often handed round as a Python dict in a .txt file.
    lines = tuple(filter(None, map(str.strip, text.split("\n"))))
    if any(map(_YAML_NAMES.match, lines)):
        raise ValueError("it looks like YAML, which needs a name that ends in .yaml")
    return lines


def in_metadata(metadata: Mapping[str, str]) -> tuple[str, ...] | None:
    """Returns the labels in a model's metadata, or None if it has none in a known form."""
    return next(filter(None, (_in_literal(metadata[key]) for key in _METADATA_KEYS if key in metadata)), None)


@lru_cache(_LISTS_KEPT)
def _in_literal(text: str) -> tuple[str, ...] | None:
    """Reads a list or a mapping in Python's syntax, as Ultralytics writes it. That covers JSON's lists and mappings."""
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return _in_document(ast.literal_eval(text.strip())) if len(text) <= limits.LABEL_BYTES else None
    return None


def _in_document(stored: Any) -> tuple[str, ...]:
    """Returns the labels in a list or a mapping by index, which may be under `id2label` or `names`."""
    count = stored.get("nc") if isinstance(stored, dict) else None
    stored = stored.get("id2label", stored.get("names", stored)) if isinstance(stored, dict) else stored
    if isinstance(stored, dict) and stored and all(str(index).isdecimal() for index in stored):
        by_index = {int(index): name for index, name in stored.items()}
        if missing := set(range(len(stored))) - by_index.keys():
            raise ValueError(f"it has none for the class {min(missing)}")
        stored = [by_index[index] for index in range(len(stored))]
    if not isinstance(stored, list):
        raise ValueError('expected ["cat", "dog"] or {"0": "cat", "1": "dog"}, alone or under "names" or "id2label"')
    # Keras has a pair of a WordNet id and a name for each class.
    names = listed_names([each[1] if isinstance(each, list) and len(each) == 2 else each for each in stored])
    if count not in (None, "", len(names), str(len(names))):
        raise ValueError(f"it has {len(names)} names, and its 'nc' says otherwise")
    return names
