"""Puts a pipeline's last step on the host, if it has one, in front of whatever takes its products."""

from collections.abc import Callable

from runner.execution.pulse import Pulse
from runner.frames.frames import Frames, Product
from runner.stages.pipeline import Stages


def through_host_stage(stages: Stages, pulse: Pulse, deliver: Callable[[Product], None]) -> Callable[[Frames], None]:
    """Returns the function that takes each batch from the device."""
    on_host = stages.start_on_host()
    if on_host is None:
        return deliver

    def receive(frames: Frames) -> None:
        for index in range(frames.origin.count):
            with pulse.spending("compute"):
                product = on_host(frames.part(index))
            deliver(product)

    return receive
