"""Chooses where to cut an input, and who writes the output."""

import itertools
import os
from contextlib import closing, suppress

import numpy as np

from runner.errors import RunnerError
from runner.frames import containers
from runner.frames.hashes import WRITTEN_WITH
from runner.frames.sinks.output_files import WITHOUT_FRAME_NUMBERS, WRITERS
from runner.frames.sinks.videos.codecs import SEGMENT_FRAMES
from runner.frames.sinks.writer import Unwritable
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.opening import open_reader
from runner.frames.sources.reader import BadFile
from runner.frames.sources.sequence import FileSequence
from runner.frames.spec import Array, FrameSpec, NamedSpec
from runner.job.model import ExecutorConfig
from runner.shards.split import Layout, ShardRange, Split
from runner.shards.spool import is_video, only_value
from runner.stages.each_box import EachBox
from runner.storage.output_file import through_link
from runner.storage.spill import count_distinct
from runner.storage.template import Template

_UNCOMPRESSED = ("raw", "y4m", "npy")
_SELF_DESCRIBING = ("y4m", "npy", "npz", "video")


def cut(executor: ExecutorConfig, files: FileSequence, spare_folder: str) -> Split:
    """Divides an input into shards. Spools go to `spare_folder`, unless they are as large as the output."""
    made = _likely_output(executor, files)
    keys, output = executor.input, executor.output_configs[0].output
    template = Template(output.path) if output else None
    lengths = [entry.length for entry in files.entries]
    is_renumbered = None in lengths and len(lengths) > 1 and not (keys.start or keys.frames)
    is_renumbered &= not executor.stages.reads_frame_numbers
    ranges, keeps_files_whole = _ranges(executor, files, lengths, is_renumbered, template)
    writes_files, folder, layout, is_plain = False, spare_folder, None, _is_plain(executor)
    if output and template:
        if template.by_number:
            writes_files = is_plain and not is_renumbered
        elif template.by_stem:
            writes_files = is_plain and (
                output.kind in WITHOUT_FRAME_NUMBERS if is_renumbered else keeps_files_whole or template.by_frame
            )
        elif template.is_single and is_plain and made and output.kind in _UNCOMPRESSED and not is_renumbered:
            layout = Layout(output.kind, made)
        if not writes_files:
            beside = os.path.dirname(through_link(template.render())) if template.is_single else template.fixed_folder
            folder = os.path.join(beside, f".runner-{os.path.basename(spare_folder)}")
    is_output_made = output is None or writes_files or layout is not None or output.kind in WRITTEN_WITH
    has_every_frame = is_plain and not executor.stages.drops_frames  # Only then is frame N compared with golden N.
    compares = has_every_frame and is_output_made and _can_find_goldens(executor, files, lengths, is_renumbered)
    return Split(
        id=os.urandom(8).hex(),
        ranges=tuple(ranges),
        total=files.total,
        may_vary=files.may_vary,
        is_renumbered=is_renumbered,
        shards_write_files=writes_files,
        folder=folder,
        layout=layout,
        shards_compare=compares,
        has_times=True,
    )


def _ranges(
    executor: ExecutorConfig,
    files: FileSequence,
    lengths: list[int | None],
    is_renumbered: bool,
    output: Template | None,
) -> tuple[list[ShardRange], bool]:
    """Returns each shard's range, and whether the cuts were moved to the ends of files whose lengths are known."""
    keys, shards, remembered = executor.input, executor.keys.shards, executor.stages.frames_remembered
    has_known_starts = None not in lengths and not keys.loop
    # Stages tell files apart by name, and one that remembers all of a file needs its shard to begin where that does.
    if (remembered != 0 and _has_repeated_sources(files)) or (
        remembered is None and not (is_renumbered or has_known_starts)
    ):
        return [ShardRange(0, len(lengths), 0, keys.start, None)], False
    if is_renumbered:
        return _of_files(np.array([entry.size for entry in files.entries]), shards), False
    if not has_known_starts:
        edges = _edges(keys.start, keys.frames or _estimate(files, keys) - keys.start, shards)
        edges = _between_segments(executor, edges, np.zeros(1, int))
        return [ShardRange(0, len(lengths), 0, *each) for each in itertools.zip_longest(edges[:-1], edges[1:-1])], False
    firsts, edges = np.cumsum([0, *lengths]), _edges(keys.start, files.total or 0, shards)
    keeps_files_whole = bool(output and output.by_stem and not output.by_frame and len(lengths) >= shards)
    keeps_files_whole |= remembered is None
    edges = _moved_to(firsts, edges) if keeps_files_whole else _between_segments(executor, edges, firsts)
    return _of_frames(firsts, edges), keeps_files_whole


def _has_repeated_sources(files: FileSequence) -> bool:
    return count_distinct(file.source for file in files.files) < len(files.files)


def _is_plain(executor: ExecutorConfig) -> bool:
    """Whether the executor has one output and one golden at most, of one value that is not an image for each box."""
    configs, value = executor.output_configs, only_value(executor)
    names = [config.name for config in configs]
    has_boxes = any(isinstance(stage, EachBox) for stage in executor.stages.listed)
    return (
        value is not None
        and not (executor.accuracy and executor.accuracy.kind == "masks")  # The join scores their pixels.
        and len(set(names)) == len(names)
        and (not has_boxes or executor.stages.kind(value) in ("frames", "record"))
    )


def _likely_output(executor: ExecutorConfig, source: FileSequence) -> FrameSpec | None:
    """Returns the spec of the only output, assuming that all input is like the first and that a host stage keeps it."""
    config, *others = executor.output_configs
    with suppress(RunnerError, Unwritable):  # The run itself finds those errors, and reports them.
        if config.output and not others and (spec := source.peek()):
            if (made := executor.stages.check(spec)[config.value].spec) is None:
                return None
            WRITERS[config.output.kind].check(made, config.options)
            return None if isinstance(made, NamedSpec) else made
    return None


def _can_find_goldens(
    executor: ExecutorConfig, files: FileSequence, lengths: list[int | None], is_renumbered: bool
) -> bool:
    """Whether a shard can tell where a frame lies in a golden of frames, knowing nothing of the shards before it."""
    golden, is_one_file = executor.output_configs[0].golden, len(files.files) == 1
    if golden is None or golden.kind in (*containers.CHECKSUMS, *containers.RECORDS) or executor.output_configs[1:]:
        return False
    # Other goldens are read as frames like the output's, so those must be known to be alike.
    is_self_describing = golden.kind in _SELF_DESCRIBING and len(golden.path) == 1
    are_files_even = None not in lengths and executor.stages.last in executor.stages.stored
    if not golden.is_by_stem:
        has_no_gaps = is_one_file or (not is_renumbered and not executor.skips_bad_input)
        return has_no_gaps and (is_self_describing or (are_files_even and not files.may_vary))
    has_repeats = _has_repeated_sources(files)
    knows_first_frames = is_one_file or is_renumbered or not (None in lengths or executor.input.loop)
    are_photos = set(lengths) == {1} and not executor.input.loop
    return knows_first_frames and not has_repeats and (is_self_describing or are_files_even or are_photos)


def _edges(start: int, frames: int, shards: int) -> list[int]:
    """Returns the frame numbers that divide the frames evenly, with those of both ends."""
    return sorted({start + max(frames, 1) * shard // shards for shard in range(shards + 1)})


def _moved_to(places: Array, edges: list[int]) -> list[int]:
    """Returns the edges, with each but the first and the last moved to the nearest of `places`."""
    nearest = (int(places[np.abs(places - edge).argmin()]) for edge in edges[1:-1])
    return sorted({edges[0], edges[-1], *(place for place in nearest if edges[0] < place < edges[-1])})


def _between_segments(executor: ExecutorConfig, edges: list[int], firsts: Array) -> list[int]:
    """Moves the inner edges to where a video's encoder starts afresh anyway, so that shards change no byte of it."""
    videos = [config for config in executor.output_configs if is_video(config)]
    if not videos:
        return edges
    starts = firsts if videos[0].options.is_by_stem else firsts[:1]
    ends = [*starts[1:], edges[-1]]
    return _moved_to(
        np.concatenate([np.arange(*each, SEGMENT_FRAMES) for each in zip(starts, ends, strict=True)]), edges
    )


def _of_frames(firsts: Array, edges: list[int]) -> list[ShardRange]:
    """Returns the ranges between the edges. `firsts` has the number of each file's first frame."""
    ranges = []
    for start, stop in itertools.pairwise(edges):
        first = int(np.searchsorted(firsts, start, "right")) - 1
        ranges.append(ShardRange(first, int(np.searchsorted(firsts, stop)), int(firsts[first]), start, stop))
    return ranges


def _of_files(sizes: Array, shards: int) -> list[ShardRange]:
    """Returns ranges of whole files, with about as many bytes in each."""
    offsets = np.cumsum([0, *np.maximum(sizes, 1)])
    edges = np.searchsorted(offsets, _moved_to(offsets, _edges(0, int(offsets[-1]), shards))).tolist()
    return [ShardRange(first, end, 0, 0, None) for first, end in itertools.pairwise(edges)]


def _estimate(files: FileSequence, keys: InputKeys) -> int:
    """Returns about how many frames there are. A wrong guess only makes shards uneven, as the last has no end."""
    return sum(entry.length or _stated_count(entry.file.path, keys) for entry in files.entries)


def _stated_count(path: str, keys: InputKeys) -> int:
    with suppress(BadFile, OSError, RunnerError), closing(open_reader(path, keys)) as reader:
        return reader.stated_count
    return 0
