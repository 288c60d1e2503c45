"""Mean intersection over union, against a mask of class numbers for each input file."""

import base64
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

import numpy as np

from runner import limits
from runner.accuracy.keys import AccuracyKeys
from runner.accuracy.scorer import Finding, ScoredFrame, Scorer, Scores
from runner.errors import os_problem, shown
from runner.frames.frames import Frames, FramesOrRecord, stem_of
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import InputFile
from runner.frames.sources.opening import open_reader
from runner.frames.sources.reader import BadFile
from runner.frames.spec import Array, FrameSpec, TensorSpec, as_plane
from runner.keys.number_files import read_npy
from runner.result import AccuracyResult, ClassScore
from runner.rounding import ceil_div
from runner.stages.core.base import Stage
from runner.storage.spill import SpillList, SpillSet
from runner.storage.template import Template

_NO_CLASS = -1  # In place of the output of a frame that has none.
_WHITE = 255
_SKETCH_SIDE = 160  # A finding keeps the output at this size, for the report.
_WRONG = (255, 40, 60)


def class_map_problem(spec: FrameSpec) -> str | None:
    """Returns why frames of this spec cannot be compared with masks, or None if they can."""
    if as_plane(spec) and np.dtype(spec.dtype).kind in "iu":
        return None
    return f"masks are compared with a whole number for each pixel, as argmax makes, not with {spec}"


class MaskScorer(Scorer):
    """Scores maps of classes.

    A finding's `pairs` has three numbers for each pair: the true value, the output's value and their number of pixels.
    Its `sketch` is a small copy of the output, for the report.
    """

    def __init__(self, keys: AccuracyKeys, files: Sequence[InputFile], maker: Stage | None) -> None:
        super().__init__(keys, files, maker)
        assert keys.truth is not None
        self._template, self._masks = Template(keys.truth), SpillSet(keys.files())
        wanted = SpillSet(self._path(file.source) for file in files)
        without_truth = SpillList(file.source for file in files if not self.has_truth(file.source))
        without_file = SpillList(shown(path) for path in self._masks if path not in wanted)
        self.check_pairing(len(files) - len(without_truth), without_truth, without_file)
        self._ignored = keys.ignore
        self._is_truth_binary = self._is_output_binary = False  # If so, its 255 stands for the class 1.

    def has_truth(self, source: str) -> bool:
        return self._path(source) in self._masks

    def finding(self, source: str, item: FramesOrRecord | None) -> Finding:
        true = self._mask(source)
        made = self._class_map(item, true) if item else np.full(true.shape, _NO_CLASS)
        # Each pair of a true and an output class gets one code. The output's are raised by 1 to include _NO_CLASS.
        kinds = int(made.max()) + 2
        codes = true.astype(np.int64).ravel() * kinds + (made.astype(np.int64).ravel() + 1)
        # Class maps have long runs of one value, and sorting only those is many times as fast.
        starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
        values, which = np.unique(codes[starts], return_inverse=True)
        if len(values) > limits.CLASS_PAIRS:
            raise self.broken(
                f"{shown(self._path(source))} and its output have more than {limits.CLASS_PAIRS} pairs of classes, "
                "so one of them is not a map of classes"
            )
        counts = np.bincount(which, np.diff(starts, append=len(codes))).astype(np.int64)
        sketch = zlib.compress(_sampled(made, _sketch_shape(true)).astype("<i4").tobytes(), 1)
        pairs = np.stack([values // kinds, values % kinds - 1, counts], axis=1).ravel().tolist()
        return {"pairs": pairs, "sketch": base64.b64encode(sketch).decode()}

    def _class_map(self, item: FramesOrRecord, true: Array) -> Array:
        if not isinstance(item, Frames):
            raise self.wrong_output(item.origin, "the value is a record, and masks are compared with a map of classes")
        if problem := class_map_problem(item.spec):
            raise self.wrong_output(item.origin, problem)
        plane = as_plane(item.spec)
        assert plane is not None
        if (plane.height, plane.width) != true.shape:
            sizes = f"the output is {plane.width}x{plane.height}, and its mask {true.shape[1]}x{true.shape[0]}"
            raise self.wrong_output(item.origin, f"{sizes}; end with 'resize: {{like: source, method: nearest}}'")
        made = item.array(0).reshape(true.shape)
        if not 0 <= made.min() <= made.max() < limits.CLASSES:
            raise self.wrong_output(item.origin, f"the output has classes outside 0 to {limits.CLASSES - 1}")
        return made

    def _path(self, source: str) -> str:
        return self._template.render(stem_of(source))

    def _mask(self, source: str) -> Array:
        path = self._path(source)
        try:
            return _read_mask(path)
        except BadFile as problem:
            raise self.broken(f"{shown(path)} {problem}") from None
        except OSError as error:
            raise self.broken(os_problem(error)) from None

    def scores(self, frames: Sequence[ScoredFrame]) -> Scores:
        notes = self._detect_binary_masks(frames)
        confusion = defaultdict[int, Counter[int]](Counter)
        for frame in frames:
            pixels, wrong = 0, Counter[tuple[int, int]]()
            for true, made, count in self._pairs(frame):
                confusion[true][made] += count
                pixels += count
                wrong[true, made] += count * (true != made)
            if share := wrong.total() / (pixels or 1):
                true, made = wrong.most_common(1)[0][0]
                reason = f"{100 * share:.3g}% of pixels are wrong, most often {_named(made)} for class {true}"
                self.add_wrong(frame, share, reason)
        if not confusion:
            return Scores(AccuracyResult(), problem=f"every pixel of the masks is {self._ignored}, which is ignored")
        predicted, classes = Counter[int](), []
        for row in confusion.values():
            predicted.update(row)
        for number in sorted({*confusion, *predicted} - {_NO_CLASS, self._ignored}):
            row, right = confusion[number], confusion[number][number]
            mistakes = [(made, count) for made, count in row.most_common(4) if made != number][:3]
            remark = ", ".join(f"{_named(made)} ({100 * count / row.total():.2g}%)" for made, count in mistakes)
            classes.append(
                ClassScore(str(number), right / (row.total() + predicted[number] - right), row.total(), remark)
            )
        miou = sum(each.score for each in classes) / len(classes)
        return Scores(AccuracyResult(miou=miou, frames=len(frames), classes=classes), notes)

    def _detect_binary_masks(self, frames: Sequence[ScoredFrame]) -> list[str]:
        """Takes 255 for class 1 in masks or outputs that have only 0 and 255. Returns a note if the masks are such."""
        true, made = set[int](), set[int]()
        for frame in frames:
            true.update(frame.finding["pairs"][0::3])
            made.update(frame.finding["pairs"][1::3])
        is_binary = true <= {0, _WHITE} and not (self.keys.given("ignore") and self.keys.ignore == _WHITE)
        self._is_truth_binary = is_binary
        self._is_output_binary = made <= {0, _WHITE, _NO_CLASS} and (is_binary or true <= {0, 1, self._ignored})
        if is_binary and self._ignored == _WHITE:
            self._ignored = None
        return ["the masks have only 0 and 255, so 255 is taken for class 1"] if is_binary and _WHITE in true else []

    def _as_classes(self, true: Array, made: Array) -> tuple[Array, Array]:
        if self._is_truth_binary:
            true = np.where(true == _WHITE, 1, true)
        if self._is_output_binary:
            made = np.where(made == _WHITE, 1, made)
        return true, made

    def _pairs(self, frame: ScoredFrame) -> Iterator[list[int]]:
        true, made, counts = np.reshape(frame.finding["pairs"], (-1, 3)).T
        return iter(np.stack([*self._as_classes(true, made), counts], axis=1)[true != self._ignored].tolist())

    def marked(self, picture: Array, source: str, finding: Finding) -> Array:
        mask, sketch = self._mask(source), zlib.decompress(base64.b64decode(finding["sketch"]))
        true = _sampled(mask, _sketch_shape(mask))
        is_wrong = np.not_equal(*self._as_classes(true, np.frombuffer(sketch, "<i4").reshape(true.shape)))
        is_wrong = _sampled(is_wrong & (true != self._ignored), picture.shape[:2])
        return np.where(is_wrong[..., None], 0.4 * picture + np.multiply(0.6, _WRONG), picture).astype(np.uint8)


def _named(number: int) -> str:
    return "no output" if number == _NO_CLASS else f"class {number}"


def _sketch_shape(mask: Array) -> tuple[int, ...]:
    return tuple(min(side, ceil_div(side * _SKETCH_SIDE, max(mask.shape))) for side in mask.shape)


def _sampled(values: Array, shape: Sequence[int]) -> Array:
    """Returns the nearest of `values` for each pixel of a picture of another shape."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(values.shape, shape, strict=True))
    return values[np.ix_(rows, columns)]


def _read_mask(path: str) -> Array:
    """Returns a palette image's indices, or the values in any other file. Raises BadFile or OSError."""
    with suppress(BadFile):
        return _only_frame(path, "index")
    return _only_frame(path, "rgb")


def _only_frame(path: str, palette: str) -> Array:
    if path.lower().endswith(".npy"):  # As an input, its first axis would count frames.
        mask = _read_array(path)
    else:
        with closing(open_reader(path, InputKeys.model_construct(palette=palette), photos_as="gray")) as reader:
            if reader.count != 1:
                raise BadFile(f"has {reader.count} pictures, and a mask is one")
            spec = reader.spec
            reader.read(rows := np.empty((1, spec.nbytes), np.uint8))
        mask = rows.view(spec.dtype).reshape(spec.shape)
        if mask.ndim == 3 and (mask[..., :3] != mask[..., :1]).any():
            raise BadFile("has colours, not class numbers; save it as a gray or a palette image")
        mask = mask[..., 0] if mask.ndim == 3 else mask
    if not ((mask >= 0) & (mask < limits.CLASSES)).all() or (mask.dtype.kind == "f" and (mask % 1).any()):
        raise BadFile(f"has values other than the whole numbers from 0 to {limits.CLASSES - 1}")
    return mask


def _read_array(path: str) -> Array:
    try:
        mask = read_npy(path)
    except ValueError as problem:
        raise BadFile(str(problem)) from None
    if mask.dtype.kind not in "biuf" or not mask.size or not (plane := as_plane(TensorSpec("uint8", mask.shape))):
        raise BadFile(f"holds {mask.dtype} of shape {list(mask.shape)}, and a mask is height x width numbers")
    return mask.reshape(plane.height, plane.width)
