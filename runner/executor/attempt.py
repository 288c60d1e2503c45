"""Attempt: one go at an executor's work, from its first frame or from its checkpoint."""

import os
import time
from dataclasses import asdict, replace

from runner.checkpoint.checkpoints import KEPT_VERDICT, Checkpoints
from runner.errors import counted
from runner.executor.computation import Computation
from runner.executor.producer import Drained
from runner.executor.rehash import Rehash
from runner.frames.frame_log import FrameLog
from runner.frames.frames import FramesOrRecord
from runner.frames.sources.sequence import FileSequence
from runner.outputs.sink_group import SinkGroup
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.result import ExecutorResult, Status, restored
from runner.shards.join import Join
from runner.stages.core import file_watch
from runner.storage.state import StaleCheckpoint, State
from runner.task.task import Task

# Past this, what is still in flight is dropped. The supervisor waits only so long for the checkpoint.
_DRAIN_SECONDS = 2
# If making frames again may take longer than this, the user is told at once, and not only in the result.
_LONG_REHASH_SECONDS = 10


class Attempt:
    def __init__(self, parent: Parent, task: Task, progress: Progress) -> None:
        self.result = ExecutorResult(task.executor.name, "error")
        self.is_saved = False
        self._parent, self._task, self._progress = parent, task, progress
        self._checkpoints: Checkpoints | None = None
        self._producer = (Join if task.is_join else Computation)(task, progress)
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
        result, progress = self.result, self._progress.progress()
        result.status, result.message = status, message
        progress.describe(result, self._task, os.getpid())
        spent, seconds = self._progress.busy, progress.seconds
        result.busy = {step: min(spent[step] / seconds, 1.0) if seconds else 0.0 for step in spent}

    def _run(self) -> None:
        saved, delivery, frame_log = self._resumed()
        if saved and delivery and saved["phase"] == "naming":
            self._finish_naming(saved, delivery)
            saved, delivery, frame_log = self._resumed()
        if saved and saved["phase"] != "running":
            self._keep_verdict(saved)
        else:
            self._open_input(saved, frame_log)
            self._work(delivery or self._new_delivery(), is_resumed=saved is not None)
        if saved and not self._task.split and self.result.status != "error":  # It may have gone on from a join.
            self._task.split_store.discard()

    def _new_delivery(self) -> SinkGroup:
        opened_files = self._checkpoints.opened_files if self._checkpoints else ()
        return SinkGroup(self._task, self._progress, self._parent.standard_output, opened_files)

    def _resumed(self) -> tuple[State, SinkGroup, FrameLog] | tuple[None, None, None]:
        if not self._task.keeps_checkpoints:
            return None, None, None
        self._checkpoints = checkpoints = Checkpoints(self._task, self._parent.notify)
        file_watch.listen(checkpoints.opened_files.add)
        delivery = None
        try:
            if saved := checkpoints.load():
                delivery = self._new_delivery()
                with self._progress.spending("write", self._task.has_predecessor):  # Copying may take long.
                    frame_log = delivery.resume(saved["delivery"], saved["phase"])
                if saved["phase"] == "finished" and checkpoints.new_inputs:
                    checkpoints.reopen(saved)
                    return self._resumed()
                if saved["phase"] == "running":
                    self._rehash(saved, delivery, frame_log)
                checkpoints.resume(saved)
                return saved, delivery, frame_log
        except StaleCheckpoint as reason:
            self._parent.notify(f"started over, as {reason}")
            if delivery:
                delivery.abandon(for_good=False)
        return None, None, None

    def _rehash(self, saved: State, delivery: SinkGroup, frame_log: FrameLog) -> None:
        """Hashes the frames before the checkpoint again, if an `.md5` output or golden needs them. Raises Stale."""
        rehash = Rehash(
            self._task, self._progress, frame_log, delivery.pending_md5s(), lambda: self._stop_at is not None
        )
        frames, is_long = rehash.frames_to_make, saved["seconds"] > _LONG_REHASH_SECONDS
        note = f"an .md5 file needs the {counted(frames, 'frame')} before the checkpoint to be made again"
        if frames and is_long:
            self._parent.notify(note)
        try:
            rehash.run(saved["input"])
        except Drained:
            self.is_saved = True
            delivery.abandon(for_good=False)
            raise
        if frames and not is_long:
            self.result.notes.append(note)

    def _finish_naming(self, saved: State, delivery: SinkGroup) -> None:
        unused, self.result = self.result, restored(ExecutorResult, saved["result"])
        delivery.publish(again=True)
        self._save_finished(delivery)
        self.result = unused

    def _keep_verdict(self, saved: State) -> None:
        self.result = restored(ExecutorResult, saved["result"])
        self.result.resumed_from = saved["delivery"]["last_run"][0][-1]
        self._parent.notify(KEPT_VERDICT)

    def _open_input(self, saved: State | None, frame_log: FrameLog | None) -> None:
        producer, progress = self._producer, self._progress
        producer.open((saved["input"], frame_log) if saved and frame_log else None)
        files = producer.files
        files.notes += self.result.notes
        # Shared, so that the result has them however the run ends.
        self.result.skipped_inputs, self.result.notes, progress.total = files.skipped, files.notes, files.total
        if saved and frame_log:
            progress.resume(sum(run.end - run.first for run in frame_log), frame_log.last.end)
            if frame_log.kept:
                self._parent.notify(f"kept the results of {counted(frame_log.kept, 'input file')} from an earlier run")
            if frame_log.has_new_runs:
                self._parent.notify(f"resumed from frame {frame_log.last.end}{self._on_other_devices(saved)}")
            if self._checkpoints and (new := self._checkpoints.new_inputs):
                files.waiting = new.files
                self._parent.notify(new.waiting_note)
        elif self._checkpoints:
            self._checkpoints.keep(producer.fingerprints())
        producer.check()

    def _work(self, delivery: SinkGroup, is_resumed: bool) -> None:
        producer, checkpoints, files = self._producer, self._checkpoints, self._producer.files

        def snapshot() -> State:
            return {"input": files.snapshot(), "delivery": delivery.snapshot(), "devices": self._task.assignment.models}

        def deliver(item: FramesOrRecord) -> None:
            delivery.deliver(item)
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
            if isinstance(error, Drained) and checkpoints and self._progress.frames:
                checkpoints.save("running", snapshot())
                self.is_saved = True
            delivery.abandon(for_good=not (checkpoints and checkpoints.exists))
            raise

    def _finish(self, delivery: SinkGroup, files: FileSequence) -> None:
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

    def _save_finished(self, delivery: SinkGroup) -> None:
        is_empty_shard = self._task.shard is not None and not self.result.frames
        if self._checkpoints and (self.result.status == "error" or is_empty_shard):
            self._checkpoints.discard()
        elif self._checkpoints:
            if self._task.updates_golden:
                self._checkpoints.fingerprint_goldens_again()
            self._checkpoints.save("finished", self._verdict(delivery))

    def _verdict(self, delivery: SinkGroup) -> State:
        golden = self.result.golden
        exhibit = replace(golden.exhibit, pictures=[]) if golden and golden.exhibit else None
        result = replace(self.result, golden=golden and replace(golden, exhibit=exhibit))
        return {"delivery": delivery.snapshot(), "result": asdict(result)}

    def _on_other_devices(self, saved: State) -> str:
        if saved["devices"] == self._task.assignment.models or self._task.executor.stages.is_exact_everywhere:
            return ""
        return f"; the frames before it are from {' and '.join(saved['devices'])}, and may be rounded differently"
