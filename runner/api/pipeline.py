"""`runner.Pipeline`."""

import os
import queue
import socket
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any, Self

import numpy as np

from runner.errors import JobError, Place, RunnerError
from runner.executor.arrays import Channel, serve_arrays
from runner.frames.sources.keys import InputKeys
from runner.frames.spec import (
    DTYPES,
    Array,
    FrameSpec,
    ImageSpec,
    NamedSpec,
    TensorSpec,
    image_of_array,
    image_spec,
    too_large,
)
from runner.job.loader import load_pipeline
from runner.job.model import ExecutorConfig, ExecutorKeys
from runner.job.variables import Names, Variables
from runner.keys.tree import from_python
from runner.process.launcher import Child, Launcher
from runner.supervisor.inventory import take_inventory
from runner.task.devices import assign_devices, device_requests
from runner.task.task import Options, Task

_PLACE = Place("Pipeline")


class Pipeline:
    """Runs arrays through stages, in an executor process that lives until `close`.

    `stages` is a list as in a job, or the path of a pipeline file. With `format`, arrays are images of that
    pixel format, and `matrix` and `range` describe them; without it they are tensors.
    """

    def __init__(
        self,
        stages: Sequence[str | Mapping[str, Any]] | str | os.PathLike[str],
        devices: str | Sequence[str] = "auto",
        format: str | None = None,
        *,
        matrix: str | None = None,
        range: str | None = None,
    ) -> None:
        colour = {name: value for name, value in (("format", format), ("matrix", matrix), ("range", range)) if value}
        self._executor = ExecutorConfig(
            "Pipeline",
            ExecutorKeys.parse(from_python({"devices": devices}, _PLACE)),
            InputKeys.parse(from_python({"path": "-", **colour}, _PLACE)),
            load_pipeline(from_python(stages, _PLACE), Variables({}, Names())),
            output=None,
            golden=None,
        )
        self._checked: FrameSpec | None = None
        self._process: _Process | None = _Process(self._executor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the process. A later `map` starts another."""
        if self._process:
            self._process.close()
        self._process = None

    def map(self, arrays: Iterable[Any]) -> Iterator[Any]:
        """Yields an array or a record for each of `arrays`, in order. They may differ in size.

        A network's several inputs or outputs are a dict of arrays.
        """
        # A process serves one map at a time, so one that starts while another is suspended gets its own.
        process, self._process = self._process or _Process(self._executor), None
        try:
            for each in arrays:
                spec, frame = _named_frame(each) if isinstance(each, Mapping) else self._frame(_as_array(each))
                process.send(self._checked_spec(spec), frame)
                while process.has_result():
                    yield process.result()
            while process.owed:
                yield process.result()
        finally:
            if process.owed or self._process:
                process.close()
            else:
                self._process = process

    def _frame(self, array: Array) -> tuple[FrameSpec, Array]:
        keys = self._executor.input
        spec: FrameSpec = _tensor_spec(array)
        if keys.format:
            image, example = image_of_array(keys.format, array.shape), image_spec(keys.format, 640, 480)
            if image is None or image.dtype != array.dtype.name:
                wanted = f"{example.dtype} {list(example.shape)}"
                raise JobError(f"a 640x480 frame of {keys.format} is {wanted}, and this is a {spec}", _PLACE)
            spec = keys.tagged(image)
        return spec, np.ascontiguousarray(array, spec.dtype)

    def _checked_spec(self, spec: FrameSpec) -> FrameSpec:
        stages = self._executor.stages
        if spec != self._checked:
            if problem := too_large(spec):
                raise JobError(problem, _PLACE)
            (stages.specs if self._checked else stages.checked_output)(spec)
            self._checked = spec
        return spec


def _as_array(value: Any) -> Array:
    """Booleans become bytes, as they do when they are read from a file."""
    array = np.asarray(value)
    return array.view(np.uint8) if array.dtype == bool else array


def _tensor_spec(array: Array) -> TensorSpec:
    """A scalar has the shape [1], as it has when it is read from a file."""
    if array.dtype.name not in DTYPES or not array.size:
        raise JobError(f"a frame is an array of numbers, not {array.dtype.name} {list(array.shape)}", _PLACE)
    return TensorSpec(array.dtype.name, array.shape or (1,))


def _named_frame(arrays: Mapping[str, Any]) -> tuple[FrameSpec, Array]:
    if not arrays:
        raise JobError("a frame is an array or a dict of them, not an empty dict", _PLACE)
    spec = NamedSpec.of({name: _tensor_spec(_as_array(array)) for name, array in arrays.items()})
    frame = np.zeros(spec.shape, spec.dtype)
    for name, part in spec.arrays(frame).items():
        part[...] = arrays[name]
    return spec, frame


class _Process:
    """A thread takes results in as they come, so that sending the next array can never deadlock with them."""

    def __init__(self, executor: ExecutorConfig) -> None:
        launcher = Launcher()
        ours, theirs = socket.socketpair()
        self.close = weakref.finalize(self, _shut_down, ours, launcher)
        with theirs:
            (assignment,) = assign_devices(device_requests([executor]), take_inventory(launcher), ())
            child = launcher.spawn(
                serve_arrays, Task("", executor, assignment, Options()), descriptors=[theirs.fileno()]
            )
        self.owed = 0
        self._channel = Channel(ours)
        self._results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        args = (self._channel, child, self._results, executor.stages.suspects())
        threading.Thread(target=_take_in, args=args, name="runner results", daemon=True).start()

    def send(self, spec: FrameSpec, array: Array) -> None:
        self.owed += 1
        with suppress(ConnectionError):  # The reason arrives among the results.
            self._channel.send(spec, array)

    def has_result(self) -> bool:
        return not self._results.empty()

    def result(self) -> Any:
        found = self._results.get()
        if isinstance(found, RunnerError):
            raise found
        self.owed -= 1
        return found


def _shut_down(ours: socket.socket, launcher: Launcher) -> None:
    launcher.close()
    ours.close()


def _take_in(channel: Channel, child: Child, results: "queue.SimpleQueue[Any]", suspects: str) -> None:
    def relay(lines: list[str]) -> None:
        for line in lines:
            print(line, file=sys.stderr)

    with suppress(EOFError, OSError, ValueError):
        while True:
            ready = wait([channel.socket, *([child.log] if child.log_is_open else [])])
            relay(child.read_log())
            if channel.socket in ready:
                header = channel.receive_header()
                is_frame = isinstance(header, ImageSpec | TensorSpec)
                result = channel.receive_into(np.empty(header.shape, header.dtype)) if is_frame else header
                results.put(header.arrays(result) if isinstance(header, NamedSpec) else result)
    death, log = child.end()
    relay(log)
    results.put(RunnerError(death + suspects))
