"""Takes batches through a pipeline's sections: waits for the device, runs the host's steps, and submits the next."""

import time
from collections.abc import Iterator, Mapping

from runner.compute.clock import TimedStep
from runner.compute.plan import Launch, Step
from runner.compute.rows import BufferRow
from runner.engine.batch import Batch, FrameState
from runner.engine.delay_step import DelayStep, StoreStep
from runner.engine.device_queue import DeviceQueue
from runner.engine.host_step import HostStageStep, NodeStep
from runner.engine.region_step import RegionStep
from runner.frames.spec import FrameSpec
from runner.process.progress import Progress
from runner.report.spans import Span
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage
from runner.stages.delay import Delay
from runner.storage.state import StaleCheckpoint


class SectionRunner:
    """The host's steps of one pipeline. `stream` calls it for each batch, on a thread for each section."""

    def __init__(self, stages: Stages, progress: Progress, devices: int, is_timed: bool) -> None:
        """Starts the stages that run on the host. With `is_timed`, each batch gets the spans of its steps."""
        self.stages, self._progress, self._devices, self._is_timed = stages, progress, devices, is_timed
        self._steps: dict[int, NodeStep] = {}
        try:
            for number in (number for section in stages.sections for number in section.on_host):
                self._steps[number] = self._new_step(number)
        except BaseException:
            self.close()
            raise

    def prepare(self, queue: DeviceQueue, spec: FrameSpec) -> None:
        """Builds and allocates for the inner pipelines."""
        for step in self._steps.values():
            if isinstance(step, RegionStep):
                step.prepare(queue, spec)

    def resume(self, state: Mapping[str, bytes]) -> None:
        for step in self._steps.values():
            if step.state_key in state:
                step.resume(state[step.state_key])

    def close(self) -> None:
        for step in self._steps.values():
            step.close()

    def wait(self, batch: Batch) -> None:
        """Waits until the device has done the section that was submitted last."""
        timeline: list[TimedStep] = []
        count, times = batch.slot.count, batch.queue.device.wait(batch.slot, timeline if self._is_timed else None)
        for step, seconds in times._asdict().items():
            self._progress.busy[step] += seconds / self._devices
        batch.slowest_seconds = max(batch.slowest_seconds, *times)
        batch.kernel_seconds += times.compute
        batch.spans += [_device_span(*step, count, batch.queue.number) for step in timeline]

    def run_on_host(self, batch: Batch, section: int) -> Iterator[FrameState]:
        """Yields the batch's frames, each once the section's steps on the host are done with it."""
        frames = iter(batch.frame_states())
        batch.host_seconds = {}
        for number in self.stages.sections[section].on_host:
            frames = self._timed(self._steps[number], batch, frames)
        return frames

    def advance(self, batch: Batch, section: int) -> None:
        """Finishes a section that is not the last, and submits the next."""
        self.wait(batch)
        began = time.monotonic()
        kept = [frame for frame in self.run_on_host(batch, section) if not frame.is_dropped]
        self._close_gaps(batch, section, kept)
        batch.slowest_seconds = max(batch.slowest_seconds, time.monotonic() - began)
        for label, seconds in batch.host_seconds.items() if self._is_timed else ():
            batch.spans.append(Span("host", label, began, began + seconds, batch.count, section))
            began += seconds
        if kept:
            batch.queue.device.submit(batch.slot, batch.plan, len(kept), section=section + 1, outer=batch.outer)
        for number in self.stages.sections[section + 1].on_host[:1]:
            if isinstance(step := self._steps[number], RegionStep):
                step.begin(batch, kept)

    def frames_of(self, batch: Batch) -> Iterator[FrameState]:
        """Takes a batch whose first section has been submitted through all sections, on this thread."""
        *earlier, last = range(len(self.stages.sections))
        for section in earlier:
            self.advance(batch, section)
        self.wait(batch)
        return self.run_on_host(batch, last)

    def _new_step(self, number: int) -> NodeStep:
        if number < 0:  # A section lists the second half of a recursive delay under the delay's negated number.
            delay = self._steps[-number]
            assert isinstance(delay, DelayStep)
            return StoreStep(self.stages, delay)
        stage = self.stages.nodes[number].stage
        if isinstance(stage, Delay):
            return DelayStep(self.stages, number, self._devices)
        if isinstance(stage, RegionStage):
            return RegionStep(self.stages, number, self._inner_runner)
        return HostStageStep(self.stages, number, self._progress.notes)

    def _inner_runner(self, inner: Stages) -> "SectionRunner":
        """Returns the runner of an inner pipeline. The outer stage counts its time, so it only resets the time-out."""
        return SectionRunner(inner, self._progress.ticks_only(), self._devices, self._is_timed)

    def _timed(self, step: NodeStep, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        """Runs a step, and charges it with the time that it takes, less that of the steps that it pulls from."""
        seconds, progress, made = batch.host_seconds, self._progress, None
        while True:
            began, charged = time.monotonic(), sum(seconds.values())
            made = made or step.run(batch, frames)
            frame = next(made, None)
            spent = time.monotonic() - began - (sum(seconds.values()) - charged)
            seconds[step.label] = seconds.get(step.label, 0) + spent
            progress.busy["compute"] += spent
            progress.tick()
            if frame is None:
                break
            yield frame
        if batch.states is not None:
            try:
                if (state := step.state()) is not None:
                    batch.states[step.state_key] = state
            except StaleCheckpoint as reason:
                batch.states[step.state_key] = reason

    def _close_gaps(self, batch: Batch, section: int, kept: list[FrameState]) -> None:
        """Moves the rows of the frames that are left to the front, so that later kernels run for those alone."""
        moved = [(frame.row, row) for row, frame in enumerate(kept) if frame.row != row]
        if not moved:
            return
        planned, values = self.stages.sections[section], batch.plan.values
        sides = [(value, False) for value in planned.kept_on_host] + [(value, True) for value in planned.kept_on_device]
        if batch.queue.device.device.uses_cpu_schedules:  # The host and the device share their memory.
            sides = [(value, False) for value in planned.kept_on_host | planned.kept_on_device]
        copies = (
            (BufferRow(values[value][0], old, is_on_device), BufferRow(values[value][0], new, is_on_device))
            for value, is_on_device in sides
            for old, new in moved
        )
        batch.queue.device.copy_rows(batch.slot, copies)
        for row, frame in enumerate(kept):
            frame.row = row


def _device_span(step: Step | str, start: float, end: float, frames: int, device: int) -> Span:
    if isinstance(step, str):
        return Span(step, step, start, end, frames, device)
    kernel, flops = (step.kernel, step.flops) if isinstance(step, Launch) else (type(step).__name__.lower(), 0)
    return Span("kernels", step.label, start, end, frames, device, kernel, flops)
