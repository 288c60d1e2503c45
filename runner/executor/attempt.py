"""One attempt at an executor's work, from its first frame or from its checkpoint to its verdict."""

import os
from dataclasses import asdict, replace
from typing import TypeAlias

from runner.checkpoint.checkpoints import Checkpoints
from runner.checkpoint.fingerprints import Fingerprints, fingerprints_for
from runner.engine.stream import BatchTiming, stream
from runner.errors import counted
from runner.executor.decoder_check import check_decoder
from runner.executor.memory import PipelineMemory
from runner.executor.rehash import Rehash
from runner.executor.verify import inspected
from runner.frames.frame_log import FrameLog
from runner.frames.results import FrameResults
from runner.frames.sinks.sink import PipelineState, Sink
from runner.frames.sources.listing import Listing
from runner.frames.sources.sequence import FileSequence, InputRange
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec
from runner.outputs.resumable_sink import ResumableSink
from runner.outputs.sink_group import SinkGroup, sinks_of
from runner.process.drain import Drain, Drained
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.result import ExecutorResult, Status, restored
from runner.stages.core import file_watch
from runner.storage.state import StaleCheckpoint, State
from runner.task.checked import CheckedTask
from runner.task.disk_space import refuse_what_cannot_fit
from runner.task.output_checks import check_outputs
from runner.task.task import Task

# After this long, a drain drops what is still in flight, since the supervisor waits only so long for the checkpoint.
_DRAIN_SECONDS = 2
# If making frames again may take longer than this, the user is told at once, and not only in the result.
_LONG_REHASH_SECONDS = 10

Resumed: TypeAlias = tuple[State, FrameLog]  # The input's state in a checkpoint, and the frames before that.


class Attempt(Sink):
    """Opens an executor's input and sinks, streams the one to the other, and saves checkpoints on the way.

    `run_executor` calls it. It is the sink that `stream` writes to, so that it can save between any two writes.
    """

    def __init__(self, parent: Parent, task: Task, progress: Progress) -> None:
        self.result = ExecutorResult(task.executor.name, "error")
        self.drain = Drain()
        self._parent, self._task, self._progress = parent, task, progress
        self._checkpoints: Checkpoints | None = None
        self._memory = PipelineMemory(task.executor.stages, parent.notify)
        self._read_up_to = 0
        self._first_new_frame = 0  # Earlier frames are read only for the stages that remember them.

    def run(self) -> None:
        """Fills in `result`. Raises RunnerError if the work fails, and Drained if it is stopped."""
        try:
            saved, frame_log = self._load_checkpoint()
            if saved and saved["phase"] == "naming":
                self._finish_naming(saved)
                saved, frame_log = self._load_checkpoint()
            if saved and saved["phase"] != "running":
                self._keep_verdict(saved)
            else:
                self._work(self._open_input(saved, frame_log))
            if saved and self.result.status != "error":  # The result supersedes any work that shards have left.
                self._task.other_work.discard()
        finally:
            file_watch.listen(None)

    def conclude(self, status: Status, message: str) -> None:
        """Completes `result` with a verdict and the timings so far."""
        result, task, heartbeat = self.result, self._task, self._progress.heartbeat()
        result.status, result.message = status, message
        result.devices, result.pid, result.attempts = task.assignment.labels, os.getpid(), task.attempt
        heartbeat.copy_to(result)
        result.notes += [note for note in list(self._progress.notes.values()) if note not in result.notes]
        spent, seconds = self._progress.busy, heartbeat.seconds
        result.busy = {step: min(spent[step] / seconds, 1.0) if seconds else 0.0 for step in spent}

    def start(self) -> None:
        self.drain.check()
        if self._checkpoints and not self._is_resumed:
            self._checkpoints.start_over()

    def write(self, results: FrameResults) -> None:
        origin = results.origin
        if origin.first + origin.count <= self._first_new_frame:
            self._progress.tick()
        else:
            if origin.first < self._first_new_frame:
                results = results.from_frame(self._first_new_frame)
            self._memory.note_write()
            self._sinks.write(results)
            self._progress.frames += results.origin.count
        self._read_up_to = origin.first + origin.count
        self.drain.check(_DRAIN_SECONDS)
        self._offer_checkpoint()

    def wants_state(self) -> bool:
        is_due = self._checkpoints is not None and (self._checkpoints.is_due() or self.drain.requested_at is not None)
        return is_due and self._memory.is_saved

    def take_state(self, state: PipelineState) -> None:
        self._memory.take(state)
        self._offer_checkpoint()

    def _can_save(self) -> bool:
        return (
            self._memory.allows_checkpoint and self._read_up_to >= self._first_new_frame and self._progress.frames > 0
        )

    def _offer_checkpoint(self) -> None:
        if (
            self._checkpoints
            and self._checkpoints.is_due()
            and self._can_save()
            and self._sinks.is_ready_for_checkpoint
        ):
            self._checkpoints.offer(self._snapshot)

    # Subclasses override the methods from here to `_file_sequence`, to change the source or the sinks.

    def _new_checkpoints(self) -> Checkpoints:
        return Checkpoints(self._task, self._parent.notify)

    def _open_files(self, resumed: Resumed | None) -> FileSequence:
        return self._file_sequence(resumed)

    def _fingerprints(self, files: FileSequence) -> Fingerprints:
        """Returns fingerprints of the files that the result depends on, from before they were read."""
        return fingerprints_for(self._task.executor, files.files)

    def _checked_source(self, files: FileSequence) -> Source:
        """Makes the checks that can be made before any output is opened, and returns the source to stream."""
        task = self._task
        with self._progress.spending("read", files.is_stream):
            spec = files.peek()
        if spec is None:  # An input without frames has raised, so this is a resume with only the verdict left to do.
            return files
        check_outputs(task, spec, files)
        self._check_disk_space(files, spec)
        if task.options.verify:
            check_decoder(task, files, spec, self._progress)
        if task.options.verify or task.options.dump:
            return inspected(task, files, self._progress, files.notes)
        return files

    def _check_disk_space(self, files: FileSequence, spec: FrameSpec) -> None:
        refuse_what_cannot_fit([[CheckedTask(self._task, spec, files.total, files.may_vary)]], is_starting=True)

    def _new_sinks(self) -> list[ResumableSink]:
        return sinks_of(self._task, self._progress, self._parent.standard_output)

    def _produce(self, source: Source, sink: Sink, is_traced: bool = False) -> None:
        def trace(timing: BatchTiming) -> None:
            self._progress.trace(timing.spans)

        first, on_batch = source.peek(), trace if is_traced else None
        stream(
            self._task,
            source,
            sink,
            self._progress,
            prepare_for=first,
            state=self._memory.resumed_state,
            drain=self.drain,
            on_batch=on_batch,
        )

    def _is_verdict_kept(self) -> bool:
        """Whether `--resume` may keep this verdict without running again."""
        return self.result.status != "error"

    def _file_sequence(
        self, resumed: Resumed | None, listing: Listing | None = None, part: InputRange | None = None
    ) -> FileSequence:
        keys, skips = self._task.executor.input, self._task.executor.skips_bad_input
        return FileSequence(keys, skips, on_progress=self._progress.tick, resumed=resumed, listing=listing, part=part)

    def _load_checkpoint(self) -> tuple[State, FrameLog] | tuple[None, None]:
        """Returns the checkpoint to resume and its frames, if there is one, and resumes the sinks from it."""
        if not self._task.keeps_checkpoints:
            return None, None
        self._checkpoints = checkpoints = self._new_checkpoints()
        file_watch.listen(checkpoints.opened_files.add)
        sinks = None
        try:
            if saved := checkpoints.load():
                self._sinks = sinks = SinkGroup(self._task, self._new_sinks())
                # Copying the files that a lost node may have open can take longer than the time-out.
                with self._progress.spending("write", self._task.has_predecessor):
                    frame_log = sinks.resume(saved["delivery"], saved["phase"])
                if saved["phase"] == "finished" and checkpoints.new_inputs:
                    checkpoints.reopen(saved)
                    return self._load_checkpoint()
                if saved["phase"] == "running":
                    self._rehash(saved, frame_log)
                checkpoints.resume(saved)
                return saved, frame_log
        except StaleCheckpoint as reason:
            self._parent.notify(f"started over, as {reason}")
            if sinks:
                sinks.abandon(for_good=False)
        return None, None

    def _rehash(self, saved: State, frame_log: FrameLog) -> None:
        """Hashes the frames before the checkpoint again, if an `.md5` file needs them. Raises StaleCheckpoint."""
        rehash = Rehash(self._sinks.pending_md5s(), frame_log, self._progress, self.drain)
        frames, is_long = rehash.frames_to_make, saved["seconds"] > _LONG_REHASH_SECONDS
        note = f"an .md5 file needs the {counted(frames, 'frame')} before the checkpoint to be made again"
        if frames and is_long:
            self._parent.notify(note)
        try:
            rehash.run(lambda before: self._open_files((saved["input"], before)), self._produce)
        except Drained:
            self._sinks.abandon(for_good=False)
            raise
        if frames and not is_long:
            self.result.notes.append(note)

    def _finish_naming(self, saved: State) -> None:
        """Gives the files their final names, for a run that was killed after it had saved its verdict."""
        blank, self.result = self.result, restored(ExecutorResult, saved["result"])
        self._sinks.publish(again=True)
        self._save_finished()
        self.result = blank

    def _keep_verdict(self, saved: State) -> None:
        self.result = restored(ExecutorResult, saved["result"])
        self.result.resumed_from, self.result.is_from_earlier_run = saved["delivery"]["last_run"][0][-1], True
        self._parent.notify("finished in an earlier run, so it was not run again")

    def _open_input(self, saved: State | None, frame_log: FrameLog | None) -> Source:
        self._is_resumed, notify = saved is not None, self._parent.notify
        resumed = (saved["input"], self._memory.resume(saved, frame_log)) if saved and frame_log else None
        self._files = files = self._open_files(resumed)
        files.notes += self.result.notes
        # The lists are shared, so that the result has their entries however the run ends.
        self.result.skipped_inputs, self.result.notes, self._progress.total = files.skipped, files.notes, files.total
        if saved and frame_log:
            self._progress.resume(sum(each.end - each.first for each in frame_log), frame_log.last.end)
            self._first_new_frame = frame_log.last.end if frame_log.has_new_ranges else 0
            if frame_log.kept:
                notify(f"kept the results of {counted(frame_log.kept, 'input file')} from an earlier run")
            if frame_log.has_new_ranges:
                notify(f"resumed from frame {frame_log.last.end}{self._remark_on_other_devices(saved)}")
            if self._checkpoints and (new := self._checkpoints.new_inputs):
                files.deferred_files = new.files
                notify(new.waiting_note)
        elif self._checkpoints:
            self._checkpoints.add_fingerprints(self._fingerprints(files))
        return self._checked_source(files)

    def _work(self, source: Source) -> None:
        checkpoints = self._checkpoints
        if not self._is_resumed:
            self._sinks = SinkGroup(self._task, self._new_sinks())
        try:
            self._sinks.begin(self._files)
            self._produce(source, self, self._task.options.trace)
            self._files.require_unshrunk()
            self._finish()
        except BaseException as error:
            self._sinks.end_input(is_complete=False)
            if isinstance(error, Drained) and checkpoints:
                if self._can_save():
                    checkpoints.save("running", self._snapshot())
                checkpoints.wait()
            self._sinks.abandon(for_good=not (checkpoints and checkpoints.exists))
            raise

    def _finish(self) -> None:
        """Saves the verdict before the files take their names, so that a resume can complete the naming."""
        checkpoints = self._checkpoints
        self._sinks.end_input(is_complete=True)
        if checkpoints:
            checkpoints.wait()
        self._sinks.finish(self._files, self.result)
        self.conclude(self.result.status, self.result.message)
        if checkpoints and checkpoints.is_durable and self.result.status != "error":
            checkpoints.save("naming", self._verdict())
        self._sinks.publish()
        self.conclude(self.result.status, self.result.message)
        self._save_finished()

    def _save_finished(self) -> None:
        if self._checkpoints and not self._is_verdict_kept():
            self._checkpoints.discard()
        elif self._checkpoints:
            if self._task.updates_golden:
                self._checkpoints.fingerprint_goldens_again()
            self._checkpoints.save("finished", self._verdict())

    def _snapshot(self) -> State:
        devices = self._task.assignment.models
        return {
            "input": self._files.snapshot(),
            "delivery": self._sinks.snapshot(),
            "devices": devices,
            **self._memory.snapshot(),
        }

    def _verdict(self) -> State:
        """Returns the checkpoint of a run that has processed all its frames."""
        golden = self.result.golden
        without_pictures = replace(golden.exhibit, pictures=[]) if golden and golden.exhibit else None
        result = replace(self.result, golden=golden and replace(golden, exhibit=without_pictures))
        return {"delivery": self._sinks.snapshot(), "result": asdict(result)}

    def _remark_on_other_devices(self, saved: State) -> str:
        if saved["devices"] == self._task.assignment.models or self._task.executor.stages.is_exact_everywhere:
            return ""
        return f"; the frames before it are from {' and '.join(saved['devices'])}, and may be rounded differently"
