"""Runs the host's work for one node of a pipeline on each batch."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from functools import lru_cache, partial

from runner.engine.batch import Batch, FrameState
from runner.errors import RunnerError
from runner.frames.frames import Frames
from runner.frames.results import Item
from runner.frames.spec import FrameSpec
from runner.stages.core.base import Stage
from runner.stages.core.host import HostContext, HostFrame, HostStage
from runner.stages.core.pipeline import Stages

_SIZES_KEPT = 256


class NodeStep(ABC):
    """The work of one node between two sections. A SectionRunner chains those of a section."""

    def __init__(self, stages: Stages, number: int) -> None:
        self.number, self.node = number, stages.nodes[number]
        self.label = self.node.stage.label
        self.state_key = str(stages.stored_number(number))  # The name of its state in a checkpoint.
        self._is_stored = number in stages.stored
        self._inputs_for = lru_cache(_SIZES_KEPT)(partial(stages.inputs_of, number))

    @abstractmethod
    def run(self, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        """Yields every one of the frames in order, the dropped ones too, once it has made their values.

        It works only as its frames are taken, so that a slow last stage's results are written one by one.
        """

    def state(self) -> bytes | None:
        """Returns what a checkpoint must hold of it, or None if it remembers nothing."""
        return None

    def resume(self, state: bytes) -> None:  # noqa: B027 (most steps remember nothing)
        pass

    def close(self) -> None:  # noqa: B027
        pass

    def _host_frame(self, batch: Batch, frame: FrameState, given: Item) -> HostFrame:
        if not (self.node.others or self._is_stored):
            return HostFrame(frame.origin, given, {})
        others = {name: batch.item(value, frame) for name, value in self.node.others_read.items()}
        restarted = tuple(name for name, value in self.node.others.items() if value in frame.restarted_delays)
        if not self._is_stored:
            return HostFrame(frame.origin, given, others, restarted_delays=restarted)
        out = batch.rows(self.number)[frame.row : frame.row + 1]
        return HostFrame(frame.origin, given, others, out, batch.plan.values[self.number][1], restarted)

    def _keep(self, frame: FrameState, given: HostFrame, result: Item | None) -> None:
        if result is None:
            frame.is_dropped = True
        elif given.out is None or given.out_spec is None:
            frame.items[self.number] = result
        elif (data := require_spec(self.node.stage, result, given.out_spec).data) is not given.out:
            given.out[:] = data


def require_spec(stage: Stage, result: Item, spec: FrameSpec) -> Frames:
    """Returns what a stage made on the host, or raises RunnerError if later stages were planned for another spec."""
    if isinstance(result, Frames) and (result.spec.dtype, result.spec.shape) == (spec.dtype, spec.shape):
        return result
    found = result.spec if isinstance(result, Frames) else "no image or tensor"
    problem = f"it made {found} of {result.origin.description}, and a later stage expects {spec}"
    raise RunnerError(f"{problem}; a python stage says in 'output' what it returns", stage.place())


class HostStageStep(NodeStep):
    """Calls a HostStage on each frame that has not been dropped."""

    def __init__(self, stages: Stages, number: int, notes: dict[str, str]) -> None:
        super().__init__(stages, number)
        stage = self.node.stage
        assert isinstance(stage, HostStage)
        self._keeps_state = stage.keeps_state
        is_written_at_once = not stages.is_inner and stages.sections[-1].on_host[-1:] == [number]
        is_ready = any(section.on_host[:1] == [number] for section in stages.sections)
        context = HostContext(self._inputs_for, self._is_stored, not is_written_at_once, is_ready, notes.setdefault)
        self._step = stage.start(context)

    def run(self, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        pending = deque[tuple[FrameState, HostFrame | None]]()

        def inputs() -> Iterator[HostFrame]:
            for frame in frames:
                given = None if frame.is_dropped else self._host_frame(batch, frame, batch.item(self.node.given, frame))
                pending.append((frame, given))
                if given:
                    yield given

        for result in self._step.run(inputs()):
            frame, given = pending.popleft()
            while given is None:
                yield frame
                frame, given = pending.popleft()
            self._keep(frame, given, result)
            yield frame
        yield from (frame for frame, _ in pending)

    def state(self) -> bytes | None:
        return self._step.state() if self._keeps_state else None

    def resume(self, state: bytes) -> None:
        self._step.resume(state)

    def close(self) -> None:
        self._step.close()
