"""The step that a pipeline gains where an output's file cannot hold its pixel format."""

from collections.abc import Callable

import numpy as np
from pydantic import PrivateAttr

from runner.errors import Place
from runner.frames.frames import Frames
from runner.frames.spec import ImageSpec
from runner.stages.convert import Convert


class ConvertForOutput(Convert):
    """Converts each frame to the spec that the output's file can hold, which `held` returns for the frame's own."""

    _held: Callable[[ImageSpec], ImageSpec] = PrivateAttr()

    @classmethod
    def to(cls, held: Callable[[ImageSpec], ImageSpec], place: Place) -> "ConvertForOutput":
        stage = cls.model_construct()
        stage._held, stage._place = held, place
        return stage

    def on_host(self, frames: Frames) -> Frames:
        """Makes the same bytes as the device, for frames whose format was not known when the pipeline was built."""
        rows = [
            self.reference(frames.spec, frames.array(at)).reshape(-1).view(np.uint8) for at in range(len(frames.data))
        ]
        return Frames(frames.origin, self.output_spec(frames.spec), np.stack(rows))

    def _target(self, source: ImageSpec) -> ImageSpec:
        return self._held(source)
