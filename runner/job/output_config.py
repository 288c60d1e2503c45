"""One output of an executor with its golden, and the conversion that the output's file needs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.results import FrameResults
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.output_files import WRITERS
from runner.frames.spec import FrameSpec, ImageSpec, as_image, is_mosaic
from runner.golden.keys import GoldenKeys
from runner.keys.kinds import UserPath
from runner.keys.model import Keys
from runner.stages.output_conversion import ConvertForOutput
from runner.storage import streams
from runner.storage.template import Template


class OutputConfig(NamedTuple):
    """An output, a golden, or one of each, for one of a pipeline's values. `name` is that of a network's output."""

    value: int  # The number of the pipeline's value.
    name: str | None
    output: OutputKeys | None
    golden: GoldenKeys | None
    is_held: bool = False  # Whether the executor has a golden or `accuracy`, whose verdict the output must wait for.
    options: WriteOptions = WriteOptions()  # The output's options.
    own_key: int = -1  # The key of its converted frames in FrameResults, if others need the value unconverted.
    is_only_reader: bool = False  # Whether no golden, `accuracy` or other output takes its value.

    def conversion(self, spec: FrameSpec | None, on_device: bool = True) -> ImageSpec | None:
        """Returns the spec that such frames must be converted to for the output's file, or None if it takes them."""
        image = as_image(spec) if spec and self.output and not is_mosaic(spec) else None
        return held if image and (held := self._spec_for_file(on_device)(image)) != image else None

    def converter(self, on_device: bool) -> ConvertForOutput:
        assert self.output is not None
        return ConvertForOutput.to(self._spec_for_file(on_device), self.output.place("path"))

    def _spec_for_file(self, on_device: bool) -> Callable[[ImageSpec], ImageSpec]:
        assert self.output is not None
        writer = WRITERS[self.output.kind]
        # `preferred` may convert more than the file needs, which would change the value for its other readers.
        return partial(writer.preferred if on_device and self.is_only_reader else writer.held, options=self.options)

    def items_to_write(self, results: FrameResults) -> Iterator[FramesOrRecord]:
        """Yields the value's frames and records, in a format that the output's file can hold."""
        for item in results.items(self.own_key if self.own_key in results.values else self.value, self.name):
            if type(item) is Frames and self.conversion(item.spec, on_device=False):
                yield self.converter(on_device=False).on_host(item)
            else:
                yield item

    def written(self, updates_golden: bool) -> Iterator[tuple[Keys, UserPath, str]]:
        """Yields the keys, path and kind of each output or golden that a run writes."""
        if self.output:
            yield self.output, self.output.path, self.output.kind
        if self.golden and updates_golden:
            yield self.golden, self.golden.path[0], self.golden.written_kind


def names_stream(path: UserPath) -> bool:
    """Whether the path of an output or a golden is standard output, a pipe or a device."""
    return streams.is_stream(Template(path).render())
