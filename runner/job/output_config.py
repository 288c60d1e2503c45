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


class OutputConfig(NamedTuple):
    """An output, a golden, or one of each, for one of a pipeline's values. `name` is that of a network's output."""

    value: int  # The number of the pipeline's value.
    name: str | None
    output: OutputKeys | None
    golden: GoldenKeys | None
    is_held: bool = False  # Whether the executor has a golden or `accuracy`, whose verdict the output must wait for.
    options: WriteOptions = WriteOptions()  # Those of the output.
    own_key: int = -1  # In FrameResults: where the value is once it is converted, if others take it as it was.
    is_only_reader: bool = False  # Whether no golden, `accuracy` or other output takes its value.

    def conversion(self, spec: FrameSpec | None, on_device: bool = True) -> ImageSpec | None:
        """Returns the spec that such frames are converted to for the output's file, if they are."""
        image = as_image(spec) if spec and self.output and not is_mosaic(spec) else None
        return held if image and (held := self._held(on_device)(image)) != image else None

    def converter(self, on_device: bool) -> ConvertForOutput:
        assert self.output is not None
        return ConvertForOutput.to(self._held(on_device), self.output.place("path"))

    def _held(self, on_device: bool) -> Callable[[ImageSpec], ImageSpec]:
        assert self.output is not None
        writer = WRITERS[self.output.kind]
        # A shard passes a value that others take too on as it is, so only what is needed may be done to that.
        return partial(writer.preferred if on_device and self.is_only_reader else writer.held, options=self.options)

    def items_to_write(self, results: FrameResults) -> Iterator[FramesOrRecord]:
        """Yields the value's frames and records, in a format that the output's file can hold."""
        for item in results.items(self.own_key if self.own_key in results.values else self.value, self.name):
            needs_conversion = type(item) is Frames and self.conversion(item.spec, on_device=False)
            yield (
                self.converter(on_device=False).on_host(item) if needs_conversion and isinstance(item, Frames) else item
            )

    def written(self, updates_golden: bool) -> Iterator[tuple[Keys, UserPath, str]]:
        """Yields the keys, path and kind of each output or golden that a run writes."""
        if self.output:
            yield self.output, self.output.path, self.output.kind
        if self.golden and updates_golden:
            yield self.golden, self.golden.path[0], self.golden.written_kind
