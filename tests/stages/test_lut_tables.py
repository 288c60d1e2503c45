import numpy as np
import pytest

from runner.errors import JobError
from runner.frames.spec import TensorSpec, image_spec
from tests import harness
from tests.conftest import ROOT

TABLE = [0, 10, 200, 255]


def looked_up(path, **keys):
    return harness.run_one([{"lut": {"table": path, **keys}}], TensorSpec("uint8", (4,)), np.arange(4, dtype=np.uint8))


@pytest.mark.parametrize(
    "content",
    [
        b"0 10 200 255",
        b"\xef\xbb\xbf0\r\n10\r\n200\r\n255\r\n\r\n",
        b"0,10,200,255,\n",
        b"0; 10; 200; 255",
        b"# a curve\n[0, 10.0,\n 2e2, 0xFF]",
        b'"0"\t"10"\t"200"\t"255"',
    ],
)
@pytest.mark.parametrize("name", ["täble.TXT", "table.lut"])
def test_text_as_people_save_it(project, name, content):
    assert looked_up(project.write(name, content)).tolist() == TABLE


def test_npy_keeps_its_dtype_and_raw_takes_the_one_given(project):
    np.save("t.npy", np.array(TABLE, np.float32) / 4)
    assert looked_up("t.npy").tolist() == [0, 2.5, 50, 63.75]
    np.array(TABLE, np.uint16).tofile("t.raw")
    np.testing.assert_array_equal(looked_up("t.raw", dtype="uint16"), np.array(TABLE, np.uint16), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"value\n0\n1", "'value' on line 1"),
        (b"0,5\n1,6\n2,7\n", "two columns"),
        pytest.param(b"0,1,2\n" * 256, "256 rows of 3 columns", id="r,g,b"),
        (b"0,5; 1,5; 2,5", "comma inside a number on line 1"),
        (b"0,,2", "empty cell on line 1"),
        (b"0\n#DIV/0!\n2", "'#DIV/0!' on line 2"),
        (b"0 1.5", "1.5 at entry 1"),
        ("0 1 2".encode("utf-16"), "UTF-8"),
        (b"", "no entries"),
    ],
)
def test_ambiguous_or_broken_text_names_the_cause(project, content, message):
    with pytest.raises(JobError, match=message):
        looked_up(project.write("t.txt", content))


def test_a_cube_file_is_sent_to_lut3d():
    with pytest.raises(JobError, match="use the stage lut3d"):
        looked_up(str(ROOT / "tests/stages/grade.cube"))


def test_a_file_that_is_edited_between_two_jobs_of_one_process_is_read_again(project):
    for dtype, side in (("float32", 8), ("uint8", 16)):
        np.save("t.npy", np.array(TABLE, dtype))
        np.save("map.npy", np.zeros((side, side, 2)))
        pipeline = [{"lut": {"table": "t.npy"}}, {"warp": {"map": "map.npy"}}]
        assert harness.device_output(pipeline, TensorSpec("uint8", (4, 4))) == TensorSpec(dtype, (side, side))


def test_a_matrix_that_is_edited_between_two_jobs_of_one_process_is_read_again(project):
    for weight in (1, 2):
        project.write("m.txt", str(weight))
        made = harness.reference([{"convolve": {"kernel": "m.txt"}}], image_spec("gray", 1, 1), np.uint8([[10]]))
        assert made.item() == 10 * weight


@pytest.mark.parametrize("channels", [[0, 2], "0,2", "0 2", "02", ["0", "2"], "rb", "R, 2"])
def test_channels_as_people_type_them(channels):
    lut = {"lut": {"table": [9], "channels": channels}}
    assert harness.run_one([lut], image_spec("rgb24", 1, 1), np.zeros(3, np.uint8)).tolist() == [[[9, 0, 9]]]
