"""Parses the device names of a job, such as `gpu:0` and `cpu:2-5`."""

import re
from dataclasses import dataclass
from typing import Any

from runner.errors import choose_from
from runner.keys.kinds import Kind
from runner.keys.tree import described

KINDS = ("cpu", "gpu", "accel")


@dataclass(frozen=True)
class DeviceName:
    kind: str
    numbers: range | None  # None stands for all devices of that kind.


def read_devices(value: Any) -> tuple[DeviceName, ...]:
    """Parses the value of `devices`. Returns an empty tuple for `auto`."""
    words: list[str] = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict) and len(item) == 1:
            kind, number = next(iter(item.items()))
            raise ValueError(f"write {kind}:{number}, with no space after the colon")
        words += re.split(r"[\s,]+", str(item).strip().lower()) if item is not None else []
    if words == ["auto"]:
        return ()
    if not words or "auto" in words:
        raise ValueError(f"expected auto on its own, or devices such as gpu:0 and cpu:2-5, not {described(value)}")
    return tuple(map(_read_device, words))


def _read_device(word: str) -> DeviceName:
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,6})(?:-([0-9]{1,6}))?)?", word)
    if not match:
        raise ValueError(f"'{word}' is not a device; write one as gpu:0, cpu:2-5, cpu or auto")
    kind, first, last = match.groups()
    if kind not in KINDS:
        advice = "did you mean 'gpu'?" if kind == "cuda" else choose_from(kind, (*KINDS, "auto"))
        raise ValueError(f"'{word}' is not a device; {advice}")
    if last and int(last) < int(first):
        raise ValueError(f"'{word}' counts down; write {kind}:{last}-{first}")
    return DeviceName(kind, range(int(first), int(last or first) + 1) if first else None)


DEVICES = Kind(read_devices, "auto, gpu:0, cpu:2-5, or a list", {"type": ["string", "array"]})
