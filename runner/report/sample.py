"""What one timed run of a sweep measures."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Sample:
    """One timed run. Times by step are seconds a frame."""

    fps: float
    frames: int
    seconds: float
    batch: int
    depth: int
    latency_p50: float
    latency_p99: float
    peak_memory: int
    device_memory: int
    steps: dict[str, float]  # Read, upload, each stage, download and write.
    launches: list[dict[str, Any]]  # The `label`, `kernel`, `seconds` and `flops` of each.
    limit: str
    host: str
