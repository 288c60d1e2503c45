"""Checks that the outputs and the goldens can take what a pipeline makes."""

from runner.accuracy.truth import check_scored_value
from runner.frames import containers
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.output_files import WRITERS
from runner.frames.sinks.writer import Unwritable
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec, ImageSpec, NamedSpec
from runner.job.model import ExecutorConfig
from runner.job.output_config import OutputConfig, names_stream
from runner.keys.kinds import UserPath
from runner.keys.model import Keys
from runner.stages.core.values import ValueKind
from runner.storage.template import Template
from runner.task.task import Task


def spec_of_each_output(executor: ExecutorConfig, spec: FrameSpec) -> list[tuple[OutputConfig, FrameSpec | None]]:
    """Returns each of the executor's outputs, with the spec of its frames, or None if that is not known beforehand."""
    stages, found = executor.stages, []
    values = stages.check(spec)
    for config in executor.output_configs:
        made = values[config.value].spec if stages.kind(config.value) in ("frames", "crops") else None
        parts = {each.name: each.spec for each in made.parts} if isinstance(made, NamedSpec) else {}
        found.append((config, parts.get(config.name or "", made)))
    return found


def check_outputs(task: Task, spec: FrameSpec, source: Source | None) -> None:
    """Raises JobError if an output or a golden cannot hold what the pipeline makes of frames like `spec`."""
    executor = task.executor
    if executor.accuracy:
        check_scored_value(executor.accuracy, executor.stages, spec)
    for config, made in spec_of_each_output(executor, spec):
        output, golden, is_record = config.output, config.golden, executor.stages.kind(config.value) == "record"
        if isinstance(made, NamedSpec) and (output or golden):
            raise executor.input.error(
                f"holds {made}, and only a network or a python stage takes several tensors", "path"
            )
        if (
            golden
            and golden.kind in containers.RECORDS
            and made
            and (isinstance(made, ImageSpec) or golden.kind == "csv")
        ):
            maker = f"'{golden.from_}' is" if golden.from_ else "the pipeline makes"
            raise golden.error(f"holds records, and {maker} frames of {made}", "path")
        if golden and golden.kind not in containers.RECORDS and is_record:
            maker = executor.stages.name_of(config.value)
            found = f"'{golden.from_}' is a record" if golden.from_ else f"{maker} makes records"
            raise golden.error(f"holds frames, and {found}; name it .jsonl or .csv", "path")
        if (
            output
            and output.from_
            and is_record
            and output.kind not in containers.RECORDS
            and not names_stream(output.path)
        ):
            problem = f"{output.path} holds frames, and '{output.from_}' is a record"
            raise output.error(f"{problem}; write .jsonl or .csv", "path")
        for keys, path, kind in config.written(task.updates(config)):
            if made or (is_record and not names_stream(path)):
                try:
                    if keys is output:
                        WRITERS[kind].check(config.conversion(made) or made, config.options)
                    else:
                        WRITERS[kind].check(made, WriteOptions(path.extension))
                except Unwritable as problem:
                    raise keys.error(f"{path} {problem}", "path") from None
            _check_box_number(keys, path, kind, executor.stages.kind(config.value))
            if kind == "parquet" and names_stream(path):
                raise keys.error("Parquet cannot be written to a pipe or a device; write jsonl there", "path")
            is_every_frame = not executor.stages.may_have_gaps(config.value)
            if kind == "image" and is_every_frame and Template(path).is_single and source and (source.total or 0) > 1:
                raise keys.error(
                    f"{path} holds one frame, and there are {source.total}; put %06d or %stem in it", "path"
                )


def _check_box_number(keys: Keys, path: UserPath, kind: str, made: ValueKind) -> None:
    template = Template(path)
    if template.by_box and made not in ("crops", "any"):
        raise keys.error("has a box's number, and its value is not an image for each box, as each_box makes", "path")
    if made == "crops" and kind == "video":
        raise keys.error(
            f"{path} holds one image for each frame, and there is one for each box; write image files", "path"
        )
    if made == "crops" and not template.by_box and (kind == "image" or template.by_frame):
        raise keys.error(f"{path} holds one image, and there is one for each box; put %02b in it", "path")
