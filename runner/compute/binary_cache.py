"""Keeps built programs between runs.

PoCL's own cache is not used for that: it takes a tenth of a second to find an entry, and runs a damaged one.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs
import xxhash

from runner.compute.device import DeviceInfo
from runner.compute.plan import Program

_CHECKSUM_BYTES = 16


class BinaryCache:
    """An entry that is damaged is not there, and one that cannot be written is done without."""

    def __init__(self, device: DeviceInfo) -> None:
        self._folder = platformdirs.user_cache_path("runner") / "kernels-1"
        self._device = device.name, device.driver
        self._describes_parameters = device.driver.startswith("PoCL")

    def takes(self, program: Program) -> bool:
        """A user's kernel is bound by the types of its parameters, which most drivers' binaries leave out."""
        return program.is_whole and (self._describes_parameters or not program.include_folder)

    def get(self, program: Program) -> bytes | None:
        with suppress(OSError):
            entry = self._path(program).read_bytes()
            if entry[:_CHECKSUM_BYTES] == xxhash.xxh3_128_digest(entry[_CHECKSUM_BYTES:]):
                return entry[_CHECKSUM_BYTES:]
        return None

    def put(self, program: Program, binary: bytes) -> None:
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as own:
                (entry := Path(own, "entry")).write_bytes(xxhash.xxh3_128_digest(binary) + binary)
                os.replace(entry, self._path(program))

    def _path(self, program: Program) -> Path:
        return self._folder / xxhash.xxh3_128_hexdigest(repr((self._device, program.source, program.options)).encode())
