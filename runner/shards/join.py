"""Join: products that shards have made. They are delivered in order, as one run would have, to the same result."""

import itertools
from collections.abc import Iterator

from runner.checkpoint.fingerprints import change_to
from runner.errors import InputError, RunnerError
from runner.executor.producer import Drained, Fingerprints, Producer
from runner.frames.frame_log import FrameLog
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.sources.listing import InputFile
from runner.shards.shared_output import SharedOutput
from runner.shards.split_store import listing_in
from runner.shards.spool import Placed, read_entries, summaries_of
from runner.storage.state import StaleCheckpoint, State
from runner.task.output_checks import needs_pixels
from runner.task.task import Task


def finished_canvas(task: Task) -> str | None:
    """Its path, if this join makes the output of it. It copies from one that has gaps, or that a lost node has open."""
    if not (task.split and task.split.layout and task.is_join) or task.has_predecessor:
        return None
    summaries = summaries_of(task.split)
    has_gaps = task.split.ranges[0].start + sum(each.frames for each in summaries) != summaries[-1].end
    return task.split.canvas if all(each.all_fit for each in summaries) and not has_gaps else None


class Join(Producer):
    _is_draining = False

    def open(self, resumed: tuple[State, FrameLog] | None) -> None:
        split, self._saved = self._task.split, self._saved_split()
        assert split is not None
        self._split, self._canvas = split, split.layout and SharedOutput(split)
        self._summaries = summaries = summaries_of(split)
        self._start = resumed[1].last.end if resumed else 0
        self._offsets = [0, *itertools.accumulate(each.end * split.is_renumbered for each in summaries)]
        self.files = files = self._sequence(resumed, listing_in(self._saved), None)
        for path, source, problem in (each for summary in summaries for each in summary.left_out):
            files.leave_out(InputFile(path, source), InputError(problem))
        files.check_ending(self._offsets[-2] + summaries[-1].end, sum(each.frames for each in summaries))
        models = sorted({model for each in summaries for model in each.devices})
        if any(each.devices != models for each in summaries) and not self._task.executor.stages.is_exact_everywhere:
            files.notes.append(f"its shards ran on {' and '.join(models)}, which may round differently")

    def fingerprints(self) -> Fingerprints:
        opened = [(path, fingerprint) for summary in self._summaries for path, fingerprint in summary.stamps]
        # Shards may have read different versions of a file, and it is the last stamp that counts.
        outdated = [each for each in dict.fromkeys(opened) if change_to(*each)]
        return itertools.chain(dict(opened).items(), map(tuple, self._saved["stamps"]), outdated)

    def run(self) -> None:
        self._progress.start()
        canvas = self._canvas
        try:
            for summary in self._summaries:
                if canvas and summary.placed:
                    canvas.require(summary.placed)
            if canvas and finished_canvas(self._task):
                self._complete(canvas)
            else:
                for item in self._items(self._start):
                    self._deliver(canvas.read(item.origin) if canvas and isinstance(item, Placed) else item)
        except StaleCheckpoint as reason:
            raise RunnerError(f"{reason}; --resume makes it again") from None

    def drain(self) -> None:
        self._is_draining = True

    def _complete(self, canvas: SharedOutput) -> None:
        """What an earlier attempt wrote may not have been synced, so all of it is written again."""
        reads_back = needs_pixels(self._task.executor.output_configs, is_written=True)
        for item in self._items(0):
            if isinstance(item, Frames) and not isinstance(item, Placed):
                canvas.write(item)
            if item.origin.first >= self._start:
                lacks_pixels = reads_back and isinstance(item, Placed) and not item.findings
                self._deliver(canvas.read(item.origin) if lacks_pixels else item)
        canvas.complete(sum(each.frames for each in self._summaries))

    def _items(self, start: int) -> Iterator[FramesOrRecord]:
        for shard, offset in enumerate(self._offsets[:-1]):
            for item in read_entries(self._split.spool(shard), offset, start):
                if self._is_draining:
                    raise Drained
                self._progress.tick()
                if item:
                    yield item
