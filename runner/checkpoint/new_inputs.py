"""Input files that have appeared since a checkpoint, and how a finished executor takes them in."""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from runner.checkpoint.fingerprints import fingerprints_of
from runner.errors import InputError, counted, shown
from runner.frames.frames import stem_of
from runner.frames.sinks.output_files import WITHOUT_FRAME_NUMBERS
from runner.frames.sources.listing import InputFile, Listing, list_files
from runner.job.model import ExecutorConfig
from runner.storage.spill import SpillList, SpillSet, count_distinct
from runner.storage.state import NewItems, StaleCheckpoint, State
from runner.storage.template import Template


class NewInputs(NamedTuple):
    listing: Listing  # The whole input as it is now.
    files: Sequence[InputFile]
    goldens: SpillSet  # The paths of the `%stem` goldens that those files have.

    @property
    def waiting_note(self) -> str:
        return f"{counted(len(self.files), 'new input file')} will wait for the next --resume, after this run has ended"


def new_inputs(executor: ExecutorConfig, known: Container[str]) -> NewInputs | None:
    """Returns the input's files whose paths are not `known`, or None if there are none. Raises StaleCheckpoint."""
    if executor.input.pattern:
        return None
    try:
        listing = list_files(executor.input)
    except InputError as error:
        raise StaleCheckpoint(error.message) from None
    files = SpillList(file for file in listing.files if file.path not in known)
    return NewInputs(listing, files, SpillSet(_goldens_of(executor, files))) if files else None


def require_reopenable(saved: State, new: NewInputs, executor: ExecutorConfig, updates_golden: bool) -> None:
    """Raises StaleCheckpoint unless doing only the new files gives the same outputs and verdict as doing all."""
    done, files = SpillSet(source for source, *_ in _frame_ranges(saved)), new.listing.files
    if (
        updates_golden
        or not _treats_files_separately(executor)
        or count_distinct(stem_of(file.source) for file in files) < len(files)
        or not _are_sources_unchanged(saved, new)
        or not _is_verdict_additive(saved, executor)
        or (_has_frame_numbers(saved, executor) and _shifts_frame_numbers(new, done))
    ):
        others = f", with {counted(len(new.files) - 1, 'more file')}" if new.files[1:] else ""
        raise StaleCheckpoint(f"{shown(new.files[0].path)} is new{others}")


def reopened(saved: State, new: NewInputs) -> State:
    """Turns the checkpoint of a finished executor into that of a running one, which has the new files yet to do."""
    added = fingerprints_of(itertools.chain(new.goldens, (file.path for file in new.files)))
    kept = {name: value for name, value in saved.items() if name not in ("result", "journal_bytes")}
    state: State = _marked_as_new(kept)
    return state | {
        "phase": "running",
        "seconds": 0.0,
        "stamps": NewItems(SpillList(itertools.chain(saved["stamps"], added))),
        "input": {
            "files": NewItems(new.listing.files),
            "ignored": NewItems(new.listing.ignored),
            "left_out": NewItems(()),
        },
        "delivery": state["delivery"] | {"kept": sum(1 for _ in _frame_ranges(saved))},
    }


def _goldens_of(executor: ExecutorConfig, files: Sequence[InputFile]) -> Iterator[str]:
    """Yields the paths of the existing `%stem` goldens of these input files."""
    goldens = (config.golden for config in executor.output_configs if config.golden)
    templates = [golden.template for golden in goldens if golden.is_by_stem and golden.template]
    if not (templates and files):
        return
    stems = SpillSet(stem_of(file.source) for file in files)
    for template in templates:
        yield from (path for path in template.existing() if (match := template.match(path)) and match["stem"] in stems)


def _frame_ranges(saved: State) -> Iterator[Any]:
    return itertools.chain(saved["delivery"]["runs"], saved["delivery"]["last_run"])


def _tallies(saved: State) -> Iterator[State]:
    return (sink["golden"]["tally"] for sink in saved["delivery"]["routes"].values() if sink["golden"])


def _treats_files_separately(executor: ExecutorConfig) -> bool:
    """Whether each input file is read whole, and has outputs and goldens of its own."""
    keys, outputs, goldens = executor.input, executor.outputs, executor.goldens
    return bool(
        (outputs or goldens)
        and not executor.accuracy  # Its verdict, which names every output, is on all files together.
        and not (keys.start or keys.frames or keys.loop)
        and all(Template(output.path).by_stem for output in outputs)
        and all(golden.is_by_stem for golden in goldens)
    )


def _are_sources_unchanged(saved: State, new: NewInputs) -> bool:
    """Whether the earlier files keep their source names. Those are relative to a common folder, which can change."""
    added = SpillSet(file.path for file in new.files)
    sources = SpillSet(file.source for file in new.listing.files if file.path not in added)
    return all(source in sources for source, *_ in _frame_ranges(saved))


def _is_verdict_additive(saved: State, executor: ExecutorConfig) -> bool:
    """Whether the earlier files' verdicts stand. With `max_bad_frames`, more frames could change which have failed."""
    allows_bad_frames = any(golden.max_bad_frames for golden in executor.goldens)
    return not any(
        tally["problem_count"] or (allows_bad_frames and tally["result"]["mismatched"]) for tally in _tallies(saved)
    )


def _has_frame_numbers(saved: State, executor: ExecutorConfig) -> bool:
    """Whether the results, their files' names or the report of a mismatch may depend on the earlier frames' numbers."""
    is_numbered = executor.stages.reads_frame_numbers or any(
        Template(output.path).by_number or output.kind not in WITHOUT_FRAME_NUMBERS for output in executor.outputs
    )
    return is_numbered or any(tally["result"]["mismatched"] for tally in _tallies(saved))


def _shifts_frame_numbers(new: NewInputs, done: Container[str]) -> bool:
    first = new.files[0]
    from_first_new = itertools.dropwhile(lambda file: file != first, new.listing.files)
    return any(file.source in done for file in from_first_new)


def _marked_as_new(value: Any) -> Any:
    """Marks each list that came from the journal to be written to a new one."""
    if isinstance(value, dict):
        return {name: _marked_as_new(each) for name, each in value.items()}
    return NewItems(value) if isinstance(value, SpillList) else value
