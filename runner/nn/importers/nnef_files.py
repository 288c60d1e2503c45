"""Reads the files of an NNEF model from a folder or an archive, and refuses any name that leads outside it."""

import os
import posixpath
import tarfile
import zlib
from pathlib import Path

from runner import limits
from runner.errors import in_units
from runner.nn.graph import ModelError

GRAPH = "graph.nnef"


def _escapes_folder(name: str) -> bool:
    return posixpath.normpath(name).split("/")[0] in ("..", "") or "\0" in name


class NnefFolder:
    """An NNEF model in a folder, given by the path of its graph file."""

    def __init__(self, graph: str) -> None:
        self.paths_read = [graph]
        self.graph = Path(graph).read_bytes()
        self._folder = os.path.realpath(os.path.dirname(graph))

    def read(self, name: str) -> bytes | None:
        if _escapes_folder(name) or not (path := Path(self._folder, name).resolve()).is_relative_to(self._folder):
            raise ModelError(f"names the file '{name}', which is outside its folder")
        self.paths_read.append(str(path))
        return path.read_bytes() if path.is_file() else None


class NnefArchive:
    """An NNEF model in a tar archive. The members are read into memory, so nothing is ever extracted to disk."""

    def __init__(self, path: str) -> None:
        self.paths_read, self._members = [path], dict[str, bytes]()
        try:
            with tarfile.open(path) as archive:
                self._read_members(archive)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise ModelError(f"is not a whole archive: {str(error).splitlines()[0].rstrip(':')}") from None
        graphs = [name for name in self._members if posixpath.basename(name) == GRAPH]
        if len(graphs) != 1:
            raise ModelError(f"has {len(graphs)} files named {GRAPH}, and a model has one")
        self.graph, self._folder = self._members[graphs[0]], posixpath.dirname(graphs[0])

    def read(self, name: str) -> bytes | None:
        if _escapes_folder(name):
            raise ModelError(f"names the file '{name}', which is outside its folder")
        return self._members.get(posixpath.normpath(posixpath.join(self._folder, name)))

    def _read_members(self, archive: tarfile.TarFile) -> None:
        total = 0
        for member in archive:
            if _escapes_folder(member.name) or not (member.isfile() or member.isdir()):
                raise ModelError(f"has the member '{member.name}', which is a link or is outside its folder")
            if (total := total + member.size) > limits.MODEL_BYTES:
                raise ModelError(f"unpacks to more than {in_units(limits.MODEL_BYTES)}")
            if file := archive.extractfile(member):
                self._members[posixpath.normpath(member.name)] = file.read()
