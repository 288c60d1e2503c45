import os
import signal

import cv2
import numpy as np
import pytest

from runner.errors import InputError
from runner.frames.sources import decoders
from scripts.chaos import descendants
from tests import files


@pytest.fixture
def photos(project, monkeypatch):
    """Writes photos of many sizes, one of them too large for a decoder process's shared memory."""
    monkeypatch.setattr(decoders, "_LEAST_PHOTOS", 1)
    monkeypatch.setattr(decoders, "_LEAST_CORES", 1)
    monkeypatch.setattr(decoders, "_MOST_PROCESSES", 2)
    rng = np.random.default_rng(0)
    names = [f"{number}.{'png' if number % 3 else 'jpg'}" for number in range(70)]
    for number, name in enumerate(names):
        sides = (1200, 1200) if number == 45 else rng.integers(1, 40, 2)
        cv2.imwrite(name, rng.integers(0, 256, (*sides, 3), np.uint8))
    return names


def frames_of(source):
    while spec := source.peek():
        source.read(row := np.empty((1, spec.nbytes), np.uint8))
        yield row.reshape(spec.shape)


@pytest.mark.parametrize("killed_at", [None, 35])
def test_processes_give_what_opencv_does_even_if_killed(photos, killed_at):
    before, source = set(descendants(os.getpid())), files.source(path="*.*g")
    for number, (name, frame) in enumerate(zip(photos, frames_of(source), strict=True)):
        np.testing.assert_array_equal(frame, cv2.imread(name)[..., ::-1])
        started = set(descendants(os.getpid())) - before
        assert started
        if number == killed_at:
            os.kill(min(started), signal.SIGKILL)
    source.close()
    assert set(descendants(os.getpid())) <= before


def test_a_damaged_photo_is_named_or_skipped(project, photos):
    project.write(photos[40], b"damaged")
    with pytest.raises(InputError, match=r"40\.png is not a PNG"):
        list(frames_of(strict := files.source(path="*.*g")))
    strict.close()
    lenient = files.source(path="*.*g", skip_bad=True)
    assert (len(list(frames_of(lenient))), lenient.skipped) == (69, ["40.png"])
