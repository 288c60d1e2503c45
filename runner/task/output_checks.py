"""Checks that the last stage, the outputs and the goldens can take what a pipeline makes."""

from runner.frames import containers
from runner.frames.sinks.output_files import WRITERS
from runner.frames.sinks.writer import Unwritable
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec, NamedSpec
from runner.job.model import ExecutorConfig, OutputConfig
from runner.storage import streams
from runner.storage.template import Template


def spec_of_each_output(executor: ExecutorConfig, spec: FrameSpec) -> list[tuple[OutputConfig, FrameSpec | None]]:
    """Returns each of the executor's outputs, with the spec of its frames, or None if that is not known beforehand."""
    stages, found = executor.stages, []
    values = stages.check(spec)
    for config in executor.output_configs:
        made = values[config.value].spec if stages.kind(config.value) in ("frames", "crops") else None
        parts = {each.name: each.spec for each in made.parts} if isinstance(made, NamedSpec) else {}
        found.append((config, parts.get(config.name or "", made)))
    return found


def check_outputs(executor: ExecutorConfig, spec: FrameSpec, source: Source | None, updates_golden: bool) -> None:
    """Raises JobError if an output or a golden cannot hold what the pipeline makes of frames like `spec`."""
    for config, made in spec_of_each_output(executor, spec):
        output, golden, is_record = config.output, config.golden, executor.stages.kind(config.value) == "record"
        if isinstance(made, NamedSpec) and (output or golden):
            raise executor.input.error(
                f"holds {made}, and only a network or a python stage takes several tensors", "path"
            )
        if golden and golden.kind in containers.RECORDS and made:
            raise golden.error(f"holds records, and the pipeline makes frames of {made}", "path")
        if golden and golden.kind not in containers.RECORDS and is_record:
            maker = executor.stages.name_of(config.value)
            raise golden.error(f"holds frames, and {maker} makes records; name it .jsonl or .csv", "path")
        for keys, path, kind in config.written(updates_golden):
            if made or (is_record and not streams.is_stream(Template(path).render())):
                try:
                    WRITERS[kind].check(made, path.extension)
                except Unwritable as problem:
                    raise keys.error(f"{path} {problem}", "path") from None
            if kind == "image" and Template(path).is_single and source and (source.total or 0) > 1:
                raise keys.error(
                    f"{path} holds one frame, and there are {source.total}; put %06d or %stem in it", "path"
                )
