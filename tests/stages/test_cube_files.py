""".cube files, as programs write them and as people edit them."""

import re

import numpy as np
import pytest

from runner.errors import JobError
from runner.frames.spec import image_spec
from tests import harness

# It swaps red and blue. Red changes fastest from row to row.
ROWS = "".join(f"{b}.0 {g}.0 {r}.0\n" for b in (0, 1) for g in (0, 1) for r in (0, 1))
CLEAN = f"LUT_3D_SIZE 2\n{ROWS}"
COLOUR = [200, 100, 20]


def graded(project, content):
    path = project.write("look.cube", content if isinstance(content, bytes) else content.encode())
    made = harness.reference([{"lut3d": {"table": str(path)}}], image_spec("rgb24", 1, 1), np.uint8([[COLOUR]]))
    return made.ravel().tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t").rstrip(),
        CLEAN.replace("\n", "  # a note\n\n"),
        CLEAN.replace("1.0", "1.000000e+00").lower(),
        f'#Created by: an editor\n#Copyright: © 2020\nTITLE "Café #2"\n\n{CLEAN}'.encode("cp1252"),
        f"LUT_3D_SIZE 2\nDOMAIN_MIN 0.0 0.0 0.0\nDOMAIN_MAX 1.0 1.0 1.0\n{ROWS}",
        f"LUT_3D_SIZE 2\nLUT_3D_INPUT_RANGE 0.0 1.0\n{ROWS}",
    ],
)
def test_a_spelling_gives_the_clean_files_result(project, content):
    assert graded(project, content) == COLOUR[::-1]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"DOMAIN_MAX 2 4 1\n{CLEAN}", [20, 25, 100]),
        ("LUT_1D_SIZE 2\n1 0 0\n0 1 0.5\n", [55, 100, 10]),
        (f"LUT_1D_SIZE 2\nLUT_3D_SIZE 2\n1 0 0\n0 1 0.5\n{ROWS}", [10, 100, 55]),
    ],
)
def test_domains_and_curves(project, content, expected):
    assert graded(project, content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no line with LUT_3D_SIZE"),
        (ROWS, "has no line with LUT_3D_SIZE"),
        (CLEAN[:-12], "has 7 rows of colours, and its size calls for 8"),
        (CLEAN[:-4], "has 2 numbers on line 9"),
        (CLEAN.replace(".", ","), "comma inside a number on line 2"),
        (CLEAN.replace("1.0 1.0 1.0", "1 nan 1"), "not finite, or is too large, on line 9"),
        (CLEAN.replace("SIZE 2", "SIZE 100000"), "from 2 to"),
        (f"My look\n{CLEAN}", "'My' on line 1"),
        (f"DOMAIN_MAX 0 0 0\n{CLEAN}", "maximum is not above its minimum"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(project, content, message):
    with pytest.raises(JobError, match=re.escape(message)):
        graded(project, content)
