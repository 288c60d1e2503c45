"""What one timed run of a sweep measures."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Sample:
    """The measurements of one executor in one timed run. The times in `steps` and `launches` are seconds per frame."""

    fps: float
    frames: int
    seconds: float
    batch: int
    depth: int
    latency_p50: float
    latency_p99: float
    peak_memory: int
    device_memory: int
    steps: dict[str, float]  # The time of read, upload, each stage, download and write.
    launches: list[dict[str, Any]]  # The `label`, `kernel`, `seconds` and `flops` of each kernel launch.
    limit: str  # The step that is the bottleneck.
    host: str
