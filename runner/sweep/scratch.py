"""Scratch files, which a timed run writes in place of the job's output, in the same format and on the same disk."""

import os
import shutil
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import xxhash

from runner.frames.frames import FramesOrRecord, Origin
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.output_files import OutputFiles
from runner.frames.sinks.videos.codecs import SEGMENT_FRAMES
from runner.job.model import ExecutorConfig
from runner.job.output_config import OutputConfig, names_stream
from runner.keys.kinds import UserPath
from runner.storage.template import Template, existing_folder

# An ordinary run syncs its output this often, for its checkpoints.
_SECONDS_PER_PART = 1


def scratch_folder(keys: OutputKeys, node: str) -> str:
    """Returns the scratch folder for an output, on that output's disk.

    Its name is the same each time, so that the next sweep clears what a killed one left.
    """
    path = Template(keys.path).render()
    return os.path.join(existing_folder(path), f".runner-scratch-{xxhash.xxh3_64_hexdigest(os.fsencode(path + node))}")


def stored_outputs(executor: ExecutorConfig) -> list[tuple[OutputConfig, OutputKeys]]:
    """Returns the outputs that go to files.

    A timed run discards what would go to a pipe or a device, since their speed is not the job's.
    """
    outputs = ((config, config.output) for config in executor.output_configs if config.output)
    return [(config, keys) for config, keys in outputs if not names_stream(keys.path)]


class Scratch:
    """Writes one output of a timed run to the scratch folder, in parts of about a second.

    Each part is synced and removed while the next is written, so the disk's speed limits the run as it would a real
    one.
    """

    def __init__(self, keys: OutputKeys, options: WriteOptions, node: str) -> None:
        self._keys, self._folder, template = keys, scratch_folder(keys, node), Template(keys.path)
        name = "%06d" if template.is_numbered or keys.kind == "image" else "%stem" if template.by_stem else "all"
        self._name = name + keys.path.extension.replace("%", "")
        self._options = options._replace(input_start=sys.maxsize, is_input_limited=True)  # A part has its own sound.
        self._parts = self._frames = self._files = 0
        self._previous: Origin | None = None
        self._remover = ThreadPoolExecutor(1, "scratch")
        self._removing: Future[None] | None = None
        self._begin_part()

    def write(self, item: FramesOrRecord) -> None:
        # A video that was cut more often than a real one would be timed with too many key frames.
        if time.monotonic() > self._part_ends and (self._keys.kind != "video" or self._frames >= self._least_frames):
            if self._removing:
                self._removing.result()
            self._removing = self._remover.submit(_remove, self._output, os.path.join(self._folder, str(self._parts)))
            self._begin_part()
        # The input loops, and no file may be written twice, so frames and input files are numbered afresh.
        origin, before = item.origin, self._previous
        self._files += not before or before.file_start != origin.file_start
        source = str(self._files) if "%stem" in self._name else origin.source
        self._output.write(replace(item, origin=replace(origin, first=self._frames, source=source)))
        self._previous, self._frames = origin, self._frames + origin.count

    def _begin_part(self) -> None:
        self._parts, self._part_ends = self._parts + 1, time.monotonic() + _SECONDS_PER_PART
        self._least_frames = (self._frames // SEGMENT_FRAMES + 1) * SEGMENT_FRAMES
        template = Template(UserPath(os.path.join(self._folder, str(self._parts)), self._name))
        self._output = OutputFiles(
            template, self._keys.kind, self._keys.place("path"), hold=False, options=self._options
        )


def _remove(output: OutputFiles, folder: str) -> None:
    output.finish()
    output.abandon()
    shutil.rmtree(folder, ignore_errors=True)
