"""The host's part of `yolo_boxes` and `boxes`, which turns the candidates that pass the threshold into records."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from runner import limits
from runner.frames.frames import Frames, Origin, Record
from runner.frames.placements import transformed, transformed_points
from runner.frames.spec import Array, FrameSpec, as_image
from runner.stages.core.boxes import Box, frame_error
from runner.stages.core.host import HostContext, HostFrame, HostStep
from runner.stages.detection.head import TENSOR, Head, Misread
from runner.stages.detection.instance_masks import MASKS, instance_masks
from runner.stages.detection.score_columns import BOX, CLASS, SCORE, is_out_of_range
from runner.stages.detection.suppression import unsuppressed
from runner.stages.detection.survivors import listed_survivors

if TYPE_CHECKING:
    from runner.stages.detection.base import DetectionStage

_SIZES_KEPT = 256
_FRAMES_AT_ONCE, _CANDIDATES_AT_ONCE = 256, 8192
_EXTRAS = BOX + 4


class _Passed(NamedTuple):
    """The candidates of consecutive frames that the threshold has let through. Arrays have them along the last axis."""

    origins: Sequence[Origin]
    prototypes: Array | None  # A frame that has these is alone.
    frames: Array  # The index of each candidate's frame.
    positions: Array
    columns: Array  # Of the table.
    are_survivors: bool  # Whether the device has already suppressed boxes, and sorted those of each frame.

    def in_parts(self) -> Iterator["_Passed"]:
        """Yields consecutive frames with few enough candidates that the time-out sees their results in time."""
        first = start = 0
        while first < len(self.origins):
            is_last = start + _CANDIDATES_AT_ONCE >= len(self.frames)
            after = len(self.origins) if is_last else int(self.frames[start + _CANDIDATES_AT_ONCE]) + 1
            own = slice(start, int(np.searchsorted(self.frames, after)))
            arrays = self.frames[own] - first, self.positions[own], self.columns[:, own]
            yield _Passed(self.origins[first:after], self.prototypes, *arrays, self.are_survivors)
            first, start = after, own.stop


class _Candidates(NamedTuple):
    """Candidates of several frames. Each array has them along its last axis."""

    frames: Array
    classes: Array
    scores: Array
    boxes: Array  # Rows of cx, cy, w and h, in the head's units.
    extras: Array

    def only(self, indices: Array) -> "_Candidates":
        return _Candidates(*(each.take(indices, axis=-1) for each in self))


class DetectionStep(HostStep):
    """Decodes several frames at once where it can, since NumPy's calls would otherwise cost more than the network."""

    def __init__(self, stage: "DetectionStage", context: HostContext) -> None:
        self._stage, self._context = stage, context
        self._head_for = lru_cache(_SIZES_KEPT)(lambda spec: stage.head_for(context.inputs_for(spec)))

    def run(self, frames: Iterator[HostFrame]) -> Iterator[Record]:
        for spec, alike in groupby(frames, lambda frame: frame.origin.spec):
            head = self._head_for(spec)
            while group := self._group(alike):
                with np.errstate(all="ignore"):
                    passed = self._passed(head, group)
                for part in passed.in_parts():
                    with np.errstate(all="ignore"):
                        records = self._records(spec, head, part)
                    yield from records

    def _group(self, frames: Iterator[HostFrame]) -> list[HostFrame]:
        """Takes as many of the frames as are worth decoding together."""
        group = list(islice(frames, 1))
        if group and self._context.is_ready and MASKS not in group[0].others:
            group += islice(frames, _FRAMES_AT_ONCE - 1)
        return group

    def _passed(self, head: Head, frames: Sequence[HostFrame]) -> _Passed:
        """Searches all the frames' tables together, since each call of NumPy has to queue for the GIL again."""
        listed = None
        if head.lists_survivors:
            given = [cast(Frames, frame.given) for frame in frames]
            whole = _stacked([each.data for each in given]).view(np.float32).reshape(-1, *given[0].spec.shape)
            stack, listed = whole[:, :-1], listed_survivors(whole[:, -1])
        else:
            stack = _stacked([self._table(head, frame) for frame in frames])
        owners, positions = listed or np.divmod(np.flatnonzero(stack[:, CLASS] >= 0), stack.shape[2])
        if len(owners) and not head.is_checked:
            self._table(head, frames[owners[0]])
        prototypes = cast(Frames, item).array(0) if (item := frames[0].others.get(MASKS)) else None
        origins = [frame.origin for frame in frames]
        return _Passed(origins, prototypes, owners, positions, stack[owners, :, positions].T, listed is not None)

    def _table(self, head: Head, frame: HostFrame) -> Array:
        """Returns a frame's table, and checks it as a whole if it is the first in which a candidate passes."""
        arrays = {name: cast(Frames, item).array(0) for name, item in {**frame.others, TENSOR: frame.given}.items()}
        try:
            table = head.table(arrays)
            if not head.is_checked and (columns := table[:, table[CLASS] >= 0]).size:
                self._check_scores(head, frame.origin, columns)
                head.check_table(table)
                head.is_checked = True
        except Misread as misread:
            raise frame_error(frame.origin, misread.problem, self._stage.place(misread.key)) from None
        return table

    def _check_scores(self, head: Head, origin: Origin, columns: Array) -> None:
        if (wrong := columns[:, is_out_of_range(columns[SCORE])]).size:
            problem = f"a score is {wrong[SCORE, abs(wrong[SCORE]).argmax()]:.4g}, which is not from 0 to 1"
            place = self._stage.place(self._stage.key_of_scores)
            raise frame_error(origin, f"{problem}; {head.advice_on_scores(wrong)}", place)

    def _records(self, spec: FrameSpec, head: Head, passed: _Passed) -> list[Record]:
        origins, kept = passed.origins, self._kept(head, passed)
        placement = self._context.inputs_for(spec).others[TENSOR].placement
        to_source, starts = placement / (*head.size, 1), np.searchsorted(kept.frames, range(len(origins) + 1))
        points_a_box = len(kept.extras) // head.point_fields if head.point_fields else 0
        self._check_limits(passed, np.diff(starts), points_a_box)
        rows = transformed(kept.boxes.T, to_source)
        self._note_boxes_outside(origins, kept.frames, rows)
        classes, numbers = (kept.classes + head.first_class).tolist(), np.vstack([kept.scores.clip(0, 1), rows.T])
        labels = map(head.names.__getitem__ if head.names else str, classes)
        # A list for each field is far less work for the garbage collector than a list for each box.
        boxes: list[Box] = [
            {"index": index, "label": label, "score": score, "cx": cx, "cy": cy, "w": w, "h": h}
            for index, label, score, cx, cy, w, h in zip(classes, labels, *_listed(numbers), strict=True)
        ]
        if head.point_fields:
            points = kept.extras.T.reshape(len(boxes), points_a_box, head.point_fields)
            for box, own in zip(boxes, self._key_points(origins, kept.frames, points, to_source), strict=True):
                box["keypoints"] = own
        if passed.prototypes is not None:
            size = (image.width, image.height) if (image := as_image(spec)) else head.size
            masks = instance_masks(passed.prototypes, kept.extras.T, rows, placement, size)
            for box, mask in zip(boxes, masks, strict=True):
                box["mask"] = mask
        spans = zip(origins, pairwise(starts.tolist()), strict=True)
        return [Record(origin, {"boxes": boxes[start:end]}) for origin, (start, end) in spans]

    def _kept(self, head: Head, passed: _Passed) -> _Candidates:
        """Returns the candidates that survive non-maximum suppression, by frame and with the best of each first."""
        table = passed.columns.astype(float, order="C")
        if len(wrong := passed.frames[is_out_of_range(table[SCORE])]):
            self._check_scores(head, passed.origins[wrong[0]], passed.columns[:, passed.frames == wrong[0]])
        boxes = head.boxes(table[BOX:_EXTRAS], passed.positions)
        found = _Candidates(passed.frames, table[CLASS].astype(np.int64), table[SCORE], boxes, table[_EXTRAS:])
        if passed.are_survivors:
            return found
        is_finite = np.isfinite(table).all(axis=0) & np.isfinite(found.boxes.astype(np.float32)).all(axis=0)
        if not is_finite.all():
            where = passed.origins[found.frames[is_finite.argmin()]].description
            self._note("not finite", f"left out boxes with NaN or an infinity in them, first in {where}")
            found = found.only(np.flatnonzero(is_finite))
        groups = found.classes * len(passed.origins) + found.frames
        kept = unsuppressed(found.boxes, groups, found.scores, self._stage.most_overlap)
        return found.only(kept[np.lexsort((-found.scores[kept], found.frames[kept]))])

    def _key_points(self, origins: Sequence[Origin], owners: Array, points: Array, to_source: Array) -> list[Any]:
        """Returns a list of `{x, y, score}` for each box, from an array of boxes x points x their fields."""
        places, scores = transformed_points(points[..., :2], to_source), points[..., 2:]
        if not scores.size:
            return [[{"x": x, "y": y} for x, y in own] for own in _listed(places)]
        if len(wrong := np.argwhere(is_out_of_range(scores))):
            problem = f"a key point has the score {scores[tuple(wrong[0])]:.4g}, which is not from 0 to 1"
            advice = "check the number of points, and give 'labels' if each has only x and y"
            raise frame_error(origins[owners[wrong[0, 0]]], f"{problem}; {advice}", self._stage.place("keypoints"))
        listed = _listed(np.concatenate([places, scores.clip(0, 1)], axis=2))
        return [[{"x": x, "y": y, "score": score} for x, y, score in own] for own in listed]

    def _check_limits(self, passed: _Passed, boxes: Array, points_a_box: int) -> None:
        """`boxes` has the number of boxes in each frame."""
        fullest, most_boxes = passed.origins[int(boxes.argmax())], int(boxes.max())
        for noun, count, most in (
            ("boxes", most_boxes, limits.BOXES),
            ("key points", most_boxes * points_a_box, limits.KEY_POINTS),
            ("masks", 0 if passed.prototypes is None else most_boxes, limits.MASKS),
        ):
            if count > most:
                problem = f"there are {count} {noun}, and the limit is {most}; raise 'confidence'"
                raise frame_error(fullest, problem, self._stage.place("confidence"))

    def _note_boxes_outside(self, origins: Sequence[Origin], owners: Array, rows: Array) -> None:
        centres, sides = rows[:, :2], abs(rows[:, 2:])
        inside = (centres + sides / 2).clip(0, 1) - (centres - sides / 2).clip(0, 1)
        if len(outside := owners[2 * inside.prod(axis=1) < sides.prod(axis=1)]):
            counts = f"{(outside == outside[0]).sum()} of {(owners == outside[0]).sum()}"
            where, keys = origins[outside[0]].description, self._stage.keys_of_geometry
            self._note(
                "outside", f"found boxes that lie mostly outside the image, first {counts} in {where}; check {keys}"
            )

    def _note(self, kind: str, text: str) -> None:
        self._context.note(f"{self._stage.place()} {kind}", f"{self._stage.label} {text}")


def _stacked(tables: Sequence[Array]) -> Array:
    """Returns the tables as one array, which is no copy if they are the consecutive rows of a batch."""
    first, last = tables[0], tables[-1]
    is_one_batch = first.base is not None and all(each.base is first.base for each in tables)
    if is_one_batch and last.ctypes.data - first.ctypes.data == (len(tables) - 1) * first.nbytes:
        return as_strided(first, (len(tables), *first.shape), (first.nbytes, *first.strides))
    return np.stack(tables)


def _listed(numbers: Array) -> list[Any]:
    listed: list[Any] = numbers.astype(np.float32).tolist()
    return listed
