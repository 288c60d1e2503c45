"""Says where the scores lie in a detector's tensor, and reduces them to the best class of each candidate box."""

from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array

# The rows of a table of best classes. Those of the box, and then any extras, follow from BOX on.
CLASS, SCORE, BOX = 0, 1, 2
# A quantised model's scores can be rounded to just outside 0 to 1.
LEAST_SCORE, MOST_SCORE = -(2**-10), 1 + 2**-10


def _is_score(values: Array) -> Array:
    return (values >= LEAST_SCORE) & (values <= MOST_SCORE)


def is_out_of_range(values: Array) -> Array:
    """Says which values are numbers that no score can be. NaN is neither this nor a score."""
    return (values < LEAST_SCORE) | (values > MOST_SCORE)


class ScoreColumns(NamedTuple):
    """A tensor with `fields` numbers for each candidate: a box, an objectness, class scores and extras."""

    candidates: int
    fields: int
    scores: range
    is_transposed: bool = False  # Whether the tensor is [fields, candidates].
    box_fields: int = 0
    has_objectness: bool = False
    extras: int = 0  # The last fields, which hold key points or the coefficients of a mask.

    @property
    def table_shape(self) -> tuple[int, int]:
        return BOX + self.box_fields + self.extras, self.candidates

    def by_field(self, tensor: Array) -> Array:
        """Returns the tensor as floats, with a row for each field."""
        tensor = tensor.astype(np.result_type(tensor, np.float32), copy=False)
        return tensor.reshape(self.fields, -1) if self.is_transposed else tensor.reshape(-1, self.fields).T

    def best_classes(self, fields: Array, confidence: float) -> Array:
        """Returns a table with a column for each candidate: its best class, its score, its box and its extras.

        The class is -1 if the score is below `confidence`. A candidate with a value that cannot be a score has the
        first such value in place of its score, and that value's class.
        """
        values, each = fields[self.scores.start : self.scores.stop], np.arange(self.candidates)
        objectness = fields[self.box_fields] if self.has_objectness else np.ones(self.candidates, fields.dtype)
        with np.errstate(all="ignore"):
            scores, is_valid, is_object_valid = objectness * values, _is_score(values), _is_score(objectness)
        are_scores = is_object_valid & is_valid.all(axis=0)
        classes = np.where(are_scores, scores.argmax(axis=0), is_valid.argmin(axis=0) * is_object_valid)
        best = np.where(are_scores, scores[classes, each], np.where(is_object_valid, values[classes, each], objectness))
        classes[are_scores & (best < fields.dtype.type(confidence))] = -1
        rows = [classes, best, fields[: self.box_fields], fields[self.fields - self.extras :]]
        return np.vstack(rows, dtype=fields.dtype)
