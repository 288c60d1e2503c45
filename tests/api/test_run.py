import subprocess
import sys

import cv2
import numpy as np
import pytest

import runner
from runner.frames.spec import image_spec
from tests import harness
from tests.nn.models import Onnx

BARS = {"pattern": "bars", "format": "gray", "size": "8x8", "frames": "$n"}
USE = """
import numpy as np, runner
print("top")
print(runner.run({"executors": [{"input": {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 3},
                                 "pipeline": ["flip"]}]}).status)
print(next(runner.Pipeline(["transpose"]).map([np.zeros((2, 5), np.uint8)])).shape)
"""


def test_run_takes_a_mapping_or_a_path_in_a_process_that_has_used_opencl(project):
    harness.run_one(["transpose"], image_spec("gray", 1, 1), np.zeros(1, np.uint8))
    executor = {"input": BARS, "pipeline": [], "output": project / "out.npy"}
    result = runner.run({"executors": [executor]}, vars={"n": 3})
    assert (bool(result), result.jobs[0].executors[0].frames, np.load("out.npy").shape) == (True, 3, (3, 8, 8))
    failed = runner.run(project.job({"input": "gone.y4m"}))
    assert (bool(failed), failed.to_dict()["jobs"][0]["executors"][0]["status"]) == (False, "error")
    with pytest.raises(runner.JobError, match="unknown variable"):
        runner.run({"executors": [executor]})


def test_from_a_script_without_a_main_guard(project):
    done = subprocess.run([sys.executable, project.write("use.py", USE)], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("top\npass\n(5, 2)\n", "")


def test_from_a_notebooks_kind_of_process(project):
    """It has no main file, an event loop is running, and its streams have no descriptor."""
    cell = f"""
import asyncio, contextlib, io
async def cell():
    with contextlib.redirect_stdout(out := io.StringIO()), contextlib.redirect_stderr(out):
        exec({USE!r})
    print(out.getvalue(), end="")
asyncio.run(cell())
"""
    done = subprocess.run([sys.executable, "-"], input=cell, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("top\npass\n(5, 2)\n", "")


def test_map_yields_in_order_for_any_size_and_layout():
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (*size, 3), np.uint8)[::-1] for size in rng.integers(1, 400, (40, 2))]
    with runner.Pipeline([{"resize": {"size": "31x17"}}], format="bgr24") as pipeline:
        assert next(pipeline.map(images)).shape == (17, 31, 3)  # Left unfinished, it must not spill into the next.
        for made, image in zip(pipeline.map(iter(images)), images, strict=True):
            assert np.abs(made.astype(int) - cv2.resize(image, (31, 17))).max() <= 1
        with pytest.raises(runner.JobError, match=r"frame of bgr24 is uint8 \[480, 640, 3\]"):
            list(pipeline.map([np.zeros((4, 4), np.float32)]))
        assert list(pipeline.map([])) == []


@pytest.mark.parametrize(
    "stages", [["flip"], [{"resize": {"size": "1000x1000"}}, "flip"], ["flip", {"delay": {"frames": 1}}]]
)
def test_map_takes_more_large_arrays_than_its_shared_memory_holds(stages):
    """The caller reuses its array, and small arrays, which go another way, come between the large ones."""
    picture = np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8)
    is_resized, late = stages[0] != "flip", int(stages[-1] != "flip")

    def arrays(reused):
        for number in range(200):
            is_small = is_resized and number % 7 == 6
            yield np.full((2, 2, 3), number, np.uint8) if is_small else np.add(picture, number, out=reused)

    with runner.Pipeline(stages, "cpu", "rgb24") as pipeline:
        for number, made in enumerate(pipeline.map(arrays(picture.copy()))):
            expected = number if is_resized and number % 7 == 6 else picture[:, ::-1] + max(number - late, 0)
            assert (made == expected).all(), number
    assert number == 199


def test_a_list_is_copied_on_other_threads_and_stays_in_order(monkeypatch):
    monkeypatch.setattr("runner.frames.sources.parallel_read.usable_cores", lambda: 8)
    rng = np.random.default_rng(0)
    pictures = [rng.integers(0, 256, (side, side), np.uint8) for side in (1700, 1700, 1700, 20, 1100, 400)]
    order = rng.integers(0, 6, 200)
    with runner.Pipeline(["flip"], format="gray") as pipeline:
        for _ in range(2):
            for at, made in zip(order, pipeline.map([pictures[at] for at in order]), strict=True):
                assert np.array_equal(made, pictures[at][:, ::-1])


def test_results_of_changing_sizes_stay_whole_when_the_caller_keeps_them():
    sides = np.random.default_rng(0).integers(20, 900, 90)
    arrays = [np.full((2, 2), number, np.uint8).repeat(side, 0) for number, side in enumerate(sides)]
    with runner.Pipeline([{"resize": {"long_side": 9000}}], "cpu", "gray") as pipeline:
        made = list(pipeline.map(np.ascontiguousarray(each.repeat(50, 1)) for each in arrays))
    assert sum(each.nbytes for each in made) > 400 << 20
    assert [(each.min(), each.max()) for each in made] == [(number, number) for number in range(90)]


def test_map_works_in_a_fork_of_a_program_that_has_used_it(project):
    script = """
import multiprocessing, numpy as np, runner
def flipped(number):
    with runner.Pipeline(["flip"], "cpu", "gray") as pipeline:
        return int(next(pipeline.map([np.full((2000, 2000), number, np.uint8)])).min())
flipped(1)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(flipped, [7]).get(60))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "7\n"


def test_a_crash_is_an_exception_and_the_pipeline_goes_on(project):
    project.write("k.cl", "__kernel void k(__global uchar *in, __global uchar *out) { out[(long)*in << 44] = 7; }")
    with runner.Pipeline([{"kernel": {"source": "k.cl"}}], "cpu") as pipeline:
        with pytest.raises(runner.RunnerError, match="SIGSEGV"):
            list(pipeline.map([np.ones(1, np.uint8)]))
        assert [made.item() for made in pipeline.map([np.zeros(1, np.uint8)])] == [7]


def test_map_takes_scalars_alone_and_among_named_inputs(project):
    g = Onnx(x=(1, 3), gain=())
    g.save("scaled.onnx", g.Mul("x", "gain"))
    g = Onnx(x=())
    g.save("negated.onnx", g.Neg("x"))
    scalars, x = [np.float32(2), np.array(3, np.float32), 0.5], np.arange(3, dtype=np.float32)
    with runner.Pipeline([{"network": {"model": "scaled.onnx"}}], "cpu") as pipeline:
        made = list(pipeline.map({"x": x, "gain": gain} for gain in scalars))
    np.testing.assert_array_equal(made, [x * gain for gain in scalars])
    with runner.Pipeline([{"network": {"model": "negated.onnx"}}], "cpu") as pipeline:
        assert [each.tolist() for each in pipeline.map(scalars)] == [[-2], [-3], [-0.5]]


def test_records_may_have_numpy_keys(project):
    project.write(
        "stage.py",
        """
        import numpy as np
        def f(frame):
            counts = dict(zip(*np.unique(frame, return_counts=True)))
            return counts | {"nested": [{np.float32(0.5): counts, np.True_: {np.str_("a"): np.longdouble(1)}}]}
        """,
    )
    with runner.Pipeline([{"python": {"file": "stage.py", "function": "f"}}], "cpu") as pipeline:
        (record,) = pipeline.map([np.array([7, 7, 9], np.uint8)])
    assert record == {"7": 2, "9": 1, "nested": [{"0.5": {"7": 2, "9": 1}, "true": {"a": 1}}]}
