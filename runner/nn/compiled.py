"""Writes and reads a compiled model: the folder that `runner compile` creates.

Every file but the manifest has its checksum in its name. So damage is detected, and replacing the manifest switches
from one complete model to another atomically.
"""

import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import xxhash

from runner.compute.device import DeviceInfo
from runner.compute.plan import Program
from runner.nn.graph import Graph, ModelError, Tensor
from runner.nn.importers import stored_graph
from runner.nn.importers.model import Model, Port
from runner.storage.output_file import write_whole

MANIFEST = "runner-model.json"
VERSION = 2  # Raise it when a graph may hold an op, a field or a function that the last version lacks.
_CHECKSUMMED_NAME = re.compile(r"[a-z_]+\.([0-9a-f]{16})\.(json|npz|cl|bin)")


def write_compiled(
    folder: str,
    graph: Graph,
    device: DeviceInfo,
    binaries: Mapping[tuple[str, Program], bytes],
    metadata: Mapping[str, str] = {},
) -> None:
    """Writes a compiled model, and removes the files of an earlier one.

    `binaries` is keyed by kernel name and program.
    """
    written = set()

    def write(stem: str, extension: str, content: bytes) -> str:
        written.add(name := f"{stem}.{xxhash.xxh3_64_hexdigest(content)}.{extension}")
        write_whole(os.path.join(folder, name), content)
        return name

    graph_json, arrays = stored_graph.encode(graph)
    np.savez(weights := io.BytesIO(), allow_pickle=False, **arrays)
    manifest = {
        "version": VERSION,
        "graph": write("graph", "json", json.dumps(graph_json).encode()),
        "weights": write("weights", "npz", weights.getvalue()),
        "metadata": dict(metadata),
        "device": [device.name, device.driver],
        "programs": {
            _program_key(program): {
                "source": write(kernel, "cl", program.source.encode()),
                "binary": write(kernel, "bin", binary),
            }
            for (kernel, program), binary in binaries.items()
        },
    }
    write_whole(os.path.join(folder, MANIFEST), json.dumps(manifest, indent=2).encode())
    for name in set(filter(_CHECKSUMMED_NAME.fullmatch, os.listdir(folder))) - written:
        os.remove(os.path.join(folder, name))


def may_replace(folder: str) -> bool:
    """Returns whether `folder` may be written to: it is absent, empty, a compiled model, or the remains of one."""
    names = os.listdir(folder) if os.path.lexists(folder) else []
    return MANIFEST in names or all(_CHECKSUMMED_NAME.match(name) or name.startswith(MANIFEST) for name in names)


class CompiledModel(Model):
    """A model read from a compiled folder. Its graph is already folded, and its shapes are fixed."""

    def __init__(self, folder: str) -> None:
        self._folder, self.files = folder, [os.path.join(folder, MANIFEST)]
        try:
            manifest = json.loads(Path(self.files[0]).read_bytes())
            if manifest["version"] > VERSION:
                raise ModelError(
                    f"is of version {manifest['version']}, and this runner reads up to {VERSION}; upgrade runner"
                )
            self._device = manifest["device"]
            self.metadata = {name: str(value) for name, value in manifest.get("metadata", {}).items()}
            self._binaries = {key: str(files["binary"]) for key, files in manifest["programs"].items()}
            graph_json, weights = (self._read_required(manifest[part]) for part in ("graph", "weights"))
            self._graph = stored_graph.decode(json.loads(graph_json), np.load(io.BytesIO(weights)))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelError(f"has a damaged {MANIFEST}; compile it again") from None
        self.inputs = [Port(name, tensor.dtype, tensor.shape) for name, tensor in self._graph.inputs.items()]
        self.outputs = list(self._graph.outputs)
        self._tensors = {layer.output.name: layer.output for layer in self._graph.layers} | self._graph.outputs

    def check(self, outputs: Sequence[str]) -> None:
        self.require_tensors(outputs, self._tensors)

    def computed_names(self) -> list[str]:
        return list(self._tensors)

    def graph(self, inputs: dict[str, Tensor], outputs: Sequence[str]) -> Graph:
        self.check(outputs)
        chosen = {name: self._tensors[name] for name in outputs}
        return Graph(self._graph.inputs, [], chosen).with_layers(self._graph.layers)

    def binary_of(self, program: Program, device: DeviceInfo) -> bytes | None:
        name = self._binaries.get(_program_key(program))
        return self._read_if_intact(name) if name and self._device == [device.name, device.driver] else None

    def _read_required(self, name: str) -> bytes:
        if (content := self._read_if_intact(name)) is None:
            raise ModelError(f"has lost {name}, or it is damaged; compile it again")
        self.files.append(os.path.join(self._folder, name))
        return content

    def _read_if_intact(self, name: str) -> bytes | None:
        """Returns the file's content, or None if it is missing or does not match the checksum in its name."""
        match, path = _CHECKSUMMED_NAME.fullmatch(name), Path(self._folder, name)
        content = path.read_bytes() if match and path.is_file() else b""
        return content if match and match[1] == xxhash.xxh3_64_hexdigest(content) else None


def _program_key(program: Program) -> str:
    return xxhash.xxh3_128_hexdigest(repr((program.source, program.options)).encode())
