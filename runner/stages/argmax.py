from typing import Annotated

import numpy as np

from runner.frames.spec import Array, FrameSpec, TensorSpec
from runner.keys.kinds import whole
from runner.keys.model import key
from runner.stages.core.base import DeviceStage
from runner.stages.core.builder import PlanBuilder

_MAX_CLASSES = 2**24  # The kernel holds the index in a float32.


class Argmax(DeviceStage):
    """Makes a class map: the index of the largest value along an axis. Ties go to the lower, and a NaN wins."""

    label = "argmax"
    runs_user_code = False
    is_exact_everywhere = True

    axis: Annotated[int, whole(-8, 7)] = key(
        "The axis to find the largest value along. It counts the axes of one frame, without a batch axis.", 0
    )

    def output_spec(self, spec: FrameSpec) -> TensorSpec:
        if not -len(spec.shape) <= self.axis < len(spec.shape):
            raise self.error(f"{spec} has the axes 0 to {len(spec.shape) - 1}, not {self.axis}", "axis")
        shape = list(spec.shape)
        classes = shape.pop(self.axis)
        if classes > _MAX_CLASSES or spec.dtype in ("float64", "uint64"):
            raise self.error(f"takes up to {_MAX_CLASSES} classes, of any type but float64 and uint64, not {spec}")
        return TensorSpec(np.min_scalar_type(classes - 1).name, tuple(shape) or (1,), spec.playback)

    def lower(self, builder: PlanBuilder) -> None:
        from runner.nn import ops
        from runner.nn.kernels import loops
        from runner.nn.views import View, dense_strides

        input_spec, output_spec = builder.spec, self.output_spec(builder.spec)
        axis = self.axis % len(input_spec.shape)
        x = View(builder.current_buffer(), input_spec.dtype, input_spec.shape, dense_strides(input_spec.shape))
        kept_shape = x.along(axis, 1).shape
        out = View(builder.new_output(output_spec), output_spec.dtype, kept_shape, dense_strides(kept_shape))
        builder.add(loops.argmax(ops.ArgReduce(axis), x, out).launch(self.label, builder.device))

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        output_spec = self.output_spec(spec)
        return frame.argmax(self.axis).astype(output_spec.dtype).reshape(output_spec.shape)
