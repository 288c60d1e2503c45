"""Reads the tensors of a model that gives its boxes and their scores apart, as SSD and DETR do."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from runner.frames.spec import Array, FrameSpec
from runner.stages.detection.head import (
    MOST_CLASSES,
    TENSOR,
    Head,
    Misread,
    are_mostly_inverted,
    device_reads,
    from_corners,
    is_near_origin,
    table_of_classes,
)
from runner.stages.detection.priors import prior_boxes
from runner.stages.detection.score_columns import BOX, CLASS, SCORE, ScoreColumns, is_out_of_range
from runner.stages.top_k import softmax

if TYPE_CHECKING:
    from runner.stages.detection.boxes import Boxes

SCORES, CLASSES = "scores", "classes"  # The keys that name those tensors.
_ENOUGH = 20  # With fewer candidates, real boxes could pass for misread ones by chance.
_BACKGROUND_SHARE = 0.7
_LARGEST_CROWD = 1000  # Of more candidates than this, most are no object in any picture.
_USUAL_VARIANCES = 0.1, 0.2
_LARGEST_FRACTION = 4  # Boxes in fractions reach a little beyond their image.


class SeparateHead(Head):
    """Reads a tensor of boxes, one of their scores, and optionally one of their classes."""

    def __init__(self, stage: "Boxes", specs: Mapping[str, FrameSpec], size: tuple[int, int] | None) -> None:
        self._stage, self._specs = stage, specs
        shape = _without_ones(specs[TENSOR])
        if len(shape) > 2 or 4 not in shape:
            advice = "name the tensor of boxes in 'from', and that of their scores in 'scores'"
            raise stage.error(f"takes [boxes, 4] or [4, boxes], and gets {specs[TENSOR]}; {advice}")
        count = specs[TENSOR].count // 4
        self._box_columns = ScoreColumns(count, 4, range(0), is_transposed=shape[-1] != 4)
        self.columns = self._score_columns(count)
        self.first_class, self.names = self.columns.scores.start, self._names()
        self.is_on_device = stage.may_use_device and device_reads(specs[SCORES])
        self._priors = prior_boxes(stage, size, count) if stage.priors else None
        if size is None and not (stage.normalized or stage.priors):
            raise stage.error("counts in pixels, and no image comes before it; give the network's 'size'")
        self.size = (1, 1) if stage.normalized or stage.priors or size is None else size

    def table(self, arrays: Mapping[str, Array]) -> Array:
        stage, table = self._stage, arrays[SCORES]
        if not self.is_on_device:
            fields = self.columns.by_field(table)
            self._check_logits(fields)
            fields = softmax(fields.T).T if stage.softmax else 1 / (1 + np.exp(-fields)) if stage.sigmoid else fields
            table = self.columns.best_classes(fields, stage.confidence)
        table = np.concatenate([table, self._box_columns.by_field(arrays[TENSOR])])
        if CLASSES in arrays:
            return table_of_classes(table, arrays[CLASSES].ravel(), self.names, CLASSES, "name the tensor of classes")
        return table

    def boxes(self, fields: Array, positions: Array) -> Array:
        if self._priors is not None:
            priors, (of_centre, of_size) = self._priors[:, positions], self._stage.variances or _USUAL_VARIANCES
            centres = priors[:2] + fields[:2] * of_centre * priors[2:]
            return np.concatenate([centres, priors[2:] * np.exp(fields[2:] * of_size)])
        if self._stage.format == "cxcywh":
            return fields
        return from_corners(fields[[1, 0, 3, 2]] if self._stage.format == "yxyx" else fields)

    def check_table(self, table: Array) -> None:
        self._check_background(table)
        stage, fields = self._stage, table[BOX:, np.isfinite(table[BOX:]).all(axis=0) & table[BOX:].any(axis=0)]
        if stage.priors or not fields.size:
            return
        has_negative_sides = 4 * (fields[2:] < 0).any(axis=0).sum() > fields.shape[1]
        are_corners = fields.shape[1] >= _ENOUGH and (fields[2:] > fields[:2]).all()
        if (are_corners or has_negative_sides) if stage.format == "cxcywh" else are_mostly_inverted(fields):
            advice = f"try 'format: {'xyxy' if stage.format == 'cxcywh' else 'cxcywh'}'"
            if has_negative_sides:
                advice = "they look like the offsets of an SSD from its prior boxes: give 'priors'"
            raise Misread(f"the boxes are not {stage.format}; {advice}", "format")
        if stage.normalized and np.median(fields.max(axis=0)) > _LARGEST_FRACTION:
            raise Misread("the boxes are not fractions of the image; for pixels, remove 'normalized'", "normalized")
        if is_near_origin(fields, self.size):
            problem = "the boxes are not in pixels, since all lie in the image's corner"
            raise Misread(f"{problem}; try 'normalized: true'", "normalized")

    def advice_on_scores(self, wrong: Array) -> str:
        return "for logits, add 'softmax: true' as for DETR and SSD, or 'sigmoid: true' as for RT-DETR and RetinaNet"

    def _score_columns(self, count: int) -> ScoreColumns:
        stage, spec = self._stage, self._specs[SCORES]
        shape, fields = _without_ones(spec), spec.count // count
        if len(shape) > 2 or not 1 <= fields <= MOST_CLASSES or (count > 1 and count not in shape):
            raise stage.error(f"takes [{count}, classes] for {count} boxes, and '{stage.scores}' is {spec}", SCORES)
        if (classes := self._specs.get(CLASSES)) and not classes.count == spec.count == count:
            problem = f"takes a class and a score for each of {count} boxes, and gets {classes} and {spec}"
            raise stage.error(problem, CLASSES)
        if fields == 1 and (stage.softmax or stage.background in ("first", "last")):
            key = "softmax" if stage.softmax else "background"
            raise stage.error(f"needs several scores for each box, and '{stage.scores}' is {spec}", key)
        scores = range(stage.background == "first", fields - (stage.background == "last"))
        is_transposed = len(shape) == 2 and shape[1] == count and (shape[0] != count or self._box_columns.is_transposed)
        return ScoreColumns(count, fields, scores, is_transposed)

    def _names(self) -> tuple[str, ...] | None:
        """Returns a name for each score. The labels may leave out that of the background."""
        stage, (fields, scores) = self._stage, self.columns[1:3]
        known = stage.known_names()
        if stage.classes:
            return known
        if known and len(known) == len(scores):
            return ("",) * scores.start + known
        advice = "if one score stands for no object, add 'background: first' as for SSD, or 'last' as for DETR"
        return stage.class_names(fields, lambda labels: advice if labels == fields - 1 else None)

    def _check_logits(self, fields: Array) -> None:
        key = "softmax" if self._stage.softmax else "sigmoid" if self._stage.sigmoid else None
        if not key or self.is_checked or self.columns.candidates < _ENOUGH:
            return
        if (fields > 0).any() and not is_out_of_range(fields).any():
            raise Misread(f"every score is from 0 to 1 already, so they are not logits; remove '{key}'", key)

    def _check_background(self, table: Array) -> None:
        given, columns = self._stage.background, self.columns
        if given == "none" or columns.fields == 1 or columns.candidates < _ENOUGH:
            return
        for index, which in ((-self.first_class, "first"), (columns.fields - 1 - self.first_class, "last")):
            # A detector of one class, or of people, can fill a short list with its first class.
            if which == given or (given and index == 0 and columns.candidates <= _LARGEST_CROWD):
                continue
            if (share := np.mean((table[CLASS] == index) & (table[SCORE] > 0.5))) > _BACKGROUND_SHARE:
                problem = f"{share:.0%} of the candidates have the {which} class, which probably stands for no object"
                key = f"'background: {which}'"
                advice = f"try {key}" if given else f"add {key}, or 'background: none' to keep it"
                raise Misread(f"{problem}; {advice}", "background")


def _without_ones(spec: FrameSpec) -> tuple[int, ...]:
    return tuple(length for length in spec.shape if length > 1)
