"""The device's part of `yolo_boxes` and `boxes`, which thresholds the scores."""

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

_GROUP = 128


class BestClasses(DeviceStage):
    """Makes the table of `ScoreColumns.best_classes`, or passes on a tensor that the host has to read itself."""

    label = "best classes"
    runs_user_code = False
    is_exact_everywhere = reads_only_specs = takes_named_tensors = is_added = True

    head_for: Callable[[StageInputs], Head]
    confidence: float

    _head: Head = PrivateAttr()

    def bound(self, inputs: StageInputs) -> Self:
        stage = self.model_copy()
        stage._head = self.head_for(inputs)
        return stage

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        head = self._head
        return TensorSpec("float32", head.columns.table_shape, spec.playback) if head.is_on_device else spec

    def lower(self, builder: PlanBuilder) -> None:
        if not self._head.is_on_device:
            return
        device, spec, columns = builder.device, builder.spec, self._head.columns
        program = source.program(
            device,
            source.text("best_classes.cl", __file__),
            IS_HALF=int(spec.dtype == "float16"),
            LEAST_SCORE=source.float_literal(LEAST_SCORE),
            MOST_SCORE=source.float_literal(MOST_SCORE),
        )
        count, fields, scores, is_transposed, box_fields, has_objectness, extras = columns
        args: tuple[Argument, ...] = (
            builder.current_buffer(),
            builder.new_output(self.output_spec(spec)),
            *source.ints(count, fields, is_transposed, box_fields, has_objectness, scores.start, len(scores), extras),
            np.float32(self.confidence),
        )
        builder.add(source.launch_of_items(device, self.label, program, "best_classes", args, count, _GROUP))

    def reference_with(self, spec: FrameSpec, frame: Array, others: Mapping[str, Array]) -> Array:
        columns = self._head.columns
        return columns.best_classes(columns.by_field(frame), self.confidence) if self._head.is_on_device else frame
