"""Matrices as people type them, and as other programs save them."""

import json
from typing import Annotated

import cv2
import numpy as np
import pytest

from runner.errors import JobError, Place
from runner.keys.matrices import ROWS_OR_PATH, GivenMatrix, matrix_of
from runner.keys.model import Keys, key
from runner.keys.tree import from_python

MATRIX = np.array([[1.5, -0.25, -0.25], [-0.125, 1, 0], [0, -0.5, 2]])


class WithMatrix(Keys):
    matrix: Annotated[GivenMatrix, ROWS_OR_PATH] = key("A matrix.")


def read(value, shapes=((3, 3),)):
    return matrix_of(WithMatrix.parse(from_python({"matrix": value}, Place("test"))), "matrix", shapes)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -0.25 -0.25\n-0.125 1 0\n0 -0.5 2",
        "\ufeff# D65\r\n1.5,-0.25,-0.25,\r\n-0.125,1,0,\r\n,,,\r\n0,-0.5,2,\r\n",
        '"1.5";"\u22120.25";"-0.25"\n-.125;1;0\n0;-5e-1;+2\n',
        "1.5\t-0.25\t-0.25  # red\n\n-0.125\t1\t0\n0\t-0.5\t2\n",
        "[1.5,-0.25,-0.25;-0.125,1,0;0,-0.5,2]",
        "[1.5, -0.25, -0.25;\n -0.125, 1, 0;\n 0, -0.5, 2]",
        "{{1.5, -0.25, -0.25}, {-0.125, 1, 0}, {0, -0.5, 2}};",
        json.dumps(MATRIX.tolist(), separators=(",", ":")),
        json.dumps(MATRIX.tolist(), indent=2),
        json.dumps(MATRIX.ravel().tolist(), indent=2),
        np.array2string(MATRIX, max_line_width=16),
        repr(MATRIX.astype(np.float32)),
        f"# From calibration.\nH = np.array({MATRIX.tolist()})\n",
        "H = [1.5 -0.25 -0.25; -0.125 1 0; 0 -0.5 2];",
    ],
)
def test_text_files(project, text):
    np.testing.assert_array_equal(read(str(project.write("m.txt", text.encode()))), MATRIX)


@pytest.mark.parametrize("name", ["m.yml", "m.xml", "m.json"])
def test_files_of_opencv(project, name):
    def saved(**values):
        storage = cv2.FileStorage(str(project / name), cv2.FILE_STORAGE_WRITE)
        for each in values.items():
            storage.write(*each)
        storage.release()
        return str(project / name)

    np.testing.assert_array_equal(read(saved(width=640, H=-MATRIX[:2] / 7), ()), -MATRIX[:2] / 7)
    name = f"two-{name}"
    with pytest.raises(JobError, match="has 2 of OpenCV's matrices"):
        read(saved(K=MATRIX, H=MATRIX))


def test_inline_and_from_numpy(project):
    np.save("m.npy", MATRIX.astype(">f4"))
    np.savetxt("m.txt", MATRIX)
    for value in (MATRIX.tolist(), MATRIX.ravel().tolist(), str(project / "m.npy"), str(project / "m.txt")):
        np.testing.assert_array_equal(read(value), MATRIX)
    assert read(["1/4", 0.5, "1/4"], ()).tolist() == [[0.25, 0.5, 0.25]]
    assert read([[1], [2]], ()).shape == (2, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "m.txt has no numbers"),
        (b"1 0 0\n0 1\n0 0 1", "has 3 numbers in row 1, and 2 in row 2"),
        (b"1 0\n0 1", "has 2 rows of 2 numbers, and needs 3 rows of 3"),
        (b"1,5;0;0\n0;1;0\n0;0;1", "comma inside a number on line 1"),
        (b"1,0,0\n0,,1\n0,0,1", "empty cell on line 2"),
        (b"R,G,B\n1,0,0\n0,1,0\n0,0,1", "has 'R' on line 1"),
        pytest.param(b"0x" + b"f" * 300, "on line 1, which is not a number", id="huge"),
        (b"1 0 0\n0 nan 0\n0 0 1", "has nan, and needs finite numbers"),
        ("1 0 0".encode("utf-16"), "is not UTF-8 text"),
        pytest.param(b"0 " * 2**22, "is larger than", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(project, content, message):
    with pytest.raises(JobError, match=message):
        read(str(project.write("m.txt", content)))


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"}", b" "), (b"<f8", b",f8"), (b"(3, 3), }   ", b"(True, 3), }"), (b"3), }" + b" " * 30, b"9" * 31 + b"), }")],
)
def test_a_damaged_npy_header_is_refused(project, old, new):
    np.save("m.npy", MATRIX)
    path = project.write("m.npy", (project / "m.npy").read_bytes().replace(old, new, 1))
    with pytest.raises(JobError, match=r"is not a whole \.npy file"):
        read(str(path))
