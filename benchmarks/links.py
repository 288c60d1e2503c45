"""Measures the frames per second that reading the file and PCIe transfers could each sustain alone in a GPU job."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.timing import calls_a_second
from benchmarks.work import FRAMES
from runner.compute.memory import StagedMemory
from runner.compute.opencl import cl, open_device
from runner.compute.probe import take_inventory
from runner.cores import usable_cores

_BATCH = 48
CONTENDED = "read beside PCIe"  # The rate of reading during PCIe copies, to show how much they slow each other.


def link_rates(clip: Path, output_bytes: int, seconds: float) -> dict[str, float]:
    """Returns the rates of reading into pinned memory with the best number of threads, and of two-way PCIe copies."""
    frame_bytes, cores = clip.stat().st_size // FRAMES, usable_cores()
    context = cl.Context([open_device(take_inventory().of_kind("gpu")[0].address)])
    up, down = cl.CommandQueue(context), cl.CommandQueue(context)
    given, made = StagedMemory(up, _BATCH * frame_bytes), StagedMemory(down, _BATCH * output_bytes)
    rows = given.host.reshape(_BATCH, -1)

    def transfer() -> None:
        cl.wait_for_events(
            [
                cl.enqueue_copy(up, given.buffer, given.host, is_blocking=False),
                cl.enqueue_copy(down, made.host, made.buffer, is_blocking=False),
            ]
        )

    def reading(threads: int) -> float:
        with clip.open("rb") as file, ThreadPoolExecutor(threads) as pool:

            def read(number: int) -> int:
                return os.preadv(file.fileno(), [rows[number % _BATCH].data], number * frame_bytes)

            return FRAMES * calls_a_second(lambda: sum(pool.map(read, range(FRAMES))), seconds / 2)

    read = max(map(reading, {max(cores // 2, 1), cores}))
    rates = {"read": read, "PCIe": _BATCH * calls_a_second(transfer, seconds / 2)}
    with ThreadPoolExecutor(1) as other:
        beside = other.submit(reading, cores - cores // 8)
        while not beside.done():
            transfer()
    return rates | {CONTENDED: beside.result()}
