"""Stores the binaries of built programs on disk, so that later runs need not build them.

PoCL's own cache is not used for that: it takes a tenth of a second to find an entry, and runs a damaged one.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import platformdirs
import xxhash

from runner.compute.device import DeviceInfo
from runner.compute.plan import Program

_CHECKSUM_BYTES = 16


class BinaryCache:
    """The cached binaries for one device. A damaged entry counts as missing, and a failed write is ignored."""

    # The failed look-ups in this process. Each leads to a build, which an executor's heartbeats report.
    misses: ClassVar[int] = 0

    def __init__(self, device: DeviceInfo) -> None:
        self._folder = platformdirs.user_cache_path("runner") / "kernels-1"
        self._device = device.name, device.driver
        self._binaries_have_parameter_types = device.driver.startswith("PoCL")

    def accepts(self, program: Program) -> bool:
        """Returns whether the program can be cached.

        A user's kernel, which is a program with an include folder, is bound by the types of its parameters. Most
        drivers' binaries leave those out.
        """
        return program.is_self_contained and (self._binaries_have_parameter_types or not program.include_folder)

    def get(self, program: Program) -> bytes | None:
        with suppress(OSError):
            entry = self._path(program).read_bytes()
            if entry[:_CHECKSUM_BYTES] == xxhash.xxh3_128_digest(entry[_CHECKSUM_BYTES:]):
                return entry[_CHECKSUM_BYTES:]
        BinaryCache.misses += 1
        return None

    def put(self, program: Program, binary: bytes) -> None:
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as temporary:
                (entry := Path(temporary, "entry")).write_bytes(xxhash.xxh3_128_digest(binary) + binary)
                os.replace(entry, self._path(program))

    def _path(self, program: Program) -> Path:
        return self._folder / xxhash.xxh3_128_hexdigest(repr((self._device, program.source, program.options)).encode())
