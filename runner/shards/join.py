"""Reads what the shards have made, in order, so that the ordinary sinks get what one run would have given them."""

import itertools
from collections.abc import Callable, Iterator

from runner.checkpoint.fingerprints import Fingerprints, change_to
from runner.errors import InputError, RunnerError
from runner.frames.frames import Frames
from runner.frames.results import FrameResults
from runner.frames.sources.listing import InputFile, Listing
from runner.frames.sources.sequence import FileSequence
from runner.shards.shared_output import SharedOutput
from runner.shards.split_store import listing_in
from runner.shards.spool import Placed, needs_pixels, read_results, summaries_of
from runner.shards.tasks import JoinTask
from runner.storage.state import StaleCheckpoint


def usable_shared_output(task: JoinTask) -> str | None:
    """Returns the path of the shared output if it can become the output itself.

    If it has gaps, or a lost node may still have it open, the join copies the frames out of it instead.
    """
    if not task.split.layout or task.has_predecessor:
        return None
    summaries = summaries_of(task.split)
    has_gaps = task.split.ranges[0].start + sum(each.frames for each in summaries) != summaries[-1].end
    return task.split.shared_output if all(each.all_fit for each in summaries) and not has_gaps else None


class Join:
    """The source of a join's frames and records, which come from the shards' spools and not from the pipeline."""

    def __init__(self, task: JoinTask, start: int) -> None:
        """`start` is the number of the first frame that the sinks have not had yet."""
        self._task, self._split, self._start, self._stored = task, task.split, start, task.stored_split()
        self._summaries = summaries_of(task.split)
        # What to add to each shard's frame numbers, which matters only if each has counted from 0.
        lengths = (each.end if task.split.is_renumbered else 0 for each in self._summaries)
        self._offsets = [0, *itertools.accumulate(lengths)]

    def listing(self) -> Listing:
        return listing_in(self._stored)

    def check_input(self, files: FileSequence) -> None:
        """Tells `files` what the shards skipped, and has it make the checks that belong at the end of an input."""
        summaries = self._summaries
        for path, source, problem in (each for summary in summaries for each in summary.left_out):
            files.leave_out(InputFile(path, source), InputError(problem))
        files.check_ending(self._offsets[-2] + summaries[-1].end, sum(each.frames for each in summaries))
        models = sorted({model for each in summaries for model in each.devices})
        if any(each.devices != models for each in summaries) and not self._task.executor.stages.is_exact_everywhere:
            files.notes.append(f"its shards ran on {' and '.join(models)}, which may round differently")

    def fingerprints(self) -> Fingerprints:
        """Returns the fingerprints that were taken when the input was split, and when shards opened other files."""
        opened = [(path, fingerprint) for summary in self._summaries for path, fingerprint in summary.stamps]
        # Shards may have read different versions of a file, and it is the last fingerprint that counts.
        outdated = [each for each in dict.fromkeys(opened) if change_to(*each)]
        return itertools.chain(dict(opened).items(), map(tuple, self._stored["stamps"]), outdated)

    def results(self) -> Iterator[FrameResults | None]:
        """Yields the results from `start` on, and None for each earlier entry, so that progress shows."""
        shared = SharedOutput(self._split) if self._split.layout else None
        try:
            for summary in self._summaries:
                if shared and summary.placed:
                    shared.require(summary.placed)
            if shared and usable_shared_output(self._task):
                yield from self._results_completing(shared)
            else:
                for results in self._entries(self._start):
                    yield _with_pixels(results, shared, lambda placed: True) if shared and results else results
        except StaleCheckpoint as reason:
            raise RunnerError(f"{reason}; --resume makes it again") from None

    def _results_completing(self, shared: SharedOutput) -> Iterator[FrameResults | None]:
        """Also writes all spooled frames to the shared output, as an earlier attempt may not have synced them."""
        reads_back = needs_pixels(self._task.executor.output_configs, is_written=True)
        for results in filter(None, self._entries(0)):
            for item in (item for items in results.values.values() for item in items):
                if isinstance(item, Frames) and not isinstance(item, Placed):
                    shared.write(item)
            is_new = results.origin.first >= self._start
            yield _with_pixels(results, shared, lambda placed: reads_back and not placed.findings) if is_new else None
        shared.complete(sum(each.frames for each in self._summaries))

    def _entries(self, start: int) -> Iterator[FrameResults | None]:
        for shard, offset in enumerate(self._offsets[:-1]):
            yield from read_results(self._split, shard, offset, start, self._task.executor)


def _with_pixels(results: FrameResults, shared: SharedOutput, is_needed: Callable[[Placed], bool]) -> FrameResults:
    """Returns the results with the pixels of those frames in the shared output that need them."""
    values = {
        value: [shared.read(item.origin) if isinstance(item, Placed) and is_needed(item) else item for item in items]
        for value, items in results.values.items()
    }
    return FrameResults(results.origin, values)
