"""Runs the engine in this process, on chosen schedules."""

import pytest

from runner.engine import stream as engine
from runner.engine.device_queue import DeviceQueue
from runner.frames.frames import Frames, Record
from runner.frames.sinks.sink import Sink
from runner.job.model import ExecutorConfig, ExecutorKeys
from runner.process.progress import Progress
from runner.task.devices import DeviceAssignment
from runner.task.task import Options, Task
from tests import files, harness


class Collector(Sink):
    """Keeps a copy of every frame, record or list of crops, and the queue of each device."""

    def __init__(self):
        self.frames, self.queues = [], []

    def write(self, results):
        for item in (item for items in results.values.values() for item in items):
            if isinstance(item, Frames):
                self.frames.extend(item.array(at).copy() for at in range(item.origin.count))
            else:
                self.frames.append(item.fields if isinstance(item, Record) else [crop.array(0) for _, crop in item])


def streamed(pipeline, source, schedules=("cpu",), sink=None, prepare_for=None, **keys):
    """Returns the frames that come out, and the device queues. A schedule is a name of the harness's, or a device."""
    sink, devices = sink or Collector(), tuple(harness.schedules().get(each, each) for each in schedules)
    executor = ExecutorConfig("test", files.parse(ExecutorKeys, **keys), None, harness.parse(pipeline))
    task = Task("test", executor, DeviceAssignment((), devices, ()), Options())

    def new_queue(*args):
        sink.queues.append(DeviceQueue(*args))
        return sink.queues[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "DeviceQueue", new_queue)
        engine.stream(task, source, sink, Progress(), prepare_for=prepare_for)
    return sink.frames, sink.queues
