"""Join: products that shards have made. They are delivered in order, as one run would have, to the same result."""

import itertools

from runner.errors import InputError
from runner.execution.producer import Drained, Producer, Stamps
from runner.frames.sources.listing import InputFile
from runner.frames.state import State
from runner.frames.trail import Trail
from runner.shards.split_store import listing_in
from runner.shards.spool import read_entries, read_summary


class Join(Producer):
    _is_draining = False

    def open(self, resumed: tuple[State, Trail] | None) -> None:
        split, self._saved = self._task.split, self._saved_split()
        assert split is not None
        self._spools = [split.spool(shard) for shard in range(len(split.ranges))]
        self._summaries = summaries = [read_summary(path, split.id) for path in self._spools]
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
        found = itertools.chain(self._saved["stamps"], *(each.stamps for each in self._summaries))
        return ((path, stamp) for path, stamp in found)

    def run(self) -> None:
        self._pulse.start()
        for path, offset in zip(self._spools, self._offsets, strict=False):
            for product in read_entries(path, offset, self._start):
                if self._is_draining:
                    raise Drained
                self._pulse.tick()
                if product:
                    self._deliver(product)

    def drain(self) -> None:
        self._is_draining = True
