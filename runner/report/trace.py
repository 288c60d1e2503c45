"""A run's spans in Chrome's trace format, which Perfetto opens."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runner.report.spans import TRACKS, Span


def render(spans_by_executor: Mapping[str, Sequence[Span]]) -> str:
    zero = min((span.start for spans in spans_by_executor.values() for span in spans), default=0.0)
    executors = enumerate(spans_by_executor.items(), 1)
    events = (event for pid, (name, spans) in executors for event in _events(pid, name, spans, zero))
    return '{"displayTimeUnit": "ms", "traceEvents": [\n' + ",\n".join(map(json.dumps, events)) + "\n]}\n"


def _events(pid: int, name: str, spans: Sequence[Span], zero: float) -> Iterator[dict[str, Any]]:
    def described(kind: str, tid: int, **args: object) -> dict[str, Any]:
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "ts": 0, "args": args}

    devices = 1 + max((span.device for span in spans if span.track != "host"), default=0)
    sections = sorted({span.device for span in spans if span.track == "host"})
    numbers = {"read": [0], "write": [0], "host": sections}
    tracks = [(track, number) for track in TRACKS for number in numbers.get(track, range(devices))]
    # Perfetto takes a thread's id to be unique in the whole trace.
    tids = {track: 1000 * pid + at for at, track in enumerate(tracks, 1)}
    yield described("process_name", 0, name=name)
    for (track, device), tid in tids.items():
        yield described("thread_name", tid, name=f"{track} {device}" if (track, 1) in tids else track)
        yield described("thread_sort_index", tid, sort_index=tid)
    reached = dict.fromkeys(tids.values(), 0)
    for span in spans:
        # A device's clock is only roughly aligned with the host's, and a viewer drops slices that overlap.
        tid = tids[span.track, span.device]
        start = max(round((span.start - zero) * 1e6), reached[tid])
        reached[tid] = max(round((span.end - zero) * 1e6), start)
        args: dict[str, object] = {"frames": span.frames, **({"kernel": span.kernel} if span.kernel else {})}
        if span.flops and span.end > span.start:
            args["GFLOP/s"] = round(span.flops * span.frames / (span.end - span.start) / 1e9, 1)
        yield {
            "ph": "X",
            "name": span.name,
            "cat": span.track,
            "pid": pid,
            "tid": tid,
            "ts": start,
            "dur": reached[tid] - start,
            "args": args,
        }
