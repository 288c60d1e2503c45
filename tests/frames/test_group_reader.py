"""Reads groups of files on threads and in processes, and compares the memory with the files."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from runner.frames.sources.pools import group_reader
from runner.frames.sources.pools.device_decoder import DecoderFailed, place_after
from scripts.chaos import descendants


@pytest.fixture
def group(tmp_path):
    """The paths and places of some files, whose names are not all UTF-8, and memory for them."""
    rng, paths, places, end = np.random.default_rng(0), [], [], 0
    for number in range(20):
        (path := tmp_path / f"{number}\udce9\n.jpg").write_bytes(b"\xff" + rng.bytes(size := int(rng.integers(9000))))
        paths.append(str(path))
        places.append((end, size + 1))
        end = place_after(end + size + 1)
    return paths, places, np.zeros(end, np.uint8)


def reading_processes(parent=None):
    return list(filter(is_reading, descendants(parent or os.getpid())))


def is_reading(pid):
    try:
        return b"read_files.py" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


@pytest.mark.parametrize("groups_before", [0, 1], ids=["on threads", "in a process"])
def test_files_that_have_changed_begin_with_zero_and_the_others_are_whole(group, groups_before):
    (paths, places, memory), others = group, reading_processes()
    with closing(group_reader.GroupReader()) as reader:
        for _ in range(groups_before):
            reader.read(paths, places, memory.copy())
        os.remove(paths[3])
        os.truncate(paths[4], places[4][1] - 1)
        os.truncate(paths[19], places[19][1] + 100)
        memory[:] = 1
        reader.read(paths, places, memory)
        assert len(reading_processes()) == len(others) + groups_before
    assert reading_processes() == others
    for at, (path, (start, size)) in enumerate(zip(paths, places, strict=True)):
        if at in (3, 4, 19):
            assert memory[start] == 0
        else:
            assert memory[start : start + size].tobytes() == Path(path).read_bytes()


def test_a_killed_process_is_a_failure_of_the_decoder(group):
    others = reading_processes()
    with closing(group_reader.GroupReader()) as reader:
        reader.read(*group)
        reader.read(*group)
        (pid,) = set(reading_processes()) - set(others)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(DecoderFailed, match="the process that reads the files has failed"):
            reader.read(*group)


def test_the_process_ends_with_a_killed_executor():
    script = (
        f"import numpy, sys, {group_reader.__name__} as module; reader = module.GroupReader()\n"
        "for _ in range(2): reader.read(['/dev/null'], [(0, 1)], numpy.zeros(64, 'u1'))\n"
        "print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as executor:
        executor.stdout.readline()
        (pid,) = reading_processes(executor.pid)
        executor.kill()
    deadline = time.monotonic() + 20
    while is_reading(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_reading(pid)
