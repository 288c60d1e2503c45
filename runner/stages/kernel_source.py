"""Turns a user's OpenCL C file into a Program."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from runner.compute.plan import Program
from runner.errors import shown

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">\n]+)[">]', re.MULTILINE)
_ANY_INCLUDE = re.compile(r"#\s*include")  # One that names a macro too.


def user_program(path: str, defines: Mapping[str, str], options: tuple[str, ...]) -> Program:
    folder = os.path.dirname(path)
    text, headers = _read(path), headers_of(path)
    name = re.sub(r'["\\?\x00-\x1f]', "_", os.fsencode(shown(path)).decode(errors="replace"))
    lines = [
        # Some drivers key their cache on this text alone, and would miss an edited header.
        f"// {hashlib.sha256(repr(list(headers.values())).encode()).hexdigest()}",
        '#line 1 "defines"',
        *(f"#define {macro} {value}" for macro, value in defines.items()),
        f'#line 1 "{name}"',
        text,
    ]
    texts = "\n".join([text, *headers.values()])
    has_other_folders = any(option.startswith(("-I", "-i")) for option in options)
    is_whole = not has_other_folders and len(_ANY_INCLUDE.findall(texts)) == len(_INCLUDE.findall(texts))
    return Program("\n".join(lines), ("-cl-kernel-arg-info", *options), folder, is_whole)


def _read(path: str) -> str:
    return Path(path).read_text("utf-8-sig", errors="replace")


def headers_of(path: str) -> dict[str, str]:
    """The text of each file that the source includes from its own folder, directly or not."""
    headers, unread = dict[str, str](), [(path, _read(path))]
    while unread:
        includer, text = unread.pop()
        for name in _INCLUDE.findall(text):
            for header in (os.path.realpath(os.path.join(os.path.dirname(base), name)) for base in (includer, path)):
                if header not in headers and os.path.isfile(header):
                    headers[header] = _read(header)
                    unread.append((header, headers[header]))
    return headers
