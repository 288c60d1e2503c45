"""Top-1 and top-5 accuracy, against a label for each input file."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from runner.accuracy.keys import AccuracyKeys
from runner.accuracy.names import TruthClasses, first_spellings, label_of, paired_files, plain_label
from runner.accuracy.scorer import Finding, ScoredFrame, Scorer, Scores
from runner.accuracy.truth_files import labels_in, read_truth
from runner.frames.frames import FramesOrRecord, Record
from runner.frames.sources.listing import InputFile
from runner.result import AccuracyResult, ClassScore
from runner.stages.core.base import Stage
from runner.stages.top_k import TopK

_NO_OUTPUT = "no output"


class LabelScorer(Scorer):
    """Scores a classifier's labels.

    A finding is the true label's rank or None, the first label, its score, and whether any label is in the truth.
    """

    def __init__(self, keys: AccuracyKeys, files: Sequence[InputFile], maker: Stage | None) -> None:
        super().__init__(keys, files, maker)
        if keys.truth:
            table = read_truth(self, labels_in)
            labels = list(table.values())
            self._labels = {source: labels[at] for source, at in paired_files(self, list(table), files).items()}
        else:
            self._labels = {file.source: plain_label(os.path.basename(os.path.dirname(file.path))) for file in files}
        spellings = first_spellings(self._labels.values(), maker)
        self._labels = {source: spellings[label] for source, label in self._labels.items()}
        self._classes = TruthClasses(self, self._labels.values(), maker)
        self._has_top5 = not isinstance(maker, TopK) or maker.k >= 5

    def has_truth(self, source: str) -> bool:
        return source in self._labels

    def finding(self, source: str, item: FramesOrRecord | None) -> Finding:
        if item is None or not (top := self._top(item)):
            return None, _NO_OUTPUT, None, False
        score = top[0].get("score", 1)
        # A network that has overflowed ranks its first class first, which must not count as knowing that class.
        if not isinstance(score, int | float) or not math.isfinite(score):
            return None, "a score that is not a number", None, False
        found, true = list(map(self._classes.find, top)), self._classes.position(self._labels[source])
        rank = found.index(true) if true in found else None
        return rank, label_of(top[0]), top[0].get("score"), any(each is not None for each in found)

    def _top(self, item: FramesOrRecord) -> list[dict[str, Any]]:
        fields = item.fields if isinstance(item, Record) else {}
        top = fields.get("top", [fields])
        if not isinstance(top, list) or not all(
            isinstance(each, dict) and {"label", "index"} & each.keys() for each in top
        ):
            raise self.wrong_output(
                item.origin, "the value is not a record with a 'label', or with 'top' as top_k makes it"
            )
        return top[:5]

    def scores(self, frames: Sequence[ScoredFrame]) -> Scores:
        read = Counter(frame.source for frame in frames if frame.frame is not None)
        # The length of a clip that cannot be read is unknown, and one frame would let it count for next to nothing.
        usual_length = round(read.total() / len(read)) if read else 1
        counts, mistakes, in_top5, has_match = Counter[str](), defaultdict[str, Counter[str]](Counter), 0, False
        for frame in frames:
            rank, predicted, score, is_known = frame.finding
            label, count = self._labels[frame.source], usual_length if frame.frame is None else 1
            counts[label] += count
            in_top5, has_match = in_top5 + (rank is not None), has_match or is_known
            if rank != 0:
                mistakes[label][predicted] += count
                reason = f"{predicted}{'' if score is None else f' ({score:.3g})'}, expected {label}"
                self.add_wrong(frame, math.inf if score is None else score, reason, count)
        total, classes = counts.total(), []
        for label, count in counts.items():
            remark = ", ".join(f"{predicted} ({times})" for predicted, times in mistakes[label].most_common(3))
            classes.append(ClassScore(label, (count - mistakes[label].total()) / count, count, remark))
        top1, top5 = (total - self.worst_files.count) / total, in_top5 / total if self._has_top5 else None
        labels = dict.fromkeys(predicted for each in mistakes.values() for predicted in each)
        result = AccuracyResult(top1=top1, top5=top5, frames=total, classes=classes)
        return Scores(result, problem="" if has_match else self._classes.mismatch(labels))
