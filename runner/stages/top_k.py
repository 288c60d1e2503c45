from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Annotated, cast

import numpy as np

from runner.frames.frames import Frames, Record
from runner.frames.spec import Array, FrameSpec
from runner.keys.kinds import Flag, whole
from runner.keys.model import key
from runner.stages.core.host import HostContext, HostFrame, HostStep
from runner.stages.core.labels import LabellingStage
from runner.stages.core.values import StageInputs

_SCORES_AT_ONCE = 300_000  # More would no longer fit in a core's cache.
_MOST_PICKED = 10  # Up to so many, picking the largest in turn is faster than a partition.


class TopK(LabellingStage):
    """Makes a record of the best classes: `{"top": [{"index", "label", "score"}]}`. Ties go to the lower index."""

    label = "top_k"
    record_fields = ("top",)
    runs_user_code = False

    k: Annotated[int, whole(1)] = key("The number of classes to list. A model with fewer classes lists them all.", 5)
    softmax: Flag = key("Applies softmax first, which turns the scores into probabilities.", False)

    def check_input(self, inputs: StageInputs) -> None:
        self.class_names(self.classes(inputs.spec))

    def start(self, context: HostContext) -> HostStep:
        return _TopKStep(self, context.is_ready)

    def classes(self, spec: FrameSpec) -> int:
        if max(spec.shape) != spec.count:
            raise self.error(f"takes one score for each class, not {spec}; argmax makes a class map")
        return spec.count


class _TopKStep(HostStep):
    """Ranks several frames at once where it can, since NumPy's calls would otherwise cost more than a fast network."""

    def __init__(self, stage: TopK, reads_ahead: bool) -> None:
        self._stage, self._reads_ahead = stage, reads_ahead
        self._names_for = cache(lambda spec: stage.class_names(stage.classes(spec)))

    def run(self, frames: Iterator[HostFrame]) -> Iterator[Record]:
        given = (cast(Frames, frame.given) for frame in frames)
        for first in given:
            more = _SCORES_AT_ONCE // first.spec.count if self._reads_ahead else 0
            yield from self._records([first, *islice(given, more)])

    def _records(self, frames: list[Frames]) -> Iterator[Record]:
        spec, names = frames[0].spec, self._names_for(frames[0].spec)
        values = np.frombuffer(b"".join([frame.data.data for frame in frames]), spec.dtype).reshape(len(frames), -1)
        values = values.astype(np.result_type(values, np.float32), copy=False)
        best = _best(values, min(self._stage.k, spec.count))
        values = softmax(values.astype(float)) if self._stage.softmax else values
        scores = np.take_along_axis(values, best, 1).astype(np.float32)
        top = [
            {"index": index, "label": names[index], "score": score}
            for index, score in zip(best.ravel().tolist(), scores.ravel().tolist(), strict=True)
        ]
        for at in np.flatnonzero(~np.isfinite(scores)).tolist():  # JSON has no NaN or infinity.
            top[at]["score"] = None
        count = best.shape[1]
        for at, frame in enumerate(frames):
            yield Record(frame.origin, {"top": top[at * count : (at + 1) * count]})


def softmax(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        powers = np.exp(values - values.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _best(values: Array, count: int) -> Array:
    """Returns the indices of each row's `count` largest. A NaN ranks first, so that a broken network is noticed."""
    if count <= _MOST_PICKED:
        left, rows, picks = values.copy(), np.arange(len(values)), []
        for _ in range(count):
            picks.append(pick := left.argmax(axis=1))
            last, left[rows, pick] = left[rows, pick], -np.inf
        if np.isfinite([values[rows, picks[0]], last]).all():
            return np.stack(picks, axis=1)
    ranks = np.where(np.isnan(values), -np.inf, -values)
    contenders = np.flatnonzero(ranks <= np.partition(ranks, count - 1)[:, count - 1, None])
    rows, columns = np.divmod(contenders, values.shape[1])
    ranked = columns[np.lexsort((ranks[rows, columns], rows))]
    return ranked[np.searchsorted(rows, np.arange(len(values)))[:, None] + np.arange(count)]
