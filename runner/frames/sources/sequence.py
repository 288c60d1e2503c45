"""The Source that reads an input's files one after another, following its `start`, `frames` and `loop` keys."""

import itertools
import math
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from runner.errors import InputError, counted, shown
from runner.frames import containers
from runner.frames.frame_log import FrameLog, FrameRange
from runner.frames.frames import Origin, Timing
from runner.frames.sources.keys import InputKeys, PhotoFormat
from runner.frames.sources.listing import InputFile, Listing, list_files, names_many, subfolder_notes
from runner.frames.sources.opening import ReportingErrors, count_pictures, open_reader
from runner.frames.sources.pattern import BarsReader, NoiseReader
from runner.frames.sources.pools.decoder_choice import DecoderChoice
from runner.frames.sources.pools.device_decoder import DevicePixels
from runner.frames.sources.pools.lookahead import Begun, FileKind, Lookahead, is_named_jpeg
from runner.frames.sources.reader import BadFile, Reader, Wait
from runner.frames.sources.sampling import frames_taken, sampled, step_of
from runner.frames.sources.skips import Skips
from runner.frames.sources.source import Source
from runner.frames.sources.validation import count_readable_frames
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.storage import streams
from runner.storage.spill import SpillList, SpillMap
from runner.storage.state import AppendLog, State

_LEFT_OUT_WHOLE = "; its earlier frames are left out too"
_FEW_FRAMES = 32


class FileEntry(NamedTuple):
    """What the scan before a run has learned about one input file."""

    file: InputFile
    length: int | None  # How many frame numbers the file takes up, if that is known without reading it.
    is_photo: bool = False
    is_bad: bool = False
    size: int = 0
    is_kept: bool = False  # Whether an earlier run has already processed the file.
    is_video: bool = False


class InputRange(NamedTuple):
    """A range of the input's frames, for a FileSequence that reads only those.

    Such a sequence does not check that the input is long enough, or that enough of its files are readable. The process
    that sees the whole input does that.
    """

    number: int  # The number of the first frame of the range's first file.
    start: int
    stop: int | None
    total: int | None  # `total` and `may_vary` describe the whole input.
    may_vary: bool


class FileSequence(Source):
    """The Source for a job's input: it lists the files, opens a Reader for each in turn, and numbers their frames.

    The Batcher reads an executor's frames from it, and InputCheck reads a golden's. It turns a Reader's errors into
    InputError, or with `skip_bad` leaves the file out.
    """

    def __init__(
        self,
        keys: InputKeys,
        skip_bad: bool = False,
        photos_as: str | None = None,
        on_progress: Callable[[], None] = lambda: None,
        resumed: tuple[State, FrameLog] | None = None,
        only_peeks: bool = False,
        listing: Listing | None = None,
        part: InputRange | None = None,
    ) -> None:
        """Reads every header that is cheap to reach, so that most bad input is found before any work.

        With `resumed`, the sequence has the files of that snapshot, and begins after the frames in that FrameLog. It
        skips the files that the log has kept from an earlier run, wherever they are in the order.
        """
        self.notes: list[str] = []
        self.deferred_files: Sequence[InputFile] = ()  # They appeared after the run began, and wait for a later run.
        self._keys, self._photos_as, self._on_progress = keys, photos_as, on_progress
        self._only_peeks, self._input_range = only_peeks, part
        self._skip_bad = skip_bad and (len(keys.path) > 1 or any(map(names_many, keys.path)))
        if resumed:
            listing = Listing()
            listing.files.resume(InputFile(*each) for each in resumed[0]["files"])
            listing.ignored.resume(resumed[0]["ignored"])
        elif listing is None:
            listing = Listing(AppendLog([InputFile("", keys.pattern)])) if keys.pattern else list_files(keys)
        self.listing, self.files = listing, listing.files
        self.skips = Skips(keys.place("path"), None if part else self.notes)
        self.skipped = self.skips.sources
        if (ignored := listing.ignored) and not part:
            names = ", ".join(map(os.path.basename, ignored[:3])) + (", ..." if ignored[3:] else "")
            self.notes.append(f"left out {counted(len(ignored), 'file')} of no known kind: {names}")
        if not (part or only_peeks):
            self.notes += subfolder_notes(keys)
        self.is_stream = any(streams.is_stream(file.path) for file in self.files[:1])
        if self.is_stream and keys.loop:
            raise keys.error("a pipe can be read only once", "loop")
        self.may_vary = part.may_vary if part else keys.declared is None and len(self.files) > 1
        self._end = keys.start + keys.frames if keys.frames else math.inf
        self._stop = part.stop if part and part.stop else self._end
        for path, source, problem in resumed[0]["left_out"] if resumed else ():
            self.leave_out(InputFile(path, source), InputError(problem))
        self.skips.log.resume()
        self.number, self._start, self._first_entry = (part.number, part.start, 0) if part else (0, keys.start, 0)
        frame_log = resumed[1] if resumed else FrameLog()
        self._kept = SpillMap((kept.source, str(kept.end - kept.first)) for kept in frame_log.kept_ranges())
        self._validated = SpillMap()  # By path: the frame counts of the files that have been validated to their ends.
        self._resumed_source = frame_log.last.source if resumed else None
        self.entries = self._scan_files()
        if keys.is_sampled and not part and any(entry.is_photo for entry in self.entries[:1]):
            self.notes.append(f"'{'fps' if keys.fps else 'every'}' chooses within each file, so it takes every photo")
        self._file, self._file_start = self.files[0], 0  # The file that is being read, and the number of its frame 0.
        self._reader: Reader | None = None
        self._delivered = sum(kept.end - kept.first for kept in frame_log.kept_ranges())
        self._choice: DecoderChoice | None = None
        self.jpeg_decoding = self._jpeg_decoding()
        self._readers = self._readers_in_order()
        if resumed and frame_log.has_new_ranges:
            self.go_to(frame_log.last.end, frame_log.last if frame_log.completed else None)

    @property
    def name(self) -> str:
        return "standard input" if self._file.path == "-" else shown(self._file.path)

    def peek(self) -> FrameSpec | None:
        while self.number < self._stop:
            if reader := self._reader:
                try:
                    if reader.has_next():
                        return reader.spec
                except (BadFile, OSError):  # Entering the context twice for every photo would be slow.
                    with self._reporting_errors(self._file):
                        raise
                reader.close()
            self._reader = next(self._readers, None)
            if self._reader is None:
                break
        if not self._input_range:
            self.check_ending(self.number, self._delivered)
        return None

    def read(self, rows: Array) -> Origin:
        assert self._reader is not None
        spec, timing = self._reader.spec, self._reader.timing
        with self._reporting_errors(self._file):
            return self._advance(self._reader.read(rows[: self.left(len(rows))]), spec, timing)

    def read_later(self, rows: Array) -> tuple[Origin, Wait | None]:
        assert self._reader is not None
        spec, timing = self._reader.spec, self._reader.timing
        with self._reporting_errors(self._file):
            count, wait = self._reader.read_later(rows[: self.left(len(rows))])
        return self._advance(count, spec, timing), wait and partial(self._reporting_errors(self._file).call, wait)

    def map(self, frames: int) -> tuple[Origin, Array] | None:
        assert self._reader is not None
        rows = self._reader.map(self.left(frames))
        return None if rows is None else (self._advance(len(rows), self._reader.spec), rows)

    def decode_with(self, choice: DecoderChoice) -> None:
        self._choice = choice

    def save_memory(self) -> None:
        self._lookahead.save_memory()

    def take_on_device(self) -> tuple[Origin, DevicePixels] | None:
        reader = self._reader
        if reader and reader.on_device:
            return self._advance(reader.skip(1), reader.spec), reader.on_device
        return None

    def is_ready(self) -> bool:
        return not self.is_stream or self._reader is None or self._reader.is_ready()

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._readers.close()

    def go_to(self, number: int, known_file: FrameRange | None = None) -> None:
        """Seeks forwards to a frame number.

        Before the first read, `known_file` can give the number at which some file begins. The files before that one
        then need not be decoded to count their frames.
        """
        number = max(number, self._start)
        self._start, self._delivered = number, number - self._keys.start
        if self._reader:
            with self._reporting_errors(self._file):
                self._skip_to(number, self._reader)
        indices = [at for at, entry in enumerate(self.entries) if known_file and entry.file.source == known_file.source]
        if known_file and len(indices) == 1:
            self.number, self._first_entry = known_file.first, indices[0]

    def rewind(self) -> None:
        self.close()
        self.number, self._reader, self._readers = 0, None, self._readers_in_order()

    def snapshot(self) -> State:
        return {
            "files": self.files.new_items(),
            "ignored": self.listing.ignored.new_items(),
            "left_out": self.skips.log.new_items(),
        }

    def require_unshrunk(self) -> None:
        """Raises InputError if a file has shrunk during the run, which can look like a normal end or like zeros."""
        for entry in (each for each in self.entries if each.size and not each.is_photo):
            with self._reporting_errors(entry.file), suppress(FileNotFoundError):
                if entry.file not in self.skips and os.path.getsize(entry.file.path) < entry.size:
                    raise BadFile("became shorter while it was being read")

    def left(self, at_most: int) -> int:
        """Returns how many frames may still be read before the end of the range, up to `at_most`."""
        return int(min(at_most, self._stop - self.number))

    def _advance(self, count: int, spec: FrameSpec, timing: Timing | None = None) -> Origin:
        self.number += count
        self._delivered += count
        first = self.number - count
        source_frame = first - self._file_start + (timing.left_out if timing else 0)
        sound_file = self._file.path if spec.playback.has_sound else ""
        return Origin(first, count, self._file.source, spec, source_frame, 0, timing, sound_file)

    def _open(self, path: str, threads: int = 0) -> Reader:
        keys, spec = self._keys, self._keys.declared
        if keys.pattern is None or spec is None:
            return open_reader(path, keys, self._photos_as, self._on_progress, threads)
        count = math.ceil(int(self._end) * step_of(keys, keys.default_rate))
        if keys.pattern == "bars" and isinstance(spec, ImageSpec):
            return sampled(BarsReader(spec, count, keys.seed), keys, self._on_progress)
        return sampled(NoiseReader(spec, count, keys.seed), keys, self._on_progress)

    def _jpeg_decoding(self) -> str:
        """Returns the value of `jpeg_decoding`, which Source describes."""
        keys = self._keys
        if not any(is_named_jpeg(entry.file.path) for entry in self.entries):
            return ""
        if keys.decode == "host":
            return "the input has 'decode: host'"
        if keys.palette == "index" or not PhotoFormat(keys.format or "rgb24").plain_channels:
            return "a device decodes only to gray, rgb24 and rgba"
        is_short = keys.decode == "auto" and (self.total or math.inf) < _FEW_FRAMES
        return "the input is too short to gain from a device" if is_short else keys.decode

    def _scan_files(self) -> SpillList[FileEntry]:
        entries = SpillList[FileEntry]()
        known: float = self.number  # The next file's first frame number, or NaN after a file of unknown length.
        for file in self.files:
            if known >= self._end:
                break
            entries.append(entry := self._scan_file(file, self._end - known))
            known += math.nan if entry.length is None else entry.length
            self._on_progress()
        if self._input_range:
            self.total = self._input_range.total
        elif math.isnan(known):
            self.total = self._keys.frames
        else:
            self._check_length(int(known))
            self.total = self._keys.frames or int(known) - self._keys.start
        return entries

    def _scan_file(self, file: InputFile, wanted: float) -> FileEntry:
        """Damage after the `wanted` frames does not count. If `wanted` is NaN, which is unknown, all damage does."""
        if kept_frames := self._kept.get(file.source):
            return FileEntry(file, int(kept_frames), is_kept=True)
        kind, count = containers.by_extension(file.path), 0
        try:
            with self._reporting_errors(file):
                size = os.path.getsize(file.path) if file.path not in ("", "-") else 0
                if kind == "image":
                    pictures = count_pictures(file.path, self._keys)
                    taken = frames_taken(pictures, step_of(self._keys, self._keys.default_rate))
                    return FileEntry(file, taken, is_photo=pictures == 1, size=size)
                if kind == "video" or streams.is_stream(file.path):
                    return FileEntry(file, None, size=size, is_video=kind == "video")
                with closing(self._open(file.path)) as reader:
                    count = reader.count or 0
                    has_enough = count >= wanted
                    if reader.count is not None and not has_enough and (reader.defect or not count):
                        raise BadFile(reader.defect or "has no frames")
                    return FileEntry(file, reader.count, size=size)
        except InputError as error:
            self.leave_out(file, error, has_good_frames=count > 0)
            return FileEntry(file, count + 1, is_bad=True)

    def _readers_in_order(self) -> Generator[Reader, None, None]:
        """Yields a Reader for each file that has frames from `start` on, positioned at the first of those."""
        lookahead = self._lookahead = Lookahead[FileEntry](
            self._keys, self._photos_as, self._open, len(self.entries), self._skip_bad, self._only_peeks
        )
        # Photos are begun across the end of a lap, so that their decoders stay busy. A clip might be begun in vain.
        spans_laps = self._keys.loop and all(entry.is_photo or entry.is_bad for entry in self.entries)
        with closing(lookahead):
            for lap in itertools.count():
                lap_start = self.number
                if not (lap and spans_laps):
                    upcoming = lookahead.begun(self._entries_to_begin(spans_laps), lambda: self._choice)
                for entry, begun in itertools.islice(upcoming, len(self.entries) - self._first_entry):
                    self._file = entry.file
                    self._on_progress()
                    if self.number >= self._stop:
                        return
                    if entry.is_bad or entry.is_kept or self.number + (entry.length or math.inf) <= self._start:
                        self.number += entry.length or 0
                        continue
                    # A range of a looped input may begin in a later lap, which must skip the same files as the first.
                    length = self._validate(entry, math.inf if lap else self._end - self.number, begun)
                    if entry.file in self.skips or self.number + (length or math.inf) <= self._start:
                        if begun and begun.clip:
                            begun.clip.close()
                        self.number += length or entry.length or 1
                        continue
                    try:
                        with self._reporting_errors(entry.file):
                            reader = begun.opened() if begun else self._open(entry.file.path)
                            if entry.is_photo and reader.count != 1:
                                reader.close()
                                raise BadFile(f"is named as one picture, and has {reader.count}; correct its extension")
                            if entry.is_photo and reader.defect and self._skip_bad:
                                raise BadFile(reader.defect + _LEFT_OUT_WHOLE)
                    except InputError as error:
                        self.leave_out(entry.file, error)
                        self.number += entry.length or 1
                        continue
                    self._file_start = self.number
                    if self.number < self._start:
                        with self._reporting_errors(entry.file):
                            self._skip_to(self._start, reader)
                    yield reader
                if not self._keys.loop or self.number == lap_start:
                    return
                self._check_length(self.number)
                self._first_entry = 0

    def _validate(self, entry: FileEntry, wanted: float, begun: Begun | None) -> int | None:
        """With `skip_bad`, reads up to `wanted` frames of a file in advance, and leaves the file out if that fails.

        Frames cannot be taken back once they are delivered, and damage may show only at a file's end, as with a
        checksum. Returns the file's number of frames, if that has been found.
        """
        file = entry.file
        if not self._skip_bad or entry.is_photo or streams.is_stream(file.path) or file in self.skips:
            return None
        if known := self._validated.get(file.path):
            return int(known)
        if file.source == self._resumed_source and self.number < self._start:  # It was validated before the checkpoint.
            return None
        if begun and begun.clip and (frames := begun.clip.count_if_whole()):
            return frames
        if self._only_peeks:
            wanted = max(self._start - self.number, 0) + 1
        is_open = False
        try:
            with self._reporting_errors(file), closing(self._open(file.path)) as reader:
                is_open = True
                frames = count_readable_frames(reader, wanted, self._on_progress)
                if frames < min(wanted, entry.length or 0):
                    raise BadFile("became shorter after the run began")
        except InputError as error:
            self.leave_out(file, error, has_good_frames=is_open)
            return None
        if frames == wanted and frames != entry.length:
            return None
        self._validated[file.path] = str(frames)
        return frames

    def _skip_to(self, number: int, reader: Reader) -> None:
        self.number += reader.skip_with_progress(number - self.number, self._on_progress)

    def _entries_to_begin(self, spans_laps: bool) -> Iterator[tuple[FileEntry, FileKind]]:
        """Yields each entry for the Lookahead. One that may begin before `start` is left alone, as it may seek."""
        first: float = self.number  # The least number that the entry's first frame can have.
        later_laps = itertools.repeat(self.entries) if spans_laps else ()
        for entry in itertools.chain(self.entries[self._first_entry :], itertools.chain.from_iterable(later_laps)):
            is_wanted = self._start <= max(first, self.number) < self._stop and not entry.is_bad
            kind: FileKind = "photo" if entry.is_photo else "clip" if entry.is_video else "other"
            yield entry, kind if is_wanted else "other"
            first += entry.length or 1

    def leave_out(self, file: InputFile, error: InputError, has_good_frames: bool = False) -> None:
        """Records a bad file as skipped, or raises `error` if bad files are not to be skipped."""
        if not self._skip_bad:
            raise error
        self.skips.add(file, error.message + (_LEFT_OUT_WHOLE if has_good_frames else ""), len(self.files))

    def check_ending(self, number: int, delivered: int) -> None:
        """Raises InputError if an input that ended at frame `number` was too short or mostly unreadable."""
        self.skips.require_few(len(self.entries), has_frames=delivered > 0)
        self._check_length(number)
        self.skips.sort(self.files)

    def _check_length(self, found: int) -> None:
        keys = self._keys
        name = "standard input" if self.files[0].path == "-" else ", ".join(map(str, keys.path))
        if not found:
            raise InputError(f"{name} has no frames", keys.place("path"))
        if found <= keys.start:
            raise InputError(f"{name} has only {counted(found, 'frame')}, numbered from 0", keys.place("start"))
        if found < self._end < math.inf and not keys.loop:
            wanted = f"{keys.frames} from frame {keys.start} on" if keys.start else str(keys.frames)
            raise InputError(
                f"{name} has {counted(found, 'frame')}, not {wanted}; 'loop: true' repeats them", keys.place("frames")
            )

    def _reporting_errors(self, file: InputFile) -> ReportingErrors:
        return ReportingErrors(file, self._keys)
