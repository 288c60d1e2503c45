import numpy as np
import pytest

from runner.errors import JobError, RunnerError
from runner.frames.spec import TensorSpec, image_spec
from tests import harness

pytestmark = pytest.mark.parametrize("schedule", [name for name in harness.schedules() if name != "cpu-narrow"])

GRAY = image_spec("gray", 13, 7)  # 91 bytes, so no frame after the first is aligned.
AT = "int at = get_global_id(1) * WIDTH + get_global_id(0);"
BUFFERS = "__global const uchar *in, __global uchar *out"


def stage(project, body, parameters="", before="", file="k.cl", **keys):
    project.write(file, f"{before}__kernel void k({BUFFERS}{parameters}) {{\n{AT}\n{body}\n}}\n")
    return {"kernel": {"source": file, "name": "k", **keys}}


def run(pipeline, schedule, spec=GRAY):
    frames = np.stack([harness.noise(spec, seed) for seed in range(3)])
    return frames, harness.run(pipeline, spec, frames, schedule, batch=4)


@pytest.mark.parametrize("spec", [GRAY, image_spec("gray", 64, 32)], ids=str)
def test_sees_one_packed_frame_at_a_time(project, schedule, spec):
    pipeline = [stage(project, "out[at] = peak - in[COUNT - 1 - at];", ", int peak", args=[255])]
    frames, made = run(pipeline, schedule, spec)
    np.testing.assert_array_equal(made, 255 - frames[:, ::-1, ::-1])


def test_numbers_take_the_declared_types(project, schedule):
    parameters = ", char a, ushort b, float c, long d, real e, int2 f, unsigned int g"
    body = "float all[8] = {a, b, c, d >> 32, e, f.x, f.y, g}; ((__global float *)out)[at] = all[at];"
    args = [-3, 65535, "1/4", 5 << 32, 2, [6, -7], 8.0]
    output = {"dtype": "float32", "shape": [8]}
    _, made = run([stage(project, body, parameters, "typedef float real;\n", args=args, output=output)], schedule)
    assert made[2].tolist() == [-3, 65535, 0.25, 5, 2, 6, -7, 8]


@pytest.mark.parametrize(
    ("parameters", "args", "message"),
    [
        (", int n", [], "has 3 parameters, but gets 2"),
        (", int n", [1, 2], "has 3 parameters, but gets 4"),
        (", int n", [1.5], "'int n' of 'k' cannot hold 1.5"),
        (", uchar n", [256], "cannot hold 256"),
        (", uint n", [-1], "cannot hold -1"),
        (", float n", [16777217], "cannot hold 16777217"),
        (", __global float *n", [1], "needs a .npy file"),
        (", __global const float *n", ["w.npy"], "array of float64; save it as float32"),
        (", int n", ["w.npy"], "must be a __global pointer"),
    ],
)
def test_wrong_arguments_are_named(project, schedule, parameters, args, message):
    np.save("w.npy", np.ones(3))
    with pytest.raises(RunnerError, match=message):
        run([stage(project, "out[at] = 0;", parameters, args=args)], schedule)


def test_npy_argument_defines_and_options(project, schedule):
    table = np.arange(256, dtype=np.int16)[::-1]
    np.save("table.npy", table)
    keys = {"args": ["table.npy"], "defines": {"SHIFT": 1}, "options": "-D MASK=63"}
    frames, made = run(
        [stage(project, "out[at] = t[in[at]] >> SHIFT & MASK;", ", __global const short *t", **keys)], schedule
    )
    np.testing.assert_array_equal(made, table[frames] >> 1 & 63)


def test_another_output_and_work_size(project, schedule):
    body = "out[get_global_id(1) * OUT_WIDTH + get_global_id(0)] = in[2 * at];"
    keys = {"output": {"size": "8x4"}, "global_size": ["WIDTH/2", "HEIGHT/2"], "local_size": [4, 2]}
    frames, made = run([stage(project, body, **keys)], schedule, image_spec("gray", 16, 8))
    np.testing.assert_array_equal(made, frames[:, ::2, ::2])


def test_two_passes_with_a_saved_and_zeroed_buffer(project, schedule):
    histogram = {"output": {"dtype": "int32", "shape": [4]}, "global_size": ["WIDTH", "HEIGHT"], "zero": True}
    pipeline = [
        stage(project, "atomic_inc((__global int *)out + in[at] / 64);", file="a.cl", save="counts", **histogram),
        {"flip": {"axis": "vertical"}},
        stage(project, "out[at] = n[in[at] / 64];", ", __global const int *n", args=[{"buffer": "counts"}]),
    ]
    for _ in range(2):
        frames, made = run(pipeline, schedule)
        for frame, counts in zip(frames // 64, made, strict=True):
            np.testing.assert_array_equal(counts, np.bincount(frame.ravel())[frame[::-1]])


def test_a_tensor_gets_a_work_item_for_each_element(project, schedule):
    frames, made = run([stage(project, "out[at] = in[at] / 2;")], schedule, TensorSpec("uint8", (2, 5, 7)))
    np.testing.assert_array_equal(made, frames // 2)


def test_an_edited_header_rebuilds(project, schedule):
    pipeline = [stage(project, "out[at] = LEVEL;", before='#include "parts/a.h"\n', file="my kernels é/k.cl")]
    project.write("my kernels é/parts/a.h", '#include "b.h"\n')
    for level in (7, 9):
        project.write("my kernels é/parts/b.h", f"#define LEVEL {level}\n")
        assert (run(pipeline, schedule)[1] == level).all()


def test_a_build_failure_has_the_users_line_numbers(project, schedule):
    with pytest.raises(RunnerError, match=r"(?s)did not build.*k\.cl:3:.*undeclared"):
        run([stage(project, "out[at] = missing;", defines={"A": 1})], schedule)


def test_a_source_saved_on_windows_builds(project, schedule):
    project.write("k.cl", f"\ufeff// é\r\n__kernel void k({BUFFERS}) {{\r\n{AT} out[at] = 3; }}".encode())
    assert (run([{"kernel": {"source": "k.cl"}}], schedule)[1] == 3).all()


def test_a_wrong_name_lists_the_right_one(project, schedule):
    with pytest.raises(RunnerError, match="no kernel 'kk'; choose from k"):
        run([stage(project, "", name="kk")], schedule)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"global_size": ["__import__('os')"]}, "cannot work out"),
        ({"global_size": ["-" * 20_000 + "1"]}, "cannot work out"),
        ({"global_size": ["WIDHT"]}, "unknown name 'WIDHT'"),
        ({"global_size": ["WIDTH/100"]}, "each side must be from 1"),
        ({"local_size": [4, 4]}, "must divide the global size"),
        ({"defines": {"A": "1\n#error"}}, "one line of C"),
        ({"defines": {"A B": 1}}, "C identifier"),
        ({"defines": {"WIDTH": 1}}, "defined already"),
        ({"args": [{"buffer": "nothing"}]}, "no earlier kernel saves 'nothing'"),
        ({"source": "gone.cl"}, "gone.cl: No such file"),
    ],
)
def test_wrong_keys_are_refused_before_building(project, schedule, keys, message):
    with pytest.raises(JobError, match=message):
        harness.parse([stage(project, "", **keys)]).plan(GRAY, harness.schedules()[schedule], 1)
