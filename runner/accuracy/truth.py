"""Checks that an executor can be scored against its truth, and opens the Scorer for that."""

from collections.abc import Sequence

from runner.accuracy.boxes import BoxScorer
from runner.accuracy.keys import AccuracyKeys
from runner.accuracy.labels import LabelScorer
from runner.accuracy.masks import MaskScorer, class_map_problem
from runner.accuracy.scorer import Scorer
from runner.errors import InputError
from runner.frames.sources.listing import InputFile
from runner.frames.spec import FrameSpec, NamedSpec
from runner.stages.core.pipeline import Stages
from runner.stages.top_k import TopK
from runner.storage.spill import count_distinct

_SCORERS: dict[str, type[Scorer]] = {"labels": LabelScorer, "boxes": BoxScorer, "masks": MaskScorer}
# For each kind of truth: the record's field that is scored, and the stages that make it.
_MAKERS = {"labels": ("top", "top_k"), "boxes": ("boxes", "yolo_boxes or boxes")}


def open_scorer(keys: AccuracyKeys, stages: Stages, files: Sequence[InputFile]) -> Scorer:
    """Raises InputError if the truth is missing or broken, or does not go with the files or the model's labels."""
    if count_distinct(file.source for file in files) < len(files):
        raise InputError("the input lists a file twice, which would be scored twice", keys.place())
    return _SCORERS[keys.kind](keys, files, stages.maker(stages.requested[keys.from_]))


def check_scored_value(keys: AccuracyKeys, stages: Stages, spec: FrameSpec) -> None:
    """Raises JobError if what the pipeline makes of frames like `spec` cannot be compared with this kind of truth."""
    value = stages.requested[keys.from_]
    kind, maker, name = stages.kind(value), stages.maker(value), f"'{keys.from_}'" if keys.from_ else "the last value"
    if kind == "any":
        return
    if keys.kind == "masks":
        made = stages.values(spec)[value].spec if kind == "frames" else None
        made = made.parts[0].spec if isinstance(made, NamedSpec) and not made.parts[1:] else made
        not_frames = f"masks are compared with a map of classes, and {name} is none"
        if problem := class_map_problem(made) if made else not_frames:
            raise keys.error(problem, "from" if keys.from_ else "truth")
        return
    field, makers = _MAKERS[keys.kind]
    if kind != "record" or (maker and maker.record_fields and field not in maker.record_fields):
        raise keys.error(
            f"{keys.title} has {keys.kind}, and {name} has none; end with {makers}, or name such a stage in 'from'",
            "from" if keys.from_ else "truth",
        )
    if keys.min_top5 is not None and isinstance(maker, TopK) and maker.k < 5:
        raise keys.error(f"needs five labels, and top_k has 'k: {maker.k}'", "min_top5")
