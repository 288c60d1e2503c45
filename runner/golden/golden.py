"""Compares one output with its golden, which is one file or one for each input file, and updates it if asked."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from runner.errors import InputError, RunnerError, counted, os_problem, shown
from runner.frames import containers
from runner.frames.frame_log import FrameLog
from runner.frames.frames import Frames, FramesOrRecord, Origin, stem_of
from runner.frames.md5 import PendingMd5
from runner.frames.sinks.output_files import OutputFiles
from runner.golden.check import Check, NoGolden
from runner.golden.checksum_check import FrameChecksumCheck, Md5Check
from runner.golden.frames_check import frames_check
from runner.golden.keys import GoldenKeys
from runner.golden.record_check import RecordCheck
from runner.golden.tally import Tally
from runner.result import GoldenResult, Status
from runner.storage.lease import through_lease
from runner.storage.spill import SpillList, SpillSet, count_distinct
from runner.storage.state import AppendLog, StaleCheckpoint, State
from runner.storage.template import partial_path


def open_check(keys: GoldenKeys, tally: Tally) -> Check:
    if keys.kind in containers.CHECKSUMS:
        return Md5Check(keys, tally) if keys.kind == "md5" else FrameChecksumCheck(keys, tally)
    return RecordCheck(keys, tally) if keys.kind in containers.RECORDS else frames_check(keys, tally)


class Golden:
    """The comparison of one output with its golden, over a whole run.

    OutputSink calls `write` for each item, `finish` for the verdict, and then `publish`. The items go to a Check for
    the current golden file, and the results add up in a Tally. For an update they are also written to an OutputFiles,
    whose files replace the goldens that do not match.
    """

    def __init__(self, keys: GoldenKeys, update: bool, on_progress: Callable[[], None] = lambda: None) -> None:
        """Raises InputError at once if a single golden is missing or broken, unless it is to be updated."""
        self._keys, self._tally, self._on_progress = keys, Tally(keys), on_progress
        self._by_stem = keys.template if keys.is_by_stem else None
        self._replacement = (
            OutputFiles(keys.template, keys.written_kind, keys.place("path"), hold=True)
            if update and keys.template
            else None
        )
        self._check: Check | None = None
        self._source: str | None = None  # With `%stem`: the input file whose golden is open.
        self._has_frames = False  # Whether that golden, or the only one, has been given anything to compare.
        # Records are paired by their input files, so a resume must know which frames had one.
        self._compared = FrameLog() if keys.kind in containers.RECORDS and not self._by_stem else None
        self._counts_before = (0, 0)  # The tally's mismatches and problems when the current golden file began.
        self._stems = SpillSet()  # The stems of the input files, to find the goldens that have none.
        self._mismatching = AppendLog[str | None]()  # Input files with a frame that differs. None is the only golden.
        # Input files whose golden is missing, broken or of another shape or length.
        self._unusable = AppendLog[str | None]()
        self._failed_sources = SpillSet()
        self._has_failed_overall = False  # This includes failures of no input file, such as a golden without one.
        self._broken: RunnerError | None = None
        if not self._by_stem:
            self._open(keys)
            if self._broken and not update:
                raise self._broken

    def pass_over(self, origin: Origin) -> None:
        """Takes the place of `write` for frames that gave nothing to compare."""
        if self._by_stem and origin.source != self._source:
            self._close()
            self._source, self._has_frames = origin.source, False
            self._counts_before = self._tally.result.mismatched, self._tally.problem_count
            self._stems.add(origin.stem)

    def write(self, item: FramesOrRecord) -> None:
        self.pass_over(item.origin)
        if self._by_stem and not self._has_frames:
            self._open(self._keys.for_stem(item.origin.stem))
        self._has_frames = True
        if self._compared is not None:
            self._compared.add(item.origin)
        if self._check:
            with self._recording_golden_errors():
                self._check.write(item)
        if self._replacement:
            declared = self._keys.declared
            if (
                declared
                and isinstance(item, Frames)
                and (declared.dtype, declared.shape) != (item.spec.dtype, item.spec.shape)
            ):
                raise self._keys.error(
                    f"cannot be updated: it is declared as {declared}, and the output is {item.spec}"
                )
            self._replacement.write(item)

    def finish(
        self, sources: Iterable[str], skipped: Iterable[str], with_details: bool
    ) -> tuple[Status, str, GoldenResult]:
        """Returns the status, the message and the details of the comparison.

        `sources` are all of the input's files, whether or not `start` and `frames` reached them.
        """
        self._close()
        if self._replacement and self._replacement.is_empty:
            self._replacement, self._failed_sources = None, SpillSet([""])
            return "error", f"{self._keys.title} was not updated, since the output has no frames", GoldenResult()
        self._collect_failed_sources()
        orphans = self._orphans(sources, set(skipped))
        if self._replacement:
            return self._update(self._replacement, orphans, with_details)
        tally = self._tally.copy()  # A later run may continue from this one with new inputs, and have other orphans.
        for problem in orphans:
            tally.problem(problem)
        result, self._has_failed_overall = tally.finish(with_details), not tally.passed
        if self._broken:
            others = count_distinct(source or "" for source in self._unusable) - 1
            return ("error", f"{self._broken}" + (f" (and {counted(others, 'more file')})" if others else ""), result)
        return ("pass", "", result) if tally.passed else ("fail", tally.explanation(), result)

    def is_bad(self, source: str | None) -> bool:
        """After `finish`, returns whether the frames of `source`, or of any file for None, fail their golden."""
        return not self._replacement and (self._has_failed(source) or (source is None and self._has_failed_overall))

    def publish(self, again: bool = False) -> None:
        """After `finish`, replaces the goldens that are to be updated."""
        if self._replacement:
            self._replacement.publish(self._has_failed, discard_good=True, again=again)
            for path in self._outdated(self._replacement):
                os.remove(through_lease(path))

    def abandon(self, keep: bool = False) -> None:
        if self._replacement:
            self._replacement.abandon(keep)

    def snapshot(self) -> State:
        return {
            "tally": self._tally.state(),
            "check": self._check and self._check.state(),
            "fresh": self._replacement and self._replacement.snapshot(),
            "has_frames": self._has_frames,
            "has_failed": self._has_failed_overall,
            "compared": self._compared and self._compared.state(),
            "counts_before": self._counts_before,
            "mismatching": self._mismatching.new_items(),
            "unusable": self._unusable.new_items(),
            "broken": self._broken and str(self._broken),
        }

    def resume(self, state: State, frame_log: FrameLog, is_running: bool) -> None:
        """Restores a snapshot, and skips what was already compared. May raise StaleCheckpoint."""
        if bool(self._replacement) != bool(state["fresh"]):
            raise StaleCheckpoint("other goldens are to be updated")
        self._has_frames, self._has_failed_overall = state.get("has_frames", True), state.get("has_failed", False)
        if self._compared is not None:  # In version 0.1, every frame had a record.
            self._compared = FrameLog.resumed(state["compared"]) if "compared" in state else FrameLog(frame_log)
        sources = (self._compared or frame_log).sources()
        if self._by_stem:
            self._source, self._stems = frame_log.last.source, SpillSet(stem_of(each.source) for each in frame_log)
            if state["check"]:
                self._open(self._keys.for_stem(stem_of(self._source)))
                sources = itertools.repeat(self._source, state["check"]["made"])
        if self._check and state["check"]:
            self._check.resume(state["check"], sources)
        elif self._check:
            self._check.close()
            self._check = None
        self._tally.resume(state["tally"])
        self._counts_before = tuple(state["counts_before"])
        self._broken = state["broken"] and RunnerError(state["broken"])
        self._mismatching.resume(state["mismatching"])
        self._unusable.resume(state["unusable"])
        self._collect_failed_sources()
        if self._replacement:
            self._replacement.resume(state["fresh"], frame_log)
            if is_running:
                self._replacement.require_closed_files(lambda path, _: [partial_path(path)])

    def pending_md5s(self, frame_log: FrameLog) -> list[PendingMd5]:
        """After `resume`, returns the MD5s of an `.md5` golden that is being compared or updated."""
        pending = self._replacement.pending_md5s() if self._replacement else []
        if isinstance(self._check, Md5Check):
            pending.append(
                PendingMd5(self._check.md5, (frame_log.last if self._by_stem else next(iter(frame_log))).first)
            )
        return pending

    def _collect_failed_sources(self) -> None:
        failed = itertools.chain(self._unusable, self._mismatching if self._tally.too_many_mismatched else ())
        self._failed_sources = SpillSet(source or "" for source in failed)

    def _has_failed(self, source: str | None) -> bool:
        return source in self._failed_sources if self._by_stem and source is not None else bool(self._failed_sources)

    def _update(
        self, replacement: OutputFiles, orphans: Sequence[str], with_details: bool
    ) -> tuple[Status, str, GoldenResult]:
        replacement.finish()
        updated = list(
            map(shown, itertools.chain(replacement.bad_paths(self._has_failed), self._outdated(replacement)))
        )
        result = replace(self._tally.finish(with_details), passing_tolerance=None, updated=updated)
        return ("fail", "\n".join(orphans[:3]), result) if orphans else ("pass", "", result)

    def _outdated(self, replacement: OutputFiles) -> Sequence[str]:
        """Returns the golden files that an update removes, because the output no longer has their frames."""
        if not self._failed_sources:
            return ()
        if not self._by_stem:
            return replacement.leftovers()
        stems = SpillSet(map(stem_of, self._failed_sources))
        matches = (self._by_stem.match(path) for path in replacement.leftovers(stems))
        return SpillList(match[0] for match in matches if match and match["stem"] in stems)

    def _orphans(self, sources: Iterable[str], skipped: set[str]) -> Sequence[str]:
        """Returns a message for each golden file whose input file is gone or was skipped."""
        if not self._by_stem:
            return ()
        for source in sources:
            if source not in skipped:
                self._stems.add(stem_of(source))
        matches = ((path, self._by_stem.match(path)) for path in self._by_stem.existing())
        return SpillList(
            f"{shown(path)} is the golden of an input that is gone or unreadable; restore that, or delete this"
            for path in SpillSet(path for path, match in matches if match and match["stem"] not in self._stems)
        )

    def _open(self, keys: GoldenKeys) -> None:
        with self._recording_golden_errors():
            self._check = open_check(keys, self._tally)
            self._check.on_progress = self._on_progress

    def _existing_golden(self) -> str | None:
        """Returns the name of the current golden, if there is one."""
        if not self._by_stem or self._source is None:
            return self._check.name if self._check else None
        keys = self._keys.for_stem(stem_of(self._source))
        return keys.title if keys.template and any(keys.template.existing()) else None

    def _close(self) -> None:
        if not self._has_frames and (name := self._existing_golden()):
            self._tally.problem(f"{name} has frames, and the output has none")
        if self._check:
            with self._recording_golden_errors():
                if self._has_frames:
                    self._check.finish()
                self._check.close()
        self._check = None
        if self._tally.result.mismatched > self._counts_before[0]:
            self._mismatching.append(self._source)
        if self._tally.problem_count > self._counts_before[1]:
            self._unusable.append(self._source)

    @contextmanager
    def _recording_golden_errors(self) -> Iterator[None]:
        """Records a golden's error without raising it. The output is still worth finishing; an update needs it."""
        try:
            yield
        except (InputError, OSError) as error:
            found = error if isinstance(error, InputError) else InputError(os_problem(error), self._keys.place("path"))
            if isinstance(found, NoGolden) and self._keys.update:
                found = InputError(f"{found.message}; --update-golden creates it", found.place)
            self._broken = self._broken or found
            self._unusable.append(self._source)
            if self._check:
                self._check.close()
            self._check = None
