"""Attempt: one go at an executor's work, from its first frame or from its checkpoint."""

import os
import time
from dataclasses import asdict, replace

from runner.errors import counted
from runner.execution.checkpoints import KEPT_VERDICT, Checkpoints
from runner.execution.computation import Computation
from runner.execution.delivery import Delivery
from runner.execution.join import Join
from runner.execution.link import Link
from runner.execution.producer import Drained
from runner.execution.pulse import Pulse
from runner.execution.rehash import Rehash
from runner.execution.task import Task
from runner.frames.frames import Product
from runner.frames.sources.sequence import FileSequence
from runner.frames.state import Stale, State
from runner.frames.trail import Trail
from runner.result import ExecutorResult, Status, restored
from runner.stages import file_watch

# Past this, what is still in flight is dropped. The supervisor waits only so long for the checkpoint.
_DRAIN_SECONDS = 2
# If making frames again may take longer than this, the user is told at once, and not only in the result.
_LONG_REHASH_SECONDS = 10


class Attempt:
    def __init__(self, link: Link, task: Task, pulse: Pulse) -> None:
        self.result = ExecutorResult(task.executor.name, "error")
        self.is_saved = False
        self._link, self._task, self._pulse = link, task, pulse
        self._checkpoints: Checkpoints | None = None
        self._producer = (Join if task.is_join else Computation)(task, pulse)
        self._stop_at: float | None = None

    def drain(self) -> None:
        """From another thread."""
        self._stop_at = time.monotonic() + _DRAIN_SECONDS
        self._producer.drain()

    def run(self) -> None:
        try:
            self._run()
        finally:
            file_watch.listen(None)

    def conclude(self, status: Status, message: str) -> None:
        result, progress = self.result, self._pulse.progress()
        result.status, result.message = status, message
        progress.describe(result, self._task, os.getpid())
        spent, seconds = self._pulse.busy, progress.seconds
        result.busy = {step: min(spent[step] / seconds, 1.0) if seconds else 0.0 for step in spent}

    def _run(self) -> None:
        saved, delivery, trail = self._resumed()
        if saved and delivery and saved["phase"] == "naming":
            self._finish_naming(saved, delivery)
            saved, delivery, trail = self._resumed()
        if saved and saved["phase"] != "running":
            self._keep_verdict(saved)
        else:
            self._open_input(saved, trail)
            self._work(delivery or self._new_delivery(), is_resumed=saved is not None)
        if saved and not self._task.split and self.result.status != "error":  # It may have gone on from a join.
            self._task.split_store.discard()

    def _new_delivery(self) -> Delivery:
        opened_files = self._checkpoints.opened_files if self._checkpoints else ()
        return Delivery(self._task, self._pulse, self._link.standard_output, opened_files)

    def _resumed(self) -> tuple[State, Delivery, Trail] | tuple[None, None, None]:
        if not self._task.keeps_checkpoints:
            return None, None, None
        self._checkpoints = checkpoints = Checkpoints(self._task, self._link.notify)
        file_watch.listen(checkpoints.opened_files.add)
        delivery = None
        try:
            if saved := checkpoints.load():
                delivery = self._new_delivery()
                with self._pulse.spending("write", self._task.has_predecessor):  # Copying may take long.
                    trail = delivery.resume(saved["delivery"], saved["phase"])
                if saved["phase"] == "finished" and checkpoints.new_inputs:
                    checkpoints.reopen(saved)
                    return self._resumed()
                if saved["phase"] == "running":
                    self._rehash(saved, delivery, trail)
                checkpoints.resume(saved)
                return saved, delivery, trail
        except Stale as reason:
            self._link.notify(f"started over, as {reason}")
            if delivery:
                delivery.abandon(for_good=False)
        return None, None, None

    def _rehash(self, saved: State, delivery: Delivery, trail: Trail) -> None:
        """Hashes the frames before the checkpoint again, if an `.md5` output or golden needs them. Raises Stale."""
        rehash = Rehash(self._task, self._pulse, trail, delivery.pending_md5s(), lambda: self._stop_at is not None)
        frames, is_long = rehash.frames_to_make, saved["seconds"] > _LONG_REHASH_SECONDS
        note = f"an .md5 file needs the {counted(frames, 'frame')} before the checkpoint to be made again"
        if frames and is_long:
            self._link.notify(note)
        try:
            rehash.run(saved["input"])
        except Drained:
            self.is_saved = True
            delivery.abandon(for_good=False)
            raise
        if frames and not is_long:
            self.result.notes.append(note)

    def _finish_naming(self, saved: State, delivery: Delivery) -> None:
        unused, self.result = self.result, restored(ExecutorResult, saved["result"])
        delivery.publish(again=True)
        self._save_finished(delivery)
        self.result = unused

    def _keep_verdict(self, saved: State) -> None:
        self.result = restored(ExecutorResult, saved["result"])
        self.result.resumed_from = saved["delivery"]["last_run"][0][-1]
        self._link.notify(KEPT_VERDICT)

    def _open_input(self, saved: State | None, trail: Trail | None) -> None:
        producer, pulse = self._producer, self._pulse
        producer.open((saved["input"], trail) if saved and trail else None)
        files = producer.files
        files.notes += self.result.notes
        # Shared, so that the result has them however the run ends.
        self.result.skipped_inputs, self.result.notes, pulse.total = files.skipped, files.notes, files.total
        if saved and trail:
            pulse.resume(sum(run.end - run.first for run in trail), trail.last.end)
            if trail.kept:
                self._link.notify(f"kept the results of {counted(trail.kept, 'input file')} from an earlier run")
            if trail.has_new_runs:
                self._link.notify(f"resumed from frame {trail.last.end}{self._on_other_devices(saved)}")
            if self._checkpoints and (new := self._checkpoints.new_inputs):
                files.waiting = new.files
                self._link.notify(new.waiting_note)
        elif self._checkpoints:
            self._checkpoints.keep(producer.stamps())
        producer.check()

    def _work(self, delivery: Delivery, is_resumed: bool) -> None:
        producer, checkpoints, files = self._producer, self._checkpoints, self._producer.files

        def snapshot() -> State:
            return {"input": files.snapshot(), "delivery": delivery.snapshot(), "devices": self._task.allotment.models}

        def deliver(product: Product) -> None:
            delivery.deliver(product)
            if self._stop_at and time.monotonic() > self._stop_at:
                raise Drained
            if checkpoints:
                checkpoints.offer(snapshot)

        try:
            producer.prepare(deliver)
            if self._stop_at:
                raise Drained
            if checkpoints and not is_resumed:
                checkpoints.start_over()
            producer.run()
            files.require_unshrunk()
            self._finish(delivery, files)
        except BaseException as error:
            if isinstance(error, Drained) and checkpoints and self._pulse.frames:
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
        if checkpoints and checkpoints.guards_work and self.result.status != "error":
            checkpoints.save("naming", self._verdict(delivery))
        delivery.publish()
        self.conclude(self.result.status, self.result.message)
        self._save_finished(delivery)

    def _save_finished(self, delivery: Delivery) -> None:
        is_empty_shard = self._task.shard is not None and not self.result.frames
        if self._checkpoints and (self.result.status == "error" or is_empty_shard):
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

    def _on_other_devices(self, saved: State) -> str:
        if saved["devices"] == self._task.allotment.models or self._task.executor.stages.is_exact_everywhere:
            return ""
        return f"; the frames before it are from {' and '.join(saved['devices'])}, and may be rounded differently"
