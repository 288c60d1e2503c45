"""Puts a pipeline's last step on the host, if it has one, in front of whatever takes its products."""

from collections.abc import Callable

from runner.frames.frames import Frames, FramesOrRecord
from runner.process.progress import Progress
from runner.stages.core.pipeline import Stages


def through_host_stage(
    stages: Stages, progress: Progress, deliver: Callable[[FramesOrRecord], None]
) -> Callable[[Frames], None]:
    """Returns the function that takes each batch from the device."""
    on_host = stages.start_on_host()
    if on_host is None:
        return deliver

    def receive(frames: Frames) -> None:
        for index in range(frames.origin.count):
            with progress.spending("compute"):
                item = on_host(frames.part(index))
            deliver(item)

    return receive
