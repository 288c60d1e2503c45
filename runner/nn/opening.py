"""Opens a model of any format, once for as long as its files stay the same."""

import os
from functools import lru_cache

from runner.nn.compiled import MANIFEST, CompiledModel
from runner.nn.graph import ModelError
from runner.nn.importers.model import Model
from runner.nn.importers.nnef_files import GRAPH, Archive, Folder

_MODELS_KEPT = 4
_ARCHIVES = (".tgz", ".tar.gz", ".tar")


def open_model(path: str, afresh: bool) -> Model:
    """Raises ModelError or OSError. Only `afresh` does it look whether the files have changed."""
    model, stamps = _opened(path)
    if afresh and stamps != _stamps(model):
        _opened.cache_clear()
        model, _ = _opened(path)
    return model


def _stamps(model: Model) -> list[tuple[int, int, int]]:
    return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in map(os.stat, filter(os.path.exists, model.files))]


@lru_cache(_MODELS_KEPT)
def _opened(path: str) -> tuple[Model, list[tuple[int, int, int]]]:
    model = _read(path)
    return model, _stamps(model)


def _read(path: str) -> Model:
    os.stat(path)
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
    if not name.endswith((".nnef", *_ARCHIVES)):
        raise ModelError(f"is not an .onnx file, an NNEF folder, {GRAPH} or .tgz; export it as ONNX")
    from runner.nn.importers.nnef_model import NnefModel

    return NnefModel(Archive(path) if name.endswith(_ARCHIVES) else Folder(path))
