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
    device: int = 0  # An index into the executor's devices, or on the track "host" into the pipeline's sections.
    kernel: str = ""
    flops: int = 0  # Per frame.
