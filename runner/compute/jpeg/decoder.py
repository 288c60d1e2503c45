"""Decodes a group of JPEG files on a device, in a fixed number of launches that never wait for the host."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from runner.compute.binary_cache import BinaryCache
from runner.compute.device import DeviceInfo, power_of_two_within
from runner.compute.jpeg.header import JpegHeader, parse_header
from runner.compute.jpeg.layout import FILE_STRUCT, GroupLayout
from runner.compute.memory import DeviceMemory, MemoryPool, StagedMemory
from runner.compute.opencl import cl, group_limit, kernel_names, launch_without_event, set_number
from runner.compute.plan import Launch, Program
from runner.compute.programs import BuildError, ProgramCache
from runner.compute.source import text
from runner.frames.sources.pools.device_decoder import DecodedGroup, DecoderFailed, DeviceDecoder, DevicePixels
from runner.frames.spec import Array

_GROUP, _PIECE_BYTES = 128, 128
# These bound the time of every launch. A scan that is not synchronised after this many rounds goes to the host.
_WINDOW_ROUNDS, _FILE_ROUNDS = 32, 512
_MOST_PIXEL_BYTES = 512 << 20  # Of a group. The kernels' offsets in its coefficients have 32 bits.
_LEAST_TABLE_BYTES = 64 << 10  # With one size for the tables of all usual groups, their memory is always reused.
_TABLES_BYTES = 4 * (2048 + 128 + 256) + 3 * 64  # The size of Tables in huffman.cl.
_SOURCES = ("files.cl", "markers.cl", "huffman.cl", "pixels.cl")


class JpegDecoder(DeviceDecoder):
    """The decoder of one device. It has a queue of its own, so that it works beside the pipeline's kernels."""

    def __init__(self, context: Any, device: DeviceInfo, on_build: Callable[[], None], is_cached: bool) -> None:
        """Builds the kernels. Raises DecoderFailed if the driver cannot."""
        self.name = device.name
        self._queue_lock = threading.Lock()  # Held while a group is enqueued.
        self._lock = threading.Lock()  # For the pools of pinned memory, and the cache of programs.
        # Coefficients take up to three times the bytes of the pixels, and several groups' pixels are held at a time.
        self.most_pixel_bytes = min(_MOST_PIXEL_BYTES, device.memory // 64, device.max_buffer // 4)
        # PoCL takes twice as long to make a binary of these kernels as to build and launch them.
        is_cached = is_cached and not device.driver.startswith("PoCL")
        self._programs = ProgramCache(context, on_build, BinaryCache(device) if is_cached else None)
        self._scratch: dict[str, DeviceMemory] = {}
        self._latest: tuple[bytes, JpegHeader | None] = b"", None
        with _driver_errors():
            self._queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            self._transfers = cl.CommandQueue(context)
            self._build(device.group_size(_GROUP))
        self._staging, self._pixels = MemoryPool(self._transfers, StagedMemory), MemoryPool(self._queue, DeviceMemory)
        self._file_tables = MemoryPool(self._transfers, StagedMemory)

    def stage(self, nbytes: int) -> StagedMemory:
        with _driver_errors(), self._lock:
            return self._staging.take(_pooled_size(nbytes))

    def decode(self, staged: StagedMemory, places: Sequence[tuple[int, int]], channels: int) -> DecodedGroup:
        content, room, wanted = staged.host.data, self.most_pixel_bytes, 0
        headers: dict[int, JpegHeader] = {}
        for at, (start, size) in enumerate(places):
            header = self._header(content[start : start + size])
            if header and header.components <= channels:
                # A narrow picture's blocks are mostly padding, and they take memory too.
                nbytes = max(header.width * header.height * channels, header.blocks * 48)
                wanted += nbytes
                if nbytes <= room:
                    headers[at], room = header, room - nbytes
        pictures: list[DevicePixels | None] = [None] * len(places)
        if not headers:
            return DecodedGroup(pictures, wanted, 0)
        layout = GroupLayout([*headers.values()], [places[at] for at in headers], channels, self._group, _PIECE_BYTES)
        with _driver_errors():
            pixels, irregular, seconds = self._run(staged, sum(places[-1]), layout, channels)
        for at, picture, reasons in zip(headers, layout.pictures, irregular, strict=True):
            if not reasons:
                pictures[at] = DevicePixels(pixels, *picture)
        return DecodedGroup(pictures, wanted, seconds)

    def download(self, picture: DevicePixels, row: Array) -> None:
        with _driver_errors():
            cl.enqueue_copy(self._transfers, row, picture.memory.buffer, src_offset=picture.offset)

    def _header(self, content: memoryview) -> JpegHeader | None:
        """Returns a file's header. The last one is reused if its bytes are the same, as in a video's frames."""
        known, header = self._latest
        # The test of the length is that of `parse_header`: a block takes at least two bits.
        if header and bytes(content[: len(known)]) == known and len(content) > len(known) + header.blocks // 4:
            return header
        if header := parse_header(content):
            self._latest = bytes(content[: header.scan]), header
        return header

    def _build(self, group: int) -> None:
        """Builds the kernels for work groups of that size, or of a smaller one if the driver allows no more."""
        defines = f"#define GROUP {group}\n#define PIECE_BITS {8 * _PIECE_BYTES}"
        parts = [defines, text("prelude.cl"), FILE_STRUCT, *(text(name, __file__) for name in _SOURCES)]
        self._group, self._program = group, Program("\n".join(parts), ("-w",))
        built = self._programs.get(self._program)
        self._kernels = {name: cl.Kernel(built, name) for name in kernel_names(built)}
        if (limit := min(group_limit(kernel, self._queue.device) for kernel in self._kernels.values())) < group:
            self._build(power_of_two_within(limit))

    def _run(
        self, staged: StagedMemory, nbytes: int, layout: GroupLayout, channels: int
    ) -> tuple[DeviceMemory, list[int], float]:
        """Returns the pixels, each file's reasons to go to the host, and the device's seconds."""
        queue, table_bytes = self._queue, layout.table.nbytes
        with self._lock:
            # A copy of memory that is not pinned may wait for the whole queue, and no other group could be added.
            files = self._file_tables.take(max(table_bytes, _LEAST_TABLE_BYTES))
        files.host.data[:table_bytes] = layout.table.tobytes()
        found = files.host[: 16 * len(layout.table)]  # The table has been uploaded by the time that this is written.
        with self._queue_lock:
            pixels = self._pixels.take(_pooled_size(layout.totals.pixels))
            memory = self._reserve(nbytes, layout) | {"content": staged, "files": files, "pixels": pixels}
            try:
                upload = cl.enqueue_copy(queue, staged.buffer, staged.host[:nbytes], is_blocking=False)
                table = cl.enqueue_copy(queue, files.buffer, files.host[:table_bytes], is_blocking=False)
                launches = self._enqueue(layout, memory, channels)
                done = cl.enqueue_copy(queue, found, memory["found"].buffer, is_blocking=False)
                queue.flush()
            except BaseException:  # The steps that have started still use this memory.
                queue.finish()
                raise
        # NVIDIA's driver may report the last event as complete before it has the times of the others.
        cl.wait_for_events([upload, table, *launches, done])
        with self._lock:
            self._programs.save_binaries([Launch("JPEG", self._program, "", (), (), None)])
        nanoseconds = upload.profile.end - upload.profile.start + launches[-1].profile.end - launches[0].profile.start
        return pixels, found.view(np.int32)[::4].tolist(), nanoseconds * 1e-9

    def _reserve(self, nbytes: int, layout: GroupLayout) -> dict[str, DeviceMemory]:
        """Returns the intermediate buffers. All groups share them, since the queue runs one group at a time."""
        files, totals = len(layout.table), layout.totals
        pieces, blocks = totals.first_window * self._group, totals.first_tile * self._group
        sizes = {
            **{"found": 16 * files, "tables": _TABLES_BYTES * files},
            **{"chunk_sums": 16 * totals.first_chunk, "scans": nbytes, "interval_ends": 4 * totals.first_interval},
            **{"states": 8 * pieces, "sums": 16 * pieces, "coefficients": 128 * blocks, "planes": 64 * blocks},
        }
        for name, size in sizes.items():
            if name not in self._scratch or self._scratch[name].nbytes < size:
                self._scratch[name] = DeviceMemory(self._queue, size + size // 4)
        return dict(self._scratch)

    def _enqueue(self, layout: GroupLayout, memory: dict[str, DeviceMemory], channels: int) -> list[Any]:
        """Enqueues the steps that follow the uploads, and returns the events of the first launch and the last."""
        queue, group, count, totals = self._queue, self._group, len(layout.table), layout.totals
        buffers = {name: each.buffer for name, each in memory.items()}
        for name, size in (("found", 16 * count), ("coefficients", 128 * totals.first_tile * group)):
            cl.enqueue_fill_buffer(queue, buffers[name], np.uint32(0), 0, size)
        scans = ("tables", "scans", "interval_ends", "states", "sums")
        launches: tuple[tuple[str, int, tuple[str | int, ...]], ...] = (
            ("count_bytes", totals.first_chunk, ("content", "chunk_sums")),
            ("place_chunks", count, ("chunk_sums",)),
            ("remove_markers", totals.first_chunk, ("content", "chunk_sums", "scans", "interval_ends")),
            ("build_tables", 4 * count, ("content", "tables")),
            ("synchronise", totals.first_window, (*scans, 0, _WINDOW_ROUNDS)),
            ("synchronise", totals.first_window, (*scans, max(group // 2, 1), _WINDOW_ROUNDS)),
            ("link_pieces", count, (*scans, _FILE_ROUNDS)),
            ("write_coefficients", totals.first_window, (*scans, "coefficients")),
            ("inverse_dct", totals.first_tile, ("tables", "coefficients", "planes")),
            ("write_pixels", totals.first_patches, ("planes", "pixels", channels)),
        )
        events = []
        for at, (name, groups, args) in enumerate(launches):
            kernel, sizes = self._kernels[name], ((groups * group,), (group,))
            for index, arg in enumerate(("files", count, "found", *args)):
                if isinstance(arg, str):
                    kernel.set_arg(index, buffers[arg])
                else:
                    set_number(kernel, index, np.int32(arg))
            if at in (0, len(launches) - 1) or not launch_without_event(queue, kernel, *sizes):
                events.append(cl.enqueue_nd_range_kernel(queue, kernel, *sizes))
        return events


def _pooled_size(nbytes: int) -> int:
    """Rounds `nbytes` up to a power of two, so that groups of about the same size can reuse an allocation."""
    return 2 * power_of_two_within(nbytes - 1)


@contextmanager
def _driver_errors() -> Iterator[None]:
    try:
        yield
    except (cl.Error, BuildError) as error:
        raise DecoderFailed(str(error)) from None
