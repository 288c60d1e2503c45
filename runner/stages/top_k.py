import math
from functools import cache
from typing import Annotated

import numpy as np

from runner.frames.frames import Frames, Record
from runner.frames.spec import Array, FrameSpec
from runner.keys.kinds import Flag, whole
from runner.keys.model import key
from runner.stages.core.host import HostContext, HostFrame, HostStep
from runner.stages.core.labels import LabellingStage
from runner.stages.core.values import StageInputs


class TopK(LabellingStage):
    """Makes a record of the best classes: `{"top": [{"index", "label", "score"}]}`. Ties go to the lower index."""

    label = "top_k"
    record_fields = ("top",)
    runs_user_code = False

    k: Annotated[int, whole(1)] = key("The number of classes to list. A model with fewer classes lists them all.", 5)
    softmax: Flag = key("Applies softmax first, which turns the scores into probabilities.", False)

    def check_input(self, inputs: StageInputs) -> None:
        self.class_names(self._classes(inputs.spec))

    def start(self, context: HostContext) -> HostStep:
        names_for = cache(lambda spec: self.class_names(self._classes(spec)))

        def record(given: HostFrame) -> Record:
            frame = given.given
            assert isinstance(frame, Frames)
            names, values = names_for(frame.spec), frame.array(0).reshape(-1).astype(float)
            best = _best(values, min(self.k, len(values)))
            scores = (softmax(values) if self.softmax else values)[best].astype(np.float32)
            top = [
                # JSON has no NaN or infinity.
                {"index": index, "label": names[index], "score": score if math.isfinite(score) else None}
                for index, score in zip(best.tolist(), scores.tolist(), strict=True)
            ]
            return Record(frame.origin, {"top": top})

        return HostStep(record)

    def _classes(self, spec: FrameSpec) -> int:
        if max(spec.shape) != spec.count:
            raise self.error(f"takes one score for each class, not {spec}; argmax makes a class map")
        return spec.count


def softmax(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        powers = np.exp(values - values.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _best(values: Array, count: int) -> Array:
    """Returns the indices of the `count` largest values. A NaN ranks first, so that a broken network is noticed."""
    ranks = np.where(np.isnan(values), -np.inf, -values)
    contenders = np.flatnonzero(ranks <= np.partition(ranks, count - 1)[count - 1])
    return contenders[np.argsort(ranks[contenders], kind="stable")[:count]]
