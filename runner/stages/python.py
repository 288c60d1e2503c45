import ast
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from runner.errors import RunnerError, choose_from, os_problem, shown
from runner.frames.frames import Frames, FramesOrRecord, Record
from runner.frames.samples import unpack
from runner.frames.spec import DTYPES, FrameSpec, ImageSpec, NamedSpec, TensorSpec, as_image, image_of_array
from runner.keys.kinds import PATH, TEXT, UserPath
from runner.keys.model import key
from runner.stages.core import file_watch
from runner.stages.core.host import HostContext, HostFrame, HostStage, HostStep
from runner.stages.core.values import StageInputs

_MODULE = "runner_python_stage"


class Python(HostStage):
    """Calls your function on each frame, as the last stage. It returns an array, or a dict as a record."""

    label = "python"
    runs_user_code = True
    takes_named_tensors = True
    makes = "any"

    file: Annotated[UserPath, PATH] = key("The .py file that defines the function.")
    function: Annotated[str, TEXT] = key("The name of the function to call on each frame.")

    @property
    def keeps_state(self) -> bool:
        return False

    def output_spec(self, inputs: StageInputs) -> FrameSpec | None:
        return inputs.given.spec

    def files(self) -> list[UserPath]:
        return [self.file]

    def check_input(self, inputs: StageInputs) -> None:
        """Checks that the file mentions the function. It only parses the file, since a check must run no user code."""
        try:
            tree = ast.parse(Path(self.file).read_bytes())
        except OSError as error:
            raise self.error(os_problem(error), "file") from None
        except (SyntaxError, ValueError) as error:
            raise self.error(f"{self.file} is not valid Python: {error}".replace("<unknown>, ", ""), "file") from None
        nodes = list(ast.walk(tree))
        mentioned = {getattr(node, field, None) for node in nodes for field in ("name", "asname", "id")}
        if not mentioned & {self.function, "*"}:
            functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
            raise self.error(
                f"{self.file} has no '{self.function}'; {choose_from(self.function, functions)}", "function"
            )

    def start(self, context: HostContext) -> HostStep:
        loader = SourceFileLoader(_MODULE, os.fspath(self.file))
        spec = spec_from_loader(_MODULE, loader)
        assert spec is not None
        sys.path.insert(0, os.path.dirname(self.file))
        sys.dont_write_bytecode = True
        with self._running_user_code("loading it"):
            sys.modules[_MODULE] = module = module_from_spec(spec)
            loader.exec_module(module)
            function = getattr(module, self.function)
        return HostStep(partial(self._call, function))

    def _call(self, function: Callable[[Any], Any], host_frame: HostFrame) -> FramesOrRecord | None:
        frame = host_frame.given
        assert isinstance(frame, Frames)
        # A copy, since the function may change or keep what it is given.
        given: Any = frame.array(0).copy()
        if isinstance(frame.spec, NamedSpec):
            given = frame.spec.arrays(given)
        elif isinstance(frame.spec, ImageSpec) and frame.spec.format.is_subsampled:
            given = tuple(unpack(frame.spec, given))
        where = f"frame {frame.origin.first} of {frame.origin.source}"
        with self._running_user_code(where):
            result = function(given)
        if result is None:
            return None
        try:
            if isinstance(result, Mapping):
                return Record(frame.origin, _fields(result))
            if isinstance(result, np.ndarray | np.generic):
                return _frame(frame, np.ascontiguousarray(result, result.dtype.newbyteorder("=")))
            raise ValueError(f"{type(result).__name__}, and not a NumPy array or a dict")
        except ValueError as problem:
            raise RunnerError(f"for {where}, {self.function} returned {problem}", self.place()) from None

    @contextmanager
    def _running_user_code(self, where: str) -> Iterator[None]:
        """Watches which files the user's code opens, and turns its exceptions into RunnerError with its line number."""
        try:
            with file_watch.watching(os.path.dirname(self.file)):
                yield
        except (Exception, SystemExit) as error:
            lines = [
                at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == os.fspath(self.file)
            ]
            line = f":{lines[-1]}" if lines else ""
            raise RunnerError(
                f"{shown(self.file)}{line}: {type(error).__name__}: {error} ({where})", self.place()
            ) from None


def _fields(record: Mapping[Any, Any]) -> dict[str, Any]:
    """Returns the dict that the user's function returned as JSON values. Raises ValueError if it is no valid record."""
    try:
        fields: dict[str, Any] = json.loads(json.dumps(_json_value(record)))
    except TypeError as error:
        raise ValueError(f"a record in which {error}") from None
    except RecursionError:
        raise ValueError("a record that contains itself") from None
    if taken := fields.keys() & {"frame", "source", "width", "height"}:
        raise ValueError(f"a record with '{min(taken)}', which every record has already; use another name")
    return fields


def _json_value(value: Any) -> Any:
    """Returns the value with Python's own types for NumPy's, in keys too. Raises TypeError if JSON cannot hold it."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biuf":
            return (value.astype(float) if value.dtype == np.longdouble else value).tolist()
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_json_key(name): _json_value(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_value, value))
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{type(value).__name__} is not a number, text, a list or a dict")


def _json_key(name: object) -> Any:
    if isinstance(name, tuple):
        raise TypeError("a key is a tuple, and not a number or text")
    return _json_value(name)


def _frame(given: Frames, array: np.ndarray[Any, Any]) -> Frames:
    """Returns the array that the user's function returned as a frame.

    Where the input is an image, an array that fits its format keeps that format, and another that is plain gray or RGB
    is an image too. Anything else is a tensor.
    """
    if array.dtype == bool:
        array = array.view(np.uint8)
    if array.dtype.name not in DTYPES or not array.size:
        raise ValueError(f"an array of {array.dtype.name} shaped {list(array.shape)}, and not one with numbers in it")
    spec: FrameSpec = TensorSpec(array.dtype.name, array.shape, given.spec.playback)
    if isinstance(given.spec, ImageSpec):
        is_alike = spec.dtype == given.spec.dtype and not given.spec.format.is_subsampled
        alike = image_of_array(given.spec.format.name, array.shape) if is_alike else None
        image = given.spec.resized(alike.width, alike.height) if alike else as_image(spec)
        spec = image if image and image.shape == array.shape else spec
    return Frames(given.origin, spec, array.reshape(1, -1).view(np.uint8))
