"""A class as a python stage, its pickles, and the modules of several stages."""

import pickle
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from runner.checkpoint.checkpoints import Checkpoints
from runner.errors import JobError, RunnerError
from runner.frames.frames import Frames, Origin
from runner.frames.spec import TensorSpec
from runner.stages.core.host import HostContext, HostFrame
from runner.storage.state import StaleCheckpoint
from tests import harness
from tests.checkpoint.test_breaks import attempt
from tests.stages.python_stages import python, run, save_clips

OWN = """
    import threading

    calls = 0

    class Sum:
        total = 0

        def __call__(self, frame):
            self.total = self.total + frame
            return self.total

    class Locked(Sum):
        def __init__(self):
            self.lock = threading.Lock()

    Alias = Sum

    def count(frame):
        global calls
        calls += 1
        return frame * 0 + calls

    def same(frame): return frame
    alias = same
    def boxes(frame): return {"boxes": [{"cx": 0.5, "cy": 0.5, "w": 1, "h": 1}]}
"""
SPEC = TensorSpec("uint8", (1,))


@pytest.fixture
def clips(project, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    project.write("own.py", OWN)
    return save_clips()


def started(*stages):
    return [stage.start(HostContext(None, is_stored=False)) for stage in harness.parse(list(stages)).listed]


def feed(step, value, frame, source="a", source_frame=None):
    origin = Origin(frame, 1, source, SPEC, frame if source_frame is None else source_frame)
    (made,) = step.run(iter([HostFrame(origin, Frames(origin, SPEC, np.full((1, 1), value, np.uint8)), {})]))
    return int(made.data[0, 0])


@pytest.mark.parametrize(("batch", "name", "then"), [(1, "Sum", []), (5, "Alias", []), (32, "Sum", ["flip"])])
def test_an_instance_for_each_file(clips, batch, name, then):
    expected = np.concatenate([clip.cumsum(0, np.uint8) for clip in clips])
    np.testing.assert_array_equal(run([python(name), *then], batch), expected[:, :, ::-1] if then else expected)


def test_an_instance_for_each_lap(clips):
    made = run([python("Sum")], batch=16, path="2.npy", frames=12, loop=True)
    np.testing.assert_array_equal(made, np.tile(clips[2].cumsum(0, np.uint8), (2, 1, 1)))


def test_the_instances_of_two_stages_go_on_in_a_new_process(project, clips):
    project.write("other.py", OWN.replace("self.total + frame", "self.total + 2 * frame"))
    stages = [python("Sum"), python("Sum", "other.py"), python("Sum")]
    script = f"""
        import pickle, sys
        from tests.stages.test_python_classes import feed, started
        steps = started(*{stages})
        for step in steps:
            feed(step, 5, 0)
        sys.stdout.buffer.write(pickle.dumps([step.state() for step in steps]))
    """
    states = pickle.loads(subprocess.check_output([sys.executable, project.write("first.py", script)]))
    project.write("states", pickle.dumps(states))
    script = f"""
        import pickle
        from tests.stages.test_python_classes import feed, started
        for step, state in zip(started(*{stages}), pickle.load(open("states", "rb"))):
            step.resume(state)
            print(feed(step, 1, 1))
            step.resume(state)
            print(feed(step, 1, 1, "b", 0))
    """
    printed = subprocess.check_output([sys.executable, project.write("second.py", script)])
    assert list(map(int, printed.split())) == [6, 1, 12, 2, 6, 1]


def test_an_instance_that_cannot_be_pickled_goes_on_without_a_state(clips):
    with closing(*started(python("Locked"))) as step:
        feed(step, 1, 0)
        with pytest.raises(StaleCheckpoint, match=r"python stage's Locked in own.py cannot be pickled .*lock"):
            step.state()
        assert feed(step, 2, 1) == 3


@pytest.mark.parametrize(("name", "has_note"), [("Sum", False), ("Locked", True)])
@pytest.mark.parametrize("save_at", [6, 14])
def test_a_resume_inside_a_file(project, clips, monkeypatch, name, has_note, save_at):
    monkeypatch.setattr(Checkpoints, "is_due", lambda _: True)
    project.job({"input": "[012].npy", "pipeline": [python(name), python("Sum")], "output": "out.npy", "batch": 2})
    attempt(save_at=save_at, break_at=save_at + 2)
    notes = attempt(resume=True)["notes"]
    assert notes[0] == f"resumed from frame {save_at}" and ("cannot be pickled" in notes[-1]) == has_note
    expected = np.concatenate([clip.cumsum(0, np.uint8).cumsum(0, np.uint8) for clip in clips])
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def test_shards_give_the_same_sums(project, clips):
    executor = {"input": "[012].npy", "pipeline": [python("Sum")], "output": "out.npy", "shards": 4}
    assert project.run(project.job(executor)).code == 0
    np.testing.assert_array_equal(np.load("out.npy"), np.concatenate([clip.cumsum(0, np.uint8) for clip in clips]))


def test_two_stages_of_one_file_have_their_own_globals(clips):
    assert [each[0, 0] for each in run([python("count"), python("count")])] == list(range(1, 19))


def test_two_stages_import_their_own_helpers_of_one_name(project, clips, monkeypatch):
    for folder, amount in (("a", 1), ("b", 2)):
        project.write(f"{folder}/own.py", "import namesake\ndef f(frame): return frame + namesake.AMOUNT")
        project.write(f"{folder}/namesake.py", f"AMOUNT = {amount}")
    try:
        np.testing.assert_array_equal(
            run([python("f", "a/own.py"), python("f", "b/own.py")]), np.concatenate(clips) + 3
        )
    finally:
        sys.modules.pop("namesake", None)


def for_each_box(inner):
    return [
        python("boxes", as_="b"),
        {"each_box": {"from": "source", "boxes": "b", "size": "13x9", "pipeline": [inner]}},
    ]


def test_a_function_of_unknown_kind_may_have_workers_and_stand_inside_each_box(clips):
    made = run(for_each_box(python("alias", workers=2, output={})))
    np.testing.assert_array_equal(made, np.concatenate(clips)[:, None])
    np.testing.assert_array_equal(run(for_each_box(python("alias", output={}))), made)


def test_a_class_may_do_neither(clips):
    with pytest.raises(JobError, match="cannot keep state inside each_box"):
        harness.parse(for_each_box(python("Sum")))
    with pytest.raises(RunnerError, match="Alias is a class, and a stage cannot keep state inside each_box"):
        run(for_each_box(python("Alias")))
    with pytest.raises(RunnerError, match=r"Alias is a class, whose one instance .*; remove 'workers'"):
        run([python("Alias", workers=2)])
