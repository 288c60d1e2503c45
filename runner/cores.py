"""Counts the cores that this process can keep busy. A container's CPU quota can make that less than its affinity."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Returns the number of threads to give a pool: the cores of this process's affinity, limited by the CPU quota."""
    cores = len(os.sched_getaffinity(0))
    return min(cores, cpu_quota() or cores)


@cache
def cpu_quota(proc: Path = Path("/proc/self")) -> int | None:
    """Returns the tightest quota of this process's control groups and their ancestors, rounded up to whole cores."""
    quotas = []
    with suppress(OSError, ValueError):  # Without these files there is no quota to be found.
        for folder in _control_groups(proc):
            with suppress(OSError, ValueError):  # The group has no CPU controller, or its quota is "max".
                quota, period = map(int, _bandwidth(folder))
                if quota > 0 and period > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _bandwidth(folder: Path) -> list[str]:
    """Returns a group's quota and period, from the files of cgroup v2 or else of v1."""
    if (folder / "cpu.max").exists():
        return (folder / "cpu.max").read_text().split()
    return [(folder / name).read_text() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]


def _control_groups(proc: Path) -> Iterator[Path]:
    """Yields the folder of each group that can limit this process's CPU time, as far up as they are mounted."""
    own: dict[str, PurePosixPath] = {}  # By the type of the file system that shows the group.
    for line in os.fsdecode((proc / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in os.fsdecode((proc / "mountinfo").read_bytes()).splitlines():
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        if kind in own and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container often sees only its own part of the hierarchy, mounted at the usual place.
            root, mount_point = map(_unescaped, mount.split(" ")[3:5])
            below = own[kind].relative_to(root) if own[kind].is_relative_to(root) else PurePosixPath()
            if ".." not in below.parts:
                yield from (Path(mount_point, group) for group in (below, *below.parents))


def _unescaped(field: str) -> str:
    """Undoes the octal escapes with which mountinfo writes spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
