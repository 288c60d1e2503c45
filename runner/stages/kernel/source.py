"""Turns a user's OpenCL C file into a Program."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from runner.compute.plan import Program
from runner.errors import shown

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">\n]+)[">]', re.MULTILINE)
_ANY_INCLUDE = re.compile(r"#\s*include")  # Also matches `#include MACRO`.
# Group 1 matches a quoted or bracketed name, so that a `//` inside one is not taken for a comment.
_COMMENT = re.compile(r'("[^"\n]*"|<[^<>\s]*>)|/\*.*?\*/|//[^\n]*', re.DOTALL)
_DIRECTIVE = re.compile(r"^\s*#\s*(include|import|define|if|elif)(.*)", re.MULTILINE)
_NAME = re.compile(r'["<]([^"<>\n]+)[">]')
_WORD = re.compile(r"[\w./+-]+")
# The options that name a folder of headers, and those that name a header. The value may follow as the next word.
_PATH_OPTION = re.compile(
    r"(?:^| )--?(?:(?P<folder>I|(?:cxx-)?isystem(?:-after)?|iquote|idirafter|include-directory(?:-after)?)"
    r"|include|imacros)[= ]?(?P<path>\S+)"
)
# Like _COMMENT, for code other than includes: group 1 matches a string or a character.
_LITERAL_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|/\*.*?\*/|//[^\n]*""", re.DOTALL)
_CONTINUATION = re.compile(r"\\[ \t]*\n")
# Token pasting can spell any name. Digraphs and trigraphs can hide that, or an include.
_HIDES_NAMES = re.compile(r"##|%:|\?\?[=/']")
_HIDES_OPTIONS = re.compile(r"(?:^|\s)(?:@|-Wp,|-X)")


class Headers(NamedTuple):
    texts: dict[str, str]  # By real path.
    is_complete: bool  # Whether every include names a file, and that file was found.


def user_program(path: str, sizes: Mapping[str, int], defines: Mapping[str, str], options: tuple[str, ...]) -> Program:
    """Returns the program, with only those `sizes` defined that it may use, so that other sizes can share its build."""
    folder = os.path.dirname(path)
    text, (headers, is_complete) = _read(path), headers_of(path, defines, options)
    used = _used(sizes, [text, *headers.values(), *defines.values()], " ".join(options)) if is_complete else sizes
    defines = {macro: str(sizes[macro]) for macro in used} | dict(defines)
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
    has_other_folders = any(option.startswith(("-I", "-i", "--i")) for option in options)
    is_self_contained = not has_other_folders and len(_ANY_INCLUDE.findall(texts)) == len(_INCLUDE.findall(texts))
    return Program("\n".join(lines), ("-cl-kernel-arg-info", *options), folder, is_self_contained)


def _used(macros: Iterable[str], texts: list[str], options: str) -> list[str]:
    """Returns the macros that the texts or the compiler's options may refer to, which in any doubt is all of them."""
    joined = [_CONTINUATION.sub("", text) for text in texts]
    code = "\n".join(_LITERAL_OR_COMMENT.sub(lambda found: found[1] or " ", text) for text in joined)
    if _HIDES_NAMES.search(f"{code} {options}") or _HIDES_OPTIONS.search(options):
        return list(macros)
    words = set(re.findall(r"\w+", code))
    return [macro for macro in macros if macro in words or macro in options]


def _read(path: str) -> str:
    return Path(path).read_text("utf-8-sig", errors="replace")


def headers_of(path: str, defines: Mapping[str, str], options: tuple[str, ...]) -> Headers:
    """Returns each file that the source may include, directly or not.

    Conditions are not evaluated and every folder is searched, so there may be more than the compiler reads.
    """
    words = " ".join(" ".join(options).split())  # Drivers split options at spaces, quoted or not.
    given = [(found["folder"], found["path"].strip("\"'")) for found in _PATH_OPTION.finditer(words)]
    folders = [os.path.dirname(path), *(name for is_folder, name in given if is_folder)]
    forced = "".join(f'#include "{name}"\n' for is_folder, name in given if not is_folder)
    # A macro from anywhere can be the name in any `#include MACRO`.
    macro_names = dict.fromkeys(_possible_names(" ".join([*defines.values(), words])))
    macro_include_folders: dict[str, None] = {}  # The folders of the files that have such a line.
    headers, seen, unread = dict[str, str](), set[tuple[str, str]](), [("", forced), (folders[0], _read(path))]

    is_complete = True

    def find(names: Iterable[str], own_folders: Iterable[str]) -> bool:
        is_any_found = False
        for folder, name in itertools.product([*own_folders, *folders], names):
            if os.path.isfile(found := os.path.join(folder, name)):
                is_any_found = True
                header, its_folder = os.path.realpath(found), os.path.realpath(os.path.dirname(found))
                if (header, its_folder) not in seen:
                    seen.add((header, its_folder))
                    headers[header] = _read(header)
                    unread.append((its_folder, headers[header]))
        return is_any_found

    while unread:
        folder, text = unread.pop()
        for directive, rest in _DIRECTIVE.findall(
            _COMMENT.sub(lambda found: found[1] or " ", text.replace("\\\n", ""))
        ):
            if directive == "define":
                macro_names |= dict.fromkeys(_possible_names(rest))
            elif names := _NAME.findall(rest):  # In an #if, that is the argument of __has_include.
                is_complete &= find(names, [folder]) or directive in ("if", "elif")
            elif directive in ("include", "import"):
                macro_names |= dict.fromkeys(_possible_names(rest))
                macro_include_folders[folder] = None
        if macro_include_folders and not unread:
            find(macro_names, macro_include_folders)
    return Headers(headers, is_complete and not macro_include_folders)


def _possible_names(text: str) -> list[str]:
    return [*_NAME.findall(text), *_WORD.findall(text)]
