"""Attempt: one go at an executor's work, from its first frame or from its checkpoint."""

import os
import time
from dataclasses import asdict, replace

from runner.execution.delivery import Delivery
from runner.execution.disk_space import refuse_what_cannot_fit
from runner.execution.ends import check_ends
from runner.execution.inspection import Inspection
from runner.execution.link import Link
from runner.execution.preflight import Checked
from runner.execution.pulse import Pulse
from runner.execution.pump import Drained, Pump
from runner.execution.task import Task
from runner.frames.sources.sequence import FileSequence
from runner.frames.sources.source import Source
from runner.frames.trail import Trail
from runner.report.result import ExecutorResult, Status, restored
from runner.resume.checkpoints import Checkpoints
from runner.resume.stamps import stage_and_golden_files
from runner.resume.state import Stale, State

# Past this, what is still in flight is dropped. The supervisor waits only so long for the checkpoint.
_DRAIN_SECONDS = 2


class Attempt:
    def __init__(self, link: Link, task: Task, pulse: Pulse) -> None:
        self.result = ExecutorResult(task.executor.name, "error")
        self.is_saved = False
        self._link, self._task, self._pulse = link, task, pulse
        self._checkpoints: Checkpoints | None = None
        self._pump: Pump | None = None
        self._stop_at: float | None = None

    def drain(self) -> None:
        """From another thread."""
        self._stop_at = time.monotonic() + _DRAIN_SECONDS
        if self._pump:
            self._pump.drain()

    def run(self) -> None:
        if self._task.keeps_checkpoints:
            self._checkpoints = Checkpoints(self._task, self._link.notify)
        saved, delivery, trail = self._resumed() or (None, None, None)
        if saved and delivery and saved["phase"] != "running":
            self._keep_verdict(saved, delivery)
        else:
            self._work(saved, delivery, trail)

    def conclude(self, status: Status, message: str) -> None:
        result, progress = self.result, self._pulse.progress()
        result.status, result.message = status, message
        progress.describe(result, self._task, os.getpid())
        spent, seconds = self._pulse.busy, progress.seconds
        result.busy = {step: min(spent[step] / seconds, 1.0) if seconds else 0.0 for step in spent}

    def _new_delivery(self) -> Delivery:
        return Delivery(self._task, self._pulse, self._link.standard_output)

    def _resumed(self) -> tuple[State, Delivery, Trail] | None:
        delivery = None
        try:
            if self._checkpoints and (saved := self._checkpoints.load()):
                delivery = self._new_delivery()
                trail = delivery.resume(saved["delivery"], saved["phase"])
                self._checkpoints.resume(saved)
                return saved, delivery, trail
        except Stale as reason:
            self._link.notify(f"started over, as {reason}")
            if delivery:
                delivery.abandon(for_good=False)
        return None

    def _keep_verdict(self, saved: State, delivery: Delivery) -> None:
        self.result = restored(ExecutorResult, saved["result"])
        if saved["phase"] == "naming":
            delivery.publish(again=True)
            self._save_finished(delivery)
        self.result.resumed_from = saved["delivery"]["last_run"][0][-1]
        self._link.notify("finished in an earlier run, so it was not run again")

    def _work(self, saved: State | None, delivery: Delivery | None, trail: Trail | None) -> None:
        task, executor, pulse, checkpoints = self._task, self._task.executor, self._pulse, self._checkpoints
        resumed = (saved["input"], trail) if saved and trail else None
        files = FileSequence(
            executor.input, executor.keys.on_bad_input == "skip", on_progress=pulse.tick, resumed=resumed
        )
        # Shared, so that the result has them however the run ends.
        self.result.skipped_inputs, self.result.notes, pulse.total = files.skipped, files.notes, files.total
        if saved and trail:
            pulse.resume(sum(run.end - run.first for run in trail), trail.last.end)
            self._link.notify(f"resumed from frame {trail.last.end}{self._on_other_devices(saved)}")
        elif checkpoints:
            checkpoints.stamp(stage_and_golden_files(executor))
            checkpoints.stamp(file.path for file in files.files if file.path)
        with pulse.spending("read", files.is_stream):
            spec = files.peek()
        source: Source = files
        if spec:  # An input without frames has raised, so otherwise only the verdict is left to do.
            check_ends(executor, spec, files, task.updates_golden)
            refuse_what_cannot_fit([[Checked(task, spec, files.total, files.may_vary)]], is_starting=True)
            if task.options.verify or task.options.dump:
                source = Inspection(task, files, pulse).run(self.result.notes)
        delivery = delivery or self._new_delivery()

        def snapshot() -> State:
            return {"input": files.snapshot(), "delivery": delivery.snapshot(), "devices": self._device_models()}

        def between_frames() -> None:
            if self._stop_at and time.monotonic() > self._stop_at:
                raise Drained
            if checkpoints:
                checkpoints.offer(snapshot)

        try:
            receive = delivery.start(between_frames)
            self._pump = pump = Pump.for_task(task, source, pulse)
            if spec:
                pump.prepare(spec)
            if self._stop_at:
                raise Drained
            if checkpoints and not saved:
                checkpoints.stamp(executor.stages.imported_files())
                checkpoints.start_over()
            pump.run(receive, pulse.trace if task.options.trace else None)
            files.require_unshrunk()
            self._finish(delivery, files)
        except BaseException as error:
            if isinstance(error, Drained) and checkpoints and pulse.frames:
                checkpoints.save("running", snapshot())
                self.is_saved = True
            delivery.abandon(for_good=not (checkpoints and checkpoints.exists))
            raise

    def _finish(self, delivery: Delivery, files: FileSequence) -> None:
        checkpoints = self._checkpoints
        if checkpoints:
            checkpoints.wait()
        delivery.finish(files, self.result)
        self.conclude(self.result.status, self.result.message)
        if checkpoints and checkpoints.exists and self.result.status != "error":
            checkpoints.save("naming", self._verdict(delivery))
        delivery.publish()
        self.conclude(self.result.status, self.result.message)
        self._save_finished(delivery)

    def _save_finished(self, delivery: Delivery) -> None:
        if self._checkpoints and self.result.status == "error":
            self._checkpoints.discard()
        elif self._checkpoints:
            if self._task.updates_golden:
                self._checkpoints.restamp_goldens()
            self._checkpoints.save("finished", self._verdict(delivery))

    def _verdict(self, delivery: Delivery) -> State:
        golden = self.result.golden
        exhibit = replace(golden.exhibit, pictures=[]) if golden and golden.exhibit else None
        result = replace(self.result, golden=golden and replace(golden, exhibit=exhibit))
        return {"delivery": delivery.snapshot(), "result": asdict(result)}

    def _device_models(self) -> list[str]:
        return sorted({f"{device.name} ({device.driver})" for device in self._task.allotment.devices})

    def _on_other_devices(self, saved: State) -> str:
        if saved["devices"] == self._device_models() or self._task.executor.stages.is_exact_everywhere:
            return ""
        return f"; the frames before it are from {' and '.join(saved['devices'])}, and may be rounded differently"
