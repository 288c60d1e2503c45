"""Turns a user's OpenCL C file into a Program."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from runner.compute.plan import Program
from runner.errors import shown

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">\n]+)[">]', re.MULTILINE)


def user_program(path: str, defines: Mapping[str, str], options: tuple[str, ...]) -> Program:
    folder = os.path.dirname(path)
    text = _read(path)
    name = re.sub(r'["\\?\x00-\x1f]', "_", os.fsencode(shown(path)).decode(errors="replace"))
    lines = [
        # Some drivers key their cache on this text alone, and would miss an edited header.
        f"// {_digest_of_headers(text, folder)}",
        '#line 1 "defines"',
        *(f"#define {macro} {value}" for macro, value in defines.items()),
        f'#line 1 "{name}"',
        text,
    ]
    return Program("\n".join(lines), ("-cl-kernel-arg-info", *options), folder)


def _read(path: str) -> str:
    return Path(path).read_text("utf-8-sig", errors="replace")


def _digest_of_headers(text: str, folder: str) -> str:
    digest, seen, unread = hashlib.sha256(), set(), [(text, folder)]
    while unread:
        text, here = unread.pop()
        for name in _INCLUDE.findall(text):
            for path in (os.path.realpath(os.path.join(base, name)) for base in (here, folder)):
                if path not in seen and os.path.isfile(path):
                    seen.add(path)
                    unread.append((_read(path), os.path.dirname(path)))
                    digest.update(unread[-1][0].encode())
    return digest.hexdigest()
