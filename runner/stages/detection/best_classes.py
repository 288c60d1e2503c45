"""The device's part of `yolo_boxes` and `boxes`, which thresholds the scores and suppresses YOLO's boxes."""

from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
from pydantic import PrivateAttr

from runner.compute import source
from runner.compute.plan import Argument
from runner.frames.spec import Array, FrameSpec, TensorSpec
from runner.stages.core.base import DeviceStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.core.values import StageInputs
from runner.stages.detection.head import Head
from runner.stages.detection.score_columns import LEAST_SCORE, MOST_SCORE
from runner.stages.detection.survivors import LEFT_TO_HOST, MOST_PASSING, room_for, with_survivors

_GROUP = 128


class BestClasses(DeviceStage):
    """Makes the table of `ScoreColumns.best_classes`, or passes on a tensor that the host has to read itself."""

    label = "best classes"
    runs_user_code = False
    is_exact_everywhere = reads_only_specs = takes_named_tensors = is_added = True

    head_for: Callable[[StageInputs], Head]
    confidence: float
    most_overlap: float

    _head: Head = PrivateAttr()

    def bound(self, inputs: StageInputs) -> Self:
        stage = self.model_copy()
        stage._head = self.head_for(inputs)
        return stage

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        head, (rows, count) = self._head, self._head.columns.table_shape
        return TensorSpec("float32", (rows + head.lists_survivors, count), spec.playback) if head.is_on_device else spec

    def lower(self, builder: PlanBuilder) -> None:
        head, device, spec = self._head, builder.device, builder.spec
        if not head.is_on_device:
            return
        program = source.program(
            device,
            source.text("best_classes.cl", __file__),
            source.text("survivors.cl", __file__) if head.lists_survivors else "",
            IS_HALF=int(spec.dtype == "float16"),
            LEAST_SCORE=source.float_literal(LEAST_SCORE),
            MOST_SCORE=source.float_literal(MOST_SCORE),
            LEFT_TO_HOST=LEFT_TO_HOST,
            MOST_PASSING=MOST_PASSING,
        )
        count, fields, scores, is_transposed, box_fields, has_objectness, extras = head.columns
        args: tuple[Argument, ...] = (
            builder.current_buffer(),
            tables := builder.new_output(made := self.output_spec(spec)),
            *source.ints(count, fields, is_transposed, box_fields, has_objectness, scores.start, len(scores), extras),
            *source.ints(made.shape[0]),
            np.float32(self.confidence),
        )
        builder.add(source.launch_of_items(device, self.label, program, "best_classes", args, count, _GROUP))
        if head.lists_survivors:
            sizes = source.ints(count, made.shape[0] - 1, room_for(count), *head.grid_size)
            args = (tables, *sizes, np.float64(self.most_overlap).view(np.uint64))  # A device may have no doubles.
            builder.add(source.launch_of_items(device, "suppression", program, "survivors", args, 1, _GROUP))

    def reference_with(self, spec: FrameSpec, frame: Array, others: Mapping[str, Array]) -> Array:
        head = self._head
        if not head.is_on_device:
            return frame
        table = head.columns.best_classes(head.columns.by_field(frame), self.confidence)
        return with_survivors(head, table, self.most_overlap) if head.lists_survivors else table

    def completed(self, output: Array) -> Array:
        is_left = self._head.lists_survivors and output[-1, 0] == LEFT_TO_HOST
        return with_survivors(self._head, output[:-1], self.most_overlap) if is_left else output
