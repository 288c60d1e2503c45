"""Runs a job's first frames one stage at a time, to check them for `--verify` and to write them for `--dump`."""

import json
import os
import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from runner.compute.execution_object import ExecutionObject
from runner.errors import RunnerError, counted, shown
from runner.executor.guard_bytes import guarded_run
from runner.frames.frames import Frames, FramesOrRecord, Record
from runner.frames.sources.replay import ReplaySource
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec, ImageSpec, NamedSpec
from runner.golden.compare import compare
from runner.golden.keys import GoldenKeys
from runner.golden.pictures import png_of
from runner.golden.tally import detail
from runner.process.progress import Progress
from runner.stages.core.base import DeviceStage
from runner.stages.core.pipeline import Stages
from runner.stages.kernel.stage import Kernel
from runner.stages.network import Network
from runner.storage.template import file_name
from runner.task.task import Task

_FRAMES = 3
# Devices differ in whether they keep denormals, and in nothing else.
_DENORMAL = 1e-30


class VerificationError(RunnerError):
    """A stage gave a wrong result."""


class StageInspector:
    """Reads the first frames early and looks at each stage's result. An Attempt calls it before it streams."""

    def __init__(self, task: Task, source: Source, progress: Progress) -> None:
        self._task, self._stages, self._progress = task, task.executor.stages, progress
        with progress.spending("read", source.is_stream):
            self._source = ReplaySource(source, _FRAMES)
        self._folder = task.options.dump and os.path.join(task.options.dump, _safe(task.job), _safe(task.executor.name))

    def run(self, notes: list[str]) -> Source:
        """Returns a source that still begins with those frames. Raises VerificationError if a stage is wrong."""
        frames, devices = self._source.ahead, self._task.assignment.devices
        if self._folder:
            notes.append(f"dumped {counted(len(frames), 'frame')} to {shown(self._folder)}")
        for number, info in enumerate(devices if self._task.options.verify else devices[:1]):
            device = ExecutionObject(info, 1, self._progress.tick, is_cached=True)
            problems = [problem for frame in frames for problem in self._inspect(device, frame, is_dumped=number == 0)]
            if problems:
                _, stage, problem = min(problems, key=lambda found: found[0])
                raise VerificationError(f"on {info.name}, {problem}", stage.place())
        if self._task.options.verify:
            notes.append(f"verified {counted(len(self._stages.on_device), 'stage')} on {counted(len(frames), 'frame')}")
        return self._source

    def _inspect(
        self, device: ExecutionObject, frame: Frames, is_dumped: bool
    ) -> Iterator[tuple[int, DeviceStage, str]]:
        """Yields the frame's first wrong stage, if there is one and `--verify` is on."""
        dump = self._dump if self._folder and is_dumped else lambda *_: None
        dump(0, "input", frame)
        stage_input = frame
        for number, stage in enumerate(self._stages.on_device, 1):
            # The plan has all the stages before this one, so that it is fused as it will be in the run.
            plan = Stages(self._stages.on_device[:number], None).plan(frame.spec, device.device, 1)
            if isinstance(stage, Kernel):
                spec = stage.written(stage_input.spec)
                array, problem = guarded_run(device, plan, frame.array(0), spec)
                made = _frames(frame, spec, array)
                problem = problem and f"for frame {frame.origin.first}, it {problem}"
            else:
                made = _frames(frame, plan.output_spec, device.run_one(plan, frame.array(0)))
                if isinstance(stage, Network):
                    problem = self._inspect_layers(device, stage, stage_input, made, partial(dump, number))
                else:
                    problem = _difference(stage, stage_input, made) if self._task.options.verify else None
            dump(number, stage.label, made)
            self._progress.tick()
            if problem and self._task.options.verify:
                yield number, stage, f"stage {number} ({stage.label}) is wrong: {problem}"
                return
            stage_input = stage_input if isinstance(stage, Kernel) and stage.save else made
        if self._stages.on_host and self._folder and is_dumped and (on_host := self._stages.start_on_host()):
            dump(len(self._stages.on_device) + 1, self._stages.on_host.label, on_host(stage_input))

    def _inspect_layers(
        self, device: ExecutionObject, stage: Network, given: Frames, made: Frames, dump: Callable[[str, Frames], None]
    ) -> str | None:
        from runner.nn.fitting import split_frame
        from runner.nn.layer_check import first_wrong_layer, layer_results

        fitted, frame = stage.fitted(given.spec), given.array(0)
        results = layer_results(fitted, device.device, stage.precision, lambda plan: device.run_one(plan, frame))
        results |= split_frame(fitted.graph.outputs, made.spec, made.array(0))
        for number, layer in enumerate(fitted.fused.layers, 1):
            name = f"{stage.label}-{number:03}-{file_name(layer.output.name)}"
            dump(name, _frames(given, fitted.spec_of(layer.output), results[layer.output]))
        problem = first_wrong_layer(fitted, stage.precision, frame, results) if self._task.options.verify else None
        return problem and f"for frame {given.origin.first}, {problem}"

    def _dump(self, number: int, label: str, item: FramesOrRecord) -> None:
        assert self._folder is not None
        os.makedirs(self._folder, exist_ok=True)
        stem = os.path.join(self._folder, f"{item.origin.first:06}-{number:02}-{label}")
        if isinstance(item, Record):
            with open(f"{stem}.json", "w") as record:
                json.dump(item.with_origin(), record)
            return
        if isinstance(item.spec, NamedSpec):
            for name, array in item.spec.arrays(item.array(0)).items():
                np.save(f"{stem}.{file_name(name)}.npy", array)
            return
        np.save(f"{stem}.npy", item.array(0))
        if isinstance(item.spec, ImageSpec):
            with open(f"{stem}.png", "wb") as picture:
                picture.write(png_of(item.spec, item.array(0)))


def _frames(like: Frames, spec: FrameSpec, array: Array) -> Frames:
    return Frames(like.origin, spec, array.reshape(1, -1).view(np.uint8))


def _difference(stage: DeviceStage, given: Frames, made: Frames) -> str | None:
    expected = stage.reference(given.spec, given.array(0))
    if expected is None:
        return None
    found = compare(made.origin, made.spec, made.array(0), expected, GoldenKeys(atol=_DENORMAL))
    return f"it differs from its reference at {detail(found.miss)}" if found.miss else None


def _safe(name: str) -> str:
    """Returns the name as that of a single folder, escaped so that no other name gives the same."""
    return re.sub(r"[%/\x00-\x1f]|^\.", lambda match: f"%{ord(match[0]):02X}", name)
