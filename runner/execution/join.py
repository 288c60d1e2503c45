"""Join: products that shards have made. They are delivered in order, as one run would have, to the same result."""

import itertools
from collections.abc import Iterator

from runner.errors import InputError, RunnerError
from runner.execution.ends import needs_pixels
from runner.execution.producer import Drained, Producer, Stamps
from runner.execution.task import Task
from runner.frames.frames import Frames, Product
from runner.frames.sources.listing import InputFile
from runner.frames.state import Stale, State
from runner.frames.trail import Trail
from runner.resume.stamps import change_to
from runner.shards.canvas import Canvas
from runner.shards.split_store import listing_in
from runner.shards.spool import Placed, read_entries, summaries_of


def finished_canvas(task: Task) -> str | None:
    """Its path, if this join makes the output of it. It copies from one that has gaps, or that a lost node has open."""
    if not (task.split and task.split.layout and task.is_join) or task.has_predecessor:
        return None
    summaries = summaries_of(task.split)
    has_gaps = task.split.ranges[0].start + sum(each.frames for each in summaries) != summaries[-1].end
    return task.split.canvas if all(each.all_fit for each in summaries) and not has_gaps else None


class Join(Producer):
    _is_draining = False

    def open(self, resumed: tuple[State, Trail] | None) -> None:
        split, self._saved = self._task.split, self._saved_split()
        assert split is not None
        self._split, self._canvas = split, split.layout and Canvas(split)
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

    def stamps(self) -> Stamps:
        opened = [(path, stamp) for summary in self._summaries for path, stamp in summary.stamps]
        # Shards may have read different versions of a file, and it is the last stamp that counts.
        outdated = [each for each in dict.fromkeys(opened) if change_to(*each)]
        return itertools.chain(dict(opened).items(), map(tuple, self._saved["stamps"]), outdated)

    def run(self) -> None:
        self._pulse.start()
        canvas = self._canvas
        try:
            for summary in self._summaries:
                if canvas and summary.placed:
                    canvas.require(summary.placed)
            if canvas and finished_canvas(self._task):
                self._complete(canvas)
            else:
                for product in self._products(self._start):
                    self._deliver(canvas.read(product.origin) if canvas and isinstance(product, Placed) else product)
        except Stale as reason:
            raise RunnerError(f"{reason}; --resume makes it again") from None

    def drain(self) -> None:
        self._is_draining = True

    def _complete(self, canvas: Canvas) -> None:
        """What an earlier attempt wrote may not have been synced, so all of it is written again."""
        reads_back = needs_pixels(self._task.executor.ends, is_written=True)
        for product in self._products(0):
            if isinstance(product, Frames) and not isinstance(product, Placed):
                canvas.write(product)
            if product.origin.first >= self._start:
                lacks_pixels = reads_back and isinstance(product, Placed) and not product.findings
                self._deliver(canvas.read(product.origin) if lacks_pixels else product)
        canvas.complete(sum(each.frames for each in self._summaries))

    def _products(self, start: int) -> Iterator[Product]:
        for shard, offset in enumerate(self._offsets[:-1]):
            for product in read_entries(self._split.spool(shard), offset, start):
                if self._is_draining:
                    raise Drained
                self._pulse.tick()
                if product:
                    yield product
