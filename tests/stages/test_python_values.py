"""What a python stage is given and may return, in the executor and in workers."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from runner.errors import JobError, RunnerError
from runner.frames.spec import Playback, image_spec
from tests import harness
from tests.conftest import ffmpeg, needs_ffmpeg
from tests.stages.python_stages import python, run, save_clips

OWN = """
    import numpy as np

    kept, reused = [], np.zeros((9, 13), np.uint8)

    def same(value): return value
    def facts(frame, info): return {"by_name": [info.frame, info.source, info.source_frame, info.time], "all": info}
    def total(frame): return {"total": [int(frame.sum())]}
    def spoil(record, source):
        record["total"].clear()
        source[:] = 0
        return record
    def combine(flipped, source, my_sum, class_):
        return flipped // 2 + source // 4 + my_sum["total"][0] % 7 + class_ % 2
    def fill(record): return np.full((4, 6), record["total"][0] % 256, np.uint8)
    def boxes(frame):
        return {"boxes": [{"cx": x / 13, "cy": y / 9, "w": 4 / 13, "h": 4 / 9} for x, y in ((2, 2), (7, 4))]}
    def sums(crops): return {"sums": [crop.sum() for crop in crops], "type": type(crops).__name__}
    def swap(yuv): return yuv[0], yuv[2], yuv[1]
    def halve(yuv): return tuple(plane[::2, ::2] for plane in yuv)
    def planes(frame): return frame, frame, frame
    def as_float(frame): return frame / np.float32(2)
    def keep(frame):
        kept.append((frame, frame.copy()))
        return {"intact": all((ours == copy).all() for ours, copy in kept)}
    def reuse(frame):
        reused[:] = frame
        return reused
"""
both_ways = pytest.mark.parametrize("workers", [1, 2])


@pytest.fixture
def frames(project):
    project.write("own.py", OWN)
    return np.concatenate(save_clips())


@both_ways
def test_named_values_are_keyword_arguments_and_copies(frames, workers):
    pipeline = [
        python("total", as_="my-sum"),
        python("spoil", with_="source", workers=workers),
        python("same", from_="source", as_="class"),
        {"flip": {"from": "source"}},
        python("combine", with_=["source", "my-sum", "class"], workers=workers),
    ]
    sums = frames.sum((1, 2), keepdims=True)
    np.testing.assert_array_equal(run(pipeline), frames[:, :, ::-1] // 2 + frames // 4 + sums % 7 + frames % 2)


@both_ways
def test_info_follows_start_and_loop(frames, workers):
    lap = [(f"{number}.npy", at) for number, length in enumerate((11, 1, 6)) for at in range(length)]
    expected = [[frame, source, at, at / 25] for frame, (source, at) in enumerate(lap * 2)][13:33]
    records = run([python("facts", with_="info", workers=workers)], start=13, frames=20, loop=True)
    assert [each["by_name"] for each in records] == expected
    names = ("frame", "source", "source_frame", "time")
    assert [each["all"] for each in records] == [dict(zip(names, each, strict=True)) for each in expected]


def test_info_when_one_batch_holds_several_laps_of_a_file_with_a_rate(project, frames):
    project.write("clip.y4m", b"YUV4MPEG2 W2 H2 F30000:1001 Cmono\n" + b"FRAME\n1234" * 3)
    records = run([python("facts", with_="info")], batch=8, path="clip.y4m", frames=8, loop=True)
    assert [each["by_name"] for each in records] == [[n, "clip.y4m", n % 3, n % 3 * 1001 / 30000] for n in range(8)]


def test_info_in_shards(project, frames):
    executor = {"input": "*.npy", "pipeline": [python("facts", with_="info")], "output": "out.jsonl", "shards": 4}
    assert project.run(project.job(executor)).code == 0
    records = map(json.loads, (project / "out.jsonl").read_text().splitlines())
    assert [each["all"]["source_frame"] for each in records] == [*range(11), 0, *range(6)]


@needs_ffmpeg
def test_info_in_shards_of_videos_whose_lengths_are_unknown(project, frames):
    for name, length in (("a", 5), ("b", 7)):
        ffmpeg(
            "-f", "lavfi", "-i", "testsrc=size=32x32:rate=10", "-frames:v", str(length), "-c:v", "mpeg4", f"{name}.mp4"
        )
    executor = {"input": "*.mp4", "pipeline": [python("facts", with_="info")], "output": "out.jsonl", "shards": 3}
    assert project.run(project.job(executor)).code == 0
    records = map(json.loads, (project / "out.jsonl").read_text().splitlines())
    expected = enumerate([("a.mp4", at) for at in range(5)] + [("b.mp4", at) for at in range(7)])
    assert [each["by_name"] for each in records] == [[frame, name, at, at / 10] for frame, (name, at) in expected]


@both_ways
def test_crops_are_a_list(frames, workers):
    each_box = {"each_box": {"from": "source", "boxes": "found", "size": "4x4", "pipeline": []}}
    made = run([python("boxes", as_="found"), each_box, python("sums", workers=workers)])
    assert made == [{"sums": [each[:4, :4].sum(), each[2:6, 5:9].sum()], "type": "list"} for each in frames]


@both_ways
def test_an_image_made_of_a_record_goes_to_the_device(frames, workers):
    made = run(
        [python("total"), python("fill", output={"format": "gray", "size": "6x4"}, workers=workers), "transpose"]
    )
    np.testing.assert_array_equal(made, np.broadcast_to(frames.sum((1, 2), keepdims=True) % 256, (18, 6, 4)))


def test_an_image_made_of_a_record_has_the_inputs_rate(project, frames):
    stages = harness.parse([python("total", as_="sum"), python("fill", output={"format": "gray", "size": "6x4"})])
    spec = replace(image_spec("gray", 13, 9), playback=Playback(rate=(50, 1)))
    assert stages.check(spec)[-1].spec.playback.rate == (50, 1)


@both_ways
@pytest.mark.parametrize("output", [{}, {"output": {"format": "yuv420p"}}], ids=["nv12", "yuv420p"])
def test_planes_may_be_returned_as_they_came(project, frames, workers, output):
    raw = np.random.default_rng(0).integers(0, 256, (3, 5 * 3 + 3 * 2 * 2), np.uint8)
    project.write("odd.raw", raw.tobytes())
    made = run([python("swap", workers=workers, **output)], path="odd.raw", format="nv12", size="5x3")
    u, v = raw[:, 15::2], raw[:, 16::2]
    np.testing.assert_array_equal(made, np.c_[raw[:, :15], np.c_[v, u] if output else np.dstack([v, u]).reshape(3, -1)])


def test_planes_of_another_size_keep_their_format(project, frames):
    raw = np.arange(8 * 4 * 3 // 2, dtype=np.uint8)
    project.write("in.raw", raw.tobytes())
    (made,) = run([python("halve")], path="in.raw", format="yuv420p", size="8x4")
    assert made.tolist() == [[0, 2, 4, 6], [16, 18, 20, 22], [32, 34, 40, 42]]


@both_ways
def test_the_function_may_keep_what_it_is_given(frames, workers):
    assert run([python("keep", workers=workers)], batch=3) == [{"intact": True}] * len(frames)


@both_ways
def test_the_function_may_return_the_same_array_each_time(frames, workers):
    made = run([python("reuse", workers=workers), python("same", workers=2)], batch=9)
    np.testing.assert_array_equal(made, frames)


@both_ways
@pytest.mark.parametrize(
    ("function", "keys", "then", "message"),
    [
        ("as_float", {}, ["flip"], "float32 shaped [9, 13], and a later stage expects uint8 tensor [9, 13], like its"),
        ("same", {"output": {"format": "rgb24"}}, [], "its 'output' is rgb24 13x9 (uint8 shaped [9, 13, 3]); return"),
        ("total", {"output": {"dtype": "uint8"}}, [], "total returned a dict, and its 'output' is uint8 tensor"),
        ("planes", {"output": {"format": "nv12"}}, [], "(uint8 shaped [9, 13], [5, 7], [5, 7]); return that"),
        ("planes", {}, [], "if they are (y, u, v), name their format in 'output'"),
    ],
)
def test_a_wrong_result_names_the_cure(frames, workers, function, keys, then, message):
    with pytest.raises(RunnerError, match=f"for frame 0 of 0.npy, .*{re.escape(message)}"):
        run([python(function, workers=workers, **keys), *then])


def test_with_output_a_file_that_cannot_hold_the_result_is_refused_before_the_run(project, frames):
    project.write("own.py", "open('ran', 'w')\ndef f(frame): return frame")
    stage = python("f", output={"dtype": "float32", "shape": [7]})
    outcome = project.run(project.job({"input": "*.npy", "pipeline": [stage], "output": "out.y4m"}))
    assert outcome.code and "out.y4m" in outcome.out + outcome.err and not (project / "ran").exists()


@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        ("def f(): pass", {}, "f has no parameter for its input"),
        ("def f(x, info): pass", {}, "f gets nothing for its parameter 'info'; name that value in 'with'"),
        ("f = lambda x, *, k: 0", {}, "gets nothing for its parameter 'k'"),
        ("def f(x, inf=0): pass", {"with": "info"}, "has no parameter 'info' for the value 'info'; it has inf"),
        ("def f(source): pass", {"with": "source"}, "gets its input as 'source'"),
        ("def f(x, **k): pass", {"with": "sorce"}, "no stage makes 'sorce'; did you mean 'source'?"),
        ("def f(x, **k): pass", {"with": ["a-b", "a_b"]}, "'a-b' and 'a_b' would both be passed as 'a_b'"),
        ("class f:\n def __call__(self): pass", {}, "has no parameter for its input"),
        ("class f:\n def run(self, x): pass", {}, "has no __call__ method"),
        ("class f:\n def __init__(s, n): pass\n def __call__(s, x): pass", {}, "so 'n' needs a default"),
        ("class f:\n def __call__(s, x): pass", {"workers": "auto"}, "f is a class, whose one instance"),
        ("class F: pass", {"function": "FF"}, "has no 'FF'; choose from F"),
        ("def f(x): pass", {"workers": 257}, "expected auto or a whole number from 1 to 256, not"),
        ("f = " + "-" * 100_000 + "1", {}, "is not valid Python"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_definition_is_found_without_running_it(project, code, keys, message):
    project.write("own.py", code)
    with pytest.raises(JobError, match=re.escape(message)):
        harness.parse([{"python": {"file": "own.py", "function": "f", **keys}}]).check(image_spec("gray", 4, 4))


@pytest.mark.parametrize(
    ("code", "keeps_state"),
    [
        ("def f(x, info, extra=1): pass", False),
        ("from numpy import *\nf = lambda *args, **keys: 0", False),
        ("def f(info, /, **keys): pass\ndef g(): f = 1", False),
        ("def f(): pass\nfrom other import *", True),
        ("def f(): pass\nif True: f = dict", True),
        ("def f(): pass\ndef g():\n global f\n f = dict", True),
        ("@wrap\ndef f(): pass", True),
        ("from other import g as f", True),
        ("class f(Base): pass", True),
    ],
)
def test_only_a_plain_function_is_known_to_keep_no_state(project, code, keeps_state):
    project.write("own.py", code)
    stages = harness.parse([python("f", with_="info")])
    stages.check(image_spec("gray", 4, 4))
    assert stages.keeps_state == keeps_state
