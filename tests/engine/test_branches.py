"""Pipelines that branch, drop frames and remember, against NumPy, at several batch sizes and on several devices."""

import numpy as np
import pytest

from runner.errors import JobError, RunnerError
from runner.frames.spec import image_spec
from runner.job.loader import load_jobs
from tests import files, harness
from tests.streaming import streamed

STAGES = """
    import numpy as np

    def invert(frame):
        return 255 - frame

    def drop_odd(frame):
        return None if frame.flat[0] % 2 else frame

    def add_one(frame):
        return frame + 1

    def corner(frame):
        return {"corner": int(frame.flat[0])}

    def shrink(frame):
        return frame[1:]
"""
WAYS = [(["cpu"], 1, 1), (["cpu"], 5, 3), (["gpu-on-cpu"], 4, 1), (["gpu-on-cpu", "cpu"], 3, 2)]
WAYS += [([name], 7, 3) for name in harness.schedules() if name.startswith("card") and "-" not in name]
every_way = pytest.mark.parametrize(("schedules", "batch", "depth"), WAYS)


def python(function, **keys):
    return {"python": {"file": "stages.py", "function": function, **keys}}


@pytest.fixture
def clips(project):
    project.write("stages.py", STAGES)
    made = [np.random.default_rng(n).integers(0, 250, (length, 9, 13), np.uint8) for n, length in enumerate((11, 1, 6))]
    for number, clip in enumerate(made):
        np.save(f"{number}.npy", clip)
    return made


def run(pipeline, schedules=("cpu",), batch=4, depth=2):
    return streamed(pipeline, files.source(path="*.npy"), schedules, batch=batch, depth=depth)[0]


@every_way
def test_host_stages_between_device_stages(clips, schedules, batch, depth):
    pipeline = ["flip", python("invert"), "transpose", python("add_one"), {"flip": {"axis": "vertical"}}]
    expected = (255 - np.concatenate(clips)[:, :, ::-1]).transpose(0, 2, 1)[:, ::-1] + 1
    np.testing.assert_array_equal(run(pipeline, schedules, batch, depth), expected)


@every_way
def test_a_value_from_before_a_drop_stays_with_its_frame(clips, schedules, batch, depth):
    pipeline = [
        {"flip": {"as": "flipped"}},
        python("drop_odd", **{"from": "source"}),
        {"transpose": {"from": "flipped"}},
    ]
    frames = np.concatenate(clips)
    expected = frames[frames[:, 0, 0] % 2 == 0][:, :, ::-1].transpose(0, 2, 1)
    np.testing.assert_array_equal(run(pipeline, schedules, batch, depth), expected)


@every_way
@pytest.mark.parametrize("frames", [1, 3, 8])
@pytest.mark.parametrize("then", [[], ["transpose"]], ids=["read on the host", "read on the device"])
def test_delay_starts_again_with_each_file(clips, schedules, batch, depth, frames, then):
    expected = np.concatenate([clip[np.maximum(np.arange(len(clip)) - frames, 0)] for clip in clips])[:, :, ::-1]
    made = run(["flip", {"delay": {"frames": frames}}, *then], schedules, batch, depth)
    np.testing.assert_array_equal(made, expected.transpose(0, 2, 1) if then else expected)


@every_way
def test_delay_of_a_record_counts_only_the_frames_that_reach_it(clips, schedules, batch, depth):
    corners = [[value for value in clip[:, 0, 0].tolist() if value % 2 == 0] for clip in clips]
    expected = [{"corner": value} for each in corners for value in [*each[:1], *each[:-1]]]
    assert run([python("drop_odd"), python("corner"), "delay"], schedules, batch, depth) == expected


@every_way
@pytest.mark.parametrize("frames", [1, 2])
def test_a_recursive_delay_through_the_device_and_the_host(clips, schedules, batch, depth, frames):
    pipeline = [{"delay": {"from": "state", "frames": frames}}, python("add_one"), {"flip": {"as": "state"}}]
    expected = []
    for clip in clips:
        states = [clip[0]] * frames
        for _ in clip:
            states.append((states[-frames] + 1)[:, ::-1])
        expected += states[frames:]
    np.testing.assert_array_equal(run(pipeline, schedules, batch, depth), expected)


@every_way
@pytest.mark.parametrize("frames", [1, 3, 5])
@pytest.mark.parametrize("shown", ["state", "last"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_recursive_delay_on_the_device_with_drops_and_files_of_other_sizes(
    clips, schedules, batch, depth, frames, shown, order
):
    rng = np.random.default_rng(0)
    for number, size in enumerate([(40, 50), (3, 3), (90, 70)], len(clips)):
        clips.append(rng.integers(0, 250, (25, *size), np.uint8))
        np.save(f"{number}.npy", clips[-1])
    pipeline = [{"delay": {"from": "state", "frames": frames, "as": "last"}}, python("drop_odd", **{"from": "source"})]
    pipeline = pipeline[::order]
    pipeline += [{"expr": {"from": "source", "value": "abs(x - last)", "as": "state"}}, python("invert")]
    expected = []
    for clip in clips:
        states = []
        for frame in clip[clip[:, 0, 0] % 2 == 0]:
            states = states or [frame] * frames
            states.append(abs(frame.astype(int) - (last := states[-frames])))
            expected.append((last if shown == "last" else states[-1]).T)
    made = run([*pipeline, {"transpose": {"from": shown}}], schedules, batch, depth)
    assert [each.tolist() for each in made] == [each.tolist() for each in expected]


def test_a_python_result_of_another_size_than_planned_names_the_cure(clips):
    with pytest.raises(RunnerError, match=r"frame 0 of 0.npy, .*\[8, 13\], and a later .*'output'"):
        run([python("shrink"), "flip"])


def test_neighbours_still_fuse_and_each_value_crosses_once():
    pipeline = ["flip", {"transpose": {"as": "a"}}, {"top_k": {"from": "source"}}, {"flip": {"from": "a"}}, "transpose"]
    stages = harness.parse(pipeline)
    plan = stages.plan(image_spec("gray", 8, 1), harness.schedules()["gpu-on-cpu"], 2)
    assert [step.label for step in plan.steps] == ["flip + transpose"] * 2
    assert [(each.uploads, each.downloads) for each in stages.sections] == [([0], []), ([], [5])]
    assert stages.unused() == [2]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["flip: {as: first}", "flip: {from: frist}"], ":4: from: no stage makes 'frist'; did you mean 'first'?"),
        (["flip: {as: a}", "flip: {as: a}"], ":4: as: 'a' is given twice; the first is on line 3"),
        (["flip: {from: b, as: b}"], ":3: from: 'b' is this stage's own value; take that of the frame before with"),
        (["expr: {value: min(x, 3)}"], "a comma ends a value inside { }: put the expression in quotes"),
        (["flip: {from: b}", "flip: {as: b}"], ":3: from: 'b' is not made until later, by the stage on line 4; move"),
        (["flip: {as: source}"], ":3: as: 'source' is the input frame"),
        (["flip: {as: a b}"], ":3: as: expected a name"),
        (["top_k: {as: best}", "flip: {from: best}"], ":4: from: takes an image or a tensor, and 'best' is a record"),
        (["top_k", "flip"], ":4: flip: takes an image or a tensor, and the value of top_k is a record; name another"),
        (["flip: {as: a}", "flip: {from: a.b}"], ":4: from: 'a' is not made by a network"),
        (["delay: {from: b}", "transpose: {as: b}"], ":3: delay: 'b' is gray 4x8, and the value for a file's first"),
        (["tiles: {size: 4x4, pipeline: [delay]}"], ":3: delay: cannot be inside each_box or tiles"),
    ],
)
def test_a_wrong_graph_is_refused_with_its_line(project, lines, message):
    head = "executors:\n- pipeline:\n" + "".join(f"  - {line}\n" for line in lines)
    project.write("job.yaml", head + "  input: {pattern: bars, format: gray, size: 8x4, frames: 1}\n")
    with pytest.raises(JobError) as raised:
        load_jobs(["job.yaml"], {})[0].executors[0].stages.check(image_spec("gray", 8, 4))
    assert message in str(raised.value)


CRASHES_ONCE = """
    import os, time

    def crash(frame):
        if not os.path.exists("crashed"):
            time.sleep(0.1)
            if frame.flat[0] == 25 / 32:
                open("crashed", "w").close()
                os.kill(os.getpid(), 9)
        return frame
"""


def test_a_recursive_delay_after_a_detector_keeps_its_state_through_a_crash(project):
    project.write("stages.py", CRASHES_ONCE)
    frames = np.arange(30, dtype=np.float32)[:, None, None] * np.full((5, 9), 1 / 32, np.float32)
    np.save("in.npy", frames)
    pipeline = [
        {"yolo_boxes": {"layout": "v8", "size": "1x1"}},
        {"delay": {"from": "total", "as": "before"}},
        python("crash", **{"from": "source"}),
        {"expr": {"value": "x + before", "as": "total"}},
    ]
    outcome = project.run(project.job({"input": "in.npy", "pipeline": pipeline, "output": "out.npy", "retries": 1}))
    assert outcome.code == 0 and outcome.only["resumed_from"] > 0
    np.testing.assert_array_equal(np.load("out.npy"), frames.cumsum(axis=0))
