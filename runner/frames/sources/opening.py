"""Opens a file with the Reader for its kind."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader

from runner.errors import InputError, shown
from runner.frames import containers, signatures
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import InputFile
from runner.frames.sources.npz import NpzReader
from runner.frames.sources.raw import RawFileReader, RawLayout, RawStreamReader
from runner.frames.sources.reader import BadFile, MissingDecoder, Reader, require_within_limits
from runner.frames.sources.sampling import sampled
from runner.frames.sources.tensors import open_nnef, open_npy
from runner.frames.sources.y4m import Y4mReader
from runner.frames.spec import ImageSpec
from runner.storage import streams

_PIPE_BYTES = 1 << 20
_SINGLE_PICTURES = ("JPEG", "BMP", "PPM")


def open_reader(
    path: str,
    keys: InputKeys,
    photos_as: str | None = None,
    on_progress: Callable[[], None] = lambda: None,
    threads: int = 0,
) -> Reader:
    """Returns the file's Reader. Raises BadFile or OSError if the file is at fault, and JobError if the keys are.

    With `photos_as`, image files are decoded to that format only where nothing is lost by it. `threads` is for a
    video's decoder, and 0 lets that choose.
    """
    is_stream = streams.is_stream(path)
    with ExitStack() as on_failure, _needing_decoders(path, keys):
        file = on_failure.enter_context(open(0 if path == "-" else path, "rb", closefd=path != "-"))
        if is_stream:
            _prepare_stream(file)
        kind = _kind(path, file, keys, is_stream)
        reader = _open_as(kind, path, file, keys, is_stream, photos_as, on_progress, threads)
        require_within_limits(reader.spec)
        on_failure.pop_all()
    return sampled(reader, keys, on_progress)


class ReportingErrors:
    """A context that turns a failure to read a file into an InputError, which names the file and the job's key."""

    def __init__(self, file: InputFile, keys: InputKeys) -> None:
        self._file, self._keys = file, keys

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error and isinstance(error, BadFile | OSError):
            name = "standard input" if self._file.path == "-" else shown(self._file.path)
            problem = f"{name}: {error.strerror or error}" if isinstance(error, OSError) else f"{name} {error}"
            raise InputError(problem, self._keys.place("path")) from None

    def call(self, work: Callable[[], None]) -> None:
        with self:
            work()


def count_pictures(path: str, keys: InputKeys) -> int:
    """Returns the number of frames in an image file, without decoding it. Raises what `open_reader` does."""
    if containers.IMAGES[os.path.splitext(path)[1].lower()] in _SINGLE_PICTURES or streams.is_stream(path):
        return 1
    from runner.frames.sources.photo import frames_in

    with _needing_decoders(path, keys):
        return frames_in(path)


@contextmanager
def _needing_decoders(path: str, keys: InputKeys) -> Iterator[None]:
    """Turns MissingDecoder into a JobError. The file is not at fault, so `on_bad_input: skip` must not skip it."""
    try:
        yield
    except MissingDecoder as problem:
        raise keys.error(f"{shown(path)} {problem}", "path") from None


def _prepare_stream(file: BufferedReader) -> None:
    if file.isatty():
        raise BadFile("is a terminal; pipe frames into runner, or name a file")
    os.set_blocking(file.fileno(), True)
    with suppress(OSError):  # Not every stream is a pipe.
        fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _kind(path: str, file: BufferedReader, keys: InputKeys, is_stream: bool) -> str:
    named = containers.by_extension(path)
    if named in ("y4m", "npy", "npz", "image", "video"):
        return named
    signed, description = signatures.by_signature(file.peek(signatures.SIGNATURE_BYTES))
    if signed == "unsupported" and not keys.offset:
        raise BadFile(f"is {description}, which runner does not read; convert it to TIFF or .npy")
    if keys.declared is None:
        if is_stream:
            return "y4m"
        if signed in (None, "archive"):
            raise keys.error(
                f"{shown(path)} is raw, so it needs 'format' and 'size', or 'dtype' and 'shape'; "
                "'runner probe' lists the sizes that fit it"
            )
        return str(signed)
    if signed == "nnef" and path.lower().endswith(".dat"):
        return signed
    if signed and not keys.offset:
        advice = "unpack it" if signed == "archive" else "leave those keys out, so that it is read as that"
        raise BadFile(f"is declared as raw frames, but it is {description}; {advice}")
    return "raw"


def _open_as(
    kind: str,
    path: str,
    file: BufferedReader,
    keys: InputKeys,
    is_stream: bool,
    photos_as: str | None,
    on_progress: Callable[[], None],
    threads: int,
) -> Reader:
    if kind == "raw":
        return _open_raw(file, keys, is_stream)
    if is_stream and kind != "y4m":
        raise BadFile("is a pipe, which can carry only y4m or raw frames")
    if kind == "image":
        from runner.frames.sources.photo import PhotoReader

        return PhotoReader(file, keys.photo_format(photos_as), keys)
    if keys.palette == "index":
        raise BadFile("is not an image file, so 'palette: index' does not apply to it")
    reader: Reader
    if kind == "y4m":
        reader = Y4mReader(file, is_stream, keys.default_rate)
    elif kind == "video":
        try:
            from runner.frames.sources.video import VideoReader
        except ImportError:
            raise MissingDecoder("needs the 'video' extra; run: pip install av") from None
        file.close()
        reader = VideoReader(path, keys, threads, on_progress)
    else:
        reader = {"npy": open_npy, "npz": NpzReader, "nnef": open_nnef}[kind](file, keys)
        reader.spec = keys.with_rate(reader.spec)
    try:
        tagged = keys.tagged(reader.spec)
    except ValueError as problem:
        raise BadFile(str(problem)) from None
    if kind != "video":  # A video's spec may change from frame to frame, so VideoReader applies the keys itself.
        reader.spec = tagged
    return reader


def _open_raw(file: BufferedReader, keys: InputKeys, is_stream: bool) -> Reader:
    spec = keys.declared
    assert spec is not None
    layout = RawLayout(spec, keys.storage(spec) if isinstance(spec, ImageSpec) else None)
    if not is_stream:
        return RawFileReader(file, layout, keys.offset)
    left = keys.offset
    while left and (passed := len(file.read(min(left, _PIPE_BYTES)))):
        left -= passed
    return RawStreamReader(file, layout)
