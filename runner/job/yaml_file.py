"""Reads YAML into a tree of ConfigNodes, and writes it, with the scalars of YAML 1.2."""

import os
import re
from dataclasses import replace
from typing import Any, ClassVar

import yaml

from runner import limits
from runner.errors import JobError, Place, os_problem, shown
from runner.frames import signatures
from runner.keys.tree import ConfigNode, Text, Value

_TAG = "tag:yaml.org,2002:"
_TEXT_EXTENSIONS = (".yaml", ".yml", ".json", ".txt")
_SCALARS = (
    ("null", r"~|null|Null|NULL|"),
    ("bool", r"true|True|TRUE|false|False|FALSE"),
    ("int", r"[-+]?[0-9]{1,99}|0o[0-7]{1,99}|0x[0-9a-fA-F]{1,99}"),
    ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"),
    ("merge", r"<<"),
)


class _Yaml12Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(rf"(?:{pattern})\Z")) for name, pattern in _SCALARS]
    }


class _Yaml12Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _Yaml12Loader.yaml_implicit_resolvers

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Indents a list under its key, as the manual's jobs do."""
        super().increase_indent(flow, False)


_Yaml12Dumper.add_representer(Text, lambda dumper, text: dumper.represent_str(str(text)))


def as_yaml(value: object) -> str:
    """Returns the text that `parse_yaml` reads as that plain value."""
    return yaml.dump(
        value, Dumper=_Yaml12Dumper, default_flow_style=None, sort_keys=False, allow_unicode=True, width=120
    )


def read_yaml(path: str, named_at: Place | None = None) -> ConfigNode:
    try:
        with open(path, "rb") as file:
            content = file.read(limits.JOB_FILE_BYTES + 1)
    except OSError as error:
        raise JobError(os_problem(error), named_at) from None
    place = Place(shown(os.path.abspath(path)))
    if other := _other_kind(path, content):
        advice = "" if named_at else "; 'runner apply' runs stages on frames, and 'runner probe' describes a file"
        raise JobError(f"is {other}, not a YAML file{advice}", place)
    if len(content) > limits.JOB_FILE_BYTES:
        raise JobError(f"is larger than the {limits.JOB_FILE_BYTES} bytes that a job file may have", place)
    # The real folder, so that ".." leads where it would in a shell.
    return parse_yaml(content, place, os.path.realpath(os.path.dirname(path)))


def _other_kind(path: str, content: bytes) -> str | None:
    """Describes a file that was never meant as YAML, to which advice on encodings or indentation does not apply."""
    if os.path.splitext(path)[1].lower() in _TEXT_EXTENSIONS:
        return None
    # A job or a pipeline in any common encoding has one of these keys.
    has_keys = re.search(b"executors|pipeline", content.replace(b"\0", b""))
    is_binary = not has_keys and re.search(rb"[\0-\x08\x80-\xff]{2}", content)
    return signatures.by_signature(content)[1] or ("binary data" if is_binary else None)


def parse_yaml(content: bytes | str, place: Place, folder: str, with_lines: bool = True) -> ConfigNode:
    try:
        document = yaml.compose(content, _Yaml12Loader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, place, with_lines) from None
    except yaml.reader.ReaderError as error:
        raise JobError(
            f"is not UTF-8 text ({error.reason} at byte {error.position}); save it as UTF-8", place
        ) from None
    except (ValueError, OverflowError) as error:  # PyYAML does not check the range of a number such as that of \U.
        raise JobError(f"not valid YAML, an escape or a version is out of range ({error})", place) from None
    except RecursionError:
        raise JobError(f"is nested more than {limits.JOB_NESTING} deep", place) from None
    return (
        _NodeConverter(folder, with_lines).convert(document, place, 0) if document else ConfigNode(None, place, folder)
    )


def _syntax_error(error: yaml.MarkedYAMLError, place: Place, with_lines: bool) -> JobError:
    problem, context = error.problem or "", error.context or ""
    mark = error.context_mark if error.context_mark and "<stream end>" in problem else error.problem_mark
    snippet = (mark and mark.get_snippet(0, 200)) or ""
    line = snippet.partition("\n")[0].strip()
    if "'\\t'" in problem:
        advice = "use spaces, not tabs"
    elif "\xa0" in line:
        advice = "it has a no-break space, as text pasted from a web page may; type that space again"
    elif line.startswith("```"):
        advice = "delete the ``` lines around it"
    elif "flow" in context and (value := _value_in_comment(error)):
        advice = f"# begins a comment, so write '{value}' in quotes"
    elif "flow" in context and "${" in line:
        advice = "quote this: inside [ ] or { }, a value with ${name} needs quotes"
    elif "cannot start any token" in problem or "alias" in context + problem or "escape" in problem:
        advice = "quote this value, in single quotes"
    elif "flow" in context:
        advice = "close each [ and {, and quote a value that has brackets or commas of its own"
    elif "sequence entries" in problem or (problem.endswith("found '-'") and line.endswith(" -")):
        advice = "quote this: write '-' for standard input or output"
    elif "document" in problem:
        advice = "a file holds one job"
    else:
        advice = "check the indentation, and quote a value that has ': ' or ' #' in it"
    where = replace(place, line=mark.line + 1) if mark and with_lines else place
    return JobError(f"not valid YAML, {problem or context}{f', in: {line}' if line else ''}; {advice}", where)


def _value_in_comment(error: yaml.MarkedYAMLError) -> str:
    """Returns a value such as #00b140 that began a comment within the [ ] or { } of the error, or else ""."""
    start, end = error.context_mark, error.problem_mark
    if not (start and end and end.buffer):
        return ""
    # The context of a missing value is where the value was expected, which is after the comment.
    first = end.buffer.rfind("\n", 0, len(end.buffer[: start.pointer].rstrip())) + 1
    found = re.search(r"(?::|\[)[ \t]+(#[^\s,\]}]+)", end.buffer[first : end.pointer])
    return found[1] if found else ""


def _with_pairs_joined(text: str, place: Place) -> str:
    """Returns the text with one character for each surrogate pair, which is how JSON escapes an emoji."""
    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
    # The surrogates from U+DC80 to U+DCFF are left, since they stand for the invalid bytes of a file's name.
    if lone := re.search("[\ud800-\udc7f\udd00-\udfff]", text):
        raise JobError(f"has the escape \\u{ord(lone[0]):x}, which is only half of a character", place)
    return text


class _NodeConverter:
    def __init__(self, folder: str, with_lines: bool) -> None:
        self._folder, self._with_lines = folder, with_lines
        self._converted: dict[int, tuple[Value, int]] = {}  # Each anchor is converted once, and its size kept.
        self._values = 0

    def convert(self, node: yaml.Node, place: Place, depth: int) -> ConfigNode:
        if depth > limits.JOB_NESTING:
            raise JobError(f"nested more than {limits.JOB_NESTING} deep; does an anchor refer to itself?", place)
        if id(node) in self._converted:
            value, size = self._converted[id(node)]
            self._values += size
        else:
            before = self._values
            self._values += 1
            value = self._value(node, place, depth)
            self._converted[id(node)] = value, self._values - before
        if self._values > limits.JOB_VALUES:
            raise JobError(f"anchors expand to more than {limits.JOB_VALUES} values", place)
        return ConfigNode(value, place, self._folder)

    def _value(self, node: yaml.Node, place: Place, depth: int) -> Value:
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, self._at(item, place), depth + 1) for item in node.value]
        kind, text = node.tag.removeprefix(_TAG), str(node.value)
        if kind in ("str", "merge"):
            return _with_pairs_joined(text, place)
        if not re.fullmatch(dict(_SCALARS).get(kind, "(?!)"), text):
            raise JobError(f"the tag {node.tag} is not supported here; quote this if it is text", place)
        if kind == "int":
            return int(text, 0 if text[:2] in ("0o", "0x") else 10)
        if kind == "float":
            return float(text.lower().replace(".inf", "inf").replace(".nan", "nan"))
        return None if kind == "null" else text.lower() == "true"

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, ConfigNode]:
        own: dict[str, ConfigNode] = {}
        merged: dict[str, ConfigNode] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise JobError("a key must be a word; write a variable as $name, not {{name}}", self._at(key, place))
            name = _with_pairs_joined(key.value, self._at(key, place))
            where = replace(self._at(key, place), key=name)
            if name in own:
                earlier = own[name].place.line
                raise JobError("repeated key" + (f"; it is also on line {earlier}" if earlier else ""), where)
            child = self.convert(value, where, depth + 1)
            if key.tag != _TAG + "merge":
                own[name] = child
                continue
            for part in child.value if isinstance(child.value, list) else [child]:
                merged = part.mapping() | merged
        return merged | own

    def _at(self, node: yaml.Node, place: Place) -> Place:
        return replace(place, line=node.start_mark.line + 1) if self._with_lines else place
