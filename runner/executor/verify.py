"""Runs a job's first frames one stage at a time, to check them for `--verify` and to write them for `--dump`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from runner.compute.execution_object import ExecutionObject
from runner.compute.slot import Slot
from runner.engine.host_step import require_spec
from runner.errors import RunnerError, counted, shown
from runner.executor.dump import dump, dump_folder
from runner.executor.stage_checks import check_device_node, cut_region
from runner.frames.frames import Frames
from runner.frames.results import Item
from runner.frames.sources.replay import ReplaySource
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec
from runner.process.progress import Progress
from runner.stages.core.base import DeviceStage, Stage
from runner.stages.core.host import HostContext, HostFrame, HostStage
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage
from runner.stages.core.values import SOURCE
from runner.stages.delay import DELAYED, Delay
from runner.task.task import Task

_FRAMES = _REGIONS = 3


class VerificationError(RunnerError):
    """A stage gave a wrong result."""


class _WrongStage(Exception):
    def __init__(self, position: tuple[int, ...], stage: Stage, problem: str) -> None:
        self.position, self.stage, self.problem = position, stage, problem


class _Purpose(NamedTuple):
    """What is to be done with the values of one frame or region."""

    is_checked: bool
    folder: str | None  # Where to dump them.
    position: tuple[int, ...] = ()  # For an inner pipeline: the numbers of the stages around it.
    prefix: str = ""  # Of the names of its dumped files.


def inspected(task: Task, source: Source, progress: Progress, notes: list[str]) -> Source:
    """Checks or dumps the first frames, and returns a source that still begins with them. Raises VerificationError."""
    options, stages, devices = task.options, task.executor.stages, task.assignment.devices
    with progress.spending("read", source.is_stream):
        replay = ReplaySource(source, _FRAMES)
    if folder := options.dump and dump_folder(options.dump, task.job, task.executor.name):
        notes.append(f"dumped {counted(len(replay.ahead), 'frame')} to {shown(folder)}")
    for number, info in enumerate(devices if options.verify else devices[:1]):
        purpose, wrong = _Purpose(options.verify, None if number else folder), []
        with ExitStack() as stack:
            inspector = StageInspector(stages, progress, stack, needs_last=bool(purpose.folder))
            device = ExecutionObject(info, 1, progress.tick, is_cached=True)
            for frame in replay.ahead:
                try:
                    inspector.run(device, frame, purpose)
                except _WrongStage as found:
                    wrong.append(found)
        if first := min(wrong, key=lambda found: found.position, default=None):
            name = f"stage {'.'.join(map(str, first.position))} ({first.stage.label})"
            raise VerificationError(f"on {info.name}, {name} is wrong: {first.problem}", first.stage.place())
    if options.verify:
        notes.append(f"verified {counted(_checked_stages(stages), 'stage')} on {counted(len(replay.ahead), 'frame')}")
    return replay


class StageInspector:
    """Takes single frames through a pipeline, with every value on the host."""

    def __init__(self, stages: Stages, progress: Progress, stack: ExitStack, needs_last: bool) -> None:
        """Without `needs_last`, the host's stages after the last one on the device do not run."""
        self._stages, self._progress, self._needs_last = stages, progress, needs_last
        on_device = [at for at, node in stages.nodes.items() if isinstance(node.stage, DeviceStage | RegionStage)]
        delayed = [node.others[DELAYED] for node in stages.nodes.values() if isinstance(node.stage, Delay)]
        self._last = len(stages.nodes) if needs_last else max([0, *on_device, *delayed])
        self._host_steps, self._inner = {}, {}
        for number, node in list(stages.nodes.items())[: self._last]:
            if isinstance(node.stage, HostStage):
                context = HostContext(partial(stages.inputs_of, number), number in stages.stored)
                self._host_steps[number] = stack.enter_context(closing(node.stage.start(context)))
            elif isinstance(node.stage, RegionStage):
                self._inner[number] = StageInspector(node.stage.inner, progress, stack, self._is_needed(number))
        self._earlier = defaultdict[int, list[dict[int, Item]]](list)  # For each delay: the frames that it has had.

    def run(self, device: ExecutionObject, frame: Frames, purpose: _Purpose) -> Item | None:
        """Returns the frame's last value, or None if it is dropped or not needed. Raises _WrongStage."""
        stages, values = self._stages, dict[int, Item]({SOURCE: frame})
        if purpose.folder:
            dump(purpose.folder, f"{purpose.prefix}00-input", frame)
        for number in range(1, self._last + 1):
            node = stages.nodes[number]
            name = ""
            if node.listed >= 0:
                name = f"{purpose.prefix}{node.listed + 1:02}-{stages.listed[node.listed].label}"
            own = purpose._replace(position=(*purpose.position, node.listed + 1), prefix=f"{name}-")
            if (made := self._make(device, number, values, own)) is None:
                return None
            values[number] = made
            if purpose.folder and name and stages.results[node.listed] == number:
                dump(purpose.folder, name, made)
            self._progress.tick()
        return values.get(stages.last)

    def _is_needed(self, number: int) -> bool:
        return self._needs_last or number < self._last

    def _make(self, device: ExecutionObject, number: int, values: dict[int, Item], purpose: _Purpose) -> Item | None:
        node, origin = self._stages.nodes[number], values[SOURCE].origin
        stage, spec = node.stage, self._stages.values(origin.spec)[number].spec
        if isinstance(stage, DeviceStage):
            dump_layer = (
                (lambda name, item: dump(folder, purpose.prefix + name, item)) if (folder := purpose.folder) else None
            )
            made, problem = check_device_node(device, self._stages, number, values, purpose.is_checked, dump_layer)
            if problem:
                raise _WrongStage(purpose.position, stage, problem)
            return made
        if isinstance(stage, Delay):
            earlier = self._earlier[number]
            earlier[:] = [each for each in earlier if each[SOURCE].origin.source == origin.source and number in each]
            if earlier and number in self._stages.stored and _spec_of(earlier[-1][number]) != spec:
                earlier.clear()
            earlier.append(values)
            found = earlier[-1 - stage.frames].get(node.others[DELAYED]) if earlier[stage.frames :] else None
            return replace(found or earlier[0][node.given], origin=origin)  # type: ignore[type-var]
        frame = HostFrame(origin, values[node.given], {name: values[value] for name, value in node.others.items()})
        frame.restarted_delays = tuple(name for name, at in node.others.items() if len(self._earlier[at]) == 1)
        if number in self._stages.stored and spec:
            frame.out, frame.out_spec = np.empty((1, spec.nbytes), np.uint8), spec
        if isinstance(stage, RegionStage):
            result = self._of_regions(device, number, stage, frame, purpose)
        else:
            (result,) = self._host_steps[number].run(iter([frame]))
        if result is not None and frame.out_spec:
            return Frames(origin, frame.out_spec, require_spec(stage, result, frame.out_spec).data)
        return result

    def _of_regions(
        self, device: ExecutionObject, number: int, stage: RegionStage, frame: HostFrame, purpose: _Purpose
    ) -> Item | None:
        """Checks or dumps the first few regions. The rest run only if a later stage needs the value."""
        inputs, given = self._stages.inputs_of(number, frame.origin.spec), frame.given
        assert isinstance(given, Frames)
        regions = stage.regions(inputs, frame.others)
        device.run_one(Stages(()).plan(given.spec, device.device, 1), given.array(0))
        outer, device.slots[0] = device.slots[0], Slot()

        def results(count: int | None) -> Iterator[Item | None]:
            for at, edges in enumerate(regions[:count]):
                own = purpose._replace(prefix=f"{purpose.prefix}{at:02}-") if at < _REGIONS else _Purpose(False, None)
                region, problem = cut_region(device, stage, outer.input, given, edges, own.is_checked)
                if problem:
                    raise _WrongStage(purpose.position, stage, problem)
                yield self._inner[number].run(device, region, own)

        if self._is_needed(number):
            return stage.gather(inputs, frame, regions, results(None))
        list(results(_REGIONS))
        return None


def _spec_of(item: Item) -> FrameSpec | None:
    return item.spec if isinstance(item, Frames) else None


def _checked_stages(stages: Stages) -> int:
    """Returns the number of listed stages that have work on the device, those of inner pipelines too."""
    nodes = [node for node in stages.nodes.values() if node.listed >= 0]
    inner = sum(_checked_stages(node.stage.inner) for node in nodes if isinstance(node.stage, RegionStage))
    return inner + len({node.listed for node in nodes if isinstance(node.stage, DeviceStage | RegionStage)})
