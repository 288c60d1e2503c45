"""Mean average precision, against the boxes of a COCO file."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from runner.accuracy.average_precision import MOST_BOXES, average_precisions, matches
from runner.accuracy.keys import AccuracyKeys
from runner.accuracy.names import TruthClasses, label_of, paired_files
from runner.accuracy.scorer import Finding, ScoredFrame, Scorer, Scores, examples
from runner.accuracy.truth_files import CocoImage, images_in, read_truth
from runner.frames.frames import FramesOrRecord, Origin
from runner.frames.sources.listing import InputFile
from runner.frames.spec import Array
from runner.result import AccuracyResult, ClassScore
from runner.stages.core.base import Stage
from runner.stages.core.boxes import Box, boxes_in

_LEAST_EXTRA_SCORE = 0.5  # The report lists an unmatched box as extra only if it has at least this score.
_ASPECT_TOLERANCE = 0.02
_FOUND, _MISSED, _EXTRA = (40, 220, 90), (255, 200, 0), (255, 40, 60)


class BoxScorer(Scorer):
    """Scores the boxes that a detector finds.

    A finding's `boxes` has four numbers for each box: its class, its score and the two from `matches`. The rest is for
    the report: one `label` of the output, the image's `size`, and the `missed` and `extra` boxes.
    """

    def __init__(self, keys: AccuracyKeys, files: Sequence[InputFile], maker: Stage | None) -> None:
        super().__init__(keys, files, maker)
        self._images, categories = read_truth(self, images_in)
        self._positions = paired_files(self, [image.name for image in self._images], files)
        used = {box.category for image in self._images for box in image.boxes}
        self._classes = TruthClasses(self, (name for name in categories if name in used), maker)

    def has_truth(self, source: str) -> bool:
        return source in self._positions

    def finding(self, source: str, item: FramesOrRecord | None) -> Finding:
        image = self._images[self._positions[source]]
        boxes, rows = boxes_in(item, self.keys, None) if item else ([], np.zeros((0, 4)))
        size = self._size(image, item.origin) if item else image.size or (1, 1)
        rows = np.c_[rows[:, :2] - rows[:, 2:] / 2, rows[:, 2:]] * (*size, *size)
        scores = self._scores_of(boxes, item.origin) if item else []
        found, true = defaultdict[int | None, list[int]](list), defaultdict[int, list[int]](list)
        for at in sorted(range(len(boxes)), key=lambda at: -scores[at]):
            found[self._classes.find(boxes[at])].append(at)
        for at, box in enumerate(image.boxes):
            true[self._classes.position(box.category)].append(at)
        scored, extra, missed = [], [], {at for at, box in enumerate(image.boxes) if not box.is_crowd}
        for category, own in ((category, own[:MOST_BOXES]) for category, own in found.items() if category is not None):
            right = on_crowd = [0] * len(own)
            if others := [image.boxes[at] for at in true[category]]:
                is_crowd = np.array([box.is_crowd for box in others])
                right, on_crowd, taken = matches(rows[own], np.array([box.bbox for box in others]), is_crowd)
                missed -= {true[category][at] for at in taken}
            for at, is_right, is_on_crowd in zip(own, right, on_crowd, strict=True):
                scored += [category, scores[at], is_right, is_on_crowd]
                if scores[at] >= _LEAST_EXTRA_SCORE and not (is_right | is_on_crowd) & 1:
                    extra.append([category, *rows[at].round(1).tolist()])
        label = label_of(boxes[0]) if boxes else None
        return {"boxes": scored, "label": label, "size": size, "missed": sorted(missed), "extra": extra}

    def _scores_of(self, boxes: list[Box], origin: Origin) -> list[float]:
        scores = [box.get("score", 1) for box in boxes]
        if not all(isinstance(score, int | float) and abs(score) < 1e300 for score in scores):
            raise self.wrong_output(origin, "a box's 'score' is not a number")
        return scores

    def _size(self, image: CocoImage, origin: Origin) -> tuple[float, float]:
        """Returns the size that the true boxes are measured in. The input may be a scaled copy of the image."""
        width, height = origin.size
        if width is None or height is None:
            if image.size is None:
                raise self.broken(f"{self.keys.title} needs the 'width' and 'height' of {image.name}")
            return image.size
        across, down = image.size or (width, height)
        if abs(height - width * down / across) > 1 + _ASPECT_TOLERANCE * height:
            advice = "; photos are turned upright by their EXIF tags" if (down, across) == (width, height) else ""
            raise self.broken(
                f"{origin.source} is {width}x{height}, and {across:g}x{down:g} in {self.keys.title}{advice}"
            )
        return across, down

    def scores(self, frames: Sequence[ScoredFrame]) -> Scores:
        names, counts, missed, extra = self._classes.names, Counter[str](), Counter[str](), Counter[str]()
        numbers, order, labels = array("d"), array("q"), dict[str, None]()
        for frame in frames:
            finding, image = frame.finding, self._images[position := self._positions[frame.source]]
            numbers.extend(finding["boxes"])
            order.extend([position] * (len(finding["boxes"]) // 4))
            if finding["label"]:
                labels[finding["label"]] = None
            counts.update(box.category for box in image.boxes if not box.is_crowd)
            wrong = {
                "missed": Counter(image.boxes[at].category for at in finding["missed"]),
                "extra": Counter(names[box[0]] for box in finding["extra"]),
            }
            missed.update(wrong["missed"])
            extra.update(wrong["extra"])
            if reasons := [f"{how}: {_listed(each)}" for how, each in wrong.items() if each]:
                self.add_wrong(frame, sum(each.total() for each in wrong.values()), "; ".join(reasons))
        if not counts:
            return Scores(AccuracyResult(), problem=f"{self.keys.title} has no boxes in the files that were read")
        table = np.frombuffer(numbers).reshape(-1, 4)
        # Equal scores go by their images' ids, whatever the order of the input.
        table = table[np.lexsort((np.asarray(order), -table[:, 1], table[:, 0]))]
        starts, precisions = np.searchsorted(table[:, 0], range(len(names) + 1)), {}
        for at, name in enumerate(names):
            if counts[name]:
                right, on_crowd = table[starts[at] : starts[at + 1], 2:].T.astype(int)
                precisions[name] = average_precisions(right, on_crowd, counts[name])
        classes = [
            ClassScore(name, float(np.mean(own)), counts[name], f"{missed[name]} missed, {extra[name]} extra")
            for name, own in precisions.items()
        ]
        means = np.mean(list(precisions.values()), axis=0)
        result = AccuracyResult(map=float(means.mean()), map50=float(means[0]), frames=len(frames), classes=classes)
        return Scores(result, problem=self._classes.mismatch(labels) if labels and not numbers else "")

    def marked(self, picture: Array, source: str, finding: Finding) -> Array:
        from PIL import Image, ImageDraw

        true = self._images[self._positions[source]].boxes
        boxes = [
            (_FOUND, "", box.bbox) for at, box in enumerate(true) if not box.is_crowd and at not in finding["missed"]
        ]
        boxes += [(_MISSED, true[at].category, true[at].bbox) for at in finding["missed"]]
        boxes += [(_EXTRA, self._classes.names[category], bbox) for category, *bbox in finding["extra"]]
        pen = ImageDraw.Draw(image := Image.fromarray(picture))
        for colour, label, bbox in boxes:
            corners = np.cumsum(np.reshape(bbox, (2, 2)), axis=0) / finding["size"]
            left, top, right, bottom = (np.sort(corners, axis=0).clip(0, 1) * np.subtract(image.size, 1)).ravel()
            pen.rectangle((left, top, right, bottom), outline=colour, width=2)
            pen.text((left + 3, top + 1), label.encode("ascii", "replace").decode()[:40], colour)
        return np.asarray(image)


def _listed(counts: Counter[str]) -> str:
    return examples(f"{name} ({count})" if count > 1 else name for name, count in counts.most_common())
