import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from runner.errors import InputError, JobError
from runner.frames.spec import image_spec
from runner.job.model import ExecutorKeys
from runner.task.planner import Planner
from tests import files, harness
from tests.conftest import RUNNER, wait_until
from tests.streaming import Collector, streamed


@pytest.mark.parametrize(("batch", "depth"), [(1, 1), (4, 2), (7, 5), (100, 1)])
@pytest.mark.parametrize("schedules", [["cpu"], ["gpu-on-cpu"], ["cpu", "gpu-on-cpu", "cpu"]])
def test_output_is_in_order_with_a_short_last_batch(project, schedules, batch, depth):
    clip = np.random.default_rng(0).integers(0, 256, (45, 301, 900), np.uint8)
    np.save("a.npy", clip)
    found, queues = streamed(["transpose"], files.source(path="a.npy"), schedules, batch=batch, depth=depth)
    np.testing.assert_array_equal(found, clip.transpose(0, 2, 1))
    assert batch > 45 or all(queue.seconds_a_frame for queue in queues)


@pytest.mark.parametrize("schedule", ["cpu", "gpu-on-cpu"])
@pytest.mark.parametrize("size", [(32, 24), None])
def test_photos_of_mixed_sizes_share_their_kernel(project, schedule, size):
    rng = np.random.default_rng(0)
    photos = [rng.integers(0, 256, (*sides, 3), np.uint8) for sides in [*rng.integers(1, 90, (9, 2)), (900, 1200)]]
    for number, photo in enumerate(photos):
        Image.fromarray(photo).save(f"{number}.bmp")
    pipeline = [{"resize": {"size": size}}] if size else ["flip"]
    found, queues = streamed(pipeline, files.source(path="*.bmp"), [schedule], batch=3)
    for made, photo in zip(found, photos, strict=True):
        assert np.abs(made.astype(int) - (cv2.resize(photo, size) if size else photo[:, ::-1])).max() <= 1
    assert len(queues[0].device._programs._built) == 1


def test_buffers_that_do_not_fit_are_refused_and_a_default_batch_shrinks_to_fit():
    small = replace(harness.schedules()["cpu"], memory=20 << 20, units=1)
    spec = files.read(pattern="noise", format="gray", size="1024x1024", frames=1)[0].spec

    def plan(**keys):
        return Planner(harness.parse(["flip"]), files.parse(ExecutorKeys, **keys), small, None, False).plan_for(spec)

    assert sum(plan().allocations(3)) <= small.memory
    with pytest.raises(JobError, match=r"needs 24 MiB, and .* has 20 MiB; lower 'batch' or 'depth'"):
        plan(batch=4, depth=3)


@pytest.mark.parametrize(("stage", "most"), [("flip", 450e6), ({"resize": {"size": "224x224"}}, 920e6)])
def test_a_gpus_slots_for_large_photos_leave_memory_for_the_codecs(stage, most):
    device, keys = harness.schedules()["gpu-on-cpu"], files.parse(ExecutorKeys)
    planner = Planner(harness.parse([stage]), keys, device, None, True)
    assert sum(planner.plan_for(image_spec("rgb24", 4000, 3000)).allocations(planner.depth)) < most


@pytest.mark.slow
def test_ten_times_the_frames_take_no_more_memory(project):
    def peak(frames):
        source = {"path": "a.raw", "format": "gray", "size": "512x512", "loop": True, "frames": frames}
        job = project.job({"input": source, "pipeline": ["flip"], "batch": 8, "golden": f"{frames}.framehash"})
        command = [*RUNNER, "run", job, "--update-golden"]
        # A child's peak starts from its parent's, so a small process stands between.
        script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        return int(subprocess.check_output([sys.executable, "-c", script, *command]))

    project.write("a.raw", os.urandom(64 * 512 * 512))
    peak(8)  # Building the kernel takes more than running it.
    assert peak(5000) < peak(500) * 1.05


def test_a_default_batch_is_cut_to_a_seconds_work():
    source, counts = files.source(pattern="noise", format="gray", size="8x8", frames=400), []

    class Slow(Collector):
        def write(self, results):
            counts.append(results.origin.count)
            self.queues[0].seconds_a_frame = 0.1

    streamed(["flip"], source, sink=Slow(), depth=1)
    assert counts[0] > 10 and set(counts[1:-1]) == {10} and sum(counts) == 400


def test_reads_overlap_and_no_batch_follows_one_that_failed(project):
    np.save("a.npy", clip := np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8))
    source, events = files.source(path="a.npy"), []

    def read_later(rows):
        origin = source.read(whole := rows.copy())
        events.append(("begun", origin.first))

        def wait():
            wait_until(lambda: ("begun", 2) in events, 10)
            events.append(("ended", origin.first))
            if origin.first == 6:
                raise InputError("cut short")
            rows[:] = whole

        return origin, wait

    source.read_later, found = read_later, (sink := Collector()).frames
    with pytest.raises(InputError, match="cut short"):
        streamed(["flip"], source, ["gpu-on-cpu"], sink, batch=2)
    assert events.index(("begun", 2)) < events.index(("ended", 0))
    np.testing.assert_array_equal(found, clip[:6, :, ::-1])


@pytest.mark.parametrize("schedule", [name for name in harness.schedules() if name != "cpu-narrow"])
def test_a_device_takes_frames_from_a_sources_lasting_memory(project, schedule):
    np.save("a.npy", clip := np.random.default_rng(0).integers(0, 256, (13, 40, 52), np.uint8))
    source, counts = files.source(path="a.npy"), []
    source.lasting_memory, source.most_batch_bytes = np.zeros((13, 40 * 52), np.uint8), 3 * 40 * 52

    def mapped(frames):
        origin = source.read(rows := source.lasting_memory[source.number :][:frames])
        counts.append(origin.count)
        return origin, rows[: origin.count]

    source.map = mapped
    found, _ = streamed(["transpose"], source, [schedule])
    np.testing.assert_array_equal(found, clip.transpose(0, 2, 1))
    assert sum(counts) == 13 and max(counts) <= 3
