import io

import numpy as np
import pytest

from runner.errors import InputError
from runner.frames.spec import TensorSpec
from tests import files

STACK = np.arange(72).reshape(3, 4, 2, 3)


@pytest.mark.parametrize("saved", [STACK.astype("<f4"), STACK.astype(">i2"), np.asfortranarray(STACK.astype("u1"))])
@pytest.mark.parametrize(("path", "save"), [("a.npy", np.save), ("a.npz", np.savez), ("a.npz", np.savez_compressed)])
def test_arrays_in_any_order(project, saved, path, save):
    save(path, saved)
    np.testing.assert_array_equal(files.arrays(path=path), STACK)


def test_numpy_reads_what_we_write(project):
    spec, stack = TensorSpec("float16", (4, 2, 3)), STACK.astype(np.float16)
    files.write("a.npy", files.frames(spec, stack[:2]), files.frames(spec, stack[2:], first=2))
    np.testing.assert_array_equal(np.load("a.npy"), stack, strict=True)


def test_format_reads_npy_as_images(project):
    np.save("a.npy", STACK.astype(np.uint8))
    assert str(files.read(path="a.npy", format="bgr24")[0].spec) == "bgr24 2x4"
    with pytest.raises(InputError, match="a 640x480 frame of rgba would be"):
        files.read(path="a.npy", format="rgba")


def test_raw_tensors(project):
    STACK.astype(np.int16).tofile("a.bin")
    np.testing.assert_array_equal(files.arrays(path="a.bin", dtype="int16", shape=[4, 2, 3]), STACK)


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(STACK)[:-1], "has 575 bytes of data, and its header promises 576"),
        (saved(STACK)[:40], "not a whole .npy file"),
        (saved(np.array([{}])), "holds object"),
        (saved(STACK[:0]), "has no frames"),
    ],
)
def test_damage_is_named(project, content, message):
    with pytest.raises(InputError, match=message):
        files.read(path=project.write("a.npy", content))
