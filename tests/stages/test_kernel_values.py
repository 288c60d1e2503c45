"""A `kernel` that reads named values, and the builds that frames of different sizes share."""

import numpy as np
import pytest

from runner.frames.spec import image_spec
from tests import files, harness
from tests.engine.test_branches import every_way
from tests.streaming import streamed

MIX = """
    __kernel void mix3(__global const uchar *in, __global uchar *out,
                       __global const uchar *a, __global const uchar *b) {
        int at = get_global_id(0);
        out[at] = in[at] + 3 * a[at] + 5 * b[at];
    }
"""
PIPELINE = [
    {"flip": {"as": "flipped"}},
    {"python": {"file": "host.py", "function": "invert_even", "from": "source", "as": "inverted"}},
    {"flip": {"from": "source", "axis": "vertical"}},
    {"kernel": {"source": "mix3.cl", "args": [{"buffer": "flipped"}, {"buffer": "inverted"}]}},
]


@pytest.fixture
def mixed(project):
    """Writes the files of PIPELINE, and returns its output. A frame has 91 bytes, so only the first is aligned."""
    project.write("mix3.cl", MIX)
    project.write("host.py", "def invert_even(frame):\n    return None if frame.flat[0] % 2 else 255 - frame\n")
    clip = np.random.default_rng(1).integers(0, 256, (12, 7, 13), np.uint8)
    clip[0, 0, 0] = 0
    np.save("clip.npy", clip)
    return (clip[:, ::-1] + 3 * clip[:, :, ::-1] + 5 * (255 - clip))[clip[:, 0, 0] % 2 == 0]


@every_way
def test_buffers_from_both_sides_of_a_host_stage(mixed, schedules, batch, depth):
    made = streamed(PIPELINE, files.source(path="clip.npy"), schedules, batch=batch, depth=depth)[0]
    np.testing.assert_array_equal(made, mixed)


def test_named_buffers_pass_verify(project, mixed):
    job = project.job({"input": "clip.npy", "pipeline": PIPELINE, "output": "out.npy", "batch": 5})
    outcome = project.run(job, "--verify")
    assert outcome.code == 0, outcome.out
    np.testing.assert_array_equal(np.load("out.npy"), mixed)


@pytest.mark.parametrize(
    ("text", "keys", "is_shared"),
    [
        ("int n = get_global_size(0) * CHANNELS;", {"global_size": ["WIDTH", "HEIGHT"]}, True),
        ("int TILE_WIDTH; // WIDTH\n/* COUNT\n## */", {}, True),
        ('#include "plain.h"', {}, True),
        ("int n = OUT_WIDTH;", {"output": {"size": "4x4"}}, True),
        ("int n = WIDTH;", {}, False),
        ("int n = WID\\\nTH;", {}, False),
        ("#ifdef HEIGHT\n#endif", {}, False),
        ('printf("//"); int n = COUNT;', {}, False),
        ('char quote = \'"\'; printf("/*"); int n = COUNT; /* */', {}, False),
        ("#define JOIN(a, b) a##b\nint n = JOIN(WID, TH);", {}, False),
        ('#include "sized.h"', {}, False),
        ('#include "elsewhere.h"', {}, False),
        ('#define NAME "plain.h"\n#include NAME', {}, False),
        ("int n = N;", {"defines": {"N": "WIDTH / 2"}}, False),
        ("int n = N;", {"options": "-DN=OUT_COUNT"}, False),
    ],
)
def test_sizes_share_a_program_unless_it_may_use_their_macros(project, text, keys, is_shared):
    project.write("k.cl", text)
    project.write("plain.h", "int one = 1;")
    project.write("sized.h", "int n = HEIGHT;")
    stages, cpu = harness.parse([{"kernel": {"source": "k.cl", **keys}}]), harness.schedules()["cpu"]
    one, other = (stages.plan(image_spec("rgb24", side, side), cpu, 1).user_launches[0].program for side in (8, 9))
    assert (one == other) == is_shared
