"""Reads .npz files. The first axis of each array counts frames, and several arrays are named tensors."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from runner.frames.sources.keys import InputKeys
from runner.frames.sources.reader import BadFile, CountedReader
from runner.frames.sources.tensors import as_declared, frame_of, npy_header
from runner.frames.spec import Array, NamedSpec, NamedTensor, TensorSpec


class NpzReader(CountedReader):
    def __init__(self, file: io.BufferedReader, keys: InputKeys) -> None:
        self._file = file
        self._members: list[tuple[IO[bytes], int]] = []
        specs, counts = {}, {}
        with _unpacking():
            archive = zipfile.ZipFile(file)
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                try:
                    specs[name], counts[name] = self._open(archive.open(member))
                except BadFile as problem:
                    raise BadFile(f"has an array, '{name}', that {problem}") from None
        if len(set(counts.values())) != 1:
            found = ", ".join(f"'{name}' has {count}" for name, count in counts.items()) or "it has no arrays"
            raise BadFile(f"needs as many frames in each array, along its first axis, and {found}")
        self.count, named = max(counts.values()), NamedSpec.of(specs)
        self._parts: tuple[NamedTensor, ...] = named.parts
        self.spec = named if named.parts[1:] else as_declared(named.parts[0].spec, keys)

    def close(self) -> None:
        self._file.close()

    def _open(self, member: IO[bytes]) -> tuple[TensorSpec, int]:
        header = npy_header(member)
        spec, start = frame_of(header), header.offset
        if header.fortran_order or not header.dtype.isnative:
            elements = np.frombuffer(member.read(header.shape[0] * spec.nbytes), header.dtype)
            array = elements.reshape(header.shape, order="F" if header.fortran_order else "C")
            member, start = io.BytesIO(array.astype(spec.dtype).tobytes()), 0
        self._members.append((member, start))
        return spec, header.shape[0]

    def _fill(self, first: int, rows: Array) -> None:
        for (member, start), (_, spec, offset) in zip(self._members, self._parts, strict=True):
            with _unpacking():
                member.seek(start + first * spec.nbytes)
                stored = np.frombuffer(member.read(len(rows) * spec.nbytes), np.uint8)
                rows[:, offset : offset + spec.nbytes] = stored.reshape(len(rows), spec.nbytes)


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise BadFile(f"is not a whole .npz file ({error})") from None
