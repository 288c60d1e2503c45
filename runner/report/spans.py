"""The timed spans of a run, from which a trace is made."""

from typing import NamedTuple

TRACKS = ("read", "upload", "kernels", "download", "host", "write")


class Span(NamedTuple):
    """The time interval that one step of one batch took."""

    track: str
    name: str
    start: float  # By the monotonic clock, which all of a machine's processes share.
    end: float
    frames: int
    # On the track "host", `device` is instead the number of the pipeline's section.
    device: int = 0  # An index into the executor's devices.
    kernel: str = ""
    flops: int = 0  # Per frame.
