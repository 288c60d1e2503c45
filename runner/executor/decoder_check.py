"""Compares a device's JPEG decoder with the host's, for `--verify`."""

from contextlib import suppress
from functools import partial
from itertools import islice

from runner.compute.execution_object import ExecutionObject
from runner.errors import counted, shown
from runner.executor.verify import VerificationError
from runner.frames.sources.pools.decoder_choice import DecoderMismatch, compare_with_host
from runner.frames.sources.pools.device_decoder import DecoderFailed
from runner.frames.sources.pools.jpegs import MOST_FILE_BYTES
from runner.frames.sources.pools.lookahead import is_named_jpeg
from runner.frames.sources.sequence import FileSequence
from runner.frames.spec import FrameSpec
from runner.process.progress import Progress
from runner.task.decoding import why_host_decodes
from runner.task.task import Task

_FILES = 8


def check_decoder(task: Task, files: FileSequence, spec: FrameSpec, progress: Progress) -> None:
    """Decodes the input's first JPEGs both ways, if the run may use a device for that. Raises VerificationError."""
    keys, devices = task.executor.input, task.assignment.devices
    if why_host_decodes(files.jpeg_decoding, task.executor.stages_for(spec), devices) is not None:
        return
    from runner.frames.sources.images.plain import PhotoOpener

    try:
        decoder = ExecutionObject(devices[0], 1, progress.tick, is_cached=True).jpeg_decoder()
    except DecoderFailed:  # The run will leave the files to the host, and say why.
        return
    opener, checked = PhotoOpener(keys.photo_format(), keys), 0
    entries = (each for each in files.entries if is_named_jpeg(each.file.path) and 0 < each.size <= MOST_FILE_BYTES)
    for entry in islice(entries, _FILES):
        with suppress(OSError), open(entry.file.path, "rb") as file:  # The run reports a file that cannot be read.
            content = file.read(entry.size)
            (picture,) = decoder.decoded([content], opener.channels).pictures
            if picture and opener.spec_if_allowed(picture.width, picture.height):
                try:
                    compare_with_host(decoder, picture, partial(opener.open, content))
                except DecoderMismatch as problem:
                    message = f"on {decoder.name}, {shown(entry.file.path)} is decoded wrongly: {problem}"
                    raise VerificationError(f"{message}; 'decode: host' avoids that", keys.place("path")) from None
                checked += 1
        progress.tick()
    files.notes.append(f"verified the device's decoder on {counted(checked, 'JPEG')}")
