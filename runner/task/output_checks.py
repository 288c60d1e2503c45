"""Checks that the last stage, the outputs and the goldens can take what a pipeline makes."""

from collections.abc import Sequence
from contextlib import suppress

from runner.errors import RunnerError
from runner.frames import containers
from runner.frames.hashes import WRITTEN_WITH
from runner.frames.sinks.output_files import WRITERS
from runner.frames.sinks.writer import Unwritable
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec, NamedSpec
from runner.job.model import ExecutorConfig, OutputConfig
from runner.storage.template import Template


def spec_of_each_output(executor: ExecutorConfig, spec: FrameSpec) -> list[tuple[OutputConfig, FrameSpec]]:
    """What leaves the device for each."""
    whole = executor.stages.checked_output(spec)
    parts = {each.name: each.spec for each in whole.parts} if isinstance(whole, NamedSpec) else {}
    return [
        (config, whole if config.name is None else parts.get(config.name, whole)) for config in executor.output_configs
    ]


def likely_output(executor: ExecutorConfig, source: Source) -> FrameSpec | None:
    """The frames of a lone output, if later input is like the first and a stage on the host keeps them so."""
    config, *others = executor.output_configs
    with suppress(RunnerError, Unwritable):  # The run itself finds those, and has the words for them.
        if config.output and not others and (spec := source.peek()):
            made = executor.stages.checked_output(spec)
            WRITERS[config.output.kind].check(made, config.output.path.extension)
            return None if isinstance(made, NamedSpec) else made
    return None


def needs_pixels(output_configs: Sequence[OutputConfig], is_written: bool) -> bool:
    """Whether a checksum of each frame is too little for the goldens, and for outputs that are yet to be written."""
    kinds = [
        keys.kind
        for config in output_configs
        for keys in (config.golden, None if is_written else config.output)
        if keys
    ]
    return any(kind not in WRITTEN_WITH or output_configs[1:] for kind in kinds)


def check_outputs(executor: ExecutorConfig, spec: FrameSpec, source: Source | None, updates_golden: bool) -> None:
    on_host = executor.stages.on_host
    for config, from_device in spec_of_each_output(executor, spec):
        output, golden = config.output, config.golden
        made = None if on_host else from_device
        if isinstance(made, NamedSpec) and (output or golden):
            raise executor.input.error(
                f"holds {made}, and only a network or a python stage takes several tensors", "path"
            )
        if golden and golden.kind in containers.RECORDS and made:
            raise golden.error(f"holds records, and the pipeline makes frames of {made}", "path")
        if golden and golden.kind not in containers.RECORDS and on_host and on_host.makes_records:
            raise golden.error(f"holds frames, and {on_host.label} makes records; name it .jsonl or .csv", "path")
        for keys, path, kind in config.written(updates_golden):
            if made or (on_host and on_host.makes_records and not containers.is_stream(Template(path).render())):
                try:
                    WRITERS[kind].check(made, path.extension)
                except Unwritable as problem:
                    raise keys.error(f"{path} {problem}", "path") from None
            if kind == "image" and Template(path).is_single and source and (source.total or 0) > 1:
                raise keys.error(
                    f"{path} holds one frame, and there are {source.total}; put %06d or %stem in it", "path"
                )
