"""`runner.Pipeline`, which runs stages on the caller's arrays."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from runner.api.pipeline_process import PipelineProcess
from runner.errors import JobError, Place
from runner.frames.sources.keys import InputKeys
from runner.frames.spec import DTYPES, Array, FrameSpec, NamedSpec, TensorSpec, image_of_array, image_spec, too_large
from runner.job.loader import load_pipeline
from runner.job.model import ExecutorConfig, ExecutorKeys
from runner.job.variables import VariableNames, Variables
from runner.keys.tree import from_python

_PLACE = Place("Pipeline")


class Pipeline:
    """Runs arrays through stages, in an executor process that lives until `close`.

    `stages` is a list as in a job, or the path of a pipeline file. With `format`, arrays are images of that
    pixel format, and `matrix` and `range` describe them; without it they are tensors. The process is killed
    after `timeout` seconds without a finished frame or build; waiting for the next array does not count.
    """

    def __init__(
        self,
        stages: Sequence[str | Mapping[str, Any]] | str | os.PathLike[str],
        devices: str | Sequence[str] = "auto",
        format: str | None = None,
        *,
        matrix: str | None = None,
        range: str | None = None,
        timeout: float = 300,
    ) -> None:
        colour = {name: value for name, value in (("format", format), ("matrix", matrix), ("range", range)) if value}
        self._executor = ExecutorConfig(
            "Pipeline",
            ExecutorKeys.parse(from_python({"devices": devices, "timeout": timeout}, _PLACE)),
            InputKeys.parse(from_python({"path": "-", **colour}, _PLACE)),
            load_pipeline(from_python(stages, _PLACE), Variables({}, VariableNames())),
        )
        self._checked: FrameSpec | None = None
        self._process: PipelineProcess | None = PipelineProcess(self._executor)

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

        A network's several inputs or outputs are a dict of arrays. An array that a stage drops yields nothing. The
        arrays of one call count as the frames of one file, for stages that remember earlier frames.
        """
        # A process serves one map at a time, so one that starts while another is suspended gets its own.
        process, self._process = self._process or PipelineProcess(self._executor), None
        is_lasting = isinstance(arrays, list | tuple | np.ndarray)  # A generator may fill the same array again.
        try:
            for at, each in enumerate(arrays):
                spec, frame = _named_frame(each) if isinstance(each, Mapping) else self._frame(_as_array(each))
                while not process.has_room_for(spec):
                    if (result := process.result()) is not None:
                        yield result
                process.send(self._checked_spec(spec), frame, is_first=not at, is_lasting=is_lasting)
                while process.has_result():
                    if (result := process.result()) is not None:
                        yield result
            while process.pending:
                if (result := process.result()) is not None:
                    yield result
        finally:
            if process.pending or self._process:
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
            if self._checked:
                stages.values(spec)  # The host's stages and their files are checked only for the first array.
            else:
                stages.check(spec)
            self._checked = spec
        return spec


def _as_array(value: Any) -> Array:
    """Returns the value as an array. Booleans become bytes, as they do when they are read from a file."""
    array = np.asarray(value)
    return array.view(np.uint8) if array.dtype == bool else array


def _tensor_spec(array: Array) -> TensorSpec:
    """Returns the array's spec. A scalar has the shape [1], as it has when it is read from a file."""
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
