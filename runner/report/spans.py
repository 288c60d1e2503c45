"""Span: a stretch of time that one step of one batch took."""

from typing import NamedTuple

TRACKS = ("read", "upload", "kernels", "download", "write")


class Span(NamedTuple):
    track: str
    name: str
    start: float  # By the monotonic clock, which all of a machine's processes share.
    end: float
    frames: int
    device: int = 0  # Which of the executor's.
    kernel: str = ""
    flops: int = 0  # Of one frame.
