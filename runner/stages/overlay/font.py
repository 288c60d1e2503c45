"""The bitmap font of `draw`. It is part of the package, so that no library's version changes a frame's bytes."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from runner.frames.spec import Array

_HEIGHT = 9  # Seven rows above the baseline, and two below.
_MISSING = "missing"


@cache
def _glyphs() -> dict[str, Array]:
    """Reads font.txt, in which a line has a character and then its rows from the top. Each glyph gets a margin."""
    glyphs = {" ": np.zeros((_HEIGHT + 1, 3), bool)}
    for line in Path(__file__).with_name("font.txt").read_text("ascii").splitlines():
        character, *rows = line.split()
        ink = np.array([list(row) for row in rows]) == "#"
        glyphs[character] = np.pad(ink, ((1, _HEIGHT - len(rows)), (0, 1)))
    return glyphs


@lru_cache(4096)
def rendered(text: str) -> Array:
    """Returns an array that is true where a line of text has ink. A character that the font lacks is a box."""
    glyphs = _glyphs()
    return np.hstack([glyphs[" "][:, :1], *(glyphs.get(character, glyphs[_MISSING]) for character in text)])
