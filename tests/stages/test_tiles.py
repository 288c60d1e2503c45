"""What `tiles` says when its inner pipeline drops a tile. tests/engine/test_regions.py has its results."""

import numpy as np
import pytest

from runner.errors import RunnerError
from tests import files
from tests.streaming import streamed

LIT = {"python": {"file": "stages.py", "function": "lit"}}


@pytest.mark.parametrize("dark", [np.s_[:16], np.s_[16:], np.s_[:]], ids=["first", "last", "all"])
def test_a_dropped_tile_of_an_image_is_named_as_the_cause(project, dark):
    project.write("stages.py", "def lit(tile): return tile if tile.any() else None")
    frame = np.full((32, 16), 255, np.uint8)
    frame[dark] = 0
    np.save("a.npy", frame[None])
    for inner in [[LIT, "flip"], [LIT]] if frame.any() else [[LIT, "flip"]]:
        with pytest.raises(RunnerError, match=r"for frame 0 of a\.npy, the inner pipeline made no image of a tile"):
            streamed([{"tiles": {"size": "16x16", "pipeline": inner}}], files.source(path="a.npy"))
