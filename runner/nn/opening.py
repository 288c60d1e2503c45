"""Opens a model of any format, and caches it for as long as its files stay the same."""

import os
from functools import lru_cache

from runner.nn.compiled import MANIFEST, CompiledModel
from runner.nn.graph import ModelError
from runner.nn.importers.model import Model
from runner.nn.importers.nnef_files import GRAPH, NnefArchive, NnefFolder

_CACHE_SIZE = 4
_ARCHIVE_SUFFIXES = (".tgz", ".tar.gz", ".tar")


def open_model(path: str, check_for_changes: bool) -> Model:
    """Returns the model at `path`. Raises ModelError or OSError.

    A cached model is compared with its files, and read again if they differ, only if `check_for_changes` is set.
    """
    model, fingerprints = _read_cached(path)
    if check_for_changes and fingerprints != _fingerprints(model):
        _read_cached.cache_clear()
        model, _ = _read_cached(path)
    return model


def _fingerprints(model: Model) -> list[tuple[int, int, int]]:
    return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in map(os.stat, filter(os.path.exists, model.files))]


@lru_cache(_CACHE_SIZE)
def _read_cached(path: str) -> tuple[Model, list[tuple[int, int, int]]]:
    model = _read(path)
    return model, _fingerprints(model)


def _read(path: str) -> Model:
    os.stat(path)  # A missing file is reported as that, whatever its name.
    name = path.lower()
    if os.path.isfile(os.path.join(path, MANIFEST)):
        return CompiledModel(path)
    if os.path.isdir(path):
        if not os.path.isfile(os.path.join(path, GRAPH)):
            raise ModelError(f"is a folder with no {GRAPH}, and not one from 'runner compile'; name a file in it")
        path, name = os.path.join(path, GRAPH), GRAPH
    if name.endswith(".onnx"):
        from runner.nn.importers.onnx_model import OnnxModel

        return OnnxModel(path)
    if not name.endswith((".nnef", *_ARCHIVE_SUFFIXES)):
        raise ModelError(f"is not an .onnx file, an NNEF folder, {GRAPH} or .tgz; export it as ONNX")
    from runner.nn.importers.nnef_model import NnefModel

    return NnefModel(NnefArchive(path) if name.endswith(_ARCHIVE_SUFFIXES) else NnefFolder(path))
